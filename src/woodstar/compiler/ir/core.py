"""The core ops, apart from the dots."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.irdl import traits_def
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove

from woodstar.compiler.ir.op import Array, Environment, Op, Setting, Yield
from woodstar.compiler.ir.scalar import FUNCTIONS, Formula
from woodstar.compiler.ir.sizes import Shape, Size, product, resolve
from woodstar.compiler.ir.types import TensorType, float_shape, index_shape, require, shape_of, tensor_type


class Entry(Op):
    """A named entry point. Its arguments and results are the named tensors, and then the state."""

    name = "ws.entry"
    traits = traits_def(IsolatedFromAbove())
    arity = (0,)
    sym_name = Setting[str]()
    inputs = Setting[tuple[str, ...]]()
    outputs = Setting[tuple[str, ...]]()

    @property
    def block(self) -> Block:
        return self.regions[0].block

    @property
    def ops(self) -> list[Op]:
        """A snapshot, without the yield, so that a pass can edit the block as it goes."""
        return [op for op in self.block.ops if isinstance(op, Op)][:-1]

    @property
    def returned(self) -> Sequence[SSAValue]:
        assert self.block.last_op is not None
        return self.block.last_op.operands

    def infer(self) -> Sequence[Attribute]:
        require(self.sym_name and len(self.regions) == 1 and len(self.regions[0].blocks) == 1, "it is one named block")
        require(isinstance(self.block.last_op, Yield), "it ends with a yield")
        for names, values in (self.inputs, self.block.args), (self.outputs, self.returned):
            tensors = [index for index, value in enumerate(values) if isinstance(value.type, TensorType)]
            require(tensors == list(range(len(names))), "it has a name for each tensor, and the state comes last")
        defined: set[SSAValue] = set(self.block.args)
        for op in self.block.ops:
            require(defined.issuperset(op.operands), f"{op.name} uses a value before it is made")
            defined.update(op.results)
        return ()


def entries(module: Operation) -> list[Entry]:
    return [op for op in module.regions[0].ops if isinstance(op, Entry)]


def _declared_type(op: Op) -> TensorType:
    require(len(op.results) == 1, "its type must be given")
    return tensor_type(op.result)


class Weight(Op):
    """A trainable tensor. Only its name is in the IR, so no pass can depend on its values."""

    name = "ws.weight"
    arity = (0,)
    tensor = Setting[str]()

    def infer(self) -> Sequence[Attribute]:
        type = _declared_type(self)
        require(self.tensor and all(isinstance(size, int) for size in type.shape), "it has a name and a fixed shape")
        require(type.element != "i32", "it holds floats")
        return [type]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [environment.read_weight(self.tensor).astype(environment.dtype, copy=False)]


class Constant(Op):
    name = "ws.constant"
    arity = (0,)
    value = Setting[Array]()

    def infer(self) -> Sequence[Attribute]:
        require(isinstance(self.value, np.ndarray), "its value is a dense array")
        return [TensorType.of(self.value.shape, "i32" if self.value.dtype.kind == "i" else "f32")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [self.value if self.value.dtype.kind == "i" else self.value.astype(environment.dtype)]

    def print(self, printer: Printer) -> None:
        # As bytes, because xDSL misreads its own lists of floats where they hold infinities or large whole numbers.
        type = tensor_type(self.result)
        dense = f'dense<"0x{self.value.tobytes().hex()}"> : tensor<{"x".join(map(str, [*type.shape, type.element]))}>'
        printer.print_string(f"() {{value = {dense}}} : {type}")


def broadcast(shapes: Iterable[Shape]) -> Shape:
    """As in NumPy. A symbol matches only itself and 1."""
    backwards = [shape[::-1] for shape in shapes]
    result: list[Size] = []
    for axis in range(max(map(len, backwards))):
        sizes = {shape[axis] for shape in backwards if axis < len(shape)} - {1}
        require(len(sizes) <= 1, "the shapes don't broadcast")
        result.append(sizes.pop() if sizes else 1)
    return tuple(result[::-1])


def spans_rows(argument: SSAValue, result: SSAValue) -> bool:
    """Whether an elementwise argument has a row for each of the result's, instead of one for all."""
    inner, outer = shape_of(argument), shape_of(result)
    return len(inner) == len(outer) > 0 and inner[0] == outer[0]


