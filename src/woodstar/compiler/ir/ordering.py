"""Ops that depend on the order of elements along an axis. In their order NaN comes after every number."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from woodstar.compiler.ir.core import COMBINERS, argsort, check_combiner
from woodstar.compiler.ir.functions import ORDERED
from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.types import TensorType, axis_of, element_of, ranked_shape, require, shape_of


class Scan(Op):
    """Each element combined with all before it on the axis."""

    name = "ws.scan"
    arity = (1,)
    kind = Setting[str]()
    axis = Setting[int]()

    def infer(self) -> Sequence[Attribute]:
        (x,) = self.operands
        check_combiner(self.kind, x)
        axis_of(x, self.axis)
        return [TensorType.of(shape_of(x), element_of(x))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [COMBINERS[self.kind].accumulate(operands[0], self.axis, operands[0].dtype)]


class Argsort(Op):
    """[..., n] -> i64 [..., n]: the places in the order of their elements. Among equals the lower place is first."""

    name = "ws.argsort"
    arity = (1,)
    exact = True
    descending = Setting[int](0)

    def infer(self) -> Sequence[Attribute]:
        return [TensorType.of(ranked_shape(self.operands[0]), "i64")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [argsort(operands[0], bool(self.descending))]


class Search(Op):
    """sorted [n] or [..., n], values [..., m] -> i64 [..., m]: how many are less, or with `right` not greater."""

    name = "ws.search"
    arity = (2,)
    exact = True
    right = Setting[int](0)

    def infer(self) -> Sequence[Attribute]:
        ordered, values = self.operands
        require(element_of(ordered) == element_of(values) in ORDERED, "it compares numbers of one type")
        require(ranked_shape(ordered)[:-1] in ((), shape_of(values)[:-1]), "it has one sorted row, or one for each")
        require(shape_of(values) or len(shape_of(ordered)) == 1, "its values have rows")
        return [TensorType.of(shape_of(values), "i64")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        ordered, values = operands
        places = np.empty(values.shape, np.int64)
        for row in np.ndindex(ordered.shape[:-1]):
            places[row] = np.searchsorted(ordered[row], values[row], "right" if self.right else "left")
        return [places]
