"""The kernel calls of the ops that encoders add."""

from woodstar.compiler.ir.encoding import Hadamard, LayerNorm, SegmentAttention
from woodstar.compiler.ir.types import shape_of
from woodstar.compiler.lowering.buffers import Buffers
from woodstar.compiler.lowering.dispatch import lower_op
from woodstar.compiler.lowering.limits import as_matrix
from woodstar.runtime.plan import Call


@lower_op.register
def _layer_norm(op: LayerNorm, buffers: Buffers) -> Call:
    x, gain, bias = op.operands
    shape = as_matrix(shape_of(x))
    inputs = buffers.view(x, shape), buffers.view(gain), buffers.view(bias)
    return Call("layer_norm", inputs, (buffers.view(op.result, shape),), (op.epsilon,), "layer_norm")


@lower_op.register
def _hadamard(op: Hadamard, buffers: Buffers) -> Call:
    x, out = (buffers.view(value, as_matrix(shape_of(value))) for value in (*op.operands, op.result))
    return Call("hadamard", (x,), (out,), label="hadamard")


@lower_op.register
def _segment_attention(op: SegmentAttention, buffers: Buffers) -> Call:
    inputs = (*map(buffers.view, op.operands), None)[:5]
    return Call("segment_attention", inputs, (buffers.view(op.result),), (op.scale,), "attention")
