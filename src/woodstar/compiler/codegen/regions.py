"""Finds regions: connected elementwise ops, reductions and views that make each row of one result from that same row.

A region becomes one generated function, and none of the values inside it goes through a buffer.
"""

from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, SSAValue

from woodstar.compiler.codegen.scalars import obstacle
from woodstar.compiler.ir.core import Map, Reduce, Reshape, block_ops
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.sizes import Shape, product
from woodstar.compiler.ir.types import axis_of, element_of, shape_of
from woodstar.compiler.ir.views import Broadcast, Concat, Slice, Transpose

MOST_INPUTS = 60
_MOST_OPS = 48
_MOST_STORED = 4096  # elements of one row, on the stack


@dataclass(eq=False)
class Region:
    """`ops` are in order, and the last makes the result. A row of each `stored` one is kept while it is needed."""

    ops: list[Op]
    stored: set[Op] = field(default_factory=set)

    @property
    def inputs(self) -> list[SSAValue]:
        return list(dict.fromkeys(x for op in self.ops for x in op.operands if x.owner not in self.ops))


def find_regions(block: Block, misses: list[str]) -> list[Region]:
    """Each grows from its result towards the inputs, and takes in the ops that nothing else uses."""
    regions: list[Region] = []
    region_of: dict[Operation, Region] = {}
    for op in reversed(block_ops(block)):
        if not _keeps_rows(op, misses):
            continue
        users = {region_of.get(use.operation) for use in op.result.uses}
        if len(users) == 1 and (region := users.pop()) and _absorb(region, op):
            region_of[op] = region
        elif isinstance(op, Map | Reduce | Concat) and len(op.operands) <= MOST_INPUTS:
            regions.append(region_of.setdefault(op, Region([op])))
    return regions


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _keeps_rows(op: Op, misses: list[str]) -> bool:
    if isinstance(op, Map) and (step := obstacle(op.formula)):
        misses.append(f"A map gets no generated kernel, since it has {step}.")
        return False
    if len(op.results) != 1 or not shape_of(op.result) or element_of(op.result) == "string":
        return False
    match op:
        case Reduce():
            return not op.finds_place and axis_of(op.result, op.axis) > 0
        case Concat():
            return axis_of(op.result, op.axis) > 0
        case Slice():
            axis = axis_of(op.result, op.axis)
            start, length, size = op.start, op.length, shape_of(op.operands[0])[axis]
            if not (axis and isinstance(start, int) and isinstance(length, int) and isinstance(size, int)):
                return False
            return 0 <= start < size and 0 <= start + (length - 1) * op.step < size
        case Transpose():
            return op.axes[0] == 0
        case Reshape():
            return shape_of(op.operands[0])[:1] == shape_of(op.result)[:1]
    return isinstance(op, Map | Broadcast)


def _absorb(region: Region, op: Op) -> bool:
    shape, users = shape_of(op.result), [use.operation for use in op.result.uses]
    if len(region.ops) >= _MOST_OPS or len(region.inputs) + len(op.operands) > MOST_INPUTS:
        return False
    is_repeated = needs_memory = False
    for user in users:
        whole = shape_of(user.results[0])
        if isinstance(user, Map | Broadcast):
            if len(whole) != len(shape) or (shape[0] == 1) != (whole[0] == 1):
                return False
            is_repeated |= any(own == 1 != full for own, full in zip(shape, whole, strict=True))
        elif isinstance(user, Reshape):
            needs_memory |= without_ones(shape[1:]) != without_ones(whole[1:])
    is_costly = isinstance(op, Map) and not op.is_cast
    must_store = needs_memory or isinstance(op, Reduce | Concat) or (is_repeated and is_costly)
    row = product(shape[1:])
    room = _MOST_STORED - sum(product(shape_of(other.result)[1:]) for other in region.stored)
    can_store = isinstance(row, int) and isinstance(room, int) and row <= room
    if must_store and not can_store:
        return False
    if must_store or (can_store and is_costly and len(users) > 1):
        region.stored.add(op)
    region.ops.insert(0, op)
    return True
