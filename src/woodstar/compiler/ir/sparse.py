"""Ops whose ids or data decide where elements go, and often how many there are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute, SSAValue

from woodstar.compiler.ir.core import COMBINERS, check_combiner, check_indices, neutral
from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.sizes import Shape, Size
from woodstar.compiler.ir.types import FLOATS, TensorType, element_of, index_shape, ranked_shape, require, shape_of


def _row_shape(data: SSAValue, ids: SSAValue) -> Shape:
    require(ranked_shape(data)[:1] == index_shape(ids, 1), "there is an id for each row")
    return shape_of(data)[1:]


class _Binding(Op):
    exact = True

    @property
    def found(self) -> Size:
        require(len(self.binds) == 1, "it binds one symbol")
        return self.bound[0]


class Scatter(Op):
    """base [n, ...], ids [r], updates [r, ...] -> base with each update combined, in order, into the row of its id.

    The kind `set` replaces the row.
    """

    name = "ws.scatter"
    arity = (3,)
    kind = Setting[str]()

    def infer(self) -> Sequence[Attribute]:
        base, ids, updates = self.operands
        require(_row_shape(updates, ids) == ranked_shape(base)[1:], "the updates are rows of the base")
        require(element_of(base) == element_of(updates), "the updates have the base's type")
        if self.kind != "set":
            check_combiner(self.kind, base)
        return [TensorType.of(shape_of(base), element_of(base))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        base, ids, updates = operands
        result = base.copy()
        check_indices(ids, len(base))
        if self.kind == "set":
            result[ids] = updates
        else:
            COMBINERS[self.kind].at(result, ids, updates)
        return [result]

    @property
    def suspects(self) -> Sequence[SSAValue]:
        return self.operands[1:2]


class Segment(Op):
    """data [r, ...], ids [r], empty [] -> [count, ...]: the rows of each id combined, or `empty` if it has none.

    Ids come in any order, and rows with a negative one are dropped. `mean` divides a sum by its number of rows, and
    `sqrtn` by the root of that.
    """

    name = "ws.segment"
    arity = (3,)
    kind = Setting[str]()
    count = Setting[Size]()

    @property
    def divides(self) -> bool:
        return self.kind in ("mean", "sqrtn")

    def infer(self) -> Sequence[Attribute]:
        data, ids, empty = self.operands
        require(not self.divides or element_of(data) in FLOATS, f"{self.kind} takes floats")
        check_combiner("sum" if self.divides else self.kind, data)
        require((element_of(empty), shape_of(empty)) == (element_of(data), ()), "`empty` is one of the data's elements")
        return [TensorType.of((self.count, *_row_shape(data, ids)), element_of(data))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        data, ids, empty = operands
        kind, shape = "sum" if self.divides else self.kind, environment.shape(shape_of(self.result))
        data, ids = data[ids >= 0], check_indices(ids[ids >= 0], shape[0])
        result = np.full(shape, neutral(kind, data.dtype), data.dtype)
        COMBINERS[kind].at(result, ids, data)
        rows = np.bincount(ids, minlength=shape[0]).reshape(shape[:1] + (1,) * (data.ndim - 1))
        if self.divides:
            result /= (rows if self.kind == "mean" else np.sqrt(rows)).astype(data.dtype)
        return [np.where(rows > 0, result, empty)]

    @property
    def suspects(self) -> Sequence[SSAValue]:
        return self.operands[1:2]


class Unique(_Binding):
    """[n] -> the distinct elements in order of first appearance, and each element's place among them, i64 [n].

    As with `==`, 0.0 is -0.0, and each NaN is distinct.
    """

    name = "ws.unique"
    arity = (1,)

    def infer(self) -> Sequence[Attribute]:
        (x,) = self.operands
        return [TensorType.of((self.found,), element_of(x)), TensorType.of(ranked_shape(x, 1), "i64")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        places: dict[Any, int] = {}
        inverse = [places.setdefault(item, len(places)) for item in operands[0].tolist()]
        return [np.array(list(places), operands[0].dtype), np.array(inverse, np.int64)]


class Nonzero(_Binding):
    """bool [n] -> the places that are true, i64"""

    name = "ws.nonzero"
    arity = (1,)

    def infer(self) -> Sequence[Attribute]:
        require(ranked_shape(self.operands[0], 1) and element_of(self.operands[0]) == "bool", "it takes bools")
        return [TensorType.of((self.found,), "i64")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [np.flatnonzero(operands[0])]


class FillEmptyRows(_Binding):
    """Gives each of a sparse tensor's `rows` that has no entry the entry `default`, in its first column.

    indices i64 [n, rank], values [n], default [] -> the new indices and values, grouped by row; which rows were empty;
    and each old entry's new place.
    """

    name = "ws.fill_empty_rows"
    arity = (3,)
    rows = Setting[Size]()

    def infer(self) -> Sequence[Attribute]:
        indices, values, default = self.operands
        (count, rank), element = ranked_shape(indices, 2), element_of(values)
        require(element_of(indices) == "i64" and rank != 0, "its indices are rows of i64")
        require(shape_of(values) == (count,), "there is a value for each index")
        require((element_of(default), shape_of(default)) == (element, ()), "the default is one of the values' elements")
        filled = TensorType.of((self.found, rank), "i64"), TensorType.of((self.found,), element)
        return [*filled, TensorType.of((self.rows,), "bool"), TensorType.of((count,), "i64")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        (indices, values, default), (rows,) = operands, environment.shape((self.rows,))
        empty = np.bincount(check_indices(indices[:, 0], rows), minlength=rows) == 0
        added = np.zeros((empty.sum(), indices.shape[1]), np.int64)
        added[:, 0] = np.flatnonzero(empty)
        all_indices = np.concatenate([indices, added])
        all_values = np.concatenate([values, np.broadcast_to(default, len(added))])
        order = np.argsort(all_indices[:, 0], kind="stable")
        return [all_indices[order], all_values[order], empty, np.argsort(order)[: len(values)]]

    def expansion(self, *operands: Array) -> Size:
        return self.rows * int(operands[0].shape[1])

    @property
    def suspects(self) -> Sequence[SSAValue]:
        return self.operands[:1]

    def sources(self, result: int) -> Sequence[SSAValue]:
        return self.operands[1:2] if result == 1 else self.operands[:1]


class Partition(Op):
    """data [r, ...], parts [r] -> for each symbol that it binds, the rows with that part's number, in order."""

    name = "ws.partition"
    arity = (2,)
    exact = True

    def infer(self) -> Sequence[Attribute]:
        data, parts = self.operands
        require(self.binds, "it has one or more parts")
        return [TensorType.of((rows, *_row_shape(data, parts)), element_of(data)) for rows in self.bound]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        data, parts = operands
        check_indices(parts, len(self.binds))
        return [data[parts == part] for part in range(len(self.binds))]

    @property
    def suspects(self) -> Sequence[SSAValue]:
        return self.operands[1:]


class Stitch(_Binding):
    """ids [r], data [r, ...] -> as many rows as the ids reach: each has the last data with its id, or zeros."""

    name = "ws.stitch"
    arity = (2,)

    def infer(self) -> Sequence[Attribute]:
        ids, data = self.operands
        return [TensorType.of((self.found, *_row_shape(data, ids)), element_of(data))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        ids, data = operands
        result = np.full((ids.max(initial=-1) + 1, *data.shape[1:]), b"" if data.dtype == object else 0, data.dtype)
        result[check_indices(ids, len(result))] = data
        return [result]

    def expansion(self, *operands: Array) -> Size:
        ids, data = operands
        return (int(ids.max(initial=-1)) + 1) * data[:1].size

    @property
    def suspects(self) -> Sequence[SSAValue]:
        return self.operands[:1]
