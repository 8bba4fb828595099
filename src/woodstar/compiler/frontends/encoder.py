"""Turns an encoder's calls on its builder into the entry `encode`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region

from woodstar.compiler.frontends.stateless import BlockBuilder, Node, ssa_of
from woodstar.compiler.ir.core import Constant, Entry, Gather
from woodstar.compiler.ir.encoding import Hadamard, LayerNorm, SegmentAttention
from woodstar.compiler.ir.op import Yield
from woodstar.compiler.ir.sizes import symbol
from woodstar.compiler.ir.sparse import Segment
from woodstar.compiler.ir.types import TensorType
from woodstar.families.builder import Value
from woodstar.families.encoder import Encoder
from woodstar.formats.checkpoint import Checkpoint

# The inputs that are i32, each with its length.
_INPUTS = {
    "tokens": "tokens",
    "positions": "tokens",
    "roles": "tokens",
    "ends": "texts",  # where each text's tokens end
    "rows": "rows",  # the tokens that are pooled; the last layer's MLP computes no others
    "owners": "rows",  # the text of each
}


def import_encoder(encoder: Encoder, checkpoint: Checkpoint) -> ModuleOp:
    """encode(the above, then each row's share [rows, 1] for each mode of pooling) -> [texts, outputs]"""
    builder = _EncoderBuilder(checkpoint, len(encoder.pooling))
    weights = {name: builder.weight(name, *tensor.shape) for name, tensor in checkpoint.tensors.items()}
    return ModuleOp([builder.finish(encoder.build(builder, weights))])


class _EncoderBuilder(BlockBuilder):
    """See `families.encoder.EncoderBuilder` for what the methods mean."""

    def __init__(self, checkpoint: Checkpoint, modes: int) -> None:
        types = {name: TensorType.of((symbol(length),), "i32") for name, length in _INPUTS.items()}
        types |= {f"shares_{mode}": TensorType.of((symbol("rows"), 1)) for mode in range(modes)}
        super().__init__(checkpoint, types)
        self._names = tuple(types)
        self.tokens, self.positions, self.roles = (Node(self, x) for x in self.block.args[:3])
        self._ends, self._rows, self._owners, *self._shares = self.block.args[3:]

    def finish(self, results: Value) -> Entry:
        self.block.add_op(Yield(ssa_of(results)))
        return Entry(regions=[Region(self.block)], sym_name="encode", inputs=self._names, outputs=("results",))

    def indices(self, values: NDArray[np.int32]) -> Value:
        return self.add(Constant(value=values))

    def layer_norm(self, x: Value, gain: Value, bias: Value, epsilon: float) -> Value:
        return self.add(LayerNorm(ssa_of(x), ssa_of(gain), ssa_of(bias), epsilon=float(epsilon)))

    def hadamard(self, x: Value) -> Value:
        return self.add(Hadamard(ssa_of(x)))

    def segment_attention(self, q: Value, k: Value, v: Value, *, scale: float, bias: Value | None) -> Value:
        biases = () if bias is None else (ssa_of(bias),)
        return self.add(SegmentAttention(ssa_of(q), ssa_of(k), ssa_of(v), self._ends, *biases, scale=float(scale)))

    def pool(self, x: Value, modes: Sequence[str]) -> Value:
        rows, zero = self.add(Gather(ssa_of(x), self._rows)), self.constant(np.zeros((), np.float32))
        pooled = []
        for mode, shares in zip(modes, self._shares, strict=True):
            kind, data = ("max", rows) if mode == "max" else ("sum", rows * Node(self, shares))
            pooled.append(self.add(Segment(data.ssa, self._owners, ssa_of(zero), kind=kind, count=symbol("texts"))))
        return pooled[0] if len(pooled) == 1 else self.concat(*pooled)
