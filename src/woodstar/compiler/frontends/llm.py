"""Turns a family's calls on a Builder into the entry `step`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import cast

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from woodstar.compiler.ir.composites import (
    Attention,
    Choose,
    GroupedTopK,
    IsLong,
    Recall,
    RmsNorm,
    Rope,
    Softmax,
    WeightedSum,
)
from woodstar.compiler.ir.core import Constant, Entry, Gather, Map, Reduce, Reshape, TopK, Weight
from woodstar.compiler.ir.dots import Dot, GroupedDot
from woodstar.compiler.ir.op import Op, Yield
from woodstar.compiler.ir.recurrences import Convolve, DeltaRule
from woodstar.compiler.ir.scalar import Formula
from woodstar.compiler.ir.sizes import resolve, symbol
from woodstar.compiler.ir.types import (
    CacheLayout,
    CacheType,
    OffsetsType,
    StateType,
    TensorType,
    element_of,
    float_shape,
    shape_of,
)
from woodstar.compiler.ir.views import Concat, Slice
from woodstar.errors import WoodstarError
from woodstar.families.builder import Builder, Function, RopePairs, Value
from woodstar.families.tensors import require_tensor
from woodstar.formats.checkpoint import Checkpoint

_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)


def import_llm(build: Callable[[Builder], Value], checkpoint: Checkpoint) -> ModuleOp:
    """step(tokens, positions, rows, offsets, caches...) -> (logits, caches...). `build` gives every token's logits."""
    builder = _StepBuilder(checkpoint)
    try:
        return ModuleOp([builder.finish(build(builder))])
    except VerifyException as error:
        raise WoodstarError(
            f"{checkpoint.path} has settings that contradict each other: {error}. Download or convert it again."
        ) from error


@dataclass(frozen=True)
class _Value:
    builder: "_StepBuilder"
    ssa: SSAValue

    @property
    def width(self) -> int:
        return resolve(shape_of(self.ssa)[-1], {})

    def __add__(self, other: "_Value | float") -> "_Value":
        return self.builder.map("add", self, other)

    def __mul__(self, other: "_Value | float") -> "_Value":
        return self.builder.map("mul", self, other)

    def __truediv__(self, other: "_Value | float") -> "_Value":
        return self.builder.map("div", self, other)


def _ssa(value: Value) -> SSAValue:
    assert isinstance(value, _Value)
    return value.ssa


