"""The core ops, apart from the dots."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from xdsl.ir import Attribute, Block, Operation, SSAValue

from woodstar.compiler.ir.functions import FUNCTIONS, ORDERED
from woodstar.compiler.ir.op import Array, Environment, Op, Setting, Yield
from woodstar.compiler.ir.scalar import Formula, Step
from woodstar.compiler.ir.sizes import Shape, Size, bounds, broadcast_size, product
from woodstar.compiler.ir.types import (
    ELEMENTS,
    NUMBERS,
    TensorType,
    axis_of,
    element_of,
    float_shape,
    index_shape,
    require,
    shape_of,
    tensor_type,
    with_size,
)
from woodstar.errors import WoodstarError


class Scope(Op):
    """An op whose regions are blocks of tensor ops, each ending with a yield. They may use what is made before it."""

    @property
    def blocks(self) -> list[Block]:
        return [region.block for region in self.regions]

    def check_blocks(self, count: int) -> None:
        require([len(region.blocks) for region in self.regions] == [1] * count, f"it has {count} blocks")
        require(all(isinstance(block.last_op, Yield) for block in self.blocks), "a block ends with a yield")


def block_ops(block: Block) -> list[Op]:
    """A snapshot, without the yield, so that a pass can edit the block as it goes."""
    return list(block.ops)[:-1]  # type: ignore[return-value]


def yielded(block: Block) -> Sequence[SSAValue]:
    assert block.last_op is not None
    return block.last_op.operands


def nested_ops(block: Block) -> Iterator[Op]:
    """`block_ops`, with those inside a scope before the scope itself."""
    for op in block_ops(block):
        if isinstance(op, Scope):
            for inner in op.blocks:
                yield from nested_ops(inner)
        yield op


def _check_order(block: Block, defined: set[SSAValue]) -> None:
    own: list[SSAValue] = list(block.args)
    defined.update(own)
    for op in block.ops:
        if not defined.issuperset(op.operands):
            require(False, f"{op.name} uses a value before it is made")
        for inner in op.blocks if isinstance(op, Scope) else ():
            _check_order(inner, defined)
        defined.update(op.results)
        own += op.results
    defined.difference_update(own)


class Entry(Scope):
    """A named entry point. Its arguments and results are the named tensors, and then the state."""

    name = "ws.entry"
    arity = (0,)
    sym_name = Setting[str]()
    inputs = Setting[tuple[str, ...]]()
    outputs = Setting[tuple[str, ...]]()

    @property
    def block(self) -> Block:
        return self.regions[0].block

    @property
    def ops(self) -> list[Op]:
        return block_ops(self.block)

    @property
    def returned(self) -> Sequence[SSAValue]:
        return yielded(self.block)

    def infer(self) -> Sequence[Attribute]:
        require(self.sym_name, "it has a name")
        self.check_blocks(1)
        for names, values in (self.inputs, self.block.args), (self.outputs, self.returned):
            tensors = [index for index, value in enumerate(values) if isinstance(value.type, TensorType)]
            require(tensors == list(range(len(names))), "it has a name for each tensor, and the state comes last")
        _check_order(self.block, set())
        return ()


def entries(module: Operation) -> list[Entry]:
    return [op for op in module.regions[0].ops if isinstance(op, Entry)]


class Weight(Op):
    """A trainable tensor. Only its name is in the IR, so no pass can depend on its values."""

    name = "ws.weight"
    arity = (0,)
    tensor = Setting[str]()

    def infer(self) -> Sequence[Attribute]:
        type = self.declared_type
        require(self.tensor and all(isinstance(size, int) for size in type.shape), "it has a name and a fixed shape")
        require(type.element != "string", "it holds numbers")
        return [type]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [environment.read_weight(self.tensor).astype(environment.numpy(element_of(self.result)), copy=False)]


class Constant(Op):
    name = "ws.constant"
    arity = (0,)
    value = Setting[Array]()

    def infer(self) -> Sequence[Attribute]:
        require(isinstance(self.value, np.ndarray), "its value is a dense array")
        return [TensorType.of(self.value.shape, ELEMENTS[self.value.dtype])]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [self.value.astype(environment.numpy(element_of(self.result)), copy=False)]


def broadcast(shapes: Iterable[Shape]) -> Shape:
    """As in NumPy. Where a symbol meets another size, the kernel checks them."""
    backwards = [shape[::-1] for shape in shapes]
    result: list[Size] = []
    for axis in range(max(map(len, backwards))):
        sizes = {shape[axis] for shape in backwards if axis < len(shape)} - {1}
        if len(sizes) > 1:
            require(sum(isinstance(size, int) for size in sizes) <= 1, "the shapes don't broadcast")
            sizes = {broadcast_size(*sizes)}
        result.append(sizes.pop() if sizes else 1)
    return tuple(result[::-1])


def spans_rows(argument: SSAValue, result: SSAValue) -> bool:
    """Whether an elementwise argument has a row for each of the result's, instead of one for all."""
    inner, outer = shape_of(argument), shape_of(result)
    return len(inner) == len(outer) > 0 and inner[0] == outer[0]


