"""Sequences of tensors. They exist only while a model is imported, and come in and out of a graph as tensors."""

from dataclasses import dataclass, field, replace

import numpy as np

from woodstar.compiler.builder import Builder, Size, Tensor, piece_count
from woodstar.compiler.frontends.onnx.table import OPS, axis_of, fixed, known, op
from woodstar.compiler.frontends.problems import Unsupported


@dataclass(frozen=True)
class Run:
    """Items of one shape, as many as the request decides, along the first axis of `stacked`."""

    stacked: Tensor


@dataclass
class Carry:
    """What a loop's body has done with a sequence that the loop carries."""

    was_read: bool = False


@dataclass(frozen=True)
class Items:
    """In a loop's body, a carried sequence has a `carry`, and what the body appends to it is in `added`."""

    parts: tuple[Tensor | Run, ...] = ()
    carry: Carry | None = field(default=None, compare=False)
    added: tuple[Tensor, ...] = ()

    def read(self) -> tuple[Tensor | Run, ...]:
        if self.carry:
            self.carry.was_read = True
        return self.parts + self.added

    def listed(self) -> list[Tensor]:
        parts = self.read()
        tensors = [part for part in parts if isinstance(part, Tensor)]
        if len(tensors) < len(parts):
            raise Unsupported("the sequence's length must be the same in every request")
        return tensors

    def stacked(self, g: Builder) -> Tensor:
        if not self.read():
            raise Unsupported("the sequence is empty")
        return g.concat([part.stacked if isinstance(part, Run) else part[None] for part in self.read()])


OPS.update(
    SequenceEmpty=lambda g, *, dtype=1: Items(),
    SequenceConstruct=lambda g, *tensors: Items(tensors),
)


@op("SequenceLength")
def length(g: Builder, items: Items) -> Tensor:
    counts: list[Size] = [part.stacked.shape[0] if isinstance(part, Run) else 1 for part in items.read()]
    return g.cast(sum(counts), np.int64)


@op("SequenceInsert")
def insert(g: Builder, items: Items, x: Tensor, position: Tensor | None = None) -> Items:
    if position is None:
        return replace(items, added=(*items.added, x))
    tensors = items.listed()
    tensors.insert(_place(position, len(tensors), past_end=True), x)
    return Items(tuple(tensors))


@op("SequenceErase")
def erase(g: Builder, items: Items, position: Tensor | int = -1) -> Items:
    tensors = items.listed()
    del tensors[_place(position, len(tensors))]
    return Items(tuple(tensors))


@op("SequenceAt")
def item_at(g: Builder, items: Items, position: Tensor) -> Tensor:
    if position.value is None or any(isinstance(part, Run) for part in items.read()):
        return g.take(items.stacked(g), position.reshape(), wrap=True)
    tensors = items.listed()
    return tensors[_place(position, len(tensors))]


def _place(position: Tensor | int, count: int, *, past_end: bool = False) -> int:
    (index,) = known(position, "position")
    if not -count <= index < count + past_end:
        raise Unsupported(f"position {index} is outside a sequence of {count}")
    return index


@op("ConcatFromSequence")
def concatenate(g: Builder, items: Items, *, axis: int, new_axis: int = 0) -> Tensor:
    if new_axis:
        return g.moveaxis(items.stacked(g), 0, axis)

    def joined(run: Run) -> Tensor:
        count, *shape = run.stacked.shape
        at = axis_of(axis, len(shape))
        shape[at] = count * shape[at]
        return g.reshape(g.moveaxis(run.stacked, 0, at), shape)

    return g.concat([joined(part) if isinstance(part, Run) else part for part in items.read()], axis)


@op("SplitToSequence")
def split(g: Builder, x: Tensor, lengths: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> Items:
    axis = axis_of(axis, x.ndim)
    if lengths is None:
        return Items((Run(g.moveaxis(g.expand_dims(x, axis + 1) if keepdims else x, axis, 0)),))
    if lengths.ndim:
        return Items(tuple(g.split(x, g.sizes(lengths), axis)))
    (step,) = known(lengths, "length")
    whole = fixed(x.shape[axis], "the size that is split")
    piece_count(len(starts := range(0, whole, step)))
    return Items(tuple(g.slice(x, axis, start, start + step) for start in starts))
