"""Ops that rearrange elements by sizes alone."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from woodstar.compiler.builder.arithmetic import Arithmetic
from woodstar.compiler.builder.graph import INT64, MOST_SIZES, normal_axes, normal_axis, piece_count, verified
from woodstar.compiler.builder.tensor import ShapeLike, SizeLike, Tensor, TensorLike
from woodstar.compiler.ir.core import broadcast
from woodstar.compiler.ir.interpreter import worth_folding
from woodstar.compiler.ir.sizes import MAX_DIMENSION, Shape, Size, bounds, greatest, is_negative, product
from woodstar.compiler.ir.types import Array, with_size
from woodstar.compiler.ir.views import Broadcast, Concat, Iota, Slice, Transpose, python_slice
from woodstar.errors import WoodstarError
from woodstar.runtime.plan import MAX_CALL_OPERANDS


def _text(shape: Shape) -> str:
    return f"[{', '.join(['{}'] * len(shape))}]"


class Shapes(Arithmetic):
    def reshape(self, x: TensorLike, shape: ShapeLike) -> Tensor:
        x, given = self._tensor(x), self.sizes(shape)
        if given.count(-1) > 1:
            raise WoodstarError(f"Only one size can be -1, but the shape is {list(given)}.")
        # Where none is -1 for certain, any that is read at run time may be.
        open_axes = [given.index(-1)] if -1 in given else [i for i, size in enumerate(given) if bounds(size)[0] < 0]
        sizes = [size if axis in open_axes else self._dimension(size) for axis, size in enumerate(given)]
        if open_axes:
            known = product(greatest(size, -size) for size in sizes)
            rest = x.size // known if known != 0 else 0
            if rest * known != x.size:
                rest = x.size // greatest(known, 1)
            for axis in open_axes:
                self._require(is_negative(given[axis] + 1), "A size can't be negative, but one is {}.", given[axis])
                sizes[axis] = greatest(given[axis], is_negative(given[axis]) * rest)
        message = f"A tensor of the shape {_text(x.shape)} can't be reshaped to {_text(given)}."
        self._require(x.size - product(sizes), message, *x.shape, *given)
        return self._view(x, tuple(sizes))

    def ensure_shape(self, x: TensorLike, shape: Sequence[SizeLike | None]) -> Tensor:
        """The tensor with these sizes, which it must have. None stands for any."""
        x = self._tensor(x)
        if len(shape) != x.ndim:
            raise WoodstarError(f"A {x} can't have the shape {list(shape)}.")
        wanted = tuple(own if size is None else self._dimension(size) for own, size in zip(x.shape, shape, strict=True))
        for own, size in zip(x.shape, wanted, strict=True):
            self.same_size(size, own)
        return self._view(x, wanted)

    def expand_dims(self, x: TensorLike, axis: int | Sequence[int]) -> Tensor:
        x = self._tensor(x)
        shape = list(x.shape)
        for new in sorted(normal_axes(axis, x.ndim + np.size(axis))):
            shape.insert(new, 1)
        return self._view(x, tuple(shape))

    def squeeze(self, x: TensorLike, axis: int | Sequence[int] | None = None) -> Tensor:
        """Without an axis, it drops those whose size is always 1."""
        x = self._tensor(x)
        axes = [i for i, size in enumerate(x.shape) if size == 1] if axis is None else normal_axes(axis, x.ndim)
        for dropped in axes:
            self._require(x.shape[dropped] - 1, "An axis of size {} can't be squeezed.", x.shape[dropped])
        return self._view(x, tuple(size for i, size in enumerate(x.shape) if i not in axes))

    def transpose(self, x: TensorLike, perm: Sequence[int] | Array | None = None) -> Tensor:
        x = self._tensor(x)
        axes = list(range(x.ndim))[::-1] if perm is None else normal_axes(perm, x.ndim)
        if len(axes) != x.ndim:
            raise WoodstarError(f"{axes} is not an order for {x.ndim} axes.")
        if x._known is not None:
            return self._from_known(x._known.transpose(axes), x.dtype)
        moved = [axis for axis in axes if x.shape[axis] != 1]
        if moved == sorted(moved):
            return self._view(x, tuple(x.shape[axis] for axis in axes))
        return self._one(Transpose, x, axes=tuple(axes))

    def moveaxis(self, x: TensorLike, source: int, destination: int) -> Tensor:
        x = self._tensor(x)
        axes = list(range(x.ndim))
        axes.insert(normal_axis(destination, x.ndim), axes.pop(normal_axis(source, x.ndim)))
        return self.transpose(x, axes)

    def broadcast_shapes(self, *shapes: ShapeLike, checked: bool = False) -> Shape:
        """Sizes that come with a request are checked by broadcasting a tensor of each shape, or else by `checked`."""
        given = list(map(self._dimensions, shapes))
        with verified():
            result = broadcast(given)
        for shape in given if checked else ():
            for size, whole in zip(shape[::-1], result[::-1], strict=False):
                self._require((size - 1) * (size - whole), "The sizes {} and {} don't broadcast.", whole, size)
        return result

    def broadcast_to(self, x: TensorLike, shape: ShapeLike) -> Tensor:
        x, sizes = self._tensor(x), self._dimensions(shape)
        if (1,) * (len(sizes) - x.ndim) + x.shape == sizes:
            return self._view(x, sizes)
        fixed = [size for size in sizes if isinstance(size, int)]
        if x._known is not None and x.size == 1 and x.ndim <= len(fixed) == len(sizes) and prod(fixed) <= MOST_SIZES:
            return self._from_known(np.broadcast_to(x._known, fixed), x.dtype)
        return self._one(Broadcast, x, shape=sizes)

    def full(self, shape: ShapeLike, value: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
        if dtype is not None:
            value = self.constant(value, dtype) if isinstance(value, int | float) else self.cast(value, dtype)
        return self.broadcast_to(value, shape)

    def zeros(self, shape: ShapeLike, dtype: DTypeLike = np.float32) -> Tensor:
        return self.full(shape, b"" if np.dtype(dtype).kind == "O" else 0, dtype)

    def arange(
        self, start: TensorLike, stop: TensorLike | None = None, step: TensorLike = 1, dtype: DTypeLike | None = None
    ) -> Tensor:
        first, end, stride = map(self._single, self._promote([0, start, step] if stop is None else [start, stop, step]))
        self.check(self.not_equal(stride, 0), "A range's step can't be 0.")
        if first.dtype.kind == "f":
            count = self.size(self.cast(self.ceil((end - first) / stride), INT64))
        else:
            count = -((self.size(first) - self.size(end)) // (self.size(stride) or 1))
        values = self.cast(self._one(Iota, count=greatest(count, 0)), first.dtype)
        values = values if stride.value == 1 else values * stride
        values = values if first.value == 0 else values + first
        return values if dtype is None else self.cast(values, dtype)

    def tile(self, x: TensorLike, repeats: ShapeLike) -> Tensor:
        x, counts = self._tensor(x), self._dimensions(repeats)
        x = self._view(x, (1,) * (len(counts) - x.ndim) + x.shape)
        for axis, count in enumerate(counts, x.ndim - len(counts)):
            x = self._stretch(x, axis, count, inner=False)
        return x

    def _stretch(self, x: Tensor, axis: int, count: Size, inner: bool) -> Tensor:
        """Repeats each element along the axis, or else the whole axis."""
        if count == 1:
            return x
        size = x.shape[axis]
        if size == 1:
            return self.broadcast_to(x, with_size(x.shape, axis, count))
        pair = (size, count) if inner else (count, size)
        wide = self.broadcast_to(self.expand_dims(x, axis + inner), with_size(x.shape, axis, *pair))
        return self._view(wide, with_size(x.shape, axis, size * count))

    def narrow(self, x: TensorLike, axis: int, start: SizeLike, length: SizeLike) -> Tensor:
        """`length` places from `start` on, all of which must exist."""
        x, start, length = self._tensor(x), self.size(start), self._dimension(length)
        size = x.shape[axis := normal_axis(axis, x.ndim)]
        beyond = greatest(is_negative(start), is_negative(size - start - length))
        self._require(beyond, "{} places from {} on don't lie within a size of {}.", length, start, size)
        return self._slice(x, axis, start, length, 1)

    def slice(
        self, x: TensorLike, axis: int, start: SizeLike | None = None, stop: SizeLike | None = None, step: int = 1
    ) -> Tensor:
        """`x[start:stop:step]` along an axis."""
        x = self._tensor(x)
        size = x.shape[axis := normal_axis(axis, x.ndim)]
        if not isinstance(stride := self.size(step), int) or not stride:
            raise WoodstarError("A slice's step must be a constant other than 0.")
        stride = max(min(stride, MAX_DIMENSION), -MAX_DIMENSION)
        ends = (None if end is None else self.size(end) for end in (start, stop))
        return self._slice(x, axis, *python_slice(size, next(ends), next(ends), stride), stride)

    def _from_end(self, position: Size, size: Size) -> Size:
        return position + is_negative(position) * size

    def _slice(self, x: Tensor, axis: int, start: Size, length: Size, step: int) -> Tensor:
        if (start, length, step) == (0, x.shape[axis], 1):
            return x
        if x._known is not None and isinstance(start, int) and isinstance(length, int):
            places = range(start, start + step * length, step)
            if all(0 <= end < x._known.shape[axis] for end in (*places[:1], *places[-1:])):
                return self._from_known(x._known.take(np.fromiter(places, np.intp), axis), x.dtype)
        return self._one(Slice, x, axis=axis, start=start, length=length, step=step)

    def flip(self, x: TensorLike, axis: int | Sequence[int]) -> Tensor:
        x = self._tensor(x)
        for flipped in normal_axes(axis, x.ndim):
            x = self.slice(x, flipped, step=-1)
        return x

    def split(self, x: TensorLike, sizes: int | ShapeLike, axis: int = 0) -> list[Tensor]:
        """Into so many equal pieces, or into pieces of these sizes, of which one may be -1."""
        x = self._tensor(x)
        size = x.shape[normal_axis(axis, x.ndim)]
        lengths = [size // max(sizes, 1)] * piece_count(sizes) if isinstance(sizes, int) else list(self.sizes(sizes))
        piece_count(len(lengths))
        lengths = [size - sum(lengths) - 1 if length == -1 else length for length in lengths]
        self.same_size(sum(lengths), size, "pieces' total and the size that is split")
        starts = accumulate(lengths, initial=0)
        return [
            self._slice(x, axis % x.ndim, at, self._dimension(n), 1) for n, at in zip(lengths, starts, strict=False)
        ]

    def concat(self, tensors: Sequence[TensorLike], axis: int = 0) -> Tensor:
        pieces = self._promote(tensors)
        if len({x.ndim for x in pieces}) != 1:
            raise WoodstarError(f"A concat needs tensors with one number of axes, but got {pieces}.")
        axis = normal_axis(axis, pieces[0].ndim)
        shape = self._common_shape([with_size(x.shape, axis, 0) for x in pieces])
        pieces = [self.ensure_shape(x, with_size(shape, axis, x.shape[axis])) for x in pieces]
        pieces = [x for x in pieces if x.shape[axis] != 0] or pieces[:1]
        if len(pieces) > 1 and (known := self._known_pieces(pieces)):
            return self._from_known(np.concatenate(known, axis), pieces[0].dtype)
        while len(pieces) > 1:
            most = MAX_CALL_OPERANDS - 1
            groups = [pieces[first : first + most] for first in range(0, len(pieces), most)]
            pieces = [self._one(Concat, *group, axis=axis) if len(group) > 1 else group[0] for group in groups]
        return pieces[0]

    def _known_pieces(self, pieces: Sequence[Tensor]) -> list[Array] | None:
        """Data that joins sizes is a size too. Reading it as one keeps the others known."""
        if all(x.value is not None for x in pieces):
            arrays = [x.value for x in pieces if x.value is not None]
            return arrays if worth_folding(sum(x.size for x in arrays), arrays) else None
        total = sum(x.size for x in pieces)
        has_sizes = any(x._known is not None and x.value is None for x in pieces)
        if not has_sizes or not isinstance(total, int) or total > MOST_SIZES:
            return None
        shapes: list[Any] = [x.shape for x in pieces]
        if not all(isinstance(size, int) for shape in shapes for size in shape):
            return None
        return [np.array(self.sizes(x), object).reshape(shape) for x, shape in zip(pieces, shapes, strict=True)]

    def _common_shape(self, shapes: Sequence[Shape]) -> Shape:
        """For shapes that must be equal: the first, with each size that any of them fixes."""
        return tuple(next((s for s in sizes if isinstance(s, int)), sizes[0]) for sizes in zip(*shapes, strict=True))

    def stack(self, tensors: Sequence[TensorLike], axis: int = 0) -> Tensor:
        return self.concat([self.expand_dims(x, axis) for x in self._promote(tensors)], axis)
