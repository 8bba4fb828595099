"""If, Loop and Scan."""

from collections.abc import Sequence
from typing import Any

from woodstar.compiler.builder import Builder, Tensor
from woodstar.compiler.frontends.onnx.graph import Subgraph
from woodstar.compiler.frontends.onnx.sequences import Carry, Items, Run
from woodstar.compiler.frontends.onnx.table import op
from woodstar.compiler.frontends.problems import Unsupported


@op("If")
def branch(g: Builder, condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    if condition.value is not None:
        return then_branch() if condition.value.item() else else_branch()
    return g.cond(condition.reshape(), lambda: _tensors(then_branch()), lambda: _tensors(else_branch()))


def _tensors(values: Sequence[Any]) -> list[Tensor]:
    if not all(isinstance(value, Tensor) for value in values):
        raise Unsupported("its subgraph gives a sequence where only a tensor is supported")
    return list(values)


@op("Loop")
def loop(
    g: Builder, trips: Tensor | None = None, condition: Tensor | None = None, *initial: Tensor | Items, body: Subgraph
) -> list[Tensor | Items]:
    """A carried sequence may be read, or appended to. What is appended is stacked, as the body's other outputs are."""
    if trips is None and condition is None:
        raise Unsupported("it has neither a trip count nor a condition, so it never ends")
    appended: dict[int, int] = {}  # by a sequence's place among the carried values: how many items an iteration adds

    def iterate(index: Tensor, carried: list[Tensor]) -> tuple[Tensor | bool, list[Tensor], list[Tensor]]:
        tensors = iter(carried)
        before = [Items(value.read(), Carry()) if isinstance(value, Items) else next(tensors) for value in initial]
        proceed, *results = body(index, g.constant(True), *before)
        after: list[Tensor] = []
        stacked: list[Tensor] = []
        for place, (old, new) in enumerate(zip(before, results[: len(before)], strict=True)):
            if isinstance(old, Items):
                stacked += _growth(old, new)
                appended[place] = len(new.added)
            else:
                after.append(new)
        return True if condition is None else proceed, _tensors(after), stacked + _tensors(results[len(before) :])

    start = [value for value in initial if isinstance(value, Tensor)]
    final, stacked = g.loop(iterate, start, trips=trips, proceed=True if condition is None else condition)
    results: list[Tensor | Items] = []
    for place, value in enumerate(initial):
        if not isinstance(value, Items):
            results.append(final.pop(0))
        elif runs := [stacked.pop(0) for _ in range(appended[place])]:
            both = g.stack(runs, 1)
            results.append(Items((*value.read(), Run(g.reshape(both, (both.shape[0] * len(runs), *both.shape[2:]))))))
        else:
            results.append(value)
    return [*results, *stacked]


def _growth(old: Items, new: object) -> tuple[Tensor, ...]:
    if not isinstance(new, Items) or new.carry is not old.carry or (new.added and old.carry and old.carry.was_read):
        raise Unsupported("a loop may read a sequence or append to it, but not both, and not replace it")
    return new.added


@op("Scan")
def scan(
    g: Builder,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    states = len(inputs) - num_scan_inputs
    scanned = [g.moveaxis(x, _nth(scan_input_axes, at), 0) for at, x in enumerate(inputs[states:])]
    scanned = [g.flip(x, 0) if _nth(scan_input_directions, at) else x for at, x in enumerate(scanned)]
    steps = scanned[0].shape[0]
    for x in scanned[1:]:
        steps = g.same_size(steps, x.shape[0], "the lengths of a Scan's inputs")

    def iterate(index: Tensor, carried: list[Tensor]) -> tuple[bool, list[Tensor], list[Tensor]]:
        results = _tensors(body(*carried, *(g.take(x, index) for x in scanned)))
        return True, results[:states], results[states:]

    final, stacked = g.loop(iterate, list(inputs[:states]), trips=steps)
    stacked = [g.flip(y, 0) if _nth(scan_output_directions, at) else y for at, y in enumerate(stacked)]
    return [*final, *(g.moveaxis(y, 0, _nth(scan_output_axes, at)) for at, y in enumerate(stacked))]


def _nth(settings: Sequence[int], index: int) -> int:
    return settings[index] if index < len(settings) else 0
