"""A matrix product in f32 with what passes have fused into it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from woodstar.compiler.ir.functions import FUNCTIONS
from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.sizes import Size
from woodstar.compiler.ir.types import TensorType, float_shape, require
from woodstar.runtime.plan import PANEL_COLUMNS
from woodstar.runtime.selection import ProductShape

LAYOUTS = ("plain", "transposed", "panels")
ACTIVATIONS = ("", "relu", "sigmoid", "tanh", "silu", "exp")


def product_shape(kind: str, depth: Size, columns: Size, stacked: bool = False) -> ProductShape:
    return ProductShape(
        kind, depth if isinstance(depth, int) else 0, columns if isinstance(columns, int) else 0, stacked
    )


class Linear(Op):
    """a [..., m, k], b, bias [n]? -> activation(a @ b + bias).

    b is `plain`, as in a matmul, or `transposed`, or in `panels` [panels, k, 32], of whose columns `columns` count.
    """

    name = "ws.linear"
    arity = (2, 3)
    layout = Setting[str]("plain")
    columns = Setting[int]()
    activation = Setting[str]("")

    def infer(self) -> Sequence[Attribute]:
        a, b, *bias = map(float_shape, self.operands)
        require(self.layout in LAYOUTS and min(len(a), len(b)) >= 2, "it multiplies matrices in a known layout")
        if self.layout == "panels":
            require(b == (-(-self.columns // PANEL_COLUMNS), b[1], PANEL_COLUMNS), "its panels hold its columns")
            b = b[1], self.columns
        depth, columns = b[:-3:-1] if self.layout == "transposed" else b[-2:]
        require(b[:-2] in ((), a[:-2]) and a[-1] == depth, "its matrices must match")
        require(self.activation in ACTIVATIONS, "its activation is known")
        require(bias in ([], [(columns,)]), "the bias has a value for each column")
        return [TensorType.of((*a[:-1], columns))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        a, b, *bias = operands
        if self.layout == "panels":
            b = b.swapaxes(0, 1).reshape(b.shape[1], len(b) * PANEL_COLUMNS)[:, : self.columns]
        result = sum(bias, a @ (b.swapaxes(-1, -2) if self.layout == "transposed" else b))
        if self.activation == "relu":
            return [np.maximum(result, 0)]
        return [FUNCTIONS[self.activation].meaning(result) if self.activation else result]