class Map(Op):
    """Applies its scalar region to each element of its operands, which broadcast."""

    name = "ws.map"

    @classmethod
    def of(cls, formula: Formula) -> Self:
        return cls(*formula.arguments, regions=[formula.region()])

    @cached_property
    def _steps(self) -> tuple[Step, ...]:
        """A pass replaces a map; it never edits the region."""
        return Formula.read(self.operands, self.regions[0]).steps

    @property
    def formula(self) -> Formula:
        return Formula(tuple(self.operands), self._steps)

    @property
    def is_cast(self) -> bool:
        return len(self._steps) == 1 and any(name.startswith("to_") for name in self.formula.functions)

    @property
    def exact(self) -> bool:
        return all(FUNCTIONS[name].exact for name in self.formula.functions)

    def infer(self) -> Sequence[Attribute]:
        require(self.operands and len(self.regions) == 1 and self.formula.steps, "it needs operands and a formula")
        return [TensorType.of(broadcast(map(shape_of, self.operands)), self.formula.elements[-1])]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [self.formula.evaluate(environment, operands)]

    def row_operands(self) -> Sequence[int]:
        return [index for index, operand in enumerate(self.operands) if spans_rows(operand, self.result)]


class LastAxisOp(Op):
    """Treats each run along the last axis of its first operand by itself."""

    def row_operands(self) -> Sequence[int]:
        return [0] if len(shape_of(self.operands[0])) > 1 else []


# How reductions, scans, scatters and segments join two elements.
COMBINERS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def neutral(kind: str, dtype: np.dtype[Any]) -> Any:
    """What leaves any element as it is when they are combined."""
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    if dtype.kind == "b":
        return kind == "min"
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return high if kind == "min" else low


def check_combiner(kind: str, x: SSAValue) -> None:
    require(kind in COMBINERS, f"its kind can't be {kind}")
    require(element_of(x) in (NUMBERS if kind in ("sum", "prod") else ORDERED), f"{kind} can't take {element_of(x)}")


class Reduce(Op):
    """Its axis gets the size 1. `argmin` and `argmax` give the first such place, as i64; NaN wins both."""

    name = "ws.reduce"
    arity = (1,)
    kind = Setting[str]()
    axis = Setting[int](-1)

    def infer(self) -> Sequence[Attribute]:
        (x,) = self.operands
        check_combiner(self.kind[3:] if self.finds_place else self.kind, x)
        shape = with_size(shape_of(x), axis_of(x, self.axis), 1)
        return [TensorType.of(shape, "i64" if self.finds_place else element_of(x))]

    @property
    def finds_place(self) -> bool:
        return self.kind in ("argmin", "argmax")

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        (x,) = operands
        if not self.finds_place:
            return [
                COMBINERS[self.kind].reduce(x, self.axis, x.dtype, keepdims=True, initial=neutral(self.kind, x.dtype))
            ]
        if x.shape[self.axis]:
            return [getattr(x, self.kind)(axis=self.axis, keepdims=True)]
        if product(shape := environment.shape(shape_of(self.result))):
            raise WoodstarError("An empty axis has no largest or smallest element.")
        return [np.empty(shape, np.int64)]

    def row_operands(self) -> Sequence[int]:
        return [0] if axis_of(self.operands[0], self.axis) else []


