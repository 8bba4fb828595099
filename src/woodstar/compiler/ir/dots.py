"""Matrix products. The plain, grouped and fused ops are three spellings of one `DotCall`, which holds the meaning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Attribute, SSAValue

from woodstar.compiler.ir.composites import check_norm, rms_norm
from woodstar.compiler.ir.core import broadcast, check_indices
from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.scalar import Formula, Product
from woodstar.compiler.ir.sizes import Shape
from woodstar.compiler.ir.types import NUMBERS, TensorType, element_of, float_shape, index_shape, require, shape_of


class Norm(NamedTuple):
    gain: SSAValue
    epsilon: float


class DotInput(NamedTuple):
    """What the products of one call share: `x`, perhaps normalized first, and perhaps each token's chosen matrices."""

    x: SSAValue
    norm: Norm | None = None
    chosen: SSAValue | None = None

    def product_shape(self, matrix: SSAValue) -> Shape:
        x, matrices = float_shape(self.x), float_shape(matrix, *((2, 3) if self.chosen is None else (3,)))
        require(x[-1] == matrices[-1], f"the input has {x[-1]} columns and the matrix has {matrices[-1]}")
        if self.chosen is None:
            require(len(matrices) == 2 or x[1:-1] == matrices[:1], "a stack has a matrix for each head")
            return (*x[:-1], matrices[-2])
        chosen = index_shape(self.chosen, 2)
        require(element_of(self.chosen) == "i32", "choices are i32")
        require(x[:-1] in (chosen[:1], chosen), "the input has a row for each token, or for each choice")
        return (*chosen, matrices[1])


@dataclass(frozen=True)
class DotCall:
    """Each output is a formula over products of the input, and over arguments that broadcast to their shape."""

    input: DotInput
    outputs: tuple[Formula, ...]

    def types(self) -> list[TensorType]:
        if self.input.norm:
            check_norm(self.input.x, *self.input.norm)
        types = []
        for output in self.outputs:
            shapes = {self.input.product_shape(matrix) for matrix in output.matrices}
            require(len(shapes) == 1, "an output has one or more products, all of one shape")
            shape = shapes.pop()
            require(set(output.elements) == {"f32"}, "an output's formula is in f32")
            require(broadcast([shape, *map(shape_of, output.arguments)]) == shape, "an argument outgrows the product")
            types.append(TensorType.of(shape))
        return types

    def evaluate(self, environment: Environment, values: Mapping[SSAValue, Array]) -> list[Array]:
        x, norm, chosen = self.input
        rows = rms_norm(values[x], values[norm.gain], norm.epsilon) if norm else values[x]

        def multiply(matrix: Array) -> Array:
            if chosen is not None:
                return _grouped_product(rows, matrix, values[chosen])
            return np.asarray(np.einsum("thn,hcn->thc", rows, matrix) if matrix.ndim == 3 else rows @ matrix.T)

        return [
            output.evaluate(
                environment, [*(multiply(values[m]) for m in output.matrices), *(values[a] for a in output.arguments)]
            )
            for output in self.outputs
        ]

    def fused(self) -> "FusedDot":
        x, norm, chosen = self.input
        operands = [x]
        settings: dict[str, Any] = {"matrices": tuple(len(output.matrices) for output in self.outputs)}
        if norm:
            operands.append(norm.gain)
            settings["epsilon"] = norm.epsilon
        if chosen is not None:
            operands.append(chosen)
            settings["grouped"] = 1
        for output in self.outputs:
            operands += output.matrices + output.arguments
        return FusedDot(*operands, regions=[output.region() for output in self.outputs], **settings)


def _grouped_product(x: Array, matrices: Array, chosen: Array) -> Array:
    rows = x if x.ndim == 3 else np.broadcast_to(x[:, None], (*chosen.shape, x.shape[-1]))
    products = np.empty((*chosen.shape, matrices.shape[1]), x.dtype)
    for group in np.unique(check_indices(chosen, len(matrices))):
        products[chosen == group] = rows[chosen == group] @ matrices[group].T
    return products


class DotOp(Op):
    @property
    def call(self) -> DotCall:
        raise NotImplementedError

    def infer(self) -> Sequence[Attribute]:
        return self.call.types()

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return self.call.evaluate(environment, dict(zip(self.operands, operands, strict=True)))


class Dot(DotOp):
    """x [..., n], matrix [c, n] -> [..., c], or with a matrix for each head: x [t, h, n], [h, c, n] -> [t, h, c]"""

    name = "ws.dot"
    arity = (2,)

    @property
    def call(self) -> DotCall:
        x, matrix = self.operands
        return DotCall(DotInput(x), (Formula((Product(matrix),)),))

    def row_operands(self) -> Sequence[int]:
        return [0] if len(shape_of(self.result)) > 1 else []


class GroupedDot(DotOp):
    """x [t, n] or [t, k, n], matrices [groups, c, n], chosen [t, k] -> [t, k, c]"""

    name = "ws.grouped_dot"
    arity = (3,)

    @property
    def call(self) -> DotCall:
        x, matrices, chosen = self.operands
        return DotCall(DotInput(x, chosen=chosen), (Formula((Product(matrices),)),))

    def row_operands(self) -> Sequence[int]:
        return [0, 2]


class FusedDot(DotOp):
    """Takes x; a gain if it has `epsilon`; chosen if it is `grouped`; then each output's matrices and arguments.

    Each output has a scalar region, which takes the products and then the arguments.
    """

    name = "ws.fused_dot"
    matrices = Setting[tuple[int, ...]]()
    epsilon = Setting[float]()
    grouped = Setting[int]()

    @property
    def call(self) -> DotCall:
        normed, grouped = "epsilon" in self.properties, "grouped" in self.properties and bool(self.grouped)
        widths = [len(block.args) for region in self.regions for block in region.blocks]
        require(0 < len(self.matrices) == len(self.regions) == len(widths), "it has a region for each output")
        require(len(self.operands) == 1 + normed + grouped + sum(widths), "its operands must match its regions")
        operands = iter(self.operands)
        x = next(operands)
        norm = Norm(next(operands), self.epsilon) if normed else None
        chosen = next(operands) if grouped else None
        outputs = []
        for count, width, region in zip(self.matrices, widths, self.regions, strict=True):
            own = list(islice(operands, width))
            outputs.append(Formula.read([*map(Product, own[:count]), *own[count:]], region))
        return DotCall(DotInput(x, norm, chosen), tuple(outputs))


class MatMul(Op):
    """a [..., m, k], b [..., k, n] or [k, n] -> [..., m, n]. Unlike a dot, it needs no weight, and no f32."""

    name = "ws.matmul"
    arity = (2,)

    def infer(self) -> Sequence[Attribute]:
        a, b = map(shape_of, self.operands)
        element, other = map(element_of, self.operands)
        require(element == other and element in NUMBERS, "it multiplies numbers of one type")
        require(min(len(a), len(b)) >= 2 and b[:-2] in ((), a[:-2]), "it takes matrices, or equal stacks of them")
        require(a[-1] == b[-2], f"{a[-1]} columns meet {b[-2]} rows")
        return [TensorType.of((*a[:-1], b[-1]), element)]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [operands[0] @ operands[1]]
