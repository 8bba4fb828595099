"""Functions of each element."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from woodstar.compiler.builder.graph import BOOL, FLOAT32, INT32, INT64, Emitted, Graph, as_dtype, verified
from woodstar.compiler.builder.tensor import STRING, Tensor, TensorLike
from woodstar.compiler.ir import sizes
from woodstar.compiler.ir.checks import Check
from woodstar.compiler.ir.core import Map, broadcast
from woodstar.compiler.ir.functions import FUNCTIONS, result_element
from woodstar.compiler.ir.interpreter import worth_folding
from woodstar.compiler.ir.scalar import Formula, literal
from woodstar.compiler.ir.sizes import Polynomial, Size, bounds, product
from woodstar.compiler.ir.types import ELEMENTS
from woodstar.compiler.ir.views import Bitcast
from woodstar.errors import WoodstarError
from woodstar.runtime.plan import DTYPES

# Of a size that arithmetic on shapes gives. A longer one is left to the run, since each squaring would double it.
_LONGEST_FOLDED = 2000


def _is_small(size: Size) -> bool:
    if not isinstance(size, Polynomial):
        return abs(size) <= 2**64
    return len(repr(size)) <= _LONGEST_FOLDED and all(-(2**63) <= factor < 2**63 for _, factor in size.terms)


def _is_less(a: Size, b: Size) -> bool | None:
    low, high = bounds(a - b)
    return True if high < 0 else False if low >= 0 else None


def _is_equal(a: Size, b: Size) -> bool | None:
    if isinstance(gap := a - b, int):
        return gap == 0
    # 8 * n is never 1.
    step = math.gcd(*(factor for symbols, factor in gap.terms if symbols))
    return False if dict(gap.terms).get((), 0) % step or _is_less(a, b) or _is_less(b, a) else None


def _dividing(divide: Callable[[Size, Size], Size], truncates: bool) -> Callable[[Size, Size], Size | None]:
    """Rounding down and towards zero agree if nothing is negative."""
    return lambda a, b: None if b == 0 or (truncates and min(*bounds(a), *bounds(b)) < 0) else divide(a, b)


# What these functions give for sizes, or None if that is no size or is undecided.
_OF_SIZES: dict[str, Callable[..., Size | None]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": lambda a: sizes.greatest(a, -a),
    "min": sizes.least,
    "max": sizes.greatest,
    "floor_div": _dividing(operator.floordiv, truncates=False),
    "trunc_div": _dividing(operator.floordiv, truncates=True),
    "mod": _dividing(operator.mod, truncates=False),
    "fmod": _dividing(operator.mod, truncates=True),
    "less": _is_less,
    "less_equal": lambda a, b: _is_less(a, b + 1),
    "equal": _is_equal,
    "not_equal": lambda a, b: None if (equal := _is_equal(a, b)) is None else not equal,
    "select": lambda condition, a, b: a if condition else b,
    "to_i32": lambda a: a,
    "to_i64": lambda a: a,
}


def _unary(function: str) -> Callable[["Arithmetic", TensorLike], Tensor]:
    def apply(self: "Arithmetic", x: TensorLike) -> Tensor:
        return self._apply(function, x)

    return apply


def _binary(function: str, swapped: bool = False) -> Callable[["Arithmetic", TensorLike, TensorLike], Tensor]:
    def apply(self: "Arithmetic", a: TensorLike, b: TensorLike) -> Tensor:
        return self._apply(function, b, a) if swapped else self._apply(function, a, b)

    return apply


class Arithmetic(Graph):
    """Types promote as in NumPy, except that integers take the type of a float that they meet, or float32."""

    negative, abs, sign, invert = _unary("neg"), _unary("abs"), _unary("sign"), _unary("not")
    sqrt, exp, expm1, log, log1p = _unary("sqrt"), _unary("exp"), _unary("expm1"), _unary("log"), _unary("log1p")
    sin, cos, tan = _unary("sin"), _unary("cos"), _unary("tan")
    sinh, cosh, tanh = _unary("sinh"), _unary("cosh"), _unary("tanh")
    arcsin, arccos, arctan = _unary("asin"), _unary("acos"), _unary("atan")
    arcsinh, arccosh, arctanh = _unary("asinh"), _unary("acosh"), _unary("atanh")
    erf, erfc, lgamma = _unary("erf"), _unary("erfc"), _unary("lgamma")
    floor, ceil, round, trunc = _unary("floor"), _unary("ceil"), _unary("round"), _unary("trunc")
    sigmoid, silu = _unary("sigmoid"), _unary("silu")

    add, subtract, multiply, divide = _binary("add"), _binary("sub"), _binary("mul"), _binary("div")
    mod, fmod, arctan2 = _binary("mod"), _binary("fmod"), _binary("atan2")
    minimum, maximum = _binary("min"), _binary("max")
    equal, not_equal = _binary("equal"), _binary("not_equal")
    less, less_equal = _binary("less"), _binary("less_equal")
    greater, greater_equal = _binary("less", swapped=True), _binary("less_equal", swapped=True)
    bitwise_and, bitwise_or, bitwise_xor = _binary("and"), _binary("or"), _binary("xor")
    left_shift, right_shift = _binary("shift_left"), _binary("shift_right")

    def cast(self, x: TensorLike, dtype: DTypeLike) -> Tensor:
        """A float is cut towards zero and held to an integer's range, and NaN becomes 0. Integers wrap."""
        x, dtype = self._tensor(x), as_dtype(dtype)
        if x.dtype == dtype:
            return x
        if STRING in (x.dtype, dtype):
            raise WoodstarError("Strings and numbers can't be cast to each other.")
        return self._map(f"to_{ELEMENTS[dtype]}", x)

    def bitcast(self, x: TensorLike, dtype: DTypeLike) -> Tensor:
        """The same bits as numbers of another type that is as wide."""
        x = self._tensor(x)
        return x if x.dtype == as_dtype(dtype) else self._one(Bitcast, x, element=ELEMENTS[as_dtype(dtype)])

    def square(self, x: TensorLike) -> Tensor:
        return self.multiply(x, x)

    def reciprocal(self, x: TensorLike) -> Tensor:
        return self.divide(1, x)

    def rsqrt(self, x: TensorLike) -> Tensor:
        return 1 / self.sqrt(x)

    def relu(self, x: TensorLike) -> Tensor:
        return self.maximum(x, 0)

    def softplus(self, x: TensorLike) -> Tensor:
        return self.relu(x) + self.log1p(self.exp(-self.abs(x)))

    def isnan(self, x: TensorLike) -> Tensor:
        return self.not_equal(x, x)

    def isinf(self, x: TensorLike) -> Tensor:
        return self.equal(self.abs(x), np.inf)

    def isfinite(self, x: TensorLike) -> Tensor:
        return self.abs(x) < np.inf

    def logical_not(self, x: TensorLike) -> Tensor:
        return ~self.cast(x, BOOL)

    def logical_and(self, a: TensorLike, b: TensorLike) -> Tensor:
        return self.cast(a, BOOL) & self.cast(b, BOOL)

    def logical_or(self, a: TensorLike, b: TensorLike) -> Tensor:
        return self.cast(a, BOOL) | self.cast(b, BOOL)

    def logical_xor(self, a: TensorLike, b: TensorLike) -> Tensor:
        return self.cast(a, BOOL) ^ self.cast(b, BOOL)

    def floor_divide(self, a: TensorLike, b: TensorLike) -> Tensor:
        """For floats it is `floor(a / b)`. An integer divided by zero fails the run."""
        a, b = self._promote([a, b])
        return self.floor(a / b) if a.dtype.kind == "f" else self._map("floor_div", a, b)

    def trunc_divide(self, a: TensorLike, b: TensorLike) -> Tensor:
        """The quotient, cut towards zero."""
        a, b = self._promote([a, b])
        return self.trunc(a / b) if a.dtype.kind == "f" else self._map("trunc_div", a, b)

    def power(self, base: TensorLike, exponent: TensorLike) -> Tensor:
        base, exponent = self._promote([base, exponent])
        is_square = exponent.value is not None and not exponent.shape and exponent.value == 2
        return base * base if is_square else self._map("pow", base, exponent)

    def clip(self, x: TensorLike, low: TensorLike | None = None, high: TensorLike | None = None) -> Tensor:
        x = self._tensor(x) if low is None else self.maximum(x, low)
        return x if high is None else self.minimum(x, high)

    def where(self, condition: TensorLike, a: TensorLike, b: TensorLike) -> Tensor:
        condition, (a, b) = self.cast(condition, BOOL), self._promote([a, b])
        if condition.value is not None and condition.size == 1:
            chosen = a if condition.value.item() else b
            with verified():
                if chosen.shape == broadcast([condition.shape, a.shape, b.shape]):
                    return chosen
        return self._map("select", condition, a, b)

    def check(self, condition: TensorLike, message: str, value: TensorLike | None = None) -> None:
        """Fail the run unless every element is true. `{}` in the message shows `value` at the first that is not."""
        operands = [self.cast(condition, BOOL)]
        if value is not None:
            operands.append(self._whole.broadcast_to(value, operands[0].shape))
        if operands[0].value is None or not operands[0].value.all():
            self._emit(Check, *operands, message=message)

    def _promote(self, operands: Sequence[TensorLike], floats: bool = False) -> list[Tensor]:
        """Python's numbers and sizes take the others' type, if they are of its kind."""
        given = [
            x if isinstance(x, int | float | Polynomial) and not isinstance(x, np.generic) else self._tensor(x)
            for x in operands
        ]
        dtypes: set[np.dtype[Any]] = {x.dtype for x in given if isinstance(x, Tensor)}
        plain = {type(x) for x in given} - {Tensor}
        if STRING in dtypes:
            if floats or plain or len(dtypes) > 1:
                raise WoodstarError("Strings can't be used as numbers.")
        elif floats or float in plain or any(dtype.kind == "f" for dtype in dtypes):
            dtypes = {dtype for dtype in dtypes if dtype.kind == "f"} or {FLOAT32}
        elif dtypes <= {BOOL}:
            dtypes = {BOOL if plain <= {bool} else INT64}
        dtype = dtypes.pop() if len(dtypes) == 1 else np.result_type(*dtypes)
        return [self.constant(x, dtype) if isinstance(x, int | float) else self.cast(x, dtype) for x in given]

    def _apply(self, function: str, *operands: TensorLike) -> Tensor:
        tensors = self._promote(operands)
        if function in ("floor", "ceil", "round", "trunc") and tensors[0].dtype.kind in "iu":
            return tensors[0]
        if "i64" not in FUNCTIONS[function].takes:
            tensors = self._promote(tensors, floats=True)
        return self._map(function, *tensors)

    def _map(self, function: str, *operands: Tensor) -> Tensor:
        key = function, operands
        if found := self._recall(key):
            return found.tensors[0]
        with verified():
            result = self._fold_map(function, operands) if all(x._known is not None for x in operands) else None
            if result is None:
                # One operand that is no literal must give the result its rank.
                anchor = max(operands, key=lambda x: (x.ndim, x.value is None or x.size != 1))
                leaves = (
                    literal(x.value)
                    if x.value is not None and x.size == 1 and x.dtype != STRING and x is not anchor
                    else self._value(x)
                    for x in operands
                )
                (result,) = self._add(Map.of(Formula.call(function, *leaves)))
        self._scopes[-1].emitted[key] = Emitted((result,))
        return result

    def _fold_map(self, function: str, operands: Sequence[Tensor]) -> Tensor | None:
        dtype = DTYPES[result_element(function, [ELEMENTS[x.dtype] for x in operands])]
        arrays = [x._known for x in operands if x._known is not None]
        if not worth_folding(product(broadcast(x.shape for x in operands)), arrays):
            return None
        if all(x.value is not None for x in operands):
            try:
                with np.errstate(all="ignore"):
                    return self.constant(np.asarray(FUNCTIONS[function].meaning(*arrays), dtype))
            except WoodstarError:
                return None
        if function not in _OF_SIZES or dtype not in (BOOL, INT32, INT64):
            return None
        results = np.asarray(np.frompyfunc(_OF_SIZES[function], len(arrays), 1)(*arrays), object)
        is_known = all(item is not None and _is_small(item) for item in results.flat)
        return self._from_known(results, dtype) if is_known else None
