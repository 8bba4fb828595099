"""What the passes did to a ranking model, for a person to read."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from woodstar.compiler.ir.attend import Attend
from woodstar.compiler.ir.bags import COPIED, POOLINGS, Bag, Bags
from woodstar.compiler.ir.core import Constant, Entry, Map, Reshape, Weight, nested_ops
from woodstar.compiler.ir.linear import Linear
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.types import shape_of
from woodstar.compiler.lowering.strategy import Strategy
from woodstar.runtime.plan import Clusters, Plan, Repeat, Stage, calls_in
from woodstar.runtime.selection import choose, describe


def _working_ops(entries: Iterable[Entry]) -> list[Op]:
    return [
        op for entry in entries for op in nested_ops(entry.block) if not isinstance(op, Weight | Constant | Reshape)
    ]


def _counted(items: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {item}" for item, count in Counter(items).most_common()) or "none"


def _lookup(bag: Bag) -> str:
    if bag.form.grouping == COPIED:
        return "copied"
    pooling = "single" if bag.groups is None else POOLINGS[bag.form.pooling]
    return "weighted " * (bag.weights is not None) + "sharded " * (len(bag.tables) > 1) + pooling


def _fusion(op: Op) -> str | None:
    if isinstance(op, Bags):
        return f"bags of {shape_of(op.result)[1]} columns: {_counted(map(_lookup, op.bags))}"
    if isinstance(op, Linear):
        parts = [op.layout, *["bias"] * (len(op.operands) - 2), *filter(None, [op.activation])]
        return f"product {shape_of(op.operands[0])[-1]} x {shape_of(op.result)[-1]}: {', '.join(parts)}"
    if isinstance(op, Attend):
        return f"attention: {', '.join([*['product'] * bool(op.layout), *op.steps, 'softmax', 'product'])}"
    if isinstance(op, Map) and len(functions := op.formula.functions) > 1:
        return f"map of {len(functions)} steps: {', '.join(dict.fromkeys(functions))}"
    return None


def _kernels(stages: Iterable[Stage]) -> Iterator[str]:
    return (call.kernel for call in calls_in(stages) if not call.stands_for)


def _generated(stages: Iterable[Stage]) -> Iterator[str]:
    for call in (call for call in calls_in(stages) if call.source):
        if call.stands_for:
            yield f"{call.label.removeprefix('generated ')}, for {call.stands_for} call{'s' * (call.stands_for > 1)}"
        else:
            yield f"{call.kernel}, for their exact widths"


def _clusters(stages: Iterable[Stage]) -> Iterator[str]:
    for number, stage in enumerate(stages, 1):
        if isinstance(stage, Repeat):
            yield f"stage {number}: a branch or a loop, of {_counted(_kernels([stage]))}"
            continue
        tasks = stage.tasks if isinstance(stage, Clusters) else stage
        for task in tasks:
            yield f"stage {number}{f', one of {len(tasks)}' * (len(tasks) > 1)}: {_counted(_kernels([(task,)]))}"


def _section(title: str, lines: Iterable[str]) -> list[str]:
    repeated = [line + f" ({count:,} times)" * (count > 1) for line, count in Counter(lines).items()]
    return ["", title, *(f"  {line}" for line in repeated or ["None."])]


class Explanation:
    def __init__(self) -> None:
        self._stages: list[tuple[str, Counter[str]]] = []
        self._misses: list[str] = []
        self._patterns: Sequence[str] = ()
        self._products: list[str] = []

    def record(self, stage: str, entries: Sequence[Entry], misses: Sequence[str]) -> None:
        self._stages.append((stage, Counter(op.name.removeprefix("ws.") for op in _working_ops(entries))))
        self._misses += misses

    def conclude(self, patterns: Sequence[str], strategy: Strategy) -> None:
        self._patterns = patterns
        self._misses += strategy.misses
        for shape in strategy.products:
            reason = ", as tuned" * (str(shape) in (strategy.tuned or ()))
            self._products.append(f"{shape}: {describe(choose(shape, strategy.tuned))}{reason}")

    def text(self, entries: Sequence[Entry], plan: Plan) -> str:
        lines, before = ["Ops after each pass, without weights, constants and reshapes"], Counter[str]()
        for stage, ops in self._stages:
            changes = {name: ops[name] - before[name] for name in ops | before if ops[name] != before[name]}
            ordered = sorted(changes, key=lambda name: -abs(changes[name]))
            shown = ", ".join(f"{changes[name]:{'+' if before else ''},} {name}" for name in ordered)
            lines.append(f"  {stage:<22}{ops.total():>7,}  {shown}".rstrip())
            before = ops
        lines += _section("Fusions", [*self._patterns, *filter(None, map(_fusion, _working_ops(entries)))])
        lines += _section("Near misses", self._misses)
        for entry in plan.entries:
            lines += _section(f"Clusters of {entry.name}", _clusters(entry.stages))
        lines += _section("Generated kernels", (line for x in plan.entries for line in _generated(x.stages)))
        lines += _section("Kernels of products", self._products)
        lines += _section("Calls of kernels", (f"{x.name}: {_counted(_kernels(x.stages))}" for x in plan.entries))
        return "\n".join(lines)
