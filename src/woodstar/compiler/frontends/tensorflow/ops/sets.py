"""tf.sets. A tensor's last axis holds a set for each index of the others."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from woodstar.compiler.builder import STRING, Builder, Size, Tensor
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.compiler.frontends.tensorflow.ops.counts import distinct_pairs
from woodstar.compiler.frontends.tensorflow.ops.sparse import coordinates, flat_positions, shape_tensor
from woodstar.compiler.frontends.tensorflow.registry import Outputs, op


class _Sets(NamedTuple):
    """`rows` numbers the set that each value is in, among sets of this `shape`."""

    rows: Tensor
    values: Tensor
    shape: Sequence[Size]


def _sets(g: Builder, parts: Sequence[Tensor]) -> _Sets:
    """From a dense tensor, or the three parts of a sparse one."""
    if len(parts) == 3:
        shape = g.sizes(parts[2])[:-1]
        return _Sets(flat_positions(g, parts[0], shape), parts[1], shape)
    (x,) = parts
    rows = g.broadcast_to(g.reshape(g.arange(prod(x.shape[:-1])), [*x.shape[:-1], 1]), x.shape)
    return _Sets(g.reshape(rows, [x.size]), g.reshape(x, [x.size]), x.shape[:-1])


def _operation(parts_of_first: int) -> Callable[..., Outputs]:
    def operate(g: Builder, *inputs: Tensor, set_operation: bytes) -> Outputs:
        a, b = _sets(g, inputs[:parts_of_first]), _sets(g, inputs[parts_of_first:])
        if a.values.dtype == STRING:
            raise Unsupported("sets of strings are not supported; look them up or hash them first")
        shape = [g.same_size(*sizes, "the numbers of sets") for sizes in zip(a.shape, b.shape, strict=True)]
        sides = g.concat([g.broadcast_to(g.constant(side), [x.rows.size, 2]) for x, side in ((a, [1, 0]), (b, [0, 1]))])
        values = g.cast(g.concat([a.values, b.values]), np.int64)
        pairs, found = distinct_pairs(g, g.concat([a.rows, b.rows]), values, sides, "max")
        in_a, in_b = found[:, 0] > 0, found[:, 1] > 0
        kept = {b"union": in_a | in_b, b"intersection": in_a & in_b, b"a-b": ~in_b, b"b-a": ~in_a}
        pairs = g.compress(pairs, kept[set_operation.lower()])
        rows = pairs[:, 0]
        places = g.arange(rows.size) - g.searchsorted(rows, rows)
        return {
            "result_indices": g.concat([coordinates(g, rows, shape), places[:, None]], 1),
            "result_values": g.cast(pairs[:, 1], a.values.dtype),
            "result_shape": shape_tensor(g, [*shape, g.size(g.maximum(g.max(places), -1) + 1)]),
        }

    return operate


op("DenseToDenseSetOperation", "DenseToSparseSetOperation")(_operation(1))
op("SparseToSparseSetOperation")(_operation(3))


@op("SetSize")
def _size(g: Builder, *parts: Tensor) -> Tensor:
    rows, values, shape = _sets(g, parts)
    pairs, ones = distinct_pairs(g, rows, g.unique(values)[1], g.full(rows.shape, 1, np.int32), "max")
    return g.reshape(g.segment(ones, pairs[:, 0], prod(shape)), shape)
