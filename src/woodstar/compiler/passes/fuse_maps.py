"""Join a map with the maps that feed it alone, so that the values between them are never stored."""

from collections.abc import Callable

from woodstar.compiler.ir.core import Entry, Map, nested_ops
from woodstar.compiler.ir.op import producer
from woodstar.compiler.ir.scalar import Formula
from woodstar.compiler.ir.sizes import Shape
from woodstar.compiler.ir.types import shape_of
from woodstar.compiler.lowering.limits import map_fits
from woodstar.compiler.passes.editing import fuse, used_only_by

Fits = Callable[[Formula, Shape], bool]


def fuse_maps(entry: Entry, fits: Fits = map_fits) -> None:
    for op in nested_ops(entry.block):
        # Absorbing one map may leave this one as the only user of another, as in x * f(x).
        growing = op if isinstance(op, Map) else None
        while growing:
            growing = _absorb_one(growing, fits)


def _absorb_one(op: Map, fits: Fits) -> Map | None:
    shape = shape_of(op.result)
    for operand in op.operands:
        inner = producer(operand, Map)
        # A smaller map would be computed again for each element that it is broadcast to, which only a cast is worth.
        if inner and (shape_of(operand) == shape or inner.is_cast) and used_only_by(operand, op):
            formula = op.formula.inline(operand, inner.formula)
            if fits(formula, shape):
                fused = Map.of(formula)
                fuse(op, fused, inner)
                return fused
    return None
