"""The types of values: tensors, and the state that layers keep of a sequence."""

from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Data, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from woodstar.compiler.ir.sizes import FUNCTIONS, Shape, Size, symbol
from woodstar.formats.blocks import BLOCK_TYPES
from woodstar.runtime.plan import DTYPES, MAX_RANK

Array: TypeAlias = NDArray[Any]

ELEMENTS = {dtype: element for element, dtype in DTYPES.items()}
FLOATS = frozenset({"f32", "f64"})
INTEGERS = frozenset(element for element, dtype in DTYPES.items() if dtype.kind in "iu")
NUMBERS = FLOATS | INTEGERS


def as_bytes(strings: Array) -> Array:
    """An array of objects, with each str in UTF-8."""
    encoded = [text.encode() if isinstance(text, str) else bytes(text) for text in strings.flat]
    return np.array(encoded, object).reshape(strings.shape)


def require(condition: object, expectation: str) -> None:
    if not condition:
        raise VerifyException(expectation)


@irdl_attr_definition
class TensorType(Data[tuple[str, Shape]], TypeAttribute):
    """`!ws.tensor<f32[tokens, 64]>`. The element is one of DTYPES, or the block type that a weight is stored in.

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
        return self.element if self.element in DTYPES else "f32"

    def verify(self) -> None:
        require(all(size >= 0 for size in self.shape if isinstance(size, int)), "a size can't be negative")
        require(len(self.shape) <= MAX_RANK, f"a tensor has at most {MAX_RANK} axes")
        if self.element not in DTYPES:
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
                parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_size(parser))
            )

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.element}{list(self.shape)}>")


def parse_size(parser: AttrParser) -> Size:
    size = _parse_product(parser)
    while parser.parse_optional_punctuation("+"):
        size = size + _parse_product(parser)
    return size


def _parse_product(parser: AttrParser) -> Size:
    size: Size = 1
    while True:
        name = parser.parse_optional_identifier()
        if name in FUNCTIONS:
            operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_size(parser))
            size = size * FUNCTIONS[name](*operands)
        else:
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
class StateType(ParametrizedAttribute, TypeAttribute):
    """`!ws.state`: what a recurrent layer remembers, for each of a step's sequences. An empty one's is None."""

    name = "ws.state"


@irdl_attr_definition
class OffsetsType(ParametrizedAttribute, TypeAttribute):
    """`!ws.offsets`: where each sequence starts among a step's packed tokens, and last, where they end."""

    name = "ws.offsets"


@irdl_attr_definition
class StringType(ParametrizedAttribute, TypeAttribute):
    """`!ws.string`: an element of a string tensor, inside a scalar region."""

    name = "ws.string"


def tensor_type(value: SSAValue) -> TensorType:
    if not isinstance(value.type, TensorType):
        raise VerifyException(f"expected a tensor, not {value.type}")
    return value.type


def shape_of(value: SSAValue) -> Shape:
    return tensor_type(value).shape


def element_of(value: SSAValue) -> str:
    return tensor_type(value).computed_element


def float_shape(value: SSAValue, *ranks: int) -> Shape:
    """The shape of a tensor that must hold f32, and have one of these ranks; by default, any but 0."""
    require(element_of(value) == "f32", f"expected f32, not {element_of(value)}")
    return ranked_shape(value, *ranks)


def index_shape(value: SSAValue, *ranks: int) -> Shape:
    require(element_of(value) in ("i32", "i64"), "indices must be i32 or i64")
    return ranked_shape(value, *ranks)


def ranked_shape(value: SSAValue, *ranks: int) -> Shape:
    shape = shape_of(value)
    wanted = " or ".join(map(str, ranks)) or "1 or more"
    require(len(shape) in ranks if ranks else shape, f"expected rank {wanted}, not {len(shape)}")
    return shape


def axis_of(value: SSAValue, axis: int) -> int:
    """The axis counted from the first; a negative one counts from the last."""
    rank = len(shape_of(value))
    require(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
    return axis % rank


def with_size(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """The shape with these sizes in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
