"""The ops that sparse features and sharded tables are made of."""

from collections.abc import Sequence

import numpy as np

from woodstar.compiler.builder.graph import INT64, piece_count
from woodstar.compiler.builder.indexing import Indexing
from woodstar.compiler.builder.tensor import SizeLike, Tensor, TensorLike
from woodstar.compiler.ir.sparse import FillEmptyRows, Partition, Segment, Stitch, Unique
from woodstar.errors import WoodstarError


class Sparse(Indexing):
    def segment(
        self,
        data: TensorLike,
        ids: TensorLike,
        count: SizeLike | None,
        combine: str = "sum",
        *,
        empty: TensorLike | None = None,
    ) -> Tensor:
        """For each id below `count`, its rows of `data` combined by sum, mean, sqrtn, prod, min or max.

        Ids come in any order, and rows with a negative one are dropped. Without a count, the largest id is the last.
        An id without rows gets `empty`: by default 0, 1 for prod, and the furthest finite value for min and max.
        """
        data, ids = self._rows(data, ids)
        if count is None:
            count = self.maximum(self.cast(self.max(ids), INT64), -1) + 1
        if empty is None and combine in ("min", "max") and data.dtype.kind in "fiu":
            limits = np.finfo(data.dtype) if data.dtype.kind == "f" else np.iinfo(data.dtype)
            empty = limits.max if combine == "min" else limits.min
        empty = self.full((), int(combine in ("prod", "min")) if empty is None else empty, data.dtype)
        return self._one(Segment, data, ids, empty, kind=combine, count=self._dimension(count))

    def unique(self, x: TensorLike) -> tuple[Tensor, Tensor]:
        """The distinct elements of one axis, in order of first appearance, and each element's place among them."""
        values, inverse = self._emit(Unique, self._tensor(x), fresh=1).tensors
        return values, inverse

    def fill_empty_rows(
        self, indices: TensorLike, values: TensorLike, rows: SizeLike, default: TensorLike
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Gives each row of a sparse tensor that has no entry the entry `default`, in its first column.

        Returns the new indices and values, grouped by row; which rows were empty; and each old entry's new place.
        """
        indices = self.cast(self._ids(indices), INT64)
        values = self.ensure_shape(values, indices.shape[:1])
        operands = indices, values, self.full((), default, values.dtype)
        indices, values, empty, places = self._emit(
            FillEmptyRows, *operands, fresh=1, rows=self._dimension(rows)
        ).tensors
        return indices, values, empty, places

    def partition(self, data: TensorLike, parts: TensorLike, count: int) -> list[Tensor]:
        """For each number below `count`, the rows of `data` that have it in `parts`."""
        return list(self._emit(Partition, *self._rows(data, parts), fresh=piece_count(count)).tensors)

    def stitch(self, indices: Sequence[TensorLike], data: Sequence[TensorLike]) -> Tensor:
        """Puts each tensor's rows at the places that its indices give. Later ones win, and gaps are zeros."""
        if not 0 < len(indices) == len(data):
            raise WoodstarError(f"{len(data)} tensors can't be stitched by {len(indices)} lists of indices.")
        rows, ids = zip(*map(self._rows, data, indices), strict=True)
        return self._one(Stitch, self.concat(ids), self.concat(rows), fresh=1)

    def _rows(self, data: TensorLike, ids: TensorLike) -> tuple[Tensor, Tensor]:
        """Data whose shape starts with that of its ids, and the ids, with those axes as one."""
        data, ids = self._tensor(data), self._ids(ids)
        data = self.ensure_shape(data, ids.shape + data.shape[ids.ndim :])
        return self._view(data, (ids.size, *data.shape[ids.ndim :])), self._view(ids, (ids.size,))
