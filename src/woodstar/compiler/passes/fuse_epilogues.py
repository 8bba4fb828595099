"""Apply a map to a dot's results as they are made: a bias, a scale, a residual, or silu(gate) * up of two dots."""

from woodstar.compiler.ir.core import Entry, Map
from woodstar.compiler.ir.dots import DotCall, DotInput, DotOp
from woodstar.compiler.ir.op import producer
from woodstar.compiler.ir.types import shape_of
from woodstar.compiler.lowering.limits import dot_fits
from woodstar.compiler.passes.editing import fuse, used_only_by


def fuse_epilogues(entry: Entry) -> None:
    for op in entry.ops:
        if isinstance(op, Map):
            choices = [_absorb(op, input, dots) for input, dots in _feeding_dots(op).items()]
            call, absorbed = max(choices, key=lambda choice: len(choice[1]), default=(None, []))
            # Only the map used these dots, so they can move down to it, where all its arguments exist.
            if call and absorbed:
                fuse(op, call.fused(), *absorbed)


def _feeding_dots(op: Map) -> dict[DotInput, list[DotOp]]:
    """The dots that exist only for this map and have its shape, by their input."""
    dots: dict[DotInput, list[DotOp]] = {}
    for operand in dict.fromkeys(op.operands):
        dot = producer(operand, DotOp)
        if dot and len(dot.results) == 1 and shape_of(operand) == shape_of(op.result) and used_only_by(operand, op):
            dots.setdefault(dot.call.input, []).append(dot)
    return dots


def _absorb(op: Map, input: DotInput, dots: list[DotOp]) -> tuple[DotCall, list[DotOp]]:
    """The map with as many of the dots as one call can take, and which those are."""
    formula, absorbed = op.formula, []
    for dot in dots:
        larger = formula.inline(dot.result, dot.call.outputs[0])
        if dot_fits(DotCall(input, (larger,))):
            formula = larger
            absorbed.append(dot)
    return DotCall(input, (formula,)), absorbed
