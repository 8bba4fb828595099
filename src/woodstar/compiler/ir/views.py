"""Ops that move elements to places that sizes alone decide."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from woodstar.compiler.ir.core import Alias
from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.sizes import MAX_DIMENSION, Size, greatest, is_negative, least
from woodstar.compiler.ir.types import NUMBERS, TensorType, axis_of, element_of, require, shape_of, with_size
from woodstar.errors import WoodstarError
from woodstar.runtime.plan import DTYPES


def python_slice(size: Size, start: Size | None, stop: Size | None, step: int) -> tuple[Size, Size]:
    """The first place of `[start:stop:step]`, and the number of places."""
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def place(position: Size | None, default: Size) -> Size:
        if position is None:
            return default
        if isinstance(position, int) and abs(position) >= MAX_DIMENSION:
            return high if position > 0 else low
        position = greatest(least(position, 2**62), -(2**62))
        return position + is_negative(position) * size

    # A start beyond the far end, or a stop before the near one, just leaves no places.
    if step > 0:
        first = greatest(place(start, low), low)
        span = least(place(stop, high), high) - first
    else:
        first = least(place(start, high), high)
        span = first - greatest(place(stop, low), low)
    return first, greatest((span + abs(step) - 1) // abs(step), 0)


class Slice(Op):
    """`length` places along an axis, from `start` on and `step` apart. They must all exist."""

    name = "ws.slice"
    arity = (1,)
    exact = True
    axis = Setting[int]()
    start = Setting[Size]()
    length = Setting[Size]()
    step = Setting[int](1)

    def infer(self) -> Sequence[Attribute]:
        (x,) = self.operands
        require(self.step, "its step can't be 0")
        return [TensorType.of(with_size(shape_of(x), axis_of(x, self.axis), self.length), element_of(x))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        (x,), (length,) = operands, environment.shape((self.length,))
        places = environment.size(self.start) + self.step * np.arange(length)
        if np.any((places < 0) | (places >= x.shape[self.axis])):
            raise WoodstarError("A slice reaches beyond its tensor.")
        return [x.take(places, self.axis)]

    def row_operands(self) -> Sequence[int]:
        return [0] if axis_of(self.operands[0], self.axis) else []


class Transpose(Op):
    name = "ws.transpose"
    arity = (1,)
    exact = True
    axes = Setting[tuple[int, ...]]()

    def infer(self) -> Sequence[Attribute]:
        shape = shape_of(self.operands[0])
        require(sorted(self.axes) == list(range(len(shape))), "it names each axis once")
        return [TensorType.of(tuple(shape[axis] for axis in self.axes), element_of(self.operands[0]))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [operands[0].transpose(self.axes)]


class Broadcast(Op):
    """Repeats its operand along the axes where that has the size 1, up to the shape that its type gives."""

    name = "ws.broadcast"
    arity = (1,)
    exact = True

    def infer(self) -> Sequence[Attribute]:
        source, shape = shape_of(self.operands[0]), self.declared_type.shape
        require(len(source) <= len(shape), "it can't drop axes")
        for size, wanted in zip(source[::-1], shape[::-1], strict=False):
            is_fixed = isinstance(size, int) and isinstance(wanted, int)
            require(not is_fixed or size in (1, wanted), f"a size of {size} doesn't broadcast to {wanted}")
        return [TensorType.of(shape, element_of(self.operands[0]))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        (x,), shape = operands, environment.shape(shape_of(self.result))
        try:
            return [np.broadcast_to(x, shape)]
        except ValueError:
            raise WoodstarError(f"The shape {list(x.shape)} doesn't broadcast to {list(shape)}.") from None


class Concat(Op):
    name = "ws.concat"
    exact = True
    axis = Setting[int]()

    def infer(self) -> Sequence[Attribute]:
        require(self.operands, "it needs operands")
        axis = axis_of(self.operands[0], self.axis)
        others = {(element_of(x), with_size(shape_of(x), axis_of(x, axis), 0)) for x in self.operands}
        require(len(others) == 1, "its operands may differ only along its axis")
        element, shape = others.pop()
        return [TensorType.of(with_size(shape, axis, sum(shape_of(x)[axis] for x in self.operands)), element)]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [np.concatenate(operands, self.axis)]


class Bitcast(Alias):
    """The same bits, as numbers of another type that is as wide."""

    name = "ws.bitcast"
    element = Setting[str]()

    def infer(self) -> Sequence[Attribute]:
        (x,) = self.operands
        require({element_of(x), self.element} <= NUMBERS, "it takes and gives numbers")
        require(DTYPES[element_of(x)].itemsize == DTYPES[self.element].itemsize, "the types must be equally wide")
        return [TensorType.of(shape_of(x), self.element)]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [operands[0].astype(DTYPES[element_of(self.operands[0])]).view(DTYPES[self.element])]


class Iota(Op):
    """0, 1, 2 and so on: i64 [count]"""

    name = "ws.iota"
    arity = (0,)
    count = Setting[Size]()

    def infer(self) -> Sequence[Attribute]:
        return [TensorType.of((self.count,), "i64")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [np.arange(*environment.shape((self.count,)), dtype=np.int64)]
