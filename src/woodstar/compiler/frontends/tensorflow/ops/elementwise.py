"""Arithmetic, comparisons and activations."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from woodstar.compiler.builder import Builder, Tensor
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.compiler.frontends.tensorflow.registry import DType, define, op

# The ops that are one method of the builder.
_METHODS = {
    "Neg": "negative",
    "Abs": "abs",
    "Sign": "sign",
    "Square": "square",
    "Reciprocal Inv": "reciprocal",
    "Sqrt": "sqrt",
    "Rsqrt": "rsqrt",
    "Exp": "exp",
    "Expm1": "expm1",
    "Log": "log",
    "Log1p": "log1p",
    "Sin": "sin",
    "Cos": "cos",
    "Tan": "tan",
    "Asin": "arcsin",
    "Acos": "arccos",
    "Atan": "arctan",
    "Sinh": "sinh",
    "Cosh": "cosh",
    "Tanh": "tanh",
    "Asinh": "arcsinh",
    "Acosh": "arccosh",
    "Atanh": "arctanh",
    "Erf": "erf",
    "Erfc": "erfc",
    "Lgamma": "lgamma",
    "Floor": "floor",
    "Ceil": "ceil",
    "Round Rint": "round",
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
    "Relu": "relu",
    "Atan2": "arctan2",
    "Pow": "power",
    "IsNan": "isnan",
    "IsInf": "isinf",
    "IsFinite": "isfinite",
    "Invert": "invert",
    "SelectV2": "where",
    "Sub": "subtract",
    "Mul": "multiply",
    "RealDiv": "divide",
    "FloorDiv": "floor_divide",
    "FloorMod": "mod",
    "TruncateDiv": "trunc_divide",
    "Mod TruncateMod": "fmod",
    "Minimum": "minimum",
    "Maximum": "maximum",
    "Less": "less",
    "LessEqual": "less_equal",
    "Greater": "greater",
    "GreaterEqual": "greater_equal",
    "LogicalNot": "logical_not",
    "LogicalAnd": "logical_and",
    "LogicalOr": "logical_or",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
}
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _method(name: str) -> Callable[..., Any]:
    return lambda g, *inputs: getattr(g, name)(*inputs)


def _unless_zero(g: Builder, x: Tensor, result: Tensor) -> Tensor:
    return g.where(g.equal(x, 0), 0, result)


def _shift(g: Builder, y: Tensor) -> Tensor:
    return g.clip(y, 0, 8 * y.dtype.itemsize - 1)


define({types: _method(name) for types, name in _METHODS.items()})
define(
    {
        "AddN AccumulateNV2": lambda g, *terms: reduce(g.add, terms),
        "Div": lambda g, x, y: x / y if x.dtype.kind == "f" else g.trunc_divide(x, y),
        "DivNoNan": lambda g, x, y: _unless_zero(g, y, x / y),
        "MulNoNan": lambda g, x, y: _unless_zero(g, y, x * y),
        "Xdivy": lambda g, x, y: _unless_zero(g, x, x / y),
        "Xlogy": lambda g, x, y: _unless_zero(g, x, x * g.log(y)),
        "Xlog1py": lambda g, x, y: _unless_zero(g, x, x * g.log1p(y)),
        "SquaredDifference": lambda g, x, y: g.square(x - y),
        "ClipByValue": lambda g, x, low, high: g.maximum(g.minimum(x, high), low),
        "LeftShift": lambda g, x, y: x << _shift(g, y),
        "RightShift": lambda g, x, y: x >> _shift(g, y),
        "Relu6": lambda g, x: g.clip(x, 0, 6),
        "Elu": lambda g, x: g.where(x < 0, g.expm1(x), x),
        "Selu": lambda g, x: g.where(x < 0, _SELU_SCALE * _SELU_ALPHA * g.expm1(x), _SELU_SCALE * x),
        "Softsign": lambda g, x: x / (1 + abs(x)),
    }
)


def _comparison(method: str) -> Callable[..., Tensor]:
    def compare(g: Builder, x: Tensor, y: Tensor, *, incompatible_shape_error: bool = True) -> Tensor:
        """Without the error, shapes that don't broadcast give a scalar. Sizes that differ only at run time fail."""
        pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
        clash = any(isinstance(a, int) and isinstance(b, int) and a != b and 1 not in (a, b) for a, b in pairs)
        if clash and not incompatible_shape_error:
            return g.constant(method == "not_equal")
        result: Tensor = getattr(g, method)(x, y)
        return result

    return compare


op("Equal")(_comparison("equal"))
op("NotEqual")(_comparison("not_equal"))


@op("ApproximateEqual")
def _approximate_equal(g: Builder, x: Tensor, y: Tensor, *, tolerance: float = 1e-5) -> Tensor:
    return abs(x - y) < tolerance


@op("LeakyRelu")
def _leaky_relu(g: Builder, x: Tensor, *, alpha: float = 0.2) -> Tensor:
    return g.where(x > 0, x, x * alpha)


@op("Select")
def _select(g: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Nothing broadcasts, except that a vector chooses whole rows."""
    condition = g.ensure_shape(condition, x.shape[: condition.ndim])
    condition = g.reshape(condition, condition.shape + (1,) * (x.ndim - condition.ndim))
    return g.where(condition, x, g.ensure_shape(y, x.shape))


@op("Cast")
def _cast(g: Builder, x: Tensor, *, DstT: DType, Truncate: bool = False) -> Tensor:
    if Truncate and x.dtype == np.float64 and DstT == np.float32:
        raise Unsupported("cutting a mantissa short instead of rounding it is not supported")
    return g.cast(x, DstT)


@op("Bitcast")
def _bitcast(g: Builder, x: Tensor, *, type: DType) -> Tensor:
    return g.bitcast(x, type)


@op("CheckNumerics", "CheckNumericsV2")
def _check_numerics(g: Builder, x: Tensor, *, message: bytes) -> Tensor:
    g.check(g.isfinite(x), f"The model's own check found {{}}: {message.decode(errors='replace'):.300}.", x)
    return x


@op("Bucketize")
def _bucketize(g: Builder, x: Tensor, *, boundaries: list[float]) -> Tensor:
    dtype = np.float64 if x.dtype == np.float64 else np.float32
    return g.cast(g.searchsorted(g.constant(boundaries, dtype), g.cast(x, dtype), "right"), np.int32)
