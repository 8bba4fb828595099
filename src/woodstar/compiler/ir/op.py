"""What all ops share. A new op is a subclass with a name, its settings, `infer` and `evaluate`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from xdsl.dialects.builtin import ArrayAttr
from xdsl.ir import Attribute, Operation, OpResult, Region, SSAValue, SSAValues
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import VerifyException

from woodstar.compiler.ir.settings import Setting as Setting
from woodstar.compiler.ir.settings import SizeAttr, from_attribute, to_attribute
from woodstar.compiler.ir.sizes import Shape, Size, resolve, symbol, symbols_in
from woodstar.compiler.ir.types import Array as Array
from woodstar.compiler.ir.types import TensorType, require, tensor_type
from woodstar.errors import WoodstarError
from woodstar.runtime.plan import DTYPES

T = TypeVar("T")


def _no_weights(name: str) -> Array:
    raise AssertionError(f"nothing may read the weight {name} here")


@dataclass(frozen=True)
class Environment:
    """What an op's meaning may depend on besides its operands. `dtype` stands in for f32."""

    dtype: type[np.floating[Any]] = np.float32
    symbols: dict[str, int] = field(default_factory=dict)
    read_weight: Callable[[str], Array] = _no_weights
    values: dict[SSAValue, Any] = field(default_factory=dict)  # which the regions of `if` and `loop` may read

    def size(self, size: Size) -> int:
        try:
            return resolve(size, self.symbols)
        except ZeroDivisionError:
            raise WoodstarError("A size is divided by zero.") from None

    def shape(self, shape: Shape) -> tuple[int, ...]:
        sizes = tuple(map(self.size, shape))
        if any(size < 0 for size in sizes):
            raise WoodstarError("A tensor's size is negative.")
        return sizes

    def numpy(self, element: str) -> np.dtype[Any]:
        return np.dtype(self.dtype) if element == "f32" else DTYPES[element]


class Op(Operation):
    """Written `ws.name(operands) {settings} (regions) : types`. An op is verified as it is made."""

    traits = traits_def()

    # How many operands it may have, or None for any number.
    arity: ClassVar[tuple[int, ...] | None] = None
    # An op that can fail a run on purpose stays, even if nothing uses its results.
    checks: ClassVar[bool] = False
    # Whether an op that is left with only some rows must be told which, by one more operand.
    needs_places: ClassVar[bool] = False

    # The symbols that it gives values to.
    binds = Setting[tuple[str, ...]](())

    def __init__(
        self, *operands: SSAValue, types: Sequence[Attribute] = (), regions: Sequence[Region] = (), **settings: Any
    ) -> None:
        """`types` is needed only where the results' types don't follow from the rest."""
        properties = {name: to_attribute(value) for name, value in settings.items()}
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

    def expansion(self, *operands: Array) -> Size:
        """About how much it makes of these values, if that may be far more than they are and no type shows it."""
        return 0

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

    @property
    def declared_type(self) -> TensorType:
        require(len(self.results) == 1, "its type must be given")
        return tensor_type(self.result)

    @property
    def bound(self) -> Shape:
        return tuple(map(symbol, self.binds))

    @property
    def symbols(self) -> frozenset[str]:
        """Those in its settings and its results' types: like operands, they must be made before it."""
        sizes = [size for x in self.results if isinstance(x.type, TensorType) for size in x.type.shape]
        for attribute in self.properties.values():
            items = attribute.data if isinstance(attribute, ArrayAttr) else (attribute,)
            sizes += (item.data for item in items if isinstance(item, SizeAttr))
        return symbols_in(sizes)

    @property
    def suspects(self) -> Sequence[SSAValue]:
        """The operands whose values can make it fail. A failure names the inputs that they derive from."""
        return self.operands

    def sources(self, result: int) -> Sequence[SSAValue]:
        """The operands whose elements a result copies, if it computes none. It is they that a wrong one came from."""
        return ()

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
        settings = {name: from_attribute(value) for name, value in parser.parse_optional_attr_dict().items()}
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


def _parse_operand(parser: Parser) -> SSAValue:
    """An op is verified as it is parsed, so its operands must be defined already."""
    operand = parser.parse_unresolved_operand()
    defined = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(defined):
        parser.raise_error("this value is used before it is made", operand.span)
    return defined[operand.index]
