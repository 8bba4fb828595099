"""BERT and its relatives: one graph from the packed tokens of many texts to a vector, or a score, for each text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from woodstar.families.activations import ACTIVATIONS
from woodstar.families.builder import StatelessBuilder, Value

Shape = tuple[int, ...]

DISTANCE_BIAS = "attn_rel_b.weight"
# MPNet's buckets of distances: so many in each direction, of which half hold one distance each.
_BUCKETS, _REACH = 16, 128

# A few of an encoder's activations are many times the others, and int8 would keep little of the rest of their block.
# So the inputs of these matrices, if they are quantized, are first spread over their blocks by Hadamard's matrix.
SPREAD = ("attn_q", "attn_k", "attn_v", "ffn_up", "ffn_down")
HADAMARD = np.array([[(-1) ** (row & column).bit_count() for column in range(32)] for row in range(32)], np.float32)


class EncoderBuilder(StatelessBuilder, Protocol):
    """Here `positions` are rows of the table of positions: [tokens]."""

    @property
    def roles(self) -> Value:
        """Which text of a pair each token belongs to: [tokens]."""

    def indices(self, values: NDArray[np.int32]) -> Value: ...

    def layer_norm(self, x: Value, gain: Value, bias: Value, epsilon: float) -> Value: ...

    def hadamard(self, x: Value) -> Value:
        """Each 32 neighbours of the last axis, times HADAMARD."""

    def segment_attention(self, q: Value, k: Value, v: Value, *, scale: float, bias: Value | None) -> Value:
        """Every token attends to its whole text: [tokens, heads, width] each. `bias` is [distances, heads]."""

    def pool(self, x: Value, modes: Sequence[str]) -> Value:
        """[tokens, width] -> [texts, len(modes) * width]"""


@dataclass(frozen=True)
class Step:
    """One of what follows the pooling, such as a module of sentence-transformers. `name` starts its tensors' names."""

    kind: Literal["dense", "layer_norm", "normalize", "activation"]
    name: str = ""
    outputs: int = 0
    activation: str = "linear"
    has_bias: bool = True
    has_residual: bool = False


@dataclass(frozen=True, kw_only=True)
class Encoder:
    family: str
    layers: int
    width: int
    heads: int
    mlp_width: int
    epsilon: float
    activation: str
    ids: int
    positions: int
    roles: int  # 0 if it has no table of them
    padding: int | None = None  # RoBERTa's positions go on from its padding token's id
    has_distance_bias: bool = False
    spreads: bool = False  # whether the matrices in SPREAD have been changed for that

    scores_pairs: bool = False  # a cross-encoder
    pooling: tuple[str, ...] = ("mean",)  # by sentence-transformers' names
    pools_prompt: bool = True
    steps: tuple[Step, ...] = ()

    @property
    def longest(self) -> int:
        return self.positions - (0 if self.padding is None else self.padding + 1)

    @property
    def outputs(self) -> int:
        """The width after its last step."""
        return [self.width * len(self.pooling), *(step.outputs for step in self.steps if step.kind == "dense")][-1]

    def step_shapes(self, step: Step) -> Iterator[tuple[str, Shape]]:
        """The tensors of a step that comes after those that it has."""
        if step.kind == "layer_norm":
            yield from _affine(step.name, self.outputs)
        elif step.kind == "dense":
            yield from _affine(step.name, step.outputs, self.outputs)[: 1 + step.has_bias]
            if step.has_residual and step.outputs != self.outputs:
                yield f"{step.name}.residual.weight", (step.outputs, self.outputs)

    def body_shapes(self) -> Iterator[tuple[str, Shape]]:
        """Under GGUF's names."""
        width = self.width
        yield "token_embd.weight", (self.ids, width)
        yield "position_embd.weight", (self.positions, width)
        if self.roles:
            yield "token_types.weight", (self.roles, width)
        if self.has_distance_bias:
            yield DISTANCE_BIAS, (2 * _BUCKETS, self.heads)
        yield from _affine("token_embd_norm", width)
        for layer in range(self.layers):
            for projection in "q", "k", "v", "output":
                yield from _affine(f"blk.{layer}.attn_{projection}", width, width)
            yield from _affine(f"blk.{layer}.attn_output_norm", width)
            yield from _affine(f"blk.{layer}.ffn_up", self.mlp_width, width)
            yield from _affine(f"blk.{layer}.ffn_down", width, self.mlp_width)
            yield from _affine(f"blk.{layer}.layer_output_norm", width)

    def build(self, g: EncoderBuilder, weights: dict[str, Value]) -> Value:
        """[texts, outputs]"""

        def linear(x: Value, name: str) -> Value:
            product = g.linear(x, weights[f"{name}.weight"])
            return product + weights[f"{name}.bias"] if f"{name}.bias" in weights else product

        def norm(x: Value, name: str, epsilon: float = self.epsilon) -> Value:
            return g.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"], epsilon)

        def spread(x: Value) -> Value:
            return g.hadamard(x) if self.spreads else x

        x = g.lookup(weights["token_embd.weight"], g.tokens)
        if self.roles:
            x = x + g.lookup(weights["token_types.weight"], g.roles)
        x = norm(x + g.lookup(weights["position_embd.weight"], g.positions), "token_embd_norm")
        bias = g.lookup(weights[DISTANCE_BIAS], g.indices(_distance_buckets())) if self.has_distance_bias else None
        head_width = self.width // self.heads
        for layer in (f"blk.{number}" for number in range(self.layers)):
            shared = spread(x)
            q, k, v = (g.reshape(linear(shared, f"{layer}.attn_{part}"), self.heads, head_width) for part in "qkv")
            mixed = g.reshape(g.segment_attention(q, k, v, scale=head_width**-0.5, bias=bias), self.width)
            x = norm(linear(mixed, f"{layer}.attn_output") + x, f"{layer}.attn_output_norm")
            hidden = ACTIVATIONS[self.activation](g, linear(spread(x), f"{layer}.ffn_up"))
            x = norm(linear(spread(hidden), f"{layer}.ffn_down") + x, f"{layer}.layer_output_norm")

        x, width = g.pool(x, self.pooling), self.width * len(self.pooling)
        for step in self.steps:
            if step.kind == "dense":
                y = ACTIVATIONS[step.activation](g, linear(x, step.name))
                if step.has_residual:
                    y = y + (x if step.outputs == width else linear(x, f"{step.name}.residual"))
                x, width = y, step.outputs
            elif step.kind == "layer_norm":
                x = norm(x, step.name, 1e-5)
            elif step.kind == "normalize":
                # A root mean square of 1 / sqrt(width) is a length of 1. PyTorch takes lengths to be at least 1e-12.
                x = g.rms_norm(x, g.constant(np.full(width, width**-0.5, np.float32)), 1e-24 / width)
            else:
                x = ACTIVATIONS[step.activation](g, x)
        return x


def _affine(name: str, *shape: int) -> list[tuple[str, Shape]]:
    return [(f"{name}.weight", shape), (f"{name}.bias", shape[:1])]


def _distance_buckets() -> NDArray[np.int32]:
    """For each distance from a query to its key, from -_REACH to _REACH. The wider buckets grow geometrically."""
    exact = _BUCKETS // 2

    def bucket(distance: int) -> int:
        if distance < exact:
            return distance
        return min(exact + int(math.log2(distance / exact) / math.log2(_REACH / exact) * exact), _BUCKETS - 1)

    return np.array([bucket(abs(n)) + _BUCKETS * (n > 0) for n in range(-_REACH, _REACH + 1)], np.int32)
