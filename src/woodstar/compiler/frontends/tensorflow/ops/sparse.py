"""Sparse tensors. One is its `indices` [n, rank], its `values` [n] and its dense `shape` [rank]."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod

import numpy as np

from woodstar.compiler.builder import Builder, Size, Tensor, piece_count
from woodstar.compiler.frontends.tensorflow.ops.reductions import count_in_bins
from woodstar.compiler.frontends.tensorflow.registry import Outputs, define, known_axes, known_axis, op, runs


def shape_tensor(g: Builder, sizes: Sequence[Size]) -> Tensor:
    return g.cast(list(sizes), np.int64)


def flat_positions(g: Builder, indices: Tensor, sizes: Sequence[Size]) -> Tensor:
    """Each entry's position in the dense tensor's row-major order."""
    positions = indices[:, 0] if sizes else g.zeros(indices.shape[:1], np.int64)
    for axis in range(1, len(sizes)):
        positions = positions * sizes[axis] + indices[:, axis]
    return positions


def coordinates(g: Builder, positions: Tensor, sizes: Sequence[Size]) -> Tensor:
    columns = []
    for size in reversed(sizes[1:]):
        divisor = g.maximum(size, 1)
        columns.append(positions % divisor)
        positions = positions // divisor
    return g.stack([positions, *reversed(columns)], 1)


def _ordered(g: Builder, indices: Tensor, values: Tensor, sizes: Sequence[Size]) -> Outputs:
    order = g.argsort(flat_positions(g, indices, sizes))
    return {"output_indices": g.take(indices, order), "output_values": g.take(values, order)}


@op("SparseReshape")
def _reshape(g: Builder, indices: Tensor, shape: Tensor, new_shape: Tensor) -> Outputs:
    """Elements are counted in tensors, since a sparse tensor may have more than a size can hold."""
    old, new = g.sizes(shape), list(g.sizes(new_shape))
    if -1 in new:
        others = [size for size in new if size != -1]
        new[new.index(-1)] = g.size(g.prod(shape) // g.maximum(g.prod(shape_tensor(g, others)), 1))
    if list(old) != new:
        fits = g.equal(g.prod(shape), g.prod(shape_tensor(g, new)))
        g.check(fits, "A sparse tensor's shape does not fit the one that the model gives it.")
        indices = coordinates(g, flat_positions(g, indices, old), new)
    return {"output_indices": indices, "output_shape": shape_tensor(g, new)}


@op("SparseFillEmptyRows")
def _fill_empty_rows(g: Builder, indices: Tensor, values: Tensor, shape: Tensor, default: Tensor) -> Outputs:
    names = "output_indices", "output_values", "empty_row_indicator", "reverse_index_map"
    return dict(zip(names, g.fill_empty_rows(indices, values, g.size(shape[0]), default), strict=True))


@op("SparseToDense")
def _to_dense(g: Builder, indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Tensor:
    indices = indices if indices.ndim == 2 else g.reshape(indices, [-1, 1])
    values = values if values.ndim else g.broadcast_to(values, indices.shape[:1])
    return g.scatter_nd(g.broadcast_to(default, shape), indices, values)


@op("SparseReorder")
def _reorder(g: Builder, indices: Tensor, values: Tensor, shape: Tensor) -> Outputs:
    return _ordered(g, indices, values, g.sizes(shape))


@op("SparseConcat")
def _concat(g: Builder, *inputs: Tensor, concat_dim: int) -> Outputs:
    indices, values, shapes = runs(inputs, len(inputs) // 3, len(inputs) // 3)
    sizes = list(g.sizes(shapes[0]))
    axis = concat_dim % len(sizes)
    for i, shape in enumerate(shapes[1:], 1):
        indices[i] = indices[i] + shape_tensor(g, [size if j == axis else 0 for j, size in enumerate(sizes)])
        pairs = enumerate(zip(sizes, g.sizes(shape), strict=True))
        sizes = [a + b if j == axis else g.same_size(a, b, "sparse tensors' sizes") for j, (a, b) in pairs]
    return _ordered(g, g.concat(indices), g.concat(values), sizes) | {"output_shape": shape_tensor(g, sizes)}


@op("SparseSlice")
def _slice(g: Builder, indices: Tensor, values: Tensor, shape: Tensor, start: Tensor, size: Tensor) -> Outputs:
    inside = g.all((indices >= start) & (indices < start + size), 1)
    return {
        "output_indices": g.compress(indices, inside) - start,
        "output_values": g.compress(values, inside),
        "output_shape": g.maximum(g.minimum(shape - start, size), 0),
    }


@op("SparseSplit")
def _split(g: Builder, axis: Tensor, indices: Tensor, values: Tensor, shape: Tensor, *, num_split: int) -> Outputs:
    """The first pieces are one longer, if the size does not divide."""
    along = np.arange(len(g.sizes(shape))) == known_axis(axis) % len(g.sizes(shape))
    starts = [i * (shape // num_split) + g.minimum(shape % num_split, i) for i in range(piece_count(num_split) + 1)]
    pieces = [
        _slice(g, indices, values, shape, g.where(along, start, 0), g.where(along, end - start, shape))
        for start, end in pairwise(starts)
    ]
    return {name: [piece[name] for piece in pieces] for name in pieces[0]}


def _combined(g: Builder, positions: Tensor, values: Tensor, combine: str) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct positions in order, and for each its values combined and their count."""
    order = g.argsort(positions)
    distinct, ids = g.unique(g.take(positions, order))
    counts = g.segment(g.full(ids.shape, 1), ids, distinct.size)
    return distinct, g.segment(g.take(values, order), ids, distinct.size, combine), counts


