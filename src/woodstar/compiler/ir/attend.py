"""A softmax with the products on both sides of it, as one op. Passes make it; no frontend does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute, SSAValue

from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.types import element_of, float_shape, require
from woodstar.errors import WoodstarError

# `keep` replaces a score by the step's fill where its mask is false, and `drop` where that is true.
STEPS = ("mul", "div", "add", "keep", "drop")
MOST_STEPS = 4


class Attend(Op):
    """queries [..., m, k], keys, values [..., n, e], an operand for each step -> [..., m, e], whose type is given.

    It is softmax(steps(queries @ keys)) @ values. The keys' `layout` is plain or transposed; without one, the scores
    take the place of the queries and the keys. The scores, the steps' operands and a stack of one value broadcast.
    """

    name = "ws.attend"
    layout = Setting[str]("")
    steps = Setting[tuple[str, ...]](())
    fills = Setting[Array]()

    @property
    def values(self) -> SSAValue:
        return self.operands[1 + bool(self.layout)]

    def infer(self) -> Sequence[Attribute]:
        type, others = self.declared_type, self.operands[2 + bool(self.layout) :]
        require(self.layout in ("", "plain", "transposed") and set(self.steps) <= set(STEPS), "its form is known")
        wanted = ["bool" if step in ("keep", "drop") else "f32" for step in self.steps]
        require([*map(element_of, others)] == wanted and len(self.fills) == len(wanted), "each step has its operand")
        require(len(type.shape) == len(float_shape(self.values)) >= 3, "it takes stacks of matrices")
        return [type]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        scores, *rest = operands
        if self.layout:
            keys = rest.pop(0)
            scores = scores @ (keys.swapaxes(-1, -2) if self.layout == "transposed" else keys)
        (values, *others), shape = rest, environment.shape(self.declared_type.shape)
        try:
            for step, x, fill in zip(self.steps, others, self.fills, strict=True):
                if step in ("keep", "drop"):
                    scores = np.where(x == (step == "keep"), scores, fill)
                else:
                    scores = {"mul": np.multiply, "div": np.divide, "add": np.add}[step](scores, x)
            powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
            return [np.broadcast_to(powers / powers.sum(-1, keepdims=True) @ values, shape)]
        except ValueError:
            raise WoodstarError("The shapes of an attention don't broadcast.") from None
