"""Turns an encoder's calls on its builder into the entry `encode`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region

from woodstar.compiler.frontends.llm import _ssa, _StepBuilder, _Value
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


class _EncoderBuilder(_StepBuilder):
    """See `families.encoder.EncoderBuilder` for what the methods mean."""

    def __init__(self, checkpoint: Checkpoint, modes: int) -> None:
        self._checkpoint, self._weights = checkpoint, {}
        types = {name: TensorType.of((symbol(length),), "i32") for name, length in _INPUTS.items()}
        types |= {f"shares_{mode}": TensorType.of((symbol("rows"), 1)) for mode in range(modes)}
        self._block, self._names = Block(arg_types=types.values()), tuple(types)
        for argument, name in zip(self._block.args, types, strict=True):
            argument.name_hint = name
        self.tokens, self.positions, self.roles = (_Value(self, x) for x in self._block.args[:3])
        self._ends, self._rows, self._owners, *self._shares = self._block.args[3:]

    def finish(self, results: Value) -> Entry:
        self._block.add_op(Yield(_ssa(results)))
        return Entry(regions=[Region(self._block)], sym_name="encode", inputs=self._names, outputs=("results",))

    def indices(self, values: NDArray[np.int32]) -> Value:
        return self._add(Constant(value=values))

    def layer_norm(self, x: Value, gain: Value, bias: Value, epsilon: float) -> Value:
        return self._add(LayerNorm(_ssa(x), _ssa(gain), _ssa(bias), epsilon=float(epsilon)))

    def hadamard(self, x: Value) -> Value:
        return self._add(Hadamard(_ssa(x)))

    def segment_attention(self, q: Value, k: Value, v: Value, *, scale: float, bias: Value | None) -> Value:
        biases = () if bias is None else (_ssa(bias),)
        return self._add(SegmentAttention(_ssa(q), _ssa(k), _ssa(v), self._ends, *biases, scale=float(scale)))

    def pool(self, x: Value, modes: Sequence[str]) -> Value:
        rows, zero = self._add(Gather(_ssa(x), self._rows)), self.constant(np.zeros((), np.float32))
        pooled = []
        for mode, shares in zip(modes, self._shares, strict=True):
            kind, data = ("max", rows) if mode == "max" else ("sum", rows * _Value(self, shares))
            pooled.append(self._add(Segment(data.ssa, self._owners, _ssa(zero), kind=kind, count=symbol("texts"))))
        return pooled[0] if len(pooled) == 1 else self.concat(*pooled)
