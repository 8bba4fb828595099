"""Axes that are an input of a node. Exporters make them constant, but the standard lets a request give them."""

from collections.abc import Callable

import numpy as np

from woodstar.compiler.builder import Builder, Tensor
from woodstar.compiler.frontends.onnx.table import Integers, fixed, is_known, known
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.runtime.plan import MAX_RANK


def axis_marks(g: Builder, axes: Integers, rank: int) -> Tensor:
    """Bools [named axes, rank]: which axis each one is."""
    named = g.reshape(g.cast(axes, np.int64), (-1,))
    g.check((named >= -rank) & (named < rank), f"There is no axis {{}} among {rank}.", named)
    marks = g.one_hot(g.where(named < 0, named + rank, named), rank)
    g.check(g.sum(marks, 0) <= 1, "An axis is named twice.")
    return marks


def by_axis(g: Builder, marks: Tensor, values: Integers, default: int) -> Tensor:
    """A value for every axis, from those of the named ones."""
    given = g.sum(g.where(marks, g.reshape(g.cast(values, np.int64), (marks.shape[0], 1)), 0), 0)
    return g.where(g.any(marks, 0), given, default)


def for_axes(g: Builder, axes: Integers, rank: int, lower: Callable[[list[int]], Tensor]) -> Tensor:
    """What `lower` makes of the axes. If they are not known yet, there is a branch for each set that they may be."""
    if is_known(axes):
        return lower(known(axes, "axes"))
    if rank > MAX_RANK:
        raise Unsupported(f"a tensor has at most {MAX_RANK} axes")
    marks = axis_marks(g, axes, rank)
    count, is_named = fixed(marks.shape[0], "the number of its axes"), g.any(marks, 0)
    if count > rank:
        raise Unsupported(f"it names {count} axes among {rank}")

    def decide(chosen: list[int], axis: int) -> list[Tensor]:
        if len(chosen) == count:
            return [lower(chosen)]
        if len(chosen) + rank - axis == count:
            return [lower([*chosen, *range(axis, rank)])]
        return g.cond(is_named[axis], lambda: decide([*chosen, axis], axis + 1), lambda: decide(chosen, axis + 1))

    return decide([], 0)[0]
