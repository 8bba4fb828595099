"""Crosses of features: every way to take one value from each, joined as text or hashed."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from woodstar.compiler.builder import STRING, EntryBuilder, Size, Tensor
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.compiler.frontends.tensorflow.ops.ragged import row_count, row_ids, splits_of_ids
from woodstar.compiler.frontends.tensorflow.ops.sparse import shape_tensor
from woodstar.compiler.frontends.tensorflow.ops.strings import as_string, join
from woodstar.compiler.frontends.tensorflow.registry import DType, Outputs, known, op, runs
from woodstar.compiler.ir.features import Cross
from woodstar.compiler.ir.hashes import MURMUR_FACTOR, Hash

_SEPARATOR = b"_X_"


class _Column(NamedTuple):
    rows: Size
    ids: Tensor
    values: Tensor


def _columns(g: EntryBuilder, inputs: Sequence[Tensor], sparse: int) -> list[_Column]:
    """The inputs are sparse tensors' indices, their values and their shapes, and then dense tensors."""
    *parts, dense = runs(inputs, sparse, sparse, sparse)
    columns = [_Column(g.size(shape[0]), at[:, 0], values) for at, values, shape in zip(*parts, strict=True)]
    for x in dense:
        ids = g.broadcast_to(g.arange(x.shape[0])[:, None], x.shape)
        columns.append(_Column(x.shape[0], g.reshape(ids, [x.size]), g.reshape(x, [x.size])))
    return columns


def _cross(
    g: EntryBuilder, columns: Sequence[_Column], values: Sequence[Tensor]
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The crosses' indices and dense shape, and what each takes from each of `values`."""
    rows = reduce(lambda a, b: g.same_size(a, b, "crossed features' numbers of rows"), (x.rows for x in columns))
    indices, outline, *picks = g.emit(Cross, *(column.ids for column in columns), fresh=2, rows=rows)
    return indices, shape_tensor(g, outline.shape[:2]), [g.take(x, at) for x, at in zip(values, picks, strict=True)]


def _joined(g: EntryBuilder, columns: Sequence[_Column], separator: bytes) -> Outputs:
    indices, shape, parts = _cross(g, columns, [as_string(g, column.values) for column in columns])
    return {"output_indices": indices, "output_values": join(g, g.stack(parts, 1), separator), "output_shape": shape}


def _hashed(g: EntryBuilder, columns: Sequence[_Column], buckets: int, seed: int | None, **string_hash: Any) -> Outputs:
    """An integer stands for its own hash. Without a seed, the chain starts from the first column's hash."""
    hashes = [g.emit(Hash, x, **string_hash)[0] if x.dtype == STRING else x for _, _, x in columns]
    indices, shape, parts = _cross(g, columns, hashes)
    chain = [g.cast(x, np.uint64) for x in ([] if seed is None else [g.constant(seed)]) + parts]
    values = g.cast(reduce(_chain, chain) % (buckets if buckets > 0 else 2**63 - 1), np.int64)
    return {"output_indices": indices, "output_values": values, "output_shape": shape}


def _chain(state: Tensor, value: Tensor) -> Tensor:
    """TensorFlow's FingerprintCat64."""

    def fold(x: Tensor) -> Tensor:
        return x ^ x >> 47

    mixed = state ^ MURMUR_FACTOR ^ fold(value * MURMUR_FACTOR) * MURMUR_FACTOR
    return fold(fold(mixed * MURMUR_FACTOR) * MURMUR_FACTOR)


@op("SparseCross")
def _sparse_cross(
    g: EntryBuilder, *inputs: Tensor, N: int, hashed_output: bool, num_buckets: int, hash_key: int
) -> Outputs:
    columns = _columns(g, inputs, N)
    return _hashed(g, columns, num_buckets, hash_key) if hashed_output else _joined(g, columns, _SEPARATOR)


@op("SparseCrossV2")
def _sparse_cross_joined(g: EntryBuilder, *inputs: Tensor, N: int) -> Outputs:
    return _joined(g, _columns(g, inputs[:-1], N), known(inputs[-1], "separator"))


@op("SparseCrossHashed")
def _sparse_cross_hashed(g: EntryBuilder, *inputs: Tensor, N: int) -> Outputs:
    columns = _columns(g, inputs[:-3], N)
    buckets, strong, salt = (known(x, "hash's settings") for x in inputs[-3:])
    if any(column.values.dtype != STRING for column in columns):
        raise Unsupported("only strings can be crossed with this op")
    return _hashed(g, columns, buckets, None, kind="sip" if strong else "farm", key=tuple(salt))


@op("RaggedCross")
def _ragged_cross(
    g: EntryBuilder,
    *inputs: Tensor,
    input_order: bytes,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_row_splits_type: DType,
) -> Outputs:
    """`input_order` has an R, an S or a D for each ragged, sparse or dense feature."""
    ragged, sparse = input_order.count(b"R"), input_order.count(b"S")
    values, splits, rest = runs(inputs, ragged, ragged)
    others = _columns(g, rest, sparse)
    lists = [_Column(row_count(at), row_ids(g, at, x.size), x) for x, at in zip(values, splits, strict=True)]
    by_kind = dict(zip(b"RSD", (lists, others[:sparse], others[sparse:]), strict=True))
    columns = [by_kind[kind].pop(0) for kind in input_order]
    crossed = _hashed(g, columns, num_buckets, hash_key) if hashed_output else _joined(g, columns, _SEPARATOR)
    row_splits = splits_of_ids(g, crossed["output_indices"][:, 0], columns[0].rows)
    return {"output_values": crossed["output_values"], "output_row_splits": g.cast(row_splits, out_row_splits_type)}