def argsort(x: Array, descending: bool) -> Array:
    """Along the last axis. Equals keep their order, and NaN is above every number."""
    if not descending:
        return np.argsort(x, axis=-1, kind="stable")
    return np.asarray(x.shape[-1] - 1 - np.argsort(x[..., ::-1], axis=-1, kind="stable")[..., ::-1])


class TopK(LastAxisOp):
    """[..., n] -> the k largest values, largest first, and their indices. Among equals the lower index is first."""

    name = "ws.top_k"
    arity = (1,)
    k = Setting[int]()
    exact = True

    def infer(self) -> Sequence[Attribute]:
        *rows, width = float_shape(self.operands[0])
        require(1 <= self.k <= bounds(width)[1], f"k is {self.k}, but must be from 1 to {width}")
        return [TensorType.of((*rows, self.k)), TensorType.of((*rows, self.k), "i32")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        indices = argsort(operands[0], descending=True)[..., : self.k]
        return [np.take_along_axis(operands[0], indices, axis=-1), indices.astype(np.int32)]


def check_indices(indices: Array, count: int, wrap: bool = False) -> Array:
    """With `wrap`, a negative index counts from the end."""
    wrong = indices[(indices < (-count if wrap else 0)) | (indices >= count)]
    if wrong.size:
        raise WoodstarError(f"The id {wrong[0]} is out of range: there are {count} rows.")
    return indices


class Gather(Op):
    """table [..., n, ...], ids [r] -> [..., r, ...]. With `wrap`, a negative id counts from the end."""

    name = "ws.gather"
    arity = (2,)
    exact = True
    axis = Setting[int](0)
    wrap = Setting[int](0)

    def infer(self) -> Sequence[Attribute]:
        table, ids = self.operands
        shape = with_size(shape_of(table), axis_of(table, self.axis), *index_shape(ids, 1))
        return [TensorType.of(shape, element_of(table))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        table, ids = operands
        before = (slice(None),) * (self.axis % table.ndim)  # `take` would copy a table that is not contiguous
        return [table[*before, check_indices(ids, table.shape[self.axis], bool(self.wrap))]]

    def row_operands(self) -> Sequence[int]:
        return [] if self.axis else [1]

    @property
    def suspects(self) -> Sequence[SSAValue]:
        return self.operands[1:]

    def sources(self, result: int) -> Sequence[SSAValue]:
        return self.operands[:1]


class Alias(Op):
    """Its result is its operand's bytes, so it needs no call."""

    arity = (1,)
    exact = True


class Reshape(Alias):
    """The same elements in the same order, in the shape that its type gives.

    If it is `checked`, the types needn't show that the numbers of elements are equal: an earlier op has seen to it.
    """

    name = "ws.reshape"
    checked = Setting[int](0)

    @classmethod
    def of(cls, x: SSAValue, shape: Shape) -> Self:
        return cls(x, types=[TensorType.of(shape, element_of(x))])

    def infer(self) -> Sequence[Attribute]:
        source, shape = tensor_type(self.operands[0]), self.declared_type.shape
        if not self.checked and product(source.shape) != product(shape):
            require(False, f"{list(shape)} has another number of elements")
        return [TensorType.of(shape, source.computed_element)]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [operands[0].reshape(environment.shape(shape_of(self.result)))]

    def row_operands(self) -> Sequence[int]:
        rows = shape_of(self.result)[:1]
        return [0] if rows and rows == shape_of(self.operands[0])[:1] else []

    def with_rows(self, operands: Sequence[SSAValue]) -> Self:
        return self.of(operands[0], shape_of(operands[0])[:1] + shape_of(self.result)[1:])


def viewed(value: SSAValue) -> SSAValue:
    """The value whose bytes it has: what it is a reshape of, or else itself."""
    while isinstance(value.owner, Reshape):
        value = value.owner.operands[0]
    return value
