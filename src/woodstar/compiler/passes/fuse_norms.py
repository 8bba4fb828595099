"""Let a dot normalize its own input, where nothing else uses the normalized values."""

from woodstar.compiler.ir.composites import RmsNorm
from woodstar.compiler.ir.core import Entry
from woodstar.compiler.ir.dots import DotCall, DotInput, DotOp, Norm
from woodstar.compiler.ir.op import producer
from woodstar.compiler.passes.editing import fuse


def fuse_norms(entry: Entry) -> None:
    for op in entry.ops:
        # One use, not one user: the dot's epilogue may read the normalized values too.
        if isinstance(op, DotOp) and (norm := producer(op.operands[0], RmsNorm)) and norm.result.has_one_use():
            call = op.call
            if call.input.norm is None:
                x, gain = norm.operands
                fuse(op, DotCall(DotInput(x, Norm(gain, norm.epsilon), call.input.chosen), call.outputs).fused(), norm)
