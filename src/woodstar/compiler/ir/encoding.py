"""The composites that encoders add to those of decoders."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from woodstar.compiler.ir.composites import check_norm, rms_norm, softmax
from woodstar.compiler.ir.core import LastAxisOp
from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.types import TensorType, element_of, float_shape, index_shape, require
from woodstar.families.encoder import HADAMARD


class LayerNorm(LastAxisOp):
    """x [..., n], gain [n], bias [n] -> [..., n]"""

    name = "ws.layer_norm"
    arity = (3,)
    epsilon = Setting[float]()

    def infer(self) -> Sequence[Attribute]:
        x, gain, bias = self.operands
        check_norm(x, gain, self.epsilon)
        require(float_shape(bias) == float_shape(gain), "the bias has the gain's shape")
        return [TensorType.of(float_shape(x))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        x, gain, bias = operands
        return [rms_norm(x - x.mean(axis=-1, keepdims=True), gain, self.epsilon) + bias]


class Hadamard(LastAxisOp):
    """x [..., n] -> [..., n]: each 32 neighbours times Sylvester's matrix of ones and minus ones."""

    name = "ws.hadamard"
    arity = (1,)

    def infer(self) -> Sequence[Attribute]:
        shape = float_shape(self.operands[0])
        require(isinstance(shape[-1], int) and shape[-1] % len(HADAMARD) == 0, "its rows are whole blocks")
        return [TensorType.of(shape)]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [(operands[0].reshape(-1, len(HADAMARD)) @ HADAMARD).reshape(operands[0].shape)]


class SegmentAttention(Op):
    """q, k, v [t, h, d], ends [segments], bias [2 * reach + 1, h]? -> [t, h, d]

    A token attends to every token of its own segment. Row `reach + n` of the bias is added to the scaled score of a
    key that lies n places after its query, and its first and last rows serve all greater distances.
    """

    name = "ws.segment_attention"
    arity = (4, 5)
    scale = Setting[float]()

    def infer(self) -> Sequence[Attribute]:
        q, k, v, ends, *bias = self.operands
        shape = float_shape(q, 3)
        require(float_shape(k) == float_shape(v) == shape, "q, k and v are alike")
        require(index_shape(ends, 1) and element_of(ends) == "i32", "the ends are i32")
        require(np.isfinite(self.scale), "the scale must be finite")
        for distances, heads in (float_shape(x, 2) for x in bias):
            require(isinstance(distances, int) and distances % 2 and heads == shape[1], "the bias must match the heads")
        return [TensorType.of(shape)]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        *heads, ends = operands[:4]
        mixed = np.empty_like(heads[0])
        for start, stop in pairwise([0, *ends]):
            q, k, v = (x[start:stop].swapaxes(0, 1) for x in heads)  # [h, length, d]
            scores = q @ k.swapaxes(1, 2) * self.scale
            for bias in operands[4:]:
                places, reach = np.arange(stop - start), len(bias) // 2
                scores += bias.T[:, reach + np.clip(places - places[:, None], -reach, reach)]
            mixed[start:stop] = (softmax(scores) @ v).swapaxes(0, 1)
        return [mixed]
