"""The stages for a block of ops. Branches and loops become repeats, with copies where values meet."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from xdsl.ir import Block, SSAValue

from woodstar.compiler.codegen.regions import Region
from woodstar.compiler.costs import TYPICAL_SIZE, cost, is_divisible
from woodstar.compiler.ir.control import If, Loop
from woodstar.compiler.ir.core import Reshape, yielded
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.sizes import substitute, symbol_name
from woodstar.compiler.ir.types import shape_of
from woodstar.compiler.lowering.buffers import Buffers, plan_size
from woodstar.compiler.lowering.clusters import Cluster, ops_of
from woodstar.compiler.lowering.dispatch import Lowered
from woodstar.compiler.lowering.general import rows_of
from woodstar.compiler.lowering.regions import region_call
from woodstar.runtime.plan import MAX_CALL_PARAMETERS, Call, Clusters, Operand, Repeat, Size, Stage, Task

Steps = Iterator["Call | Stage"]


def as_stages(steps: Steps) -> tuple[Stage, ...]:
    return tuple(((step,),) if isinstance(step, Call) else step for step in steps)


def _same_buffer(a: Operand, b: Operand) -> bool:
    return (a.space, a.index) == (b.space, b.index)


def copy(source: Operand, target: Operand) -> Steps:
    """In the source's shape, since the target's symbols may not have their values yet."""
    if not _same_buffer(source, target):
        yield Call("copy", (source,), (replace(target, shape=source.shape),))


class Blocks:
    def __init__(self, buffers: Buffers, lower_op: Callable[[Op, Buffers], Lowered], advice: Callable[[Op], str]):
        self._buffers, self._lower_op, self._advice = buffers, lower_op, advice

    def steps(self, block: Block) -> Steps:
        """All but the yield."""
        for clusters in self._buffers.strategy.stages(block):
            if len(clusters) > 1:
                yield self._side_by_side(clusters)
            elif isinstance(op := clusters[0][0], If | Loop):
                yield from self._branches(op) if isinstance(op, If) else self._loop(op)
                self._buffers.finish(op)
            else:
                yield (self._task(clusters[0]),)

    def _side_by_side(self, clusters: Sequence[Cluster]) -> Clusters:
        tasks, costs = [], []
        for cluster in clusters:
            with self._buffers.slots.task_beside_others():
                tasks.append(self._task(cluster))
            ops = [op for unit in cluster for op in ops_of(unit)]
            # What its data will decide is not known when the choice is made.
            unknown = {name: TYPICAL_SIZE for op in ops for name in op.binds}
            whole, divisible = (sum(map(cost, some)) for some in (ops, filter(is_divisible, ops)))
            costs.append((plan_size(substitute(whole, unknown)), plan_size(substitute(divisible, unknown))))
        self._buffers.slots.end_stage()
        return Clusters(tuple(tasks), tuple(costs))

    def _task(self, cluster: Cluster) -> Task:
        task: list[Call] = []
        for unit in cluster:
            # It is made first, so that its result shares a slot with none of its inputs.
            shortcut = region_call(unit, self._buffers) if isinstance(unit, Region) else None
            calls = [call for op in ops_of(unit) if not isinstance(op, Reshape) for call in self._calls(op)]
            task += [replace(shortcut, stands_for=len(calls)), *calls] if shortcut else calls
        return tuple(task)

    def _calls(self, op: Op) -> list[Call]:
        lowered, advice = self._lower_op(op, self._buffers), self._advice(op)
        self._buffers.finish(op)
        calls = [lowered] if isinstance(lowered, Call) else lowered
        return [replace(call, advice=advice) if advice and call.advice is None else call for call in calls]

    def _region(self, block: Block, ending: Callable[[], Steps]) -> tuple[Stage, ...]:
        stages = as_stages(self.steps(block)) + as_stages(ending())
        assert block.last_op is not None
        self._buffers.finish(block.last_op)
        return stages

    def _bind(self, sizes: Mapping[str, Size]) -> Steps:
        """All at once, as one symbol may take the old value of another."""

        def calls(names: Sequence[str], values: Sequence[Size]) -> Steps:
            for first in range(0, len(names), MAX_CALL_PARAMETERS):
                part = slice(first, first + MAX_CALL_PARAMETERS)
                yield Call("bind", (), (), tuple(values[part]), binds=tuple(names[part]))

        values = list(sizes.values())
        if len(sizes) > MAX_CALL_PARAMETERS:
            spare = [self._buffers.new_symbol() for _ in sizes]
            yield from calls(spare, values)
            values = list(spare)
        yield from calls(list(sizes), values)

    def _branches(self, op: If) -> Steps:
        view, holds, counter = self._buffers.view, self._buffers.new_symbol(), self._buffers.new_symbol()
        results = list(map(view, op.results))

        def branch(block: Block) -> tuple[Stage, ...]:
            def ending() -> Steps:
                for value, result in zip(yielded(block), results, strict=True):
                    yield from copy(view(value), result)
                assigned = op.assignments(op.results, yielded(block))
                yield from self._bind({name: plan_size(size) for name, size in assigned.items()})

            return self._region(block, ending)

        yield Call("read_size", (view(op.operands[0]),), (), binds=(holds,))
        yield Repeat(branch(op.blocks[0]), 1, counter, holds)
        yield Repeat(branch(op.blocks[1]), ("-", 1, holds), counter)

    def _loop(self, op: Loop) -> Steps:
        buffers, view, carried = self._buffers, self._buffers.view, op.body.args
        proceed, collected = buffers.new_symbol(), op.results[len(carried) :]
        for argument, result in zip(carried, op.results, strict=False):
            buffers.share(argument, result)
        places, piles = list(map(view, carried)), [rows_of(buffers, result) for result in collected]
        totals = [str(symbol_name(shape_of(result)[0])) for result in collected]

        def carry(given: Sequence[SSAValue]) -> Steps:
            condition, *values = given
            yield Call("read_size", (view(condition),), (), binds=(proceed,))
            sources = list(map(view, values))
            for index, source in enumerate(sources):
                # A carried value that moves to another's place must be saved before its own place is written.
                if any(_same_buffer(source, place) for place in places[:index]):
                    sources[index] = buffers.temporary(values[index])
                    yield from copy(source, sources[index])
            for source, place in zip(sources, places, strict=True):
                yield from copy(source, place)
            yield from self._bind({name: plan_size(size) for name, size in op.assignments(carried, values).items()})

        def ending() -> Steps:
            given = yielded(op.body)
            for rows, pile, total in zip(given[1 + len(carried) :], piles, totals, strict=True):
                yield Call("append", (rows_of(buffers, rows),), (pile,), (total,), binds=(total,))
            yield from carry(given[: 1 + len(carried)])

        yield from carry(op.operands)
        yield from self._bind(dict.fromkeys(totals, 0))
        yield Repeat(self._region(op.body, ending), plan_size(op.trips), op.binds[0], proceed)
