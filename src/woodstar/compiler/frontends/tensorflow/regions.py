"""Imports branches and loops."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from woodstar.compiler.builder import STRING, EntryBuilder, Tensor
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.compiler.frontends.tensorflow.graph import Edge, Node, Region
from woodstar.compiler.frontends.tensorflow.ops.lists import TensorList
from woodstar.compiler.frontends.tensorflow.ops.ragged import Packed, splits_of_lengths

if TYPE_CHECKING:
    from woodstar.compiler.frontends.tensorflow.importer import Importer

# For each op that writes an item: which inputs are the list, the index if it has one, and the item.
_LIST_WRITES = {"TensorListSetItem": (0, 1, 2), "TensorListPushBack": (0, 1), "TensorArrayWriteV3": (3, 1, 2)}
_PACK = "RaggedTensorToVariant"


def import_branches(importer: "Importer", g: EntryBuilder, node: Node) -> list[Any]:
    selector, positions = importer.value(node.inputs[0]), importer.needs.positions(node)
    if node.op == "If":
        selector = _truth(g, selector)
    lists: dict[int, TensorList] = {}

    def taken(branch: int) -> Tensor:
        return (selector if branch else ~selector) if selector.dtype == bool else g.equal(selector, branch)

    def run(branch: int) -> list[Tensor]:
        region = node.regions[branch]
        values = importer.run(g, region, [region.results[position] for position in positions], {})
        lists.update({i: value for i, value in enumerate(values) if isinstance(value, TensorList)})
        return [_carried(g, value) for value in values]

    def from_branch(branch: int) -> list[Tensor]:
        """The last branch also takes every index that is out of range."""
        if branch == len(node.regions) - 1:
            return run(branch)
        return g.cond(taken(branch), lambda: run(branch), lambda: from_branch(branch + 1))

    if not positions and selector.dtype == bool and all(map(_only_asserts_outer_values, node.regions)):
        # TensorFlow guards each assertion with a branch, to spare its message; here a check alone costs less.
        for branch, region in enumerate(node.regions):
            for check in region.checks:
                condition = importer.value(check.inputs[0])
                holds = condition if condition is selector and not branch else condition | ~taken(branch)
                g.check(holds, importer.message(check))
        return []
    tensors = from_branch(0)
    return _spread(positions, [_restored(lists.get(i), tensor) for i, tensor in enumerate(tensors)])


def import_loop(importer: "Importer", g: EntryBuilder, node: Node) -> list[Any]:
    """A list that the body only writes is not carried. Its items are stacked, and written at once after the loop."""
    condition, body = node.regions
    initial = {position: importer.value(node.inputs[position]) for position in importer.needs.positions(node)}
    writes = {position: edges for position in initial if (edges := _lone_write(importer, node, position))}
    carried = [position for position in initial if position not in writes]
    wanted = [body.results[position] for position in carried] + [edge for edges in writes.values() for edge in edges]
    ragged = [place for place, edge in enumerate(wanted[len(carried) :]) if edge.node.op == _PACK]

    def bind(tensors: list[Tensor]) -> dict[Node, Any]:
        return {node.payload[i]: _restored(initial[i], tensor) for i, tensor in zip(carried, tensors, strict=True)}

    def proceeds(tensors: list[Tensor]) -> Tensor:
        return _truth(g, importer.run(g, condition, condition.results, bind(tensors))[0])

    def step(_: Tensor, tensors: list[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        values = importer.run(g, body, wanted, bind(tensors))
        results = [_carried(g, value) for value in values[: len(carried)]]
        items = [
            _dense_row(value) if isinstance(value, Packed) else _carried(g, value) for value in values[len(carried) :]
        ]
        return proceeds(results), results, items + [g.shape(items[place])[0] for place in ragged]

    start = [_carried(g, initial[position]) for position in carried]
    final, stacked = g.loop(step, start, proceed=proceeds(start), _joined=ragged)
    lengths = stacked[len(stacked) - len(ragged) :]
    values = {position: _restored(initial[position], tensor) for position, tensor in zip(carried, final, strict=True)}
    for position, edges in writes.items():
        written, stacked = stacked[: len(edges)], stacked[len(edges) :]
        if edges[-1].node.op == _PACK:
            if len(written) == 1 or initial[position].items is not None:
                raise Unsupported("a list of ragged tensors is supported only as tf.map_fn uses it")
            places = g.arange(g.same_size(written[0].size, initial[position].length, "a list's items"))
            g.check(g.equal(written[0], places), "A loop must write a ragged tensor's rows in order.")
            values[position] = Packed([splits_of_lengths(g, lengths.pop(0))], written[-1], is_list=True)
        elif len(written) == 1:
            values[position] = initial[position].extend(g, written[0])
        else:
            grows = importer.attributes(body.results[position].node, ["resize_if_index_out_of_bounds"])
            values[position] = initial[position].write(g, *written, grow=any(grows.values()))
    return _spread(list(values), list(values.values()))


def _dense_row(row: Packed) -> Tensor:
    if row.nested:
        raise Unsupported("the rows that a loop makes may differ in length, but may not be ragged themselves")
    return row.values


def _lone_write(importer: "Importer", loop: Node, position: int) -> list[Edge]:
    """The index and item of the body's write to this variable, if nothing else in the loop touches the list."""
    write, parameter = loop.regions[1].results[position].node, loop.payload[position]
    if write.op not in _LIST_WRITES or importer.needs.uses[write] != 1 or importer.needs.uses[parameter] != 1:
        return []
    written, *rest = (write.inputs[i] for i in _LIST_WRITES[write.op])
    return rest if written.node is parameter else []


def _only_asserts_outer_values(region: Region) -> bool:
    return all(check.op == "Assert" and check.inputs[0].node.depth < region.depth for check in region.checks)


def _truth(g: EntryBuilder, x: Tensor) -> Tensor:
    """As in Python: a scalar by its value, and any other tensor by whether it has elements."""
    if x.ndim:
        return g.greater(x.size, 0)
    return g.not_equal(x, b"") if x.dtype == STRING else g.cast(x, np.bool_)


def _carried(g: EntryBuilder, value: Any) -> Tensor:
    if isinstance(value, TensorList):
        return value.stacked(g)
    if not isinstance(value, Tensor):
        raise Unsupported("a branch or a loop may not choose between tables or ragged rows")
    return value


def _restored(like: Any, tensor: Tensor) -> Any:
    return replace(like, items=tensor, length=tensor.shape[0]) if isinstance(like, TensorList) else tensor


def _spread(positions: list[int], values: list[Any]) -> list[Any]:
    by_position = dict(zip(positions, values, strict=True))
    return [by_position.get(position) for position in range(max(positions, default=-1) + 1)]
