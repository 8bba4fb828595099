"""Counting how often each value occurs in each row, as a sparse tensor."""

from collections.abc import Callable

import numpy as np

from woodstar.compiler.builder import Builder, Size, Tensor
from woodstar.compiler.frontends.tensorflow.ops.ragged import row_count, row_ids
from woodstar.compiler.frontends.tensorflow.ops.sparse import shape_tensor
from woodstar.compiler.frontends.tensorflow.registry import Outputs, op

# The values, each one's row, and the number of rows; which is None for a vector, whose values are all in row 0.
_Rows = tuple[Tensor, Tensor, Size | None]


def _dense(g: Builder, x: Tensor) -> _Rows:
    if x.ndim == 1:
        return x, g.zeros(x.shape, np.int64), None
    rows, _ = x.shape
    return g.reshape(x, [x.size]), g.reshape(g.broadcast_to(g.arange(rows)[:, None], x.shape), [x.size]), rows


def _sparse(g: Builder, indices: Tensor, values: Tensor, shape: Tensor) -> _Rows:
    return _dense(g, values) if shape.size == 1 else (values, indices[:, 0], g.size(shape[0]))


def _ragged(g: Builder, splits: Tensor, values: Tensor) -> _Rows:
    return values, row_ids(g, splits, values.size), row_count(splits)


def distinct_pairs(g: Builder, rows: Tensor, values: Tensor, amounts: Tensor, combine: str) -> tuple[Tensor, Tensor]:
    """The pairs [count, 2] of a row and a value, in order, and the amounts of each combined."""
    # Sorted by value and then by row, since a product of the two could overflow.
    order = g.argsort(values)
    order = g.take(order, g.argsort(g.take(rows, order)))
    pairs = g.take(g.stack([rows, values], 1), order)
    is_first = g.any(g.not_equal(pairs, g.pad(pairs, [(1, 0), (0, 0)], -1)[:-1]), 1)
    distinct = g.compress(pairs, is_first)
    return distinct, g.segment(g.take(amounts, order), g.cumsum(is_first, 0) - 1, distinct.shape[0], combine)


def _counter(read: Callable[..., _Rows]) -> Callable[..., Outputs]:
    def count(g: Builder, *inputs: Tensor, binary_output: bool, minlength: int = -1, maxlength: int = -1) -> Outputs:
        (values, ids, rows), weights = read(g, *inputs[:-1]), inputs[-1]
        values = g.cast(values, np.int64)
        g.check(values >= 0, "The value {} is negative, so it can't be counted.", values)
        weighted = weights.size != 0 and not binary_output
        amounts = g.reshape(weights, values.shape) if weighted else g.full(values.shape, 1, weights.dtype)
        if maxlength > 0:
            values, ids, amounts = (g.compress(x, values < maxlength) for x in (values, ids, amounts))
        width = g.constant(maxlength) if maxlength > 0 else g.maximum(g.maximum(g.max(values), 0) + 1, minlength)
        indices, totals = distinct_pairs(g, ids, values, amounts, "max" if binary_output else "sum")
        return {
            "output_indices": indices[:, 1:] if rows is None else indices,
            "output_values": totals,
            "output_dense_shape": shape_tensor(g, [g.size(width)] if rows is None else [rows, g.size(width)]),
        }

    return count


op("DenseCountSparseOutput")(_counter(_dense))
op("SparseCountSparseOutput")(_counter(_sparse))
op("RaggedCountSparseOutput")(_counter(_ragged))
