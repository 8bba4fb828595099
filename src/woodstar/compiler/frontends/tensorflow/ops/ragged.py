"""Ragged tensors. Row i of one is `values[splits[i]:splits[i + 1]]`, and the values may be ragged in turn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from woodstar.compiler.builder import Builder, Size, Tensor
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.compiler.frontends.tensorflow.ops.reductions import count_in_bins
from woodstar.compiler.frontends.tensorflow.ops.sparse import shape_tensor
from woodstar.compiler.frontends.tensorflow.registry import INT64, DType, Outputs, op


def row_count(splits: Tensor) -> Size:
    return splits.size - 1


def row_lengths(g: Builder, splits: Tensor) -> Tensor:
    splits = g.cast(splits, np.int64)
    return g.narrow(splits, 0, 1, row_count(splits)) - g.narrow(splits, 0, 0, row_count(splits))


def row_ids(g: Builder, splits: Tensor, count: Size | None = None) -> Tensor:
    """The row of each value. Given their `count`, it also checks that the splits cover them exactly."""
    g.check(g.equal(splits[0], 0), "A ragged tensor's row splits start at {}, not at 0.", splits[0])
    ids = g.repeat(g.arange(row_count(splits)), row_lengths(g, splits))
    return ids if count is None else g.ensure_shape(ids, [count])


def splits_of_lengths(g: Builder, lengths: Tensor) -> Tensor:
    return g.pad(g.cumsum(lengths, 0), [(1, 0)])


def splits_of_ids(g: Builder, ids: Tensor, rows: Size) -> Tensor:
    """The ids must be in order."""
    return g.searchsorted(g.cast(ids, np.int64), g.arange(rows + 1))


def positions_in_rows(g: Builder, splits: Tensor, ids: Tensor) -> Tensor:
    return g.arange(ids.size) - g.take(g.cast(splits, np.int64), ids)


def _coordinates(g: Builder, nested: Sequence[Tensor], count: Size) -> tuple[Tensor, list[Size]]:
    """Each innermost value's index [count, levels + 1], and the sizes that hold them all."""
    columns, sizes = [g.arange(row_count(nested[0]))], [row_count(nested[0])]
    for splits, items in zip(nested, [*map(row_count, nested[1:]), count], strict=True):
        ids = row_ids(g, splits, items)
        outer = [ids] if len(columns) == 1 else [g.take(column, ids) for column in columns]
        columns = [*outer, positions_in_rows(g, splits, ids)]
        sizes.append(g.size(g.maximum(g.max(row_lengths(g, splits)), 0)))
    return g.stack(columns, 1), sizes


@op("RaggedTensorToSparse")
def _to_sparse(g: Builder, *inputs: Tensor) -> Outputs:
    *nested, values = inputs
    indices, sizes = _coordinates(g, nested, values.shape[0])
    if values.ndim > 1:
        inner = g.nonzero(g.full(values.shape, True))
        indices = g.ensure_shape(g.concat([g.take(indices, inner[:, 0]), inner[:, 1:]], 1), [values.size, None])
    shape = shape_tensor(g, [*sizes, *values.shape[1:]])
    return {"sparse_indices": indices, "sparse_values": g.reshape(values, [values.size]), "sparse_dense_shape": shape}


@op("RaggedTensorToTensor")
def _to_tensor(
    g: Builder, shape: Tensor, values: Tensor, default: Tensor, *partitions: Tensor, row_partition_types: list[bytes]
) -> Tensor:
    """A size in `shape` that is not -1 pads or cuts its axis."""
    nested: list[Tensor] = []
    rows: Size = 0
    for i, (kind, partition) in enumerate(zip(row_partition_types, partitions, strict=True)):
        if kind == b"FIRST_DIM_SIZE":
            rows = g.size(partition)
        elif kind == b"ROW_SPLITS":
            nested.append(partition)
        else:
            if i and row_partition_types[i - 1] == b"ROW_SPLITS":
                rows = g.size(partitions[i - 1][-1])
            steps = row_lengths(g, g.pad(partition, [(1, 0)]))
            g.check(steps >= 0, "A ragged tensor's row ids must be in order.")
            nested.append(splits_of_ids(g, partition, rows))
            rows = partition.size
    indices, natural = _coordinates(g, nested, values.shape[0])
    natural += values.shape[1:]
    sizes = list(natural)
    for axis, size in enumerate(g.sizes(shape) if shape.ndim else ()):
        if not isinstance(size, int):
            sizes[axis] = g.size(g.where(shape[axis] < 0, natural[axis], shape[axis]))
        elif size >= 0:
            sizes[axis] = size
    ragged = len(nested) + 1
    if sizes[ragged:] != natural[ragged:]:
        if default.ndim:
            raise Unsupported("resizing the inner axes needs a scalar default")
        amounts = [(0, wanted - have) for wanted, have in zip(sizes[ragged:], natural[ragged:], strict=True)]
        values = g.ensure_shape(g.pad(values, [(0, 0), *amounts], default), [None, *sizes[ragged:]])
    if sizes[:ragged] != natural[:ragged]:
        inside = g.all(indices < shape_tensor(g, sizes[:ragged]), 1)
        indices, values = g.compress(indices, inside), g.compress(values, inside)
    return g.scatter_nd(g.broadcast_to(default, sizes), indices, values)


