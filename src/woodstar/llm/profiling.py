"""Where a request's time goes, stage by stage, beside what the machine could do."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import cast

from woodstar.llm import internals
from woodstar.llm.api import LLM
from woodstar.llm.budget import PoolCounts
from woodstar.llm.requests import Logits
from woodstar.runtime import _native
from woodstar.runtime.profiles import StageCost, add_calls
from woodstar.store.space import available_memory

LIMIT_TEST_BYTES = 1 << 30  # several times the largest caches


@dataclass(frozen=True)
class Limits:
    """Per second, on all threads together. A multiplication and an addition are two operations."""

    bytes_read: float
    int8_operations: float
    f32_operations: float


@dataclass
class Phase:
    """`outside_seconds` is the time in no stage: Python, sampling, and the caller's own work."""

    tokens: int = 0
    outside_seconds: float = 0
    stages: dict[str, StageCost] = field(default_factory=dict)
    pool: PoolCounts = PoolCounts(0, 0, 0, 0, 0, 0)  # noqa: RUF009 (it is a tuple)


def measure_limits(threads: int) -> Limits:
    return Limits(*_native.measure_limits(threads, min(LIMIT_TEST_BYTES, available_memory() // 4)))


@contextmanager
def profiled(llm: LLM) -> Iterator[dict[str, Phase]]:
    """Gives the phases `prompt` and `decode`, which are filled in by the end. No other thread may call `llm`."""
    scheduler = internals.scheduler(llm)
    recorder = _Recorder(scheduler.context)
    scheduler.context = cast("_native.Context", recorder)
    try:
        yield recorder.phases
    finally:
        scheduler.context = recorder.context
        recorder.collect()


class _Recorder:
    """Stands in for the scheduler's context, and books each step to its phase."""

    def __init__(self, context: _native.Context) -> None:
        self.context = context
        self.phases: dict[str, Phase] = {}
        self._phase: Phase | None = None
        self._began = 0.0
        self._pool = PoolCounts(*context.pool_counts())

    def step(self, work: Sequence[tuple[_native.Sequence, Sequence[int], int]], logits: Logits) -> None:
        sequence, tokens, rows = work[0]
        name = "decode" if sequence.length and len(tokens) == rows else "prompt"
        if self._phase is None or self._phase is not self.phases.get(name):
            self.collect()
            self._phase, self._began = self.phases.setdefault(name, Phase()), perf_counter()
            self.context.start_profile()
        self.context.step(work, logits)
        self._phase.tokens += sum(len(piece[1]) for piece in work)

    def collect(self) -> None:
        if self._phase is None:
            return
        self._phase.outside_seconds += perf_counter() - self._began
        self._phase.outside_seconds -= add_calls(self._phase.stages, self.context.stop_profile())
        before, self._pool = self._pool.since(self._phase.pool), PoolCounts(*self.context.pool_counts())
        self._phase.pool = self._pool.since(before)
