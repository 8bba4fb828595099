"""Reading and writing elements by their ids. One out of range fails the run; with `wrap`, -1 is the last."""

from collections.abc import Sequence

import numpy as np

from woodstar.compiler.builder.graph import BOOL, INT32, INT64, normal_axis
from woodstar.compiler.builder.reductions import Reductions
from woodstar.compiler.builder.tensor import STRING, SizeLike, Tensor, TensorLike
from woodstar.compiler.ir.core import Gather
from woodstar.compiler.ir.interpreter import worth_folding
from woodstar.compiler.ir.sizes import Shape, Size, greatest, is_negative, product
from woodstar.compiler.ir.sparse import Nonzero, Scatter
from woodstar.compiler.ir.types import with_size
from woodstar.errors import WoodstarError


class Indexing(Reductions):
    def take(self, x: TensorLike, ids: TensorLike, axis: int = 0, *, batch_dims: int = 0, wrap: bool = False) -> Tensor:
        """With `batch_dims`, so many leading axes of `x` and `ids` go together."""
        x, ids = self._tensor(x), self._ids(ids)
        axis = normal_axis(axis, x.ndim)
        if batch_dims:
            if not 0 < batch_dims <= min(axis, ids.ndim):
                raise WoodstarError(f"{batch_dims} axes can't go together before axis {axis}, for ids in a {ids}.")
            picked = self.gather_nd(
                self.moveaxis(x, axis, batch_dims), ids[..., None], batch_dims=batch_dims, wrap=wrap
            )
            axes, middle = list(range(picked.ndim)), ids.ndim + axis - batch_dims
            axes[batch_dims:middle] = axes[ids.ndim : middle] + axes[batch_dims : ids.ndim]
            return self.transpose(picked, axes)
        if x._known is not None and ids.value is not None:
            size = x._known.shape[axis]
            is_small = worth_folding(product(with_size(x.shape, axis, ids.size)), [x._known, ids.value])
            if is_small and np.all((ids.value >= -size * wrap) & (ids.value < size)):
                return self._from_known(x._known.take(ids.value, axis), x.dtype)
        rows = self._one(Gather, x, self._view(ids, (ids.size,)), axis=axis, wrap=int(wrap))
        return self._view(rows, with_size(x.shape, axis, *ids.shape))

    def take_along_axis(self, x: TensorLike, ids: TensorLike, axis: int, *, wrap: bool = False) -> Tensor:
        """The result has the shape of `ids`, whose other axes may be shorter than those of `x`."""
        x = self._tensor(x)
        return self.take(self._view(x, (x.size,)), self._places_along(x.shape, self._ids(ids), axis, wrap))

    def gather_nd(self, x: TensorLike, indices: TensorLike, *, batch_dims: int = 0, wrap: bool = False) -> Tensor:
        """Each row of `indices` [..., k] holds ids for the first k axes after the `batch_dims`."""
        rows, places, wrap = self._rows_at(self._tensor(x), self._ids(indices), batch_dims, wrap)
        return self.take(rows, places, wrap=wrap)

    def put_along_axis(
        self,
        x: TensorLike,
        ids: TensorLike,
        updates: TensorLike,
        axis: int,
        *,
        combine: str = "set",
        wrap: bool = False,
    ) -> Tensor:
        """A copy of `x` with updates where `take_along_axis` reads. They `combine` by set, sum, prod, min or max."""
        x = self._tensor(x)
        places = self._places_along(x.shape, self._ids(ids), axis, wrap)
        return self._view(self._scatter(self._view(x, (x.size,)), places, updates, combine), x.shape)

    def scatter_nd(
        self, x: TensorLike, indices: TensorLike, updates: TensorLike, *, combine: str = "set", wrap: bool = False
    ) -> Tensor:
        """A copy of `x` with updates where `gather_nd` reads. Of those that set one place, the last wins."""
        x = self._tensor(x)
        rows, places, wrap = self._rows_at(x, self._ids(indices), 0, wrap)
        places = self._checked(places, rows.shape[0], wrap) if wrap else places
        return self._view(self._scatter(rows, places, updates, combine), x.shape)

    def nonzero(self, x: TensorLike) -> Tensor:
        """The indices of the elements that are not zero: int64 [count, axes]."""
        x = self.cast(x, BOOL)
        places = self._one(Nonzero, self._view(x, (x.size,)), fresh=1)[:, None]
        if x.ndim <= 1:
            return places[:, : x.ndim]
        columns = []
        for axis, size in enumerate(x.shape):
            column = places if (stride := product(x.shape[axis + 1 :])) == 1 else places // stride
            columns.append(self.full(places.shape, 0, INT64) if size == 1 else column % size if axis else column)
        return self.concat(columns, 1)

    def compress(self, x: TensorLike, mask: TensorLike, axis: int = 0) -> Tensor:
        """Keeps the places along the axis where a mask of one axis is true."""
        return self.take(x, self._one(Nonzero, self.cast(mask, BOOL), fresh=1), axis)

    def repeat(self, x: TensorLike, counts: TensorLike, axis: int = 0) -> Tensor:
        x, counts = self._tensor(x), self.cast(self._ids(counts), INT64)
        axis = normal_axis(axis, x.ndim)
        if counts.size == 1:
            return self._stretch(x, axis, self._dimension(counts), inner=True)
        counts = self.broadcast_to(counts, (x.shape[axis],))
        self.check(counts >= 0, "Nothing can be repeated {} times.", counts)
        return self.take(x, self.searchsorted(self.cumsum(counts, 0), self.arange(self.sum(counts)), "right"), axis)

    def one_hot(self, ids: TensorLike, depth: SizeLike, axis: int = -1) -> Tensor:
        """Bools, with a new axis of `depth` places. An id out of range makes none true."""
        ids = self.expand_dims(self._ids(ids), axis)
        return self.equal(ids, self._along(self._dimension(depth), normal_axis(axis, ids.ndim), ids.ndim))

    def pad(
        self,
        x: TensorLike,
        widths: Sequence[Sequence[SizeLike]] | Tensor,
        value: TensorLike = 0,
        mode: str = "constant",
    ) -> Tensor:
        """`widths` has what to add before and after each axis. A negative width cuts."""
        x = self._tensor(x)
        pairs = [self.sizes(pair) for pair in widths]
        if list(map(len, pairs)) != [2] * x.ndim or mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
            raise WoodstarError(f"A {x} can't be padded by {pairs} in the mode {mode!r}.")
        for axis, (before, after) in enumerate(pairs):
            cut = greatest(-before, 0)
            x = self.narrow(x, axis, cut, x.shape[axis] - cut - greatest(-after, 0))
            before, after = greatest(before, 0), greatest(after, 0)
            if before == after == 0:
                continue
            if mode == "constant":
                fill = b"" if x.dtype == STRING and isinstance(value, int) else value
                first, last = (self.full(with_size(x.shape, axis, n), fill, x.dtype) for n in (before, after))
                x = self.concat([first, x, last], axis)
            else:
                size = x.shape[axis]
                x = self.take(x, self._folded(self.arange(before + size + after) - before, size, mode), axis)
        return x

    def _folded(self, places: Tensor, size: Size, mode: str) -> Tensor:
        if mode == "edge":
            return self.clip(places, 0, size - 1)
        period = greatest({"wrap": size, "reflect": 2 * size - 2, "symmetric": 2 * size}[mode], 1)
        places = places % period
        return self.where(places < size, places, period - (mode == "symmetric") - places)

    def windows(self, x: TensorLike, axis: int, size: SizeLike, step: int = 1, dilation: int = 1) -> Tensor:
        """Puts [windows, size] in the place of an axis: runs of places `dilation` apart, one every `step`."""
        x, size = self._tensor(x), self._dimension(size)
        if min(step, dilation) < 1:
            raise WoodstarError(f"A window's step and dilation are positive, not {step} and {dilation}.")
        count = (x.shape[normal_axis(axis, x.ndim)] - dilation * (size - 1) - 1) // step + 1
        return self.take(x, self.arange(count)[:, None] * step + self.arange(size) * dilation, axis)

    def _ids(self, ids: TensorLike) -> Tensor:
        ids = self._tensor(ids)
        if ids.dtype.kind not in "iu" and ids.size != 0:
            raise WoodstarError(f"Ids are integers, but these are a {ids}.")
        return ids if ids.dtype == INT32 else self.cast(ids, INT64)

    def _along(self, size: Size, axis: int, rank: int) -> Tensor:
        """Each place's number along one axis."""
        return self._view(self.arange(size), with_size((1,) * rank, axis, size))

    def _checked(self, ids: Tensor, size: Size, wrap: bool) -> Tensor:
        ids = self.cast(ids, INT64)
        limit = f": there are {size} rows" if isinstance(size, int) else ""
        self.check((ids >= -size * wrap) & (ids < size), f"The id {{}} is out of range{limit}.", ids)
        return self.where(ids < 0, ids + size, ids) if wrap else ids

    def _flat_places(self, coordinates: Sequence[Tensor], shape: Shape) -> Tensor:
        places, *rest = coordinates or [self.constant(0)]
        for coordinate, size in zip(rest, shape[1:], strict=False):
            places = places * size + coordinate
        return places

    def _places_along(self, shape: Shape, ids: Tensor, axis: int, wrap: bool) -> Tensor:
        if ids.ndim != len(shape):
            raise WoodstarError(f"Ids in a {ids} don't fit the shape {list(shape)}.")
        axis, coordinates = normal_axis(axis, ids.ndim), []
        for other, (size, used) in enumerate(zip(shape, ids.shape, strict=True)):
            if other != axis:
                self._require(is_negative(size - used), "The ids span {} places of an axis that has {}.", used, size)
            coordinates.append(self._checked(ids, size, wrap) if other == axis else self._along(used, other, ids.ndim))
        return self._flat_places(coordinates, shape)

    def _rows_at(self, x: Tensor, indices: Tensor, batch: int, wrap: bool) -> tuple[Tensor, Tensor, bool]:
        """`x` with the indexed axes as one, the places on that axis, and whether those have yet to wrap."""
        depth = indices.shape[-1] if indices.ndim > batch >= 0 else None
        if not isinstance(depth, int) or batch + depth > x.ndim:
            raise WoodstarError(f"Indices in a {indices} don't fit a {x}.")
        if (batch, depth) == (0, 1):
            return x, self.squeeze(indices, -1), wrap
        indices = self.ensure_shape(indices, x.shape[:batch] + indices.shape[batch:])
        coordinates = [self._along(x.shape[axis], axis, indices.ndim - 1) for axis in range(batch)]
        coordinates += (self._checked(indices[..., i], x.shape[batch + i], wrap) for i in range(depth))
        places = self.broadcast_to(self._flat_places(coordinates, x.shape), indices.shape[:-1])
        return self._view(x, (product(x.shape[: batch + depth]), *x.shape[batch + depth :])), places, False

    def _scatter(self, rows: Tensor, places: Tensor, updates: TensorLike, combine: str) -> Tensor:
        updates = self.full(places.shape + rows.shape[1:], updates, rows.dtype)
        flat = self._view(places, (places.size,)), self._view(updates, (places.size, *rows.shape[1:]))
        return self._one(Scatter, rows, *flat, kind=combine)