@op("RaggedRange")
def _range(g: Builder, starts: Tensor, limits: Tensor, steps: Tensor, *, Tsplits: DType = INT64) -> Outputs:
    g.check(g.not_equal(steps, 0), "A range's step can't be 0.")
    lengths = g.ceil((limits - starts) / steps) if starts.dtype.kind == "f" else -((starts - limits) // steps)
    splits = splits_of_lengths(g, g.reshape(g.maximum(g.cast(lengths, np.int64), 0), [-1]))
    ids = row_ids(g, splits)
    start, step = (g.take(x, ids) if x.ndim else x for x in (starts, steps))
    values = start + step * g.cast(positions_in_rows(g, splits, ids), starts.dtype)
    return {"rt_nested_splits": g.cast(splits, Tsplits), "rt_dense_values": values}


@op("RaggedGather")
def _gather(g: Builder, *inputs: Tensor) -> Outputs:
    *nested, values, indices = inputs
    outer = [g.arange(g.prod(g.shape(indices)[:axis]) + 1) * indices.shape[axis] for axis in range(1, indices.ndim)]
    picked, inner = g.reshape(indices, [-1]), []
    for splits in nested:
        inner.append(splits_of_lengths(g, g.take(row_lengths(g, splits), picked)))
        ids = row_ids(g, inner[-1])
        picked = g.take(g.take(g.cast(splits, np.int64), picked), ids) + positions_in_rows(g, inner[-1], ids)
    result = [g.cast(splits, nested[0].dtype) for splits in outer + inner]
    return {"output_nested_splits": result, "output_dense_values": g.take(values, picked)}


@dataclass(frozen=True)
class Packed:
    """A ragged tensor as `tf.map_fn` holds it: one opaque item, or with `is_list` an item for each row."""

    nested: Sequence[Tensor]
    values: Tensor
    is_list: bool

    @property
    def shape(self) -> tuple[Size, ...]:
        return (row_count(self.nested[0]),) if self.is_list else ()

    def row(self, g: Builder, index: Tensor) -> "Packed":
        gathered = _gather(g, *self.nested, self.values, index[None])
        return Packed(gathered["output_nested_splits"][1:], gathered["output_dense_values"], is_list=False)


@op("RaggedTensorToVariant")
def _pack(g: Builder, *inputs: Tensor, batched_input: bool) -> Packed:
    *nested, values = inputs
    if batched_input and not nested:
        raise Unsupported("a dense tensor can't be packed row by row")
    return Packed(nested, values, batched_input)


@op("RaggedTensorFromVariant")
def _unpack(g: Builder, packed: Packed, *, Tsplits: DType = INT64) -> Outputs:
    return {"output_nested_splits": [g.cast(x, Tsplits) for x in packed.nested], "output_dense_values": packed.values}


@op("RaggedFillEmptyRows")
def _fill_empty_rows(g: Builder, ids: Tensor, values: Tensor, rows: Tensor, default: Tensor) -> Outputs:
    indices, *rest = g.fill_empty_rows(ids[:, None], values, rows, default)
    names = "output_value_rowids", "output_values", "empty_row_indicator", "reverse_index_map"
    return dict(zip(names, [indices[:, 0], *rest], strict=True))


@op("RaggedBincount")
def _bincount(
    g: Builder, splits: Tensor, values: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool = False
) -> Tensor:
    return count_in_bins(g, values, row_ids(g, splits, values.size), row_count(splits), size, weights, binary_output)
