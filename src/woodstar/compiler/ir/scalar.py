"""The arithmetic inside a scalar region, and `Formula`, the form in which passes combine such regions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from woodstar.compiler.ir.functions import FUNCTIONS, result_element
from woodstar.compiler.ir.op import Array, Environment, Op, Setting, Yield
from woodstar.compiler.ir.settings import to_f32
from woodstar.compiler.ir.types import ELEMENTS, StringType, element_of, require
from woodstar.errors import WoodstarError
from woodstar.runtime.plan import DTYPES

SCALAR_TYPES: dict[str, Attribute] = {
    "f32": builtin.f32,
    "f64": builtin.f64,
    "bool": builtin.i1,
    **{f"i{bits}": builtin.IntegerType(bits) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": builtin.IntegerType(bits, builtin.Signedness.UNSIGNED) for bits in (8, 16, 32, 64)},
    "string": StringType(),
}
_SCALAR_ELEMENTS = {type: element for element, type in SCALAR_TYPES.items()}


@dataclass(frozen=True)
class Number:
    """A literal of any element but f32, for which a plain float stands."""

    element: str
    value: int | float


class Literal(Op):
    """Its value is a float for f32, and otherwise an array without axes."""

    name = "ws.literal"
    arity = (0,)
    value = Setting[Any]()

    @classmethod
    def of(cls, step: float | Number) -> "Literal":
        return cls(value=np.array(step.value, DTYPES[step.element]) if isinstance(step, Number) else step)

    @property
    def step(self) -> float | Number:
        return self.value if isinstance(self.value, float) else literal(self.value)

    def infer(self) -> Sequence[Attribute]:
        value = self.value
        is_number = isinstance(value, np.ndarray) and value.ndim == 0 and value.dtype.kind != "O"
        require(is_number or isinstance(value, float), "its value is a number")
        return [SCALAR_TYPES[ELEMENTS[value.dtype] if is_number else "f32"]]


def literal(array: Array) -> float | Number:
    """The step for an array's only element."""
    return float(array.item()) if array.dtype == np.float32 else Number(ELEMENTS[array.dtype], array.item())


class ScalarOp(Op):
    """Each of FUNCTIONS has a subclass: `ws.add`, `ws.silu` and so on."""

    function: ClassVar[str]

    def infer(self) -> Sequence[Attribute]:
        elements = [_SCALAR_ELEMENTS.get(operand.type, "") for operand in self.operands]
        require(all(elements), "its operands are scalars")
        return [SCALAR_TYPES[result_element(self.function, elements)]]


SCALAR_OPS: dict[str, type[ScalarOp]] = {
    name: type(name.title(), (ScalarOp,), {"name": f"ws.{name}", "function": name, "arity": (function.arity,)})
    for name, function in FUNCTIONS.items()
}


@dataclass(frozen=True)
class Product:
    """Stands in a dot's formula for its input times this matrix."""

    matrix: SSAValue


Leaf: TypeAlias = SSAValue | Product

# A literal, or a function and the numbers of its operands.
Step: TypeAlias = float | Number | tuple[str, tuple[int, ...]]


