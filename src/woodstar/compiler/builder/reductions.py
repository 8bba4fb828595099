"""Ops that combine or order the elements along axes."""

from collections.abc import Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from woodstar.compiler.builder.graph import BOOL, FLOAT32, INT64, normal_axes, normal_axis
from woodstar.compiler.builder.shapes import Shapes
from woodstar.compiler.builder.tensor import SizeLike, Tensor, TensorLike
from woodstar.compiler.ir.composites import Softmax
from woodstar.compiler.ir.core import Reduce, TopK
from woodstar.compiler.ir.ordering import Argsort, Scan, Search
from woodstar.compiler.ir.sizes import is_negative, product
from woodstar.compiler.ir.types import Array, with_size
from woodstar.errors import WoodstarError

Axes: TypeAlias = int | Sequence[int] | Array | None

_FUNCTIONS = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}
# For more, sorting beats inserting each candidate among the best so far.
_LARGEST_INSERTED_K = 256


def _axes(x: Tensor, axis: Axes) -> list[int]:
    return list(range(x.ndim)) if axis is None else sorted(normal_axes(axis, x.ndim))


class Reductions(Shapes):
    """A reduction keeps its tensor's type. Over no elements, `max` is the type's lowest value and `min` its highest."""

    def sum(self, x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("sum", self._counted(x), axis, keepdims)

    def prod(self, x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("prod", self._counted(x), axis, keepdims)

    def min(self, x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("min", self._tensor(x), axis, keepdims)

    def max(self, x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("max", self._tensor(x), axis, keepdims)

    def all(self, x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self.min(self.cast(x, BOOL), axis, keepdims)

    def any(self, x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self.max(self.cast(x, BOOL), axis, keepdims)

    def mean(self, x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """That of integers is cut towards zero."""
        x = self._counted(x)
        count = product(x.shape[reduced] for reduced in _axes(x, axis))
        if x.dtype.kind == "f":
            return self.sum(x, axis, keepdims) / count
        return self.cast(self.trunc_divide(self.sum(self.cast(x, INT64), axis, keepdims), count), x.dtype)

    def argmin(self, x: TensorLike, axis: int, keepdims: bool = False) -> Tensor:
        return self._reduce("argmin", self._tensor(x), axis, keepdims)

    def argmax(self, x: TensorLike, axis: int, keepdims: bool = False) -> Tensor:
        return self._reduce("argmax", self._tensor(x), axis, keepdims)

    def _counted(self, x: TensorLike) -> Tensor:
        x = self._tensor(x)
        return self.cast(x, INT64) if x.dtype == BOOL else x

    def _reduce(self, kind: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
        axes = _axes(x, axis)
        shape = tuple(1 if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes)
        while axes:
            first = last = axes.pop()
            while axes and axes[-1] == first - 1:
                first = axes.pop()
            x = self._view(x, (*x.shape[:first], product(x.shape[first : last + 1]), *x.shape[last + 1 :]))
            if kind in _FUNCTIONS and (x.shape[first] == 1 or (x._known is not None and x.value is None)):
                x = reduce(lambda a, b: self._map(_FUNCTIONS[kind], a, b), self.moveaxis(x, first, 0))
            else:
                x = self._one(Reduce, x, kind=kind, axis=first)
        return self._view(x, shape)

    def cumsum(self, x: TensorLike, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
        """With `exclusive`, each sum leaves out its own element. With `reverse`, they run from the end."""
        return self._scan("sum", self._counted(x), axis, exclusive, reverse)

    def cumprod(self, x: TensorLike, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
        return self._scan("prod", self._counted(x), axis, exclusive, reverse)

    def _scan(self, kind: str, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
        axis = normal_axis(axis, x.ndim)
        if reverse:
            return self.flip(self._scan(kind, self.flip(x, axis), axis, exclusive, False), axis)
        if exclusive:
            start = self.full(with_size(x.shape, axis, 1), int(kind == "prod"), x.dtype)
            x = self.narrow(self.concat([start, x], axis), axis, 0, x.shape[axis])
        return self._one(Scan, x, kind=kind, axis=axis)

    def softmax(self, x: TensorLike, axis: int = -1) -> Tensor:
        (x,) = self._promote([x], floats=True)
        if x.dtype == FLOAT32:
            return self.moveaxis(self._one(Softmax, self.moveaxis(x, axis, -1)), -1, axis)
        powers = self.exp(x - self.max(x, axis, keepdims=True))
        return powers / self.sum(powers, axis, keepdims=True)

    def log_softmax(self, x: TensorLike, axis: int = -1) -> Tensor:
        shifted = x - self.max(x, axis, keepdims=True)
        return shifted - self.log(self.sum(self.exp(shifted), axis, keepdims=True))

    def logsumexp(self, x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
        (x,) = self._promote([x], floats=True)
        largest = self.max(x, axis, keepdims=True)
        shift = self.where(self.isfinite(largest), largest, 0)
        total = self.log(self.sum(self.exp(x - shift), axis, keepdims))
        return total + self._view(shift, total.shape)

    def argsort(self, x: TensorLike, axis: int = -1, descending: bool = False) -> Tensor:
        """Equals keep their order, and NaN is above every number."""
        return self.moveaxis(self._one(Argsort, self.moveaxis(x, axis, -1), descending=int(descending)), -1, axis)

    def sort(self, x: TensorLike, axis: int = -1, descending: bool = False) -> Tensor:
        return self._whole.take_along_axis(x, self.argsort(x, axis, descending), axis)

    def top_k(self, x: TensorLike, k: SizeLike, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
        """The first k elements in the order of `argsort`, and their places."""
        x, k = self.moveaxis(x, axis, -1), self._dimension(k)
        too_few = is_negative(x.shape[-1] - k)
        self._require(too_few, "The best {} can't be chosen from {}.", k, x.shape[-1])
        if x.dtype == FLOAT32 and largest and too_few != 1 and isinstance(k, int) and 0 < k <= _LARGEST_INSERTED_K:
            values, places = self._emit(TopK, x, k=k).tensors
        else:
            places = self._slice(self.argsort(x, descending=largest), x.ndim - 1, 0, k, 1)
            values = self._whole.take_along_axis(x, places, -1)
        return self.moveaxis(values, -1, axis), self.moveaxis(self.cast(places, np.int64), -1, axis)

    def searchsorted(self, ordered: TensorLike, values: TensorLike, side: str = "left") -> Tensor:
        """`ordered` is one row, or has a row for each of `values`."""
        if side not in ("left", "right"):
            raise WoodstarError(f"The side is left or right, not {side!r}.")
        ordered, values = self._promote([ordered, values])
        if ordered.ndim > 1:
            values = self.ensure_shape(values, (*ordered.shape[:-1], None))
        return self._one(Search, ordered, values, right=int(side == "right"))
