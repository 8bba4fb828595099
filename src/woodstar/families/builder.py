"""What a family may say about its graph. The compiler's frontend turns these calls into IR."""

from typing import Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray

# Which two values of a head turn together: 2i and 2i + 1, or i and i + half.
RopePairs = Literal["neighbours", "halves"]

# `gelu` is the exact form, with erf.
Function = Literal["silu", "sigmoid", "tanh", "relu", "gelu", "gelu_tanh", "softplus", "exp", "cos", "sin"]


class Value(Protocol):
    """A tensor in the graph. Arithmetic is elementwise, in f32, and broadcasts as NumPy's does."""

    @property
    def width(self) -> int:
        """The size of its last axis."""

    def __add__(self, other: Self | float) -> Self: ...
    def __mul__(self, other: Self | float) -> Self: ...
    def __truediv__(self, other: Self | float) -> Self: ...


class StatelessBuilder(Protocol):
    """What decoders and encoders have in common. Every activation's first axis is `tokens`, those of many texts."""

    @property
    def tokens(self) -> Value:
        """The token ids: [tokens]."""

    @property
    def positions(self) -> Value:
        """Each token's position in its own sequence: [tokens, 1]."""

    def weight(self, name: str, *shape: int) -> Value:
        """The checkpoint's tensor of this name. It is an error if it is missing or has another shape."""

    def constant(self, values: NDArray[np.float32]) -> Value:
        """A small array that follows from the configuration, such as RoPE's frequencies."""

    def lookup(self, table: Value, ids: Value) -> Value:
        """[rows, width], [tokens] -> [tokens, width]"""

    def choose(self, table: Value, chosen: Value) -> Value:
        """Each chosen expert's row of a small table: [experts] or [experts, width], [tokens, k] -> [tokens, k, ...]"""

    def linear(self, x: Value, weight: Value) -> Value:
        """[tokens, inputs], [outputs, inputs] -> [tokens, outputs]

        Or with a matrix for each head: [tokens, heads, inputs], [heads, outputs, inputs] -> [tokens, heads, outputs]
        """

    def expert_linear(self, x: Value, weights: Value, chosen: Value) -> Value:
        """[tokens, inputs] or [tokens, k, inputs], [experts, outputs, inputs], [tokens, k] -> [tokens, k, outputs]"""

    def reshape(self, x: Value, *sizes: int) -> Value:
        """[tokens, ...] -> [tokens, *sizes]"""

    def split(self, x: Value, *widths: int) -> list[Value]:
        """Along the last axis."""

    def concat(self, *parts: Value) -> Value:
        """Along the last axis."""

    def sum(self, x: Value) -> Value:
        """Over the last axis, which keeps the size 1."""

    def apply(self, function: Function, x: Value) -> Value: ...

    def clip(self, x: Value, low: float, high: float) -> Value: ...

    def rms_norm(self, x: Value, gain: Value, epsilon: float) -> Value:
        """Over the last axis."""

    def softmax(self, x: Value) -> Value:
        """Over the last axis."""

    def top_k(self, x: Value, k: int) -> tuple[Value, Value]:
        """The largest values of each row, largest first, and their indices: [tokens, k] each."""

    def grouped_top_k(self, x: Value, bias: Value, k: int, *, groups: int, groups_used: int) -> tuple[Value, Value]:
        """As `top_k`, ranked with the bias added, and only within the groups whose best two have the largest sums."""

    def weighted_sum(self, x: Value, weights: Value) -> Value:
        """[tokens, k, width], [tokens, k] -> [tokens, width]"""

    def rope(self, x: Value, cos: Value, sin: Value, pairs: RopePairs) -> Value:
        """Rotate the first 2n values of each head: [tokens, heads, width], [tokens, n], [tokens, n]."""


class Builder(StatelessBuilder, Protocol):
    """Builds one step of a decoder, whose layers remember each sequence's earlier tokens."""

    def is_long(self, limit: int) -> Value:
        """1 for every token of a sequence that is longer than `limit`, and else 0: [tokens, 1]. Call it only once.

        A sequence that grows past the limit is read again from its start.
        """

    def attention(
        self, q: Value, k: Value, v: Value, *, scale: float, window: int | None, sinks: Value | None = None
    ) -> Value:
        """Store k and v in a cache of their own, and attend causally: -> [tokens, heads, value width].

        q is [tokens, heads, width]; k and v have a head for each group of neighbouring query heads. With a
        window, a token sees that many positions, its own included. A head's sink is its score for attending to nothing.
        """

    def recall(self, q: Value, attended: Value, *, scale: float) -> Value:
        """Attend to the cache of the `attention` whose result is `attended`."""

    def convolve(self, x: Value, taps: Value) -> Value:
        """Each channel, causally, with its own taps, the last of which meets the token itself: [channels, taps]."""

    def delta_rule(self, qkv: Value, decay: Value, strength: Value, *, key_heads: int, key_width: int) -> Value:
        """The gated delta rule: q, k and v side by side, [tokens, heads] twice -> [tokens, heads, value width].

        Value head i takes key head i % key_heads. q and k are first scaled to a fixed length.
        """
