"""The types of values: tensors, and the state that attention keeps."""

from typing import NamedTuple, Self

from xdsl.ir import Data, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from woodstar.compiler.ir.sizes import Shape, Size, symbol
from woodstar.formats.blocks import BLOCK_TYPES


def require(condition: object, expectation: str) -> None:
    if not condition:
        raise VerifyException(expectation)


@irdl_attr_definition
class TensorType(Data[tuple[str, Shape]], TypeAttribute):
    """`!ws.tensor<f32[tokens, 64]>`. The element is i32, f32, or the block type that a weight is stored in.

    A block type says how the values are stored, not what they are: every op reads them as f32.
    """

    name = "ws.tensor"

    @classmethod
    def of(cls, shape: Shape, element: str = "f32") -> Self:
        return cls((element, shape))

    @property
    def element(self) -> str:
        return self.data[0]

    @property
    def shape(self) -> Shape:
        return self.data[1]

    @property
    def computed_element(self) -> str:
        """The element of a tensor that holds copies of this one's values."""
        return "i32" if self.element == "i32" else "f32"

    def verify(self) -> None:
        require(all(size >= 0 for size in self.shape if isinstance(size, int)), "a size can't be negative")
        if self.element not in ("i32", "f32"):
            require(self.element in BLOCK_TYPES, f"{self.element} is not an element type")
            block = BLOCK_TYPES[self.element].block_values
            width = self.shape[-1] if self.shape else 1
            require(
                isinstance(width, int) and width % block == 0, f"rows of {self.element} are whole blocks of {block}"
            )

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[str, Shape]:
        with parser.in_angle_brackets():
            element = parser.parse_identifier()
            return element, tuple(
                parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: _parse_sum(parser))
            )

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.element}{list(self.shape)}>")


def _parse_sum(parser: AttrParser) -> Size:
    size = _parse_product(parser)
    while parser.parse_optional_punctuation("+"):
        size = size + _parse_product(parser)
    return size


def _parse_product(parser: AttrParser) -> Size:
    size: Size = 1
    while True:
        name = parser.parse_optional_identifier()
        size = size * (symbol(name) if name else parser.parse_integer(allow_boolean=False))
        if not parser.parse_optional_punctuation("*"):
            return size


class CacheLayout(NamedTuple):
    """A token sees `window` positions, its own included; with 0 it sees them all."""

    heads: int
    key_width: int
    value_width: int
    window: int


@irdl_attr_definition
class CacheType(Data[CacheLayout], TypeAttribute):
    """`!ws.cache<2, 64, 64, 0>`: the keys and values so far, for each of a step's sequences."""

    name = "ws.cache"

    def verify(self) -> None:
        require(min(self.data[:3]) > 0 and self.data.window >= 0, "a cache's heads and widths are positive")

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> CacheLayout:
        numbers = parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_integer)
        if len(numbers) != len(CacheLayout._fields):
            parser.raise_error(f"expected {', '.join(CacheLayout._fields)}")
        return CacheLayout(*numbers)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{', '.join(map(str, self.data))}>")


@irdl_attr_definition
class OffsetsType(ParametrizedAttribute, TypeAttribute):
    """`!ws.offsets`: where each sequence starts among a step's packed tokens, and last, where they end."""

    name = "ws.offsets"


def tensor_type(value: SSAValue) -> TensorType:
    if not isinstance(value.type, TensorType):
        raise VerifyException(f"expected a tensor, not {value.type}")
    return value.type


def shape_of(value: SSAValue) -> Shape:
    return tensor_type(value).shape


def float_shape(value: SSAValue, *ranks: int) -> Shape:
    """The shape of a tensor that must hold floats, and have one of these ranks; by default, any but 0."""
    require(tensor_type(value).element != "i32", "expected floats, not i32")
    return _ranked_shape(value, ranks)


def index_shape(value: SSAValue, *ranks: int) -> Shape:
    require(tensor_type(value).element == "i32", "indices must be i32")
    return _ranked_shape(value, ranks)


def _ranked_shape(value: SSAValue, ranks: tuple[int, ...]) -> Shape:
    shape = shape_of(value)
    wanted = " or ".join(map(str, ranks)) or "1 or more"
    require(len(shape) in ranks if ranks else shape, f"expected rank {wanted}, not {len(shape)}")
    return shape