def _merged(g: Builder, inputs: Sequence[Tensor], combine: str) -> tuple[Tensor, Tensor, Tensor]:
    """The indices that either of two sparse tensors has, the values there, and whether only one of them has it."""
    a, a_values, shape, b, b_values, b_shape = inputs
    g.check(g.equal(shape, b_shape), "Sparse tensors of different shapes can't be combined.")
    sizes = g.sizes(shape)
    positions = flat_positions(g, g.concat([a, b]), sizes)
    distinct, values, counts = _combined(g, positions, g.concat([a_values, b_values]), combine)
    return coordinates(g, distinct, sizes), values, counts < 2


@op("SparseAdd")
def _add(g: Builder, *inputs: Tensor) -> Outputs:
    """Only a sum of two entries is dropped for being under the threshold."""
    indices, sums, is_lone = _merged(g, inputs[:6], "sum")
    kept = (abs(sums) >= inputs[6]) | is_lone
    return {"sum_indices": g.compress(indices, kept), "sum_values": g.compress(sums, kept), "sum_shape": inputs[2]}


def _extreme(combine: str) -> Callable[..., Outputs]:
    def choose(g: Builder, *inputs: Tensor) -> Outputs:
        """An entry that only one of the two has meets a zero."""
        indices, values, is_lone = _merged(g, inputs, combine)
        bounded = (g.maximum if combine == "max" else g.minimum)(values, 0)
        return {"output_indices": indices, "output_values": g.where(is_lone, bounded, values)}

    return choose


@op("SparseTensorDenseMatMul")
def _matmul(
    g: Builder,
    indices: Tensor,
    values: Tensor,
    shape: Tensor,
    dense: Tensor,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Tensor:
    row, column = (1, 0) if adjoint_a else (0, 1)
    dense = dense.T if adjoint_b else dense
    g.same_size(g.size(shape[column]), dense.shape[0], "a product's inner sizes")
    g.check(indices >= 0, "The index {} is negative.", indices)
    return g.segment(g.take(dense, indices[:, column]) * values[:, None], indices[:, row], shape[row])


def _with_dense(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda g, indices, values, shape, x: function(values, g.gather_nd(g.broadcast_to(x, shape), indices))


def _reduction(combine: str, *, stays_sparse: bool = False) -> Callable[..., Tensor | Outputs]:
    def reduce(
        g: Builder, indices: Tensor, values: Tensor, shape: Tensor, axes: Tensor, *, keep_dims: bool = False
    ) -> Tensor | Outputs:
        sizes = g.sizes(shape)
        kept = sorted(set(range(len(sizes))) - {axis % len(sizes) for axis in known_axes(axes)})
        left = [sizes[axis] for axis in kept]
        ids = flat_positions(g, g.take(indices, g.constant(kept, np.int64), 1), left)
        result = [size if i in kept else 1 for i, size in enumerate(sizes)] if keep_dims else left
        if not stays_sparse:
            return g.reshape(g.segment(values, ids, prod(left), combine, empty=0), result)
        distinct, values, _ = _combined(g, ids, values, combine)
        indices = coordinates(g, distinct, result)[:, : len(result)]
        return {"output_indices": indices, "output_values": values, "output_shape": shape_tensor(g, result)}

    return reduce


define(
    {
        "SparseDenseCwiseMul": _with_dense(lambda x, y: x * y),
        "SparseDenseCwiseDiv": _with_dense(lambda x, y: x / y),
        "SparseDenseCwiseAdd": _with_dense(lambda x, y: x + y),
        "SparseTensorDenseAdd": lambda g, indices, values, _, x: g.scatter_nd(x, indices, values, combine="sum"),
        "SparseReduceSum": _reduction("sum"),
        "SparseReduceMax": _reduction("max"),
        "SparseReduceSumSparse": _reduction("sum", stays_sparse=True),
        "SparseReduceMaxSparse": _reduction("max", stays_sparse=True),
        "SparseSparseMaximum": _extreme("max"),
        "SparseSparseMinimum": _extreme("min"),
    }
)


@op("SparseSoftmax")
def _softmax(g: Builder, indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    rows, ids = g.unique(flat_positions(g, indices, g.sizes(shape)[:-1]))
    powers = g.exp(values - g.take(g.segment(values, ids, rows.size, "max"), ids))
    return powers / g.take(g.segment(powers, ids, rows.size), ids)


@op("SparseBincount")
def _bincount(
    g: Builder,
    indices: Tensor,
    values: Tensor,
    shape: Tensor,
    size: Tensor,
    weights: Tensor,
    *,
    binary_output: bool = False,
) -> Tensor:
    if shape.size == 1:
        return count_in_bins(g, values, None, 1, size, weights, binary_output)
    return count_in_bins(g, values, indices[:, 0], g.size(shape[0]), size, weights, binary_output)
