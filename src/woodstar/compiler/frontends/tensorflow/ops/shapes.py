"""Ops that read shapes, fill tensors or move elements about in a fixed way."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from woodstar.compiler.builder import STRING, Builder, Size, Tensor, piece_count
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.compiler.frontends.tensorflow.ops.ragged import Packed
from woodstar.compiler.frontends.tensorflow.registry import (
    ENTRIES,
    INT32,
    Declared,
    DType,
    define,
    known,
    known_axes,
    known_axis,
    op,
)


def size_or(g: Builder, size: Size, otherwise: Size) -> Size:
    """For a size that may be -1, perhaps only at run time."""
    return g.size(g.where(g.equal(size, -1), otherwise, size))


def _pairs(g: Builder, amounts: Tensor) -> list[tuple[Size, Size]]:
    sizes = g.sizes(g.reshape(amounts, [-1]))
    return list(zip(sizes[::2], sizes[1::2], strict=True))


define(
    {
        "Rank": lambda g, x: g.constant(x.ndim, np.int32),
        "Reshape": lambda g, x, shape: g.reshape(x, shape if shape.ndim else [shape]),
        "ExpandDims": lambda g, x, axis: g.expand_dims(x, known_axis(axis)),
        "Transpose ConjugateTranspose": lambda g, x, order: g.transpose(x, known_axes(order)),
        "Reverse": lambda g, x, flipped: g.flip(x, np.flatnonzero(known(flipped, "axes")).tolist()),
        "InvertPermutation": lambda g, x: g.cast(g.argsort(x), x.dtype),
        "ConcatV2": lambda g, *inputs: g.concat(inputs[:-1], known_axis(inputs[-1])),
        "Concat": lambda g, axis, *inputs: g.concat(inputs, known_axis(axis)),
        "ParallelConcat": lambda g, *inputs: g.concat(inputs),
        "Tile": lambda g, x, repeats: g.tile(x, repeats),
        "BroadcastTo": lambda g, x, shape: g.broadcast_to(x, shape),
        "BroadcastArgs": lambda g, a, b: g.cast(g.broadcast_shapes(a, b, checked=True), a.dtype),
        "Fill": lambda g, shape, value: g.broadcast_to(value, shape if shape.ndim else [shape]),
        "ZerosLike": lambda g, x: g.zeros(x.shape, x.dtype),
        "OnesLike": lambda g, x: g.full(x.shape, 1, x.dtype),
        "Range": lambda g, start, stop, step: g.arange(start, stop, step, start.dtype),
        "Pad": lambda g, x, amounts: g.pad(x, _pairs(g, amounts), b"" if x.dtype == STRING else 0),
        "PadV2": lambda g, x, amounts, value: g.pad(x, _pairs(g, amounts), value),
    }
)


@op("Shape", "VariableShape")
def _shape(g: Builder, x: Tensor | Packed, *, out_type: DType = INT32) -> Tensor:
    return g.cast(g.shape(x) if isinstance(x, Tensor) else list(x.shape), out_type)


@op("ShapeN")
def _shapes(g: Builder, *inputs: Tensor, out_type: DType = INT32) -> list[Tensor]:
    return [_shape(g, x, out_type=out_type) for x in inputs]


@op("Size")
def _size(g: Builder, x: Tensor, *, out_type: DType = INT32) -> Tensor:
    return g.cast(x.size, out_type)


@op("EnsureShape")
def _ensure_shape(g: Builder, x: Tensor, *, shape: Declared) -> Tensor:
    return x if shape is None else g.ensure_shape(x, shape)


@op("Empty")
def _empty(g: Builder, shape: Tensor, *, dtype: DType) -> Tensor:
    return g.zeros(shape, dtype)


@op("Squeeze")
def _squeeze(g: Builder, x: Tensor, *, squeeze_dims: Sequence[int] = ()) -> Tensor:
    """Without axes, TensorFlow also drops a batch of one. A rank is fixed here, so that axis stays."""
    return g.squeeze(x, list(squeeze_dims) or None)


@op("Pack")
def _pack(g: Builder, *inputs: Tensor, axis: int = 0) -> Tensor:
    return g.stack(list(inputs), axis)


@op("Unpack")
def _unpack(g: Builder, x: Tensor, *, num: int, axis: int = 0) -> list[Tensor]:
    g.same_size(x.shape[axis], num)
    return [g.squeeze(g.narrow(x, axis, i, 1), axis) for i in range(piece_count(num))]


@op("Split")
def _split(g: Builder, axis: Tensor, x: Tensor, *, num_split: int) -> list[Tensor]:
    return g.split(x, num_split, known_axis(axis))


@op("SplitV")
def _split_by_sizes(g: Builder, x: Tensor, lengths: Tensor, axis: Tensor) -> list[Tensor]:
    return g.split(x, lengths, known_axis(axis))


@op("Slice")
def _slice(g: Builder, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    for axis, (whole, start, length) in enumerate(zip(x.shape, g.sizes(begin), g.sizes(size), strict=True)):
        x = g.narrow(x, axis, start, size_or(g, length, whole - start))
    return x


@op("StridedSlice")
def _strided_slice(
    g: Builder,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """Bit i of a mask is about item i of the subscript."""
    subscript: list[Any] = []
    for i, step in enumerate(known(strides, "strides")):
        if ellipsis_mask >> i & 1:
            subscript.append(...)
        elif new_axis_mask >> i & 1:
            subscript.append(None)
        elif shrink_axis_mask >> i & 1:
            subscript.append(g.size(begin[i]))
        else:
            start = None if begin_mask >> i & 1 else g.size(begin[i])
            subscript.append(slice(start, None if end_mask >> i & 1 else g.size(end[i]), step))
    return x[tuple(subscript)]


def _update_slice(g: Builder, x: Tensor, *inputs: Tensor, **masks: int) -> Tensor:
    begin, end, strides, value = inputs
    places = _strided_slice(g, g.reshape(g.arange(x.size), x.shape), begin, end, strides, **masks)
    return g.reshape(g.scatter_nd(g.reshape(x, [x.size]), places[..., None], value), x.shape)


ENTRIES["TensorStridedSliceUpdate"] = ENTRIES["StridedSlice"]._replace(function=_update_slice)


@op("ReverseV2")
def _reverse(g: Builder, x: Tensor, axes: Tensor) -> Tensor:
    return g.flip(x, known_axes(axes))


@op("Roll")
def _roll(g: Builder, x: Tensor, shifts: Tensor, axes: Tensor) -> Tensor:
    for i, axis in enumerate(known_axes(axes)):
        shift, size = g.cast(g.reshape(shifts, [-1])[i], np.int64), x.shape[axis]
        x = g.take(x, (g.arange(size) - shift) % g.maximum(size, 1), axis)
    return x


@op("MirrorPad")
def _mirror_pad(g: Builder, x: Tensor, amounts: Tensor, *, mode: bytes) -> Tensor:
    return g.pad(x, _pairs(g, amounts), mode=mode.decode().lower())


@op("LinSpace")
def _linspace(g: Builder, start: Tensor, stop: Tensor, count: Tensor) -> Tensor:
    steps = g.cast(g.maximum(count - 1, 1), start.dtype)
    return start + g.cast(g.arange(g.size(count)), start.dtype) * ((stop - start) / steps)


def _offsets(g: Builder, rows: Size, columns: Size) -> Tensor:
    """[rows, columns]: how far each element lies to the right of the main diagonal."""
    return g.arange(columns) - g.arange(rows)[:, None]


def _first_cell(settings: Sequence[Tensor]) -> tuple[int, int]:
    """The row and column where the one diagonal that an op's first setting chooses begins."""
    chosen = set(known_axes(settings[0])) if settings else {0}
    if len(chosen) != 1:
        raise Unsupported("only a single diagonal is supported")
    (offset,) = chosen
    return max(-offset, 0), max(offset, 0)


