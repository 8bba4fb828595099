"""What the calls of a plan have cost."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass
class StageCost:
    """Summed over the like calls of all layers. `waiting_seconds` is how long a thread, on average, had no work."""

    calls: int = 0
    seconds: float = 0
    waiting_seconds: float = 0
    bytes_read: float = 0
    operations: float = 0


def add_calls(stages: dict[str, StageCost], calls: Iterable[tuple[str, int, float, float, float, float]]) -> float:
    """Books a context's profile by label, and returns its seconds."""
    total = 0.0
    for label, runs, seconds, waited, bytes_read, operations in calls:
        stage = stages.setdefault(label, StageCost())
        stage.calls += runs
        stage.seconds += seconds
        stage.waiting_seconds += waited
        stage.bytes_read += bytes_read
        stage.operations += operations
        total += seconds
    return total
