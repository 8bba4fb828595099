"""Arithmetic, comparisons, casts and activations."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
from onnx import TensorProto

from woodstar.compiler.builder import Builder, EntryBuilder, Tensor
from woodstar.compiler.frontends.onnx.strings import convert
from woodstar.compiler.frontends.onnx.table import OPS, Lowering, choose, op
from woodstar.compiler.frontends.onnx.tensors import dtype_of

# The ops that are a method of the builder as it stands.
_UNARY = {
    **{name: name.lower() for name in ("Abs", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Expm1", "Floor", "IsNaN", "Log")},
    **{name: name.lower() for name in ("Log1p", "Reciprocal", "Relu", "Round", "Sigmoid", "Sign", "Sin", "Sinh")},
    **{name: name.lower() for name in ("Softplus", "Sqrt", "Tan", "Tanh")},
    **{name: f"arc{name[1:]}" for name in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh")},
    "BitwiseNot": "invert",
    "Neg": "negative",
    "Not": "logical_not",
}
_BINARY = {
    "Add": "add",
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Or": "logical_or",
    "Sub": "subtract",
    "Xor": "logical_xor",
}


def _unary(method: str) -> Lowering:
    return lambda g, x: getattr(g, method)(x)


def _binary(method: str) -> Lowering:
    return lambda g, x, y: getattr(g, method)(x, y)


OPS.update({name: _unary(method) for name, method in _UNARY.items()})
OPS.update({name: _binary(method) for name, method in _BINARY.items()})
OPS.update(
    Div=lambda g, x, y: x / y if x.dtype.kind == "f" else g.trunc_divide(x, y),
    Mod=lambda g, x, y, *, fmod=0: g.fmod(x, y) if fmod else g.mod(x, y),
    Sum=lambda g, x, *rest: reduce(g.add, rest, x),
    Mean=lambda g, x, *rest: reduce(g.add, rest, x) / (1 + len(rest)),
    Max=lambda g, x, *rest: reduce(g.maximum, rest, x),
    Min=lambda g, x, *rest: reduce(g.minimum, rest, x),
    Where=lambda g, condition, x, y: g.where(condition, x, y),
    Clip=lambda g, x, min=None, max=None: g.clip(x, *(_one(bound) for bound in (min, max))),
    BitCast=lambda g, x, *, to: g.bitcast(g.cast(x, np.uint8) if x.dtype == np.bool_ else x, dtype_of(to)),
    # `saturate` and `round_mode` matter only to 8-bit floats.
    CastLike=lambda g, x, like, *, saturate=1, round_mode="up": convert(g, x, like.dtype),
    LeakyRelu=lambda g, x, *, alpha=0.01: g.where(x < 0, x * alpha, x),
    PRelu=lambda g, x, slope: g.where(x < 0, x * slope, x),
    ThresholdedRelu=lambda g, x, *, alpha=1.0: g.where(x > alpha, x, 0),
    Elu=lambda g, x, *, alpha=1.0: g.where(x < 0, g.expm1(x) * alpha, x),
    Celu=lambda g, x, *, alpha=1.0: g.maximum(x, 0) + g.minimum(g.expm1(x / alpha) * alpha, 0),
    Selu=lambda g, x, *, alpha=1.6732632, gamma=1.050701: g.where(x > 0, x, g.expm1(x) * alpha) * gamma,
    HardSigmoid=lambda g, x, *, alpha=0.2, beta=0.5: g.clip(x * alpha + beta, 0, 1),
    HardSwish=lambda g, x: x * g.clip(x / 6 + 0.5, 0, 1),
    Swish=lambda g, x, *, alpha=1.0: g.silu(x) if alpha == 1 else x * g.sigmoid(x * alpha),
    Mish=lambda g, x: x * g.tanh(g.softplus(x)),
    Softsign=lambda g, x: x / (abs(x) + 1),
)


def _one(bound: Tensor | float | None) -> Tensor | float | None:
    return bound.reshape() if isinstance(bound, Tensor) else bound


@op("Shrink")
def shrink(g: Builder, x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return g.cast(g.where(x < -lambd, x + bias, g.where(x > lambd, x - bias, 0)), x.dtype)


@op("Gelu")
def gelu(g: Builder, x: Tensor, *, approximate: str = "none") -> Tensor:
    curves: dict[str, Callable[[], Tensor]] = {
        "none": lambda: g.erf(x * math.sqrt(0.5)),
        "tanh": lambda: g.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)),
    }
    return x * 0.5 * (choose(curves, approximate, "approximation")() + 1)


@op("Pow")
def power(g: Builder, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind != "f" and y.dtype.kind == "f":
        return g.cast(g.power(g.cast(x, np.float64), g.cast(y, np.float64)), x.dtype)
    return g.power(x, g.cast(y, x.dtype))


@op("IsInf")
def is_infinite(g: Builder, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return g.isinf(x) & g.where(x < 0, bool(detect_negative), bool(detect_positive))


@op("BitShift")
def bit_shift(g: Builder, x: Tensor, by: Tensor, *, direction: str) -> Tensor:
    return choose({"LEFT": g.left_shift, "RIGHT": g.right_shift}, direction, "direction")(x, by)


@op("Cast")
def cast(g: EntryBuilder, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """16-bit floats are held as float32, but rounded as they would be."""
    x = convert(g, x, dtype_of(to))
    if to == TensorProto.FLOAT16:
        # Below its normal range, float16's steps stay 2 ** -24.
        rounded = g.where(abs(x) < 2.0**-14, g.round(x * 2.0**24) * 2.0**-24, _drop_bits(g, x, 13))
        return g.where(abs(rounded) > 65504, x * math.inf, rounded)
    return _drop_bits(g, x, 16) if to == TensorProto.BFLOAT16 else x


def _drop_bits(g: Builder, x: Tensor, count: int) -> Tensor:
    """Round to the nearest float whose last `count` bits are zero, and on a tie to the even one."""
    bits = g.bitcast(x, np.uint32)
    rounded = (bits + ((bits >> count) & 1) + ((1 << (count - 1)) - 1)) >> count << count
    return g.where(g.isnan(x), x, g.bitcast(rounded, np.float32))
