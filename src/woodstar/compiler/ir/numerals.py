"""Writing numbers as strings, and reading them back. No locale affects either."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.strings import require_elements, string_array
from woodstar.compiler.ir.types import TensorType, element_of, require, shape_of
from woodstar.errors import WoodstarError

MAX_WIDTH = 256

_INTEGER = re.compile(rb"[-+]?[0-9]+")
_DECIMAL = re.compile(rb"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan(\(\w*\))?)", re.IGNORECASE)
_HEXADECIMAL = re.compile(rb"[-+]?0x([0-9a-f]+\.?[0-9a-f]*|\.[0-9a-f]+)(p[-+]?[0-9]+)?", re.IGNORECASE)


def shown(text: bytes) -> str:
    """The start of a caller's string, safe to put in a message."""
    return "".join(chr(byte) if 32 <= byte < 127 else "?" for byte in text[:60])


class FormatNumbers(Op):
    """As C's printf does, with one `flag` or none. `style` is d for integers, and f, e or g for floats."""

    name = "ws.format_numbers"
    arity = (1,)
    exact = True
    style = Setting[str]()
    flag = Setting[str]("")
    width = Setting[int](0)
    precision = Setting[int](6)

    def infer(self) -> Sequence[Attribute]:
        styles = {"i64": ("d",), "u64": ("d",), "f64": ("f", "e", "g")}.get(element_of(self.operands[0]), ())
        require(self.style in styles, "it takes i64 or u64 in the style d, or f64 in the style f, e or g")
        require(self.flag in ("", " ", "+", "-", "0", "#"), "its flag is one of printf's")
        require(0 <= self.width <= MAX_WIDTH >= self.precision >= 0, f"its width and precision are 0 to {MAX_WIDTH}")
        return [TensorType.of(shape_of(self.operands[0]), "string")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        (numbers,) = operands
        flag = self.flag.strip(" +") if numbers.dtype.kind == "u" else self.flag
        pattern = f"%{flag}{self.width or ''}{'' if self.style == 'd' else f'.{self.precision}'}{self.style}"

        def write(number: float) -> str:
            if math.isfinite(number):
                return pattern % number
            # Python would pad these with zeros, and drop a NaN's sign.
            text = ("%" + pattern[1:].lstrip("0")) % math.copysign(math.inf, number)
            return text.replace("inf", "nan") if math.isnan(number) else text

        return [string_array([write(number).encode() for number in numbers.ravel().tolist()], numbers.shape)]


class ParseNumbers(Op):
    """Reads decimal integers, or floats as C's strtod does. White space may stand around them, and nothing else."""

    name = "ws.parse_numbers"
    arity = (1,)
    element = Setting[str]()

    def infer(self) -> Sequence[Attribute]:
        require_elements(self.operands, "string")
        require(self.element in ("f32", "f64", "i32", "i64", "u32", "u64"), "it gives floats, or 32 or 64 bit integers")
        return [TensorType.of(shape_of(self.operands[0]), self.element)]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        (strings,), dtype = operands, environment.numpy(self.element)
        numbers = []
        for text in strings.flat:
            number = _float(text.strip()) if dtype.kind == "f" else _integer(text.strip(), np.iinfo(dtype))
            if number is None:
                wanted = "a number" if dtype.kind == "f" else "an integer that the model can hold"
                raise WoodstarError(f'The text "{shown(text)}" is not {wanted}.')
            numbers.append(number)
        return [np.array(numbers, dtype).reshape(strings.shape)]


def _integer(text: bytes, limits: "np.iinfo[Any]") -> int | None:
    digits = text.lstrip(b"+-0")
    if not _INTEGER.fullmatch(text) or len(digits) > 20 or (text.startswith(b"-") and not limits.min):
        return None
    number = int(digits or b"0") * (-1 if text.startswith(b"-") else 1)
    return number if limits.min <= number <= limits.max else None


def _float(text: bytes) -> float | None:
    if _DECIMAL.fullmatch(text):
        return float(text.partition(b"(")[0])
    try:
        return float.fromhex(text.decode()) if _HEXADECIMAL.fullmatch(text) else None
    except OverflowError:
        return -math.inf if text.startswith(b"-") else math.inf