@dataclass(frozen=True)
class Formula:
    """A scalar region with the tensors that it reads, products first.

    Values are numbered as a plan numbers them: the leaves, then one for each step. The last is the result.
    """

    leaves: tuple[Leaf, ...]
    steps: tuple[Step, ...] = ()

    @staticmethod
    def call(function: str, *operands: SSAValue | float | Number) -> "Formula":
        leaves = tuple(dict.fromkeys(x for x in operands if isinstance(x, SSAValue)))
        steps = _Steps(len(leaves))
        numbers = tuple(
            leaves.index(x) if isinstance(x, SSAValue) else steps.add(x if isinstance(x, Number) else to_f32(x))
            for x in operands
        )
        steps.add((function, numbers))
        return Formula(leaves, tuple(steps.steps))

    @staticmethod
    def read(leaves: Sequence[Leaf], region: Region) -> "Formula":
        """Also verifies the region."""
        require(len(region.blocks) == 1, "a scalar region is one block")
        block = region.block
        require(list(block.arg_types) == _scalar_types(leaves), "its region takes an element of each tensor")
        numbers: dict[SSAValue, int] = {argument: index for index, argument in enumerate(block.args)}
        steps: list[Step] = []
        for op in block.ops:
            require(all(x in numbers for x in op.operands), "a scalar region uses only its own values")
            operands = tuple(numbers[x] for x in op.operands)
            if isinstance(op, Yield) and operands == (len(numbers) - 1,):
                return Formula(tuple(leaves), tuple(steps))
            if not isinstance(op, Literal | ScalarOp):
                break
            steps.append(op.step if isinstance(op, Literal) else (op.function, operands))
            numbers[op.result] = len(numbers)
        raise VerifyException("a scalar region is scalar ops, and yields its last value")

    def region(self) -> Region:
        block = Block(arg_types=_scalar_types(self.leaves))
        values: list[SSAValue] = list(block.args)
        for step in self.steps:
            op = SCALAR_OPS[step[0]](*(values[i] for i in step[1])) if isinstance(step, tuple) else Literal.of(step)
            block.add_op(op)
            values.append(op.result)
        block.add_op(Yield(values[-1]))
        return Region(block)

    @property
    def matrices(self) -> tuple[SSAValue, ...]:
        return tuple(leaf.matrix for leaf in self.leaves if isinstance(leaf, Product))

    @property
    def arguments(self) -> tuple[SSAValue, ...]:
        return tuple(leaf for leaf in self.leaves if not isinstance(leaf, Product))

    @property
    def functions(self) -> list[str]:
        return [step[0] for step in self.steps if isinstance(step, tuple)]

    @property
    def elements(self) -> list[str]:
        """One for each value."""
        elements = list(map(_leaf_element, self.leaves))
        for step in self.steps:
            if isinstance(step, tuple):
                elements.append(result_element(step[0], [elements[i] for i in step[1]]))
            else:
                elements.append(step.element if isinstance(step, Number) else "f32")
        return elements

    def inline(self, leaf: Leaf, inner: "Formula") -> "Formula":
        """Compute `leaf` by `inner`. The arithmetic stays as it is, except that a repeated step is done once."""
        found = dict.fromkeys(new for old in self.leaves for new in (inner.leaves if old == leaf else (old,)))
        leaves = tuple(sorted(found, key=lambda x: not isinstance(x, Product)))
        numbers = {x: index for index, x in enumerate(leaves)}
        steps = _Steps(len(leaves))
        numbers[leaf] = steps.add_all(inner, numbers)
        steps.add_all(self, numbers)
        return Formula(leaves, tuple(steps.steps))

    def evaluate(self, environment: Environment, leaves: Sequence[Array]) -> Array:
        try:
            values = list(np.broadcast_arrays(*leaves))
        except ValueError:
            shapes = " and ".join(str(list(leaf.shape)) for leaf in leaves)
            raise WoodstarError(f"The shapes {shapes} don't broadcast.") from None
        for step, element in zip(self.steps, self.elements[len(leaves) :], strict=True):
            if isinstance(step, tuple):
                value: Any = FUNCTIONS[step[0]].meaning(*(values[i] for i in step[1]))
            else:
                value = step.value if isinstance(step, Number) else step
            values.append(np.broadcast_to(np.asarray(value, environment.numpy(element)), values[0].shape))
        return values[-1]


def _leaf_element(leaf: Leaf) -> str:
    return "f32" if isinstance(leaf, Product) else element_of(leaf)


def _scalar_types(leaves: Sequence[Leaf]) -> list[Attribute]:
    return [SCALAR_TYPES[_leaf_element(leaf)] for leaf in leaves]


class _Steps:
    """Collects distinct steps, numbering them from `first`."""

    def __init__(self, first: int) -> None:
        self.steps: list[Step] = []
        self._first = first
        self._numbers: dict[str, int] = {}

    def add(self, step: Step) -> int:
        key = repr(step)  # 0.0 and -0.0 are equal, but not interchangeable.
        if key not in self._numbers:
            self._numbers[key] = self._first + len(self.steps)
            self.steps.append(step)
        return self._numbers[key]

    def add_all(self, formula: Formula, leaves: Mapping[Leaf, int]) -> int:
        numbers = [leaves[leaf] for leaf in formula.leaves]
        for step in formula.steps:
            numbers.append(self.add((step[0], tuple(numbers[i] for i in step[1])) if isinstance(step, tuple) else step))
        return numbers[-1]
