"""Turns the calls that decoders and encoders both make into IR."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import cast

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Attribute, Block, SSAValue

from woodstar.compiler.ir.composites import (
    Choose,
    GroupedTopK,
    RmsNorm,
    Rope,
    Softmax,
    WeightedSum,
)
from woodstar.compiler.ir.core import Constant, Gather, Map, Reduce, Reshape, TopK, Weight
from woodstar.compiler.ir.dots import Dot, GroupedDot
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.scalar import Formula
from woodstar.compiler.ir.sizes import resolve
from woodstar.compiler.ir.types import (
    TensorType,
    element_of,
    shape_of,
)
from woodstar.compiler.ir.views import Concat, Slice
from woodstar.families.builder import Function, RopePairs, Value
from woodstar.families.tensors import require_tensor
from woodstar.formats.checkpoint import Checkpoint

_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)


@dataclass(frozen=True)
class Node:
    builder: "BlockBuilder"
    ssa: SSAValue

    @property
    def width(self) -> int:
        return resolve(shape_of(self.ssa)[-1], {})

    def __add__(self, other: "Node | float") -> "Node":
        return self.builder.map("add", self, other)

    def __mul__(self, other: "Node | float") -> "Node":
        return self.builder.map("mul", self, other)

    def __truediv__(self, other: "Node | float") -> "Node":
        return self.builder.map("div", self, other)


def ssa_of(value: Value) -> SSAValue:
    assert isinstance(value, Node)
    return value.ssa


class BlockBuilder:
    """Fills an entry's block. See `families.builder.StatelessBuilder` for what the methods mean."""

    def __init__(self, checkpoint: Checkpoint, arguments: Mapping[str, Attribute]) -> None:
        self._checkpoint = checkpoint
        self._weights: dict[str, Node] = {}
        self.block = Block(arg_types=arguments.values())
        for argument, name in zip(self.block.args, arguments, strict=True):
            argument.name_hint = name

    def add(self, op: Op) -> Node:
        self.block.add_op(op)
        return Node(self, op.result)

    def map(self, function: str, *operands: Value | float) -> Node:
        leaves = (x.ssa if isinstance(x, Node) else cast(float, x) for x in operands)
        return self.add(Map.of(Formula.call(function, *map(self._as_float, leaves))))

    def _as_float(self, x: SSAValue | float) -> SSAValue | float:
        if isinstance(x, SSAValue) and element_of(x) != "f32":
            return self.add(Map.of(Formula.call("to_f32", x))).ssa
        return x

    def weight(self, name: str, *shape: int) -> Value:
        tensor = require_tensor(self._checkpoint.path, self._checkpoint.tensors, name, shape)
        if name not in self._weights:
            self._weights[name] = self.add(Weight(tensor=name, types=[TensorType.of(shape, tensor.type.name)]))
        return self._weights[name]

    def constant(self, values: NDArray[np.float32]) -> Value:
        return self.add(Constant(value=values.astype(np.float32)))

    def lookup(self, table: Value, ids: Value) -> Value:
        return self.add(Gather(ssa_of(table), ssa_of(ids)))

    def choose(self, table: Value, chosen: Value) -> Value:
        rows = ssa_of(table)
        if len(shape := shape_of(rows)) == 2:
            return self.add(Choose(rows, ssa_of(chosen)))
        column = self.add(Reshape.of(rows, (*shape, 1)))
        return self.reshape(self.choose(column, chosen), chosen.width)

    def linear(self, x: Value, weight: Value) -> Value:
        return self.add(Dot(ssa_of(x), ssa_of(weight)))

    def expert_linear(self, x: Value, weights: Value, chosen: Value) -> Value:
        return self.add(GroupedDot(ssa_of(x), ssa_of(weights), ssa_of(chosen)))

    def reshape(self, x: Value, *sizes: int) -> Value:
        tokens, *present = shape_of(ssa_of(x))
        # An op that changes nothing would only stand between ops that could fuse.
        return x if tuple(present) == sizes else self.add(Reshape.of(ssa_of(x), (tokens, *sizes)))

    def split(self, x: Value, *widths: int) -> list[Value]:
        parts = zip(accumulate(widths, initial=0), widths, strict=False)
        return [
            self.add(Slice(ssa_of(x), axis=len(shape_of(ssa_of(x))) - 1, start=at, length=width)) for at, width in parts
        ]

    def concat(self, *parts: Value) -> Value:
        return self.add(Concat(*map(ssa_of, parts), axis=len(shape_of(ssa_of(parts[0]))) - 1))

    def sum(self, x: Value) -> Value:
        return self.add(Reduce(ssa_of(x), kind="sum"))

    def apply(self, function: Function, x: Value) -> Value:
        match function:
            case "relu":
                return self.map("max", x, 0.0)
            case "gelu":
                return x * 0.5 * (self.map("erf", x * math.sqrt(0.5)) + 1.0)
            case "gelu_tanh":
                # (1 + tanh(y)) / 2 is sigmoid(2y).
                return x * self.map("sigmoid", (x * x * (0.044715 * _GELU_SLOPE) + _GELU_SLOPE) * x)
            case "softplus":
                return self.map("max", x, 0.0) + self.map("log1p", self.map("exp", self.map("min", x, x * -1.0)))
            case _:
                return self.map(function, x)

    def clip(self, x: Value, low: float, high: float) -> Value:
        return self.map("min", self.map("max", x, low), high)

    def rms_norm(self, x: Value, gain: Value, epsilon: float) -> Value:
        return self.add(RmsNorm(ssa_of(x), ssa_of(gain), epsilon=float(epsilon)))

    def softmax(self, x: Value) -> Value:
        return self.add(Softmax(ssa_of(x)))

    def top_k(self, x: Value, k: int) -> tuple[Value, Value]:
        op = TopK(ssa_of(x), k=k)
        return self.add(op), Node(self, op.results[1])

    def grouped_top_k(self, x: Value, bias: Value, k: int, *, groups: int, groups_used: int) -> tuple[Value, Value]:
        op = GroupedTopK(ssa_of(x), ssa_of(bias), k=k, groups=groups, groups_used=groups_used)
        return self.add(op), Node(self, op.results[1])

    def weighted_sum(self, x: Value, weights: Value) -> Value:
        return self.add(WeightedSum(ssa_of(x), ssa_of(weights)))

    def rope(self, x: Value, cos: Value, sin: Value, pairs: RopePairs) -> Value:
        return self.add(Rope(ssa_of(x), ssa_of(cos), ssa_of(sin), pairs=pairs))
