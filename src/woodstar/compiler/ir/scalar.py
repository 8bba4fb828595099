"""The arithmetic inside a scalar region, and `Formula`, the form in which passes combine such regions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np
from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from woodstar.compiler.ir.op import Array, Environment, Op, Setting, Yield, to_f32
from woodstar.compiler.ir.types import require


class Function(NamedTuple):
    """It is `exact` if IEEE 754 fixes its result's bits."""

    arity: int
    meaning: Callable[..., Array]
    exact: bool = False


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


FUNCTIONS = {
    "add": Function(2, np.add, exact=True),
    "sub": Function(2, np.subtract, exact=True),
    "mul": Function(2, np.multiply, exact=True),
    "div": Function(2, np.divide, exact=True),
    "min": Function(2, np.minimum, exact=True),
    "max": Function(2, np.maximum, exact=True),
    "silu": Function(1, lambda x: x * _sigmoid(x)),
    "sigmoid": Function(1, _sigmoid),
    "tanh": Function(1, np.tanh),
    "erf": Function(1, lambda x: np.vectorize(math.erf, otypes=[x.dtype])(x)),
    "cos": Function(1, np.cos),
    "sin": Function(1, np.sin),
}


class Literal(Op):
    name = "ws.literal"
    arity = (0,)
    value = Setting[float]()

    def infer(self) -> Sequence[Attribute]:
        require(isinstance(self.value, float), "its value is a float")
        return [f32]


class ScalarOp(Op):
    """Each of FUNCTIONS has a subclass: `ws.add`, `ws.silu` and so on."""

    function: ClassVar[str]

    def infer(self) -> Sequence[Attribute]:
        require(all(type == f32 for type in self.operand_types), "its operands are scalars")
        return [f32]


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
Step: TypeAlias = float | tuple[str, tuple[int, ...]]


@dataclass(frozen=True)
class Formula:
    """A scalar region with the tensors that it reads, products first.

    Values are numbered as a plan numbers them: the leaves, then one for each step. The last is the result.
    """

    leaves: tuple[Leaf, ...]
    steps: tuple[Step, ...] = ()

    @staticmethod
    def call(function: str, *operands: SSAValue | float) -> "Formula":
        leaves = tuple(dict.fromkeys(x for x in operands if isinstance(x, SSAValue)))
        steps = _Steps(len(leaves))
        numbers = tuple(leaves.index(x) if isinstance(x, SSAValue) else steps.add(to_f32(x)) for x in operands)
        steps.add((function, numbers))
        return Formula(leaves, tuple(steps.steps))

    @staticmethod
    def read(leaves: Sequence[Leaf], region: Region) -> "Formula":
        """Also verifies the region."""
        require(len(region.blocks) == 1, "a scalar region is one block")
        block = region.block
        require(tuple(block.arg_types) == (f32,) * len(leaves), "its region takes an f32 for each tensor")
        numbers: dict[SSAValue, int] = {argument: index for index, argument in enumerate(block.args)}
        steps: list[Step] = []
        for op in block.ops:
            require(all(x in numbers for x in op.operands), "a scalar region uses only its own values")
            operands = tuple(numbers[x] for x in op.operands)
            if isinstance(op, Yield) and operands == (len(numbers) - 1,):
                return Formula(tuple(leaves), tuple(steps))
            if not isinstance(op, Literal | ScalarOp):
                break
            steps.append(op.value if isinstance(op, Literal) else (op.function, operands))
            numbers[op.result] = len(numbers)
        raise VerifyException("a scalar region is scalar ops, and yields its last value")

    def region(self) -> Region:
        block = Block(arg_types=[f32] * len(self.leaves))
        values: list[SSAValue] = list(block.args)
        for step in self.steps:
            op = SCALAR_OPS[step[0]](*(values[i] for i in step[1])) if isinstance(step, tuple) else Literal(value=step)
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
        values = [leaf.astype(environment.dtype, copy=False) for leaf in leaves]
        for step in self.steps:
            value = FUNCTIONS[step[0]].meaning(*(values[i] for i in step[1])) if isinstance(step, tuple) else step
            values.append(np.asarray(value, environment.dtype))
        return np.broadcast_to(values[-1], np.broadcast_shapes(*(leaf.shape for leaf in leaves)))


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
