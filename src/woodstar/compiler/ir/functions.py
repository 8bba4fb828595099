"""The scalar functions that a map may apply, with the elements that each takes and its meaning in NumPy."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from woodstar.compiler.ir.types import FLOATS, INTEGERS, NUMBERS, Array, require
from woodstar.errors import WoodstarError
from woodstar.runtime.plan import DTYPES

ORDERED = NUMBERS | {"bool"}
BITS = INTEGERS | {"bool"}


class Function(NamedTuple):
    """Its operands have one element, which the result has too unless `gives` says otherwise.

    It is `exact` if IEEE 754 fixes its result's bits.
    """

    arity: int
    meaning: Callable[..., Array]
    takes: frozenset[str] = FLOATS
    exact: bool = False
    gives: str | None = None


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.vectorize(function, otypes=[np.float64])(x).astype(x.dtype)


def _dividing(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    def divide(a: Array, b: Array) -> Array:
        if a.dtype.kind != "f" and np.any(np.broadcast_arrays(a, b)[1] == 0):
            raise WoodstarError("An integer is divided by zero.")
        return function(a, b)

    return divide


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "i":
        return np.asarray(np.power(base, exponent))
    # The whole part of 1 / base ** -exponent.
    inverse = np.where(np.abs(base) == 1, np.power(base, exponent & 1), 0)
    return np.where(exponent < 0, inverse, np.power(base, np.maximum(exponent, 0)))


def convert(x: Array, dtype: np.dtype[Any]) -> Array:
    """C and NumPy leave a float beyond an integer's range undefined. Here it saturates, and NaN becomes 0."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    limits, wide = np.iinfo(dtype), x.astype(np.float64)
    low, high = wide <= limits.min, wide >= float(limits.max)
    inside = np.where(low | high | np.isnan(wide), 0, wide).astype(dtype)
    return np.where(low, dtype.type(limits.min), np.where(high, dtype.type(limits.max), inside))


FUNCTIONS = {
    "add": Function(2, np.add, NUMBERS, exact=True),
    "sub": Function(2, np.subtract, NUMBERS, exact=True),
    "mul": Function(2, np.multiply, NUMBERS, exact=True),
    "div": Function(2, np.divide, exact=True),
    "min": Function(2, np.minimum, ORDERED, exact=True),
    "max": Function(2, np.maximum, ORDERED, exact=True),
    "neg": Function(1, np.negative, NUMBERS, exact=True),
    "abs": Function(1, np.abs, NUMBERS, exact=True),
    "sign": Function(1, np.sign, NUMBERS, exact=True),
    "pow": Function(2, _power, NUMBERS),
    "floor_div": Function(2, _dividing(np.floor_divide), INTEGERS, exact=True),
    "trunc_div": Function(2, _dividing(lambda a, b: (a - np.fmod(a, b)) // b), INTEGERS, exact=True),
    "mod": Function(2, _dividing(np.mod), NUMBERS, exact=True),
    "fmod": Function(2, _dividing(np.fmod), NUMBERS, exact=True),
    "silu": Function(1, lambda x: x * _sigmoid(x)),
    "sigmoid": Function(1, _sigmoid),
    "erf": Function(1, _each(math.erf)),
    "erfc": Function(1, _each(math.erfc)),
    "lgamma": Function(1, _each(_log_gamma)),
    "atan2": Function(2, np.arctan2),
    "round": Function(1, np.rint, exact=True),
    **{name: Function(1, getattr(np, name), exact=True) for name in ("sqrt", "floor", "ceil", "trunc")},
    **{name: Function(1, getattr(np, name)) for name in ("exp", "expm1", "log", "log1p")},
    **{
        inverse + name + hyperbolic: Function(1, getattr(np, inverse + name + hyperbolic))
        for inverse in ("", "a")
        for name in ("sin", "cos", "tan")
        for hyperbolic in ("", "h")
    },
    "and": Function(2, np.bitwise_and, BITS, exact=True),
    "or": Function(2, np.bitwise_or, BITS, exact=True),
    "xor": Function(2, np.bitwise_xor, BITS, exact=True),
    "not": Function(1, np.invert, BITS, exact=True),
    "shift_left": Function(2, np.left_shift, INTEGERS, exact=True),
    "shift_right": Function(2, np.right_shift, INTEGERS, exact=True),
    "equal": Function(2, np.equal, frozenset(DTYPES), exact=True, gives="bool"),
    "not_equal": Function(2, np.not_equal, frozenset(DTYPES), exact=True, gives="bool"),
    "less": Function(2, np.less, ORDERED, exact=True, gives="bool"),
    "less_equal": Function(2, np.less_equal, ORDERED, exact=True, gives="bool"),
    # Its first operand is the bool that chooses.
    "select": Function(3, np.where, frozenset(DTYPES), exact=True),
    **{
        f"to_{element}": Function(1, partial(convert, dtype=DTYPES[element]), ORDERED, exact=True, gives=element)
        for element in sorted(ORDERED)
    },
}


def result_element(name: str, operands: Sequence[str]) -> str:
    """Also verifies the operands."""
    function, element = FUNCTIONS[name], operands[-1]
    if name == "select":
        require(operands[0] == "bool", "select chooses by a bool")
        operands = operands[1:]
    if element not in function.takes or operands[0] != element:
        require(False, f"{name} can't take {' and '.join(operands)}")
    return function.gives or element
