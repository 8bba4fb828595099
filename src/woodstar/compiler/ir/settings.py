"""An op's settings are plain Python values. These are the attributes that hold them in xDSL."""

from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Data, Operation
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from woodstar.compiler.ir.sizes import Polynomial, Size
from woodstar.compiler.ir.types import ELEMENTS, Array, parse_size, require
from woodstar.runtime.plan import DTYPES

T = TypeVar("T")


class Setting(Generic[T]):
    """Declares an op's property: an int, float, str, bytes, size, array or tuple. With a default it may be left out."""

    def __init__(self, default: T | None = None) -> None:
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, op: Operation, owner: type) -> T:
        if op is None:
            return self
        if self.name in op.properties:
            value: T = from_attribute(op.properties[self.name])
            return value
        if self.default is None:
            raise VerifyException(f"it needs the setting {self.name}")
        return self.default


@irdl_attr_definition
class SizeAttr(Data[Size]):
    """`#ws.size<2 * n + 1>`"""

    name = "ws.size"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Size:
        with parser.in_angle_brackets():
            return parse_size(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


def _parse_text(parser: AttrParser) -> bytes | None:
    """xDSL takes what is valid UTF-8 for a string."""
    text = parser.parse_optional_str_literal()
    return parser.parse_optional_bytes_literal() if text is None else text.encode()


@irdl_attr_definition
class TextAttr(Data[bytes]):
    """`#ws.text<"any bytes">`"""

    name = "ws.text"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> bytes:
        with parser.in_angle_brackets():
            return parser.expect(lambda: _parse_text(parser), "expected text")

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_bytes_literal(self.data)


class Frozen(NamedTuple):
    """An array in a form that can be hashed and compared bit by bit."""

    element: str
    shape: tuple[int, ...]
    contents: bytes | tuple[bytes, ...]

    @staticmethod
    def of(array: Array) -> "Frozen":
        element = ELEMENTS[array.dtype]
        return Frozen(element, array.shape, tuple(array.flat) if element == "string" else array.tobytes())

    @property
    def array(self) -> Array:
        if isinstance(self.contents, bytes):
            return np.frombuffer(self.contents, DTYPES[self.element]).reshape(self.shape)
        return np.array(self.contents, object).reshape(self.shape)


@irdl_attr_definition
class ArrayAttr(Data[Frozen]):
    """`#ws.array<f32[2] "0.5 inf">` or `#ws.array<string[2] "a" "b">`.

    xDSL's own arrays hold no strings, and it misreads lists of floats that hold infinities or large whole numbers.
    """

    name = "ws.array"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Frozen:
        with parser.in_angle_brackets():
            element = parser.parse_identifier()
            require(element in DTYPES, f"{element} is not an element type")
            shape = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
            texts = list(iter(lambda: _parse_text(parser), None))
        read = float if DTYPES[element].kind == "f" else int
        values = texts if element == "string" else [read(word) for text in texts for word in text.split()]
        return Frozen.of(np.array(values, DTYPES[element]).reshape(shape))

    def print_parameter(self, printer: Printer) -> None:
        element, shape, contents = self.data
        if isinstance(contents, bytes):
            numbers = self.data.array.astype(np.uint8) if element == "bool" else self.data.array
            contents = (" ".join(map(str, numbers.flat)).encode(),)
        printer.print_string(f"<{element}{list(shape)}")
        for text in contents:
            printer.print_string(" ")
            printer.print_bytes_literal(text)
        printer.print_string(">")


def to_f32(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def to_attribute(value: Any) -> Attribute:
    match value:
        case str():
            return builtin.StringAttr(value)
        case int():
            return builtin.IntegerAttr(int(value), builtin.i64)
        case float():
            return builtin.FloatAttr(to_f32(value), builtin.f32)
        case tuple():
            return builtin.ArrayAttr(to_attribute(item) for item in value)
        case Polynomial():
            return SizeAttr(value)
        case bytes():
            return TextAttr(value)
        case np.ndarray():
            return ArrayAttr(Frozen.of(value))
        case Attribute():
            return value
    raise TypeError(f"{value!r} can't be an op's setting")


def from_attribute(attribute: Attribute) -> Any:
    match attribute:
        case builtin.StringAttr() | SizeAttr() | TextAttr():
            return attribute.data
        case builtin.IntegerAttr() | builtin.FloatAttr():
            return attribute.value.data
        case builtin.ArrayAttr():
            return tuple(from_attribute(item) for item in attribute.data)
        case ArrayAttr():
            return attribute.data.array
        case builtin.DenseIntOrFPElementsAttr() if (element := str(attribute.get_element_type())) in DTYPES:
            return np.frombuffer(attribute.data.data, DTYPES[element]).reshape(attribute.get_shape())
    raise VerifyException(f"{attribute} can't be an op's setting")
