"""A Builder that builds nothing. It notes the tensors that a graph asks for, and what its layers keep."""

from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from woodstar.families.builder import Function, RopePairs, Value
from woodstar.families.tensors import Shape
from woodstar.runtime.plan import Cache, State


@dataclass(frozen=True)
class _Sized:
    """A weight's shape, or an activation's without its axis of tokens."""

    shape: Shape

    @property
    def width(self) -> int:
        return self.shape[-1]

    def __add__(self, other: "_Sized | float") -> "_Sized":
        return other if isinstance(other, _Sized) and prod(other.shape) > prod(self.shape) else self

    def __mul__(self, other: "_Sized | float") -> "_Sized":
        return self + other

    def __truediv__(self, other: "_Sized | float") -> "_Sized":
        return self + other


def _shape(value: Value) -> Shape:
    assert isinstance(value, _Sized)
    return value.shape


def _with_width(value: Value, width: int) -> Value:
    return _Sized((*_shape(value)[:-1], width))


class Survey:
    tokens, positions = _Sized(()), _Sized((1,))

    def __init__(self) -> None:
        self.shapes: dict[str, Shape] = {}  # in order of first use
        self.kept: list[Cache | State] = []

    def weight(self, name: str, *shape: int) -> Value:
        return _Sized(self.shapes.setdefault(name, shape))

    def constant(self, values: NDArray[np.float32]) -> Value:
        return _Sized(values.shape)

    def lookup(self, table: Value, ids: Value) -> Value:
        return _Sized((table.width,))

    def choose(self, table: Value, chosen: Value) -> Value:
        return _Sized((chosen.width, *_shape(table)[1:]))

    def linear(self, x: Value, weight: Value) -> Value:
        return _with_width(x, _shape(weight)[-2])

    def expert_linear(self, x: Value, weights: Value, chosen: Value) -> Value:
        return _Sized((chosen.width, _shape(weights)[1]))

    def reshape(self, x: Value, *sizes: int) -> Value:
        return _Sized(sizes)

    def split(self, x: Value, *widths: int) -> list[Value]:
        return [_with_width(x, width) for width in widths]

    def concat(self, *parts: Value) -> Value:
        return _with_width(parts[0], sum(part.width for part in parts))

    def sum(self, x: Value) -> Value:
        return _with_width(x, 1)

    def apply(self, function: Function, x: Value) -> Value:
        return x

    def clip(self, x: Value, low: float, high: float) -> Value:
        return x

    def rms_norm(self, x: Value, gain: Value, epsilon: float) -> Value:
        return x

    def softmax(self, x: Value) -> Value:
        return x

    def top_k(self, x: Value, k: int) -> tuple[Value, Value]:
        return _Sized((k,)), _Sized((k,))

    def grouped_top_k(self, x: Value, bias: Value, k: int, *, groups: int, groups_used: int) -> tuple[Value, Value]:
        return self.top_k(x, k)

    def weighted_sum(self, x: Value, weights: Value) -> Value:
        return _Sized((x.width,))

    def rope(self, x: Value, cos: Value, sin: Value, pairs: RopePairs) -> Value:
        return x

    def is_long(self, limit: int) -> Value:
        return _Sized((1,))

    def attention(
        self, q: Value, k: Value, v: Value, *, scale: float, window: int | None, sinks: Value | None = None
    ) -> Value:
        self.kept.append(Cache(_shape(k)[0], k.width, v.width, window or 0))
        return _with_width(q, v.width)

    def recall(self, q: Value, attended: Value, *, scale: float) -> Value:
        return attended

    def convolve(self, x: Value, taps: Value) -> Value:
        self.kept.append(State.of_convolution(x.width, taps.width))
        return x

    def delta_rule(self, qkv: Value, decay: Value, strength: Value, *, key_heads: int, key_width: int) -> Value:
        value_width = (qkv.width - 2 * key_heads * key_width) // decay.width
        self.kept.append(State.of_delta_rule(decay.width, key_width, value_width))
        return _Sized((decay.width, value_width))
