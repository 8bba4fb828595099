"""What all ops share. A new op is a subclass with a name, its settings, `infer` and `evaluate`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, OpResult, Region, SSAValue, SSAValues
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from woodstar.compiler.ir.types import require

Array: TypeAlias = NDArray[Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Environment:
    """What an op's meaning may depend on besides its operands. `dtype` stands in for f32."""

    dtype: type[np.floating[Any]]
    symbols: Mapping[str, int]
    read_weight: Callable[[str], Array]


class Setting(Generic[T]):
    """Declares an op's property, and reads it as a Python value: an int, float, str, array or tuple."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, op: Operation, owner: type) -> T:
        if op is None:
            return self
        require(self.name in op.properties, f"it needs the setting {self.name}")
        value: T = _from_attribute(op.properties[self.name])
        return value


class Op(Operation):
    """Written `ws.name(operands) {settings} (regions) : types`. An op is verified as it is made."""

    traits = traits_def(Pure(), IsolatedFromAbove())

    # How many operands it may have, or None for any number.
    arity: ClassVar[tuple[int, ...] | None] = None

    def __init__(
        self, *operands: SSAValue, types: Sequence[Attribute] = (), regions: Sequence[Region] = (), **settings: Any
    ) -> None:
        """`types` is needed only where the results' types don't follow from the rest."""
        properties = {name: _to_attribute(value) for name, value in settings.items()}
        super().__init__(operands=operands, result_types=types, properties=properties, regions=regions)
        inferred = self._checked_types()
        if not types:
            self.results = SSAValues(OpResult(type, self, index) for index, type in enumerate(inferred))

    def infer(self) -> Sequence[Attribute]:
        """The results' types. This is also the verifier: it raises VerifyException if the op makes no sense."""
        raise NotImplementedError

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Any]:
        """The op's meaning: its results' values."""
        raise NotImplementedError

    @property
    def exact(self) -> bool:
        """Whether `evaluate` in f32 gives the very bits that any kernel would."""
        return False

    def row_operands(self) -> Sequence[int]:
        """If row i of the results needs only row i of some operands, and the whole of the others: which those are."""
        return ()

    def with_rows(self, operands: Sequence[SSAValue]) -> Self:
        """The same op, where the row operands have another number of rows."""
        settings: dict[str, Any] = self.properties
        return type(self)(*operands, regions=[region.clone() for region in self.regions], **settings)

    @property
    def result(self) -> SSAValue:
        return self.results[0]

    def verify_(self) -> None:
        require(len(self._checked_types()) == len(self.results), f"{self.name} lacks its results")

    def _checked_types(self) -> tuple[Attribute, ...]:
        try:
            require(self.arity is None or len(self.operands) in self.arity, "wrong number of operands")
            for name in self.properties:
                require(isinstance(getattr(type(self), name, None), Setting), f"it has no setting {name}")
            inferred = tuple(self.infer())
            if self.results and inferred != tuple(self.result_types):
                raise VerifyException(f"its results are {', '.join(map(str, inferred))}")
        except VerifyException as error:
            raise VerifyException(f"{self.name}({', '.join(map(str, self.operand_types))}): {error}") from None
        return inferred

    def print(self, printer: Printer) -> None:
        printer.print_operands(self.operands)
        printer.print_op_attributes(self.properties)
        printer.print_regions(self.regions)
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: _parse_operand(parser))
        settings = {name: _from_attribute(value) for name, value in parser.parse_optional_attr_dict().items()}
        regions = parser.parse_region_list()
        types = []
        if parser.parse_optional_punctuation(":"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        return cls(*operands, types=types, regions=regions, **settings)


class Yield(Op):
    """Ends a region, and gives its results."""

    name = "ws.yield"
    traits = traits_def(IsTerminator())

    def infer(self) -> Sequence[Attribute]:
        return ()


def producer(value: SSAValue, kind: type[T]) -> T | None:
    """The op that makes `value`, if it is of this kind."""
    return value.owner if isinstance(value.owner, kind) else None


def to_f32(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def _parse_operand(parser: Parser) -> SSAValue:
    """An op is verified as it is parsed, so its operands must be defined already."""
    operand = parser.parse_unresolved_operand()
    defined = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(defined):
        parser.raise_error("this value is used before it is made", operand.span)
    return defined[operand.index]


def _to_attribute(value: Any) -> Attribute:
    match value:
        case Attribute():
            return value
        case str():
            return builtin.StringAttr(value)
        case int():
            return builtin.IntegerAttr(value, builtin.i64)
        case float():
            return builtin.FloatAttr(to_f32(value), builtin.f32)
        case tuple():
            return builtin.ArrayAttr(_to_attribute(item) for item in value)
        case np.ndarray():
            element, dtype = (builtin.i32, "<i4") if value.dtype.kind == "i" else (builtin.f32, "<f4")
            data = builtin.BytesAttr(value.astype(dtype).tobytes())
            return builtin.DenseIntOrFPElementsAttr(builtin.TensorType(element, value.shape), data)
    raise TypeError(f"{value!r} can't be an op's setting")


def _from_attribute(attribute: Attribute) -> Any:
    match attribute:
        case builtin.StringAttr():
            return attribute.data
        case builtin.IntegerAttr() | builtin.FloatAttr():
            return attribute.value.data
        case builtin.ArrayAttr():
            return tuple(_from_attribute(item) for item in attribute.data)
        case builtin.DenseIntOrFPElementsAttr() if attribute.get_element_type() in (builtin.i32, builtin.f32):
            dtype = "<i4" if attribute.get_element_type() == builtin.i32 else "<f4"
            return np.frombuffer(attribute.data.data, dtype).reshape(attribute.get_shape())
    raise VerifyException(f"{attribute} can't be an op's setting")