class Map(Op):
    """Applies its scalar region to each element of its operands, which broadcast. It reads i32 as f32."""

    name = "ws.map"

    @classmethod
    def of(cls, formula: Formula) -> Self:
        return cls(*formula.arguments, regions=[formula.region()])

    @property
    def formula(self) -> Formula:
        return Formula.read(self.operands, self.regions[0])

    @property
    def exact(self) -> bool:
        return all(FUNCTIONS[name].exact for name in self.formula.functions)

    def infer(self) -> Sequence[Attribute]:
        require(self.operands and len(self.regions) == 1 and self.formula.steps, "it needs operands and a formula")
        return [TensorType.of(broadcast(map(shape_of, self.operands)))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [self.formula.evaluate(environment, operands)]

    def row_operands(self) -> Sequence[int]:
        return [index for index, operand in enumerate(self.operands) if spans_rows(operand, self.result)]


class LastAxisOp(Op):
    """Treats each run along the last axis of its first operand by itself."""

    def row_operands(self) -> Sequence[int]:
        return [0] if len(shape_of(self.operands[0])) > 1 else []


class Reduce(LastAxisOp):
    """[..., n] -> [..., 1]"""

    name = "ws.reduce"
    arity = (1,)
    kind = Setting[str]()

    def infer(self) -> Sequence[Attribute]:
        require(self.kind == "sum", "its kind is sum")
        return [TensorType.of((*float_shape(self.operands[0])[:-1], 1))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [operands[0].sum(axis=-1, keepdims=True)]


class TopK(LastAxisOp):
    """[..., n] -> the k largest values, largest first, and their indices. Among equals the lower index is first."""

    name = "ws.top_k"
    arity = (1,)
    k = Setting[int]()
    exact = True

    def infer(self) -> Sequence[Attribute]:
        *rows, width = float_shape(self.operands[0])
        require(isinstance(width, int) and 1 <= self.k <= width, f"k is {self.k}, but must be from 1 to {width}")
        return [TensorType.of((*rows, self.k)), TensorType.of((*rows, self.k), "i32")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        indices = np.argsort(-operands[0], axis=-1, kind="stable")[..., : self.k]
        return [np.take_along_axis(operands[0], indices, axis=-1), indices.astype(np.int32)]


def check_indices(indices: Array, count: int) -> Array:
    """NumPy would count a negative index from the end."""
    if np.any((indices < 0) | (indices >= count)):
        raise IndexError(f"indices run from {indices.min()} to {indices.max()}, but there are {count} rows")
    return indices


class Gather(Op):
    """table [n, ...], ids [r] -> [r, ...]"""

    name = "ws.gather"
    arity = (2,)
    exact = True

    def infer(self) -> Sequence[Attribute]:
        table, ids = tensor_type(self.operands[0]), index_shape(self.operands[1], 1)
        require(table.shape, "a table has rows")
        return [TensorType.of(ids + table.shape[1:], table.computed_element)]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        table, ids = operands
        return [table[check_indices(ids, len(table))]]

    def row_operands(self) -> Sequence[int]:
        return [1]


class Reshape(Op):
    """The same elements in the same order, in the shape that its type gives."""

    name = "ws.reshape"
    arity = (1,)
    exact = True

    @classmethod
    def of(cls, x: SSAValue, shape: Shape) -> Self:
        return cls(x, types=[TensorType.of(shape, tensor_type(x).computed_element)])

    def infer(self) -> Sequence[Attribute]:
        source, shape = tensor_type(self.operands[0]), _declared_type(self).shape
        require(product(source.shape) == product(shape), f"{list(shape)} has another number of elements")
        return [TensorType.of(shape, source.computed_element)]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [operands[0].reshape([resolve(size, environment.symbols) for size in shape_of(self.result)])]

    def row_operands(self) -> Sequence[int]:
        rows = shape_of(self.result)[:1]
        return [0] if rows and rows == shape_of(self.operands[0])[:1] else []

    def with_rows(self, operands: Sequence[SSAValue]) -> Self:
        return self.of(operands[0], shape_of(operands[0])[:1] + shape_of(self.result)[1:])
