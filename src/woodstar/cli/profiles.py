"""What `run --profile` prints."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING

from woodstar.cli import output
from woodstar.progress import note

if TYPE_CHECKING:
    from woodstar.llm import LLM
    from woodstar.llm.budget import PoolCounts
    from woodstar.llm.profiling import Limits, Phase
    from woodstar.runtime.profiles import StageCost


class Report:
    """It does nothing unless it is wanted."""

    def __init__(self, llm: "LLM", *, wanted: bool) -> None:
        self._llm, self._wanted = llm, wanted
        self._phases: dict[str, Phase] = {}
        self._limits: Limits | None = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        if not self._wanted:
            yield
            return
        from woodstar.llm import internals, profiling

        with profiling.profiled(self._llm) as self._phases:
            yield
        if internals.budget(self._llm) is None:  # measuring them takes a gigabyte
            self._limits = profiling.measure_limits(internals.threads(self._llm))

    def facts(self) -> dict[str, object]:
        if not self._wanted:
            return {}
        phases = {
            name: asdict(x) | {"pool": x.pool._asdict() if x.pool.bytes else None} for name, x in self._phases.items()
        }
        return {"profile": phases, "limits": self._limits and asdict(self._limits)}

    def show(self) -> None:
        if not self._wanted:
            return
        from woodstar.runtime.profiles import StageCost

        for name, phase in self._phases.items():
            outside = "Python and sampling", StageCost(seconds=phase.outside_seconds)
            note(cost_table(f"{name.capitalize()}, {output.counted(phase.tokens, 'token')}", phase.stages, outside))
            if phase.pool.bytes:
                note(_describe_pool(phase.pool))
        if self._limits:
            read, int8, f32 = (limit / 1e9 for limit in asdict(self._limits).values())
            note(f"\nThis machine's limits: {read:.1f} GB/s, {int8:,.0f} GOP/s in int8, {f32:,.0f} GOP/s in f32.")


def _describe_pool(pool: "PoolCounts") -> str:
    from woodstar.store.sizes import show_size

    hits, foreseen = (count / (pool.uses or 1) for count in (pool.hits, pool.foreseen))
    return (
        f"Pool of {show_size(pool.bytes)}: {hits:.1%} hits, {foreseen:.1%} foreseen, "
        f"{show_size(pool.bytes_read)} read, {pool.stalled_seconds * 1e3:,.1f} ms stalled."
    )


def cost_table(title: str, costs: Mapping[str, "StageCost"], *others: tuple[str, "StageCost"]) -> str:
    """The costliest first, then the others, and then all together."""
    from woodstar.runtime.profiles import StageCost

    stages = [*sorted(costs.items(), key=lambda item: -item[1].seconds), *others]
    total = StageCost(*map(sum, zip(*(asdict(cost).values() for _, cost in stages), strict=True)))
    rows = [[title, "calls", "ms", "share", "waiting", "GB/s", "GOP/s"]]
    for label, cost in (*stages, ("all", total)):
        rates = (
            f"{amount / cost.seconds / 1e9:.1f}" if amount else "" for amount in (cost.bytes_read, cost.operations)
        )
        waiting = f"{cost.waiting_seconds / cost.seconds:.0%}" if cost.waiting_seconds else ""
        calls = f"{cost.calls:,}" if cost.calls else ""
        share = cost.seconds / (total.seconds or 1)
        rows.append([label, calls, f"{cost.seconds * 1e3:,.1f}", f"{share:.1%}", waiting, *rates])
    return "\n" + output.format_table(rows, right=range(1, 7))[:-1]
