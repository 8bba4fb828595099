"""Times a ranking model's requests, and shows where the time goes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle
from time import perf_counter
from typing import Any, TypeAlias

from woodstar.ranking.ranker import Ranker
from woodstar.runtime.profiles import StageCost, add_calls

Request: TypeAlias = Mapping[str, Any]


@dataclass
class Profile:
    """Clusters that run at once each count their own time, so the stages may add up to more than the requests took."""

    stages: dict[str, StageCost] = field(default_factory=dict)

    @property
    def operations(self) -> float:
        """Of the matrix products."""
        return sum(cost.operations for label, cost in self.stages.items() if label.startswith(("product", "attend")))


@contextmanager
def profiled(ranker: Ranker) -> Iterator[Profile]:
    """It is filled in by the end. No other thread may use the ranker, so that each request gets the same context."""
    contexts, profile = ranker.contexts(), Profile()
    contexts.give_back(context := contexts.take())
    context.start_profile()
    try:
        yield profile
    finally:
        add_calls(profile.stages, context.stop_profile())


def latencies(ranker: Ranker, requests: Sequence[Request], seconds: float, signature: str | None = None) -> list[float]:
    """It goes round the requests for that long, and at least once."""
    times, end = list[float](), perf_counter() + seconds
    for request in cycle(requests):
        began = perf_counter()
        if began >= end and len(times) >= len(requests):
            break
        ranker.run(request, signature=signature)
        times.append(perf_counter() - began)
    return times