def _with_diagonal(g: Builder, x: Tensor, diagonal: Tensor, top: int, left: int) -> Tensor:
    rows, columns = x.shape[-2:]
    by_row = g.pad(diagonal, [(0, 0)] * (diagonal.ndim - 1) + [(top, rows - top - diagonal.shape[-1])])
    return g.where(g.equal(_offsets(g, rows, columns), left - top), g.ensure_shape(by_row, x.shape[:-1])[..., None], x)


@op("MatrixBandPart")
def _band_part(g: Builder, x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    offsets, lower, upper = _offsets(g, *x.shape[-2:]), g.cast(lower, np.int64), g.cast(upper, np.int64)
    inside = ((lower < 0) | (-offsets <= lower)) & ((upper < 0) | (offsets <= upper))
    return g.where(inside, x, g.zeros([], x.dtype))


@op("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def _diagonal_matrix(g: Builder, x: Tensor, *settings: Tensor) -> Tensor:
    if any(known(size, "size") != -1 for size in settings[1:3]):
        raise Unsupported("only the smallest square matrix can be made")
    top, left = _first_cell(settings)
    side = x.shape[-1] + top + left
    matrices = g.full([*x.shape[:-1], side, side], settings[3] if settings else g.zeros([], x.dtype))
    return _with_diagonal(g, matrices, x, top, left)


@op("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def _diagonal(g: Builder, x: Tensor, *settings: Tensor) -> Tensor:
    (*batch, rows, columns), (top, left) = x.shape, _first_cell(settings)
    steps = g.arange(g.size(g.minimum(rows - top, columns - left)))
    return g.take(g.reshape(x, [*batch, rows * columns]), steps * (columns + 1) + (top * columns + left), -1)


@op("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def _set_diagonal(g: Builder, x: Tensor, diagonal: Tensor, *settings: Tensor) -> Tensor:
    return _with_diagonal(g, x, diagonal, *_first_cell(settings))


@op("Diag")
def _outer_diagonal(g: Builder, x: Tensor) -> Tensor:
    return g.reshape(_diagonal_matrix(g, g.reshape(x, [x.size])), x.shape * 2)


@op("DiagPart")
def _outer_diagonal_part(g: Builder, x: Tensor) -> Tensor:
    half = x.shape[: x.ndim // 2]
    return g.reshape(_diagonal(g, g.reshape(g.ensure_shape(x, half * 2), [prod(half)] * 2)), half)