class _StepBuilder:
    """See `families.builder.Builder` for what the methods mean."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        per_token, per_row = (TensorType.of((symbol(name),), "i32") for name in ("tokens", "rows"))
        self._block = Block(arg_types=[per_token, per_token, per_row, OffsetsType()])
        for argument, name in zip(self._block.args, ("tokens", "positions", "rows", "offsets"), strict=True):
            argument.name_hint = name
        tokens, self._positions, self._rows, self._offsets = self._block.args
        self._caches: list[SSAValue] = []
        self._weights: dict[str, _Value] = {}
        self.tokens = _Value(self, tokens)
        self.positions = self.reshape(_Value(self, self._positions), 1)

    def finish(self, logits: Value) -> Entry:
        wanted = self._add(Gather(_ssa(logits), self._rows))
        self._block.add_op(Yield(wanted.ssa, *self._caches))
        inputs = ("tokens", "positions", "rows")
        return Entry(regions=[Region(self._block)], sym_name="step", inputs=inputs, outputs=("logits",))

    def _add(self, op: Op) -> _Value:
        self._block.add_op(op)
        return _Value(self, op.result)

    def map(self, function: str, *operands: Value | float) -> _Value:
        leaves = (x.ssa if isinstance(x, _Value) else cast(float, x) for x in operands)
        return self._add(Map.of(Formula.call(function, *map(self._as_float, leaves))))

    def _as_float(self, x: SSAValue | float) -> SSAValue | float:
        if isinstance(x, SSAValue) and element_of(x) != "f32":
            return self._add(Map.of(Formula.call("to_f32", x))).ssa
        return x

    def weight(self, name: str, *shape: int) -> Value:
        tensor = require_tensor(self._checkpoint.path, self._checkpoint.tensors, name, shape)
        if name not in self._weights:
            self._weights[name] = self._add(Weight(tensor=name, types=[TensorType.of(shape, tensor.type.name)]))
        return self._weights[name]

    def constant(self, values: NDArray[np.float32]) -> Value:
        return self._add(Constant(value=values.astype(np.float32)))

    def lookup(self, table: Value, ids: Value) -> Value:
        return self._add(Gather(_ssa(table), _ssa(ids)))

    def choose(self, table: Value, chosen: Value) -> Value:
        rows = _ssa(table)
        if len(shape := shape_of(rows)) == 2:
            return self._add(Choose(rows, _ssa(chosen)))
        column = self._add(Reshape.of(rows, (*shape, 1)))
        return self.reshape(self.choose(column, chosen), chosen.width)

    def linear(self, x: Value, weight: Value) -> Value:
        return self._add(Dot(_ssa(x), _ssa(weight)))

    def expert_linear(self, x: Value, weights: Value, chosen: Value) -> Value:
        return self._add(GroupedDot(_ssa(x), _ssa(weights), _ssa(chosen)))

    def reshape(self, x: Value, *sizes: int) -> Value:
        tokens, *present = shape_of(_ssa(x))
        # An op that changes nothing would only stand between ops that could fuse.
        return x if tuple(present) == sizes else self._add(Reshape.of(_ssa(x), (tokens, *sizes)))

    def split(self, x: Value, *widths: int) -> list[Value]:
        parts = zip(accumulate(widths, initial=0), widths, strict=False)
        return [
            self._add(Slice(_ssa(x), axis=len(shape_of(_ssa(x))) - 1, start=at, length=width)) for at, width in parts
        ]

    def concat(self, *parts: Value) -> Value:
        return self._add(Concat(*map(_ssa, parts), axis=len(shape_of(_ssa(parts[0]))) - 1))

    def sum(self, x: Value) -> Value:
        return self._add(Reduce(_ssa(x), kind="sum"))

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
        return self._add(RmsNorm(_ssa(x), _ssa(gain), epsilon=float(epsilon)))

    def softmax(self, x: Value) -> Value:
        return self._add(Softmax(_ssa(x)))

    def top_k(self, x: Value, k: int) -> tuple[Value, Value]:
        op = TopK(_ssa(x), k=k)
        return self._add(op), _Value(self, op.results[1])

    def grouped_top_k(self, x: Value, bias: Value, k: int, *, groups: int, groups_used: int) -> tuple[Value, Value]:
        op = GroupedTopK(_ssa(x), _ssa(bias), k=k, groups=groups, groups_used=groups_used)
        return self._add(op), _Value(self, op.results[1])

    def weighted_sum(self, x: Value, weights: Value) -> Value:
        return self._add(WeightedSum(_ssa(x), _ssa(weights)))

    def rope(self, x: Value, cos: Value, sin: Value, pairs: RopePairs) -> Value:
        return self._add(Rope(_ssa(x), _ssa(cos), _ssa(sin), pairs=pairs))

    def is_long(self, limit: int) -> Value:
        return self._add(IsLong(self._offsets, self._positions, limit=limit))

    def attention(
        self, q: Value, k: Value, v: Value, *, scale: float, window: int | None, sinks: Value | None = None
    ) -> Value:
        heads = resolve(float_shape(_ssa(k), 3)[1], {})
        cache = self._new_state(CacheType(CacheLayout(heads, k.width, v.width, window or 0)), "cache")
        tensors = (_ssa(x) for x in (q, k, v, sinks) if x is not None)
        return self._add_stateful(Attention(cache, self._offsets, *tensors, scale=float(scale)))

    def recall(self, q: Value, attended: Value, *, scale: float) -> Value:
        attention = _ssa(attended).owner
        assert isinstance(attention, Attention)
        return self._add(Recall(attention.results[1], self._offsets, _ssa(q), scale=float(scale)))

    def convolve(self, x: Value, taps: Value) -> Value:
        return self._add_stateful(Convolve(self._new_state(StateType(), "state"), self._offsets, _ssa(x), _ssa(taps)))

    def delta_rule(self, qkv: Value, decay: Value, strength: Value, *, key_heads: int, key_width: int) -> Value:
        operands = self._new_state(StateType(), "state"), self._offsets, *map(_ssa, (qkv, decay, strength))
        return self._add_stateful(DeltaRule(*operands, key_heads=key_heads, key_width=key_width))

    def _new_state(self, type: Attribute, name: str) -> SSAValue:
        state = self._block.insert_arg(type, len(self._block.args))
        state.name_hint = name
        return state

    def _add_stateful(self, op: Op) -> Value:
        self._caches.append(op.results[1])
        return self._add(op)
