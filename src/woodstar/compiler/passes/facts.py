"""What can be told of a tensor's elements without running anything."""

from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from woodstar.compiler.ir.checks import Sizes
from woodstar.compiler.ir.core import Constant, Gather, Map, Reshape, viewed
from woodstar.compiler.ir.hashes import Hash
from woodstar.compiler.ir.ordering import Search
from woodstar.compiler.ir.scalar import Number
from woodstar.compiler.ir.sizes import Size, bounds
from woodstar.compiler.ir.sparse import FillEmptyRows, Nonzero, Unique
from woodstar.compiler.ir.types import INTEGERS, axis_of, element_of, shape_of
from woodstar.compiler.ir.views import Broadcast, Iota, Slice, Transpose
from woodstar.compiler.passes.editing import Operand, single_step
from woodstar.runtime.plan import DTYPES

_DEEPEST = 12  # ops that a question is followed through


def at_most(a: Size, b: Size) -> bool:
    """Whether that is so in every run."""
    return bounds(b - a)[0] >= 0


def uniform(x: Operand) -> Any:
    """The number that every element is, or None."""
    if not isinstance(x, SSAValue):
        return x.value if isinstance(x, Number) else x
    while isinstance(x.owner, Reshape | Broadcast):
        x = x.owner.operands[0]
    if not isinstance(x.owner, Constant) or element_of(x) == "string":
        return None
    array = x.owner.value
    first = array.reshape(-1)[:1]
    return first.item() if array.size and array.tobytes() == first.tobytes() * array.size else None


def first_column(x: SSAValue) -> SSAValue | None:
    """The matrix, if this is its first column."""
    match op := viewed(x).owner:
        case Slice() if (op.start, op.length) == (0, 1):
            pass
        case Gather() if shape_of(op.operands[1]) == (1,) and uniform(op.operands[1]) == 0:
            pass
        case _:
            return None
    matrix = op.operands[0]
    if len(shape_of(matrix)) != 2 or axis_of(matrix, op.axis) != 1:
        return None
    return viewed(matrix) if shape_of(viewed(matrix))[1:] == shape_of(matrix)[1:] else matrix


def extremes(x: Operand, depth: int = _DEEPEST) -> tuple[Size, Size] | None:
    """Sizes that all of an integer tensor's elements lie between."""
    if not isinstance(x, SSAValue):
        return (int(x.value), int(x.value)) if isinstance(x, Number) and x.element in INTEGERS else None
    if element_of(x) not in INTEGERS or not depth:
        return None
    match op := x.owner:
        case Constant() if op.value.size:
            return int(op.value.min()), int(op.value.max())
        case Sizes() if len(set(op.values)) == 1:
            return _if_held(op.values[0], op.values[0], x)
        case Iota():
            return 0, op.count - 1
        case Nonzero():
            return 0, shape_of(op.operands[0])[0] - 1
        case Unique() if x is op.results[1]:
            return 0, op.found - 1
        case Search():
            return 0, shape_of(op.operands[0])[-1]
        case Hash() if op.buckets:
            return 0, op.buckets - 1
        case Slice() if (indices := first_column(x)) and isinstance(filled := indices.owner, FillEmptyRows):
            return 0, filled.rows - 1
        case Reshape() | Broadcast() | Gather() | Slice() | Transpose():
            return extremes(op.operands[0], depth - 1)
        case Map() if op.is_cast and (step := single_step(op)) and (found := extremes(step[1][0], depth - 1)):
            return _if_held(*found, x)
    return None


def _if_held(low: Size, high: Size, x: SSAValue) -> tuple[Size, Size] | None:
    limits = np.iinfo(DTYPES[element_of(x)])
    return (low, high) if at_most(limits.min, low) and at_most(high, limits.max) else None


def are_places(ids: Operand, size: Size) -> bool:
    """Whether each is from 0 to below the size."""
    found = extremes(ids)
    return found is not None and at_most(0, found[0]) and at_most(found[1] + 1, size)


def uncast(ids: SSAValue) -> SSAValue:
    """The i32 or i64 tensor that has the same values and is nearest to their source."""
    while isinstance(op := ids.owner, Map) and op.is_cast and len(op.operands) == 1:
        source = op.operands[0]
        if not {element_of(source), element_of(ids)} <= {"i32", "i64"} or not (
            element_of(ids) == "i64" or extremes(ids)
        ):
            break
        ids = source
    return ids
