"""Ops that core ops could spell out, but that deserve a kernel."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Attribute, SSAValue

from woodstar.compiler.ir.core import LastAxisOp
from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.types import CacheType, OffsetsType, TensorType, float_shape, require


def check_norm(x: SSAValue, gain: SSAValue, epsilon: float) -> None:
    require(float_shape(gain) == float_shape(x)[-1:], "the gain has a value for each of the last axis")
    require(epsilon >= 0, f"epsilon is {epsilon}, but can't be negative")


def rms_norm(x: Array, gain: Array, epsilon: float) -> Array:
    return np.asarray(x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + epsilon) * gain)


class RmsNorm(LastAxisOp):
    """x [..., n], gain [n] -> [..., n]"""

    name = "ws.rms_norm"
    arity = (2,)
    epsilon = Setting[float]()

    def infer(self) -> Sequence[Attribute]:
        x, gain = self.operands
        check_norm(x, gain, self.epsilon)
        return [TensorType.of(float_shape(x))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [rms_norm(operands[0], operands[1], self.epsilon)]


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(axis=-1, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


class Softmax(LastAxisOp):
    name = "ws.softmax"
    arity = (1,)

    def infer(self) -> Sequence[Attribute]:
        return [TensorType.of(float_shape(self.operands[0]))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [_softmax(operands[0])]


class WeightedSum(Op):
    """x [r, k, c], weights [r, k] -> [r, c]"""

    name = "ws.weighted_sum"
    arity = (2,)

    def infer(self) -> Sequence[Attribute]:
        rows, k, columns = float_shape(self.operands[0], 3)
        require(float_shape(self.operands[1]) == (rows, k), "there is a weight for each vector")
        return [TensorType.of((rows, columns))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        x, weights = operands
        return [(x * weights[..., None]).sum(axis=1)]

    def row_operands(self) -> Sequence[int]:
        return [0, 1]


def _check_rope(x: SSAValue, cos: SSAValue, sin: SSAValue, pairs: str) -> None:
    tokens, _, width = float_shape(x, 3)
    rows, turned = float_shape(cos, 2)
    require(rows == tokens and float_shape(sin) == (rows, turned), "cos and sin are alike, with a row for each token")
    require(isinstance(turned, int) and isinstance(width, int) and 2 * turned <= width, "the pairs must fit in a head")
    require(pairs in ("neighbours", "halves"), "pairs are neighbours or halves")


def _rope(x: Array, cos: Array, sin: Array, pairs: str) -> Array:
    n = cos.shape[-1]
    first, second = (np.s_[:n], np.s_[n : 2 * n]) if pairs == "halves" else (np.s_[: 2 * n : 2], np.s_[1 : 2 * n : 2])
    a, b, cos, sin = x[..., first], x[..., second], cos[:, None], sin[:, None]
    turned = x.copy()
    turned[..., first] = a * cos - b * sin
    turned[..., second] = b * cos + a * sin
    return turned


class Rope(Op):
    """x [tokens, heads, width], cos and sin [tokens, n] -> x with the first 2n values of each head rotated."""

    name = "ws.rope"
    arity = (3,)
    pairs = Setting[str]()

    def infer(self) -> Sequence[Attribute]:
        x, cos, sin = self.operands
        _check_rope(x, cos, sin, self.pairs)
        return [TensorType.of(float_shape(x))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        x, cos, sin = operands
        return [_rope(x, cos, sin, self.pairs)]

    def row_operands(self) -> Sequence[int]:
        return [0, 1, 2]


class History(NamedTuple):
    """One sequence's part of a cache's value: [length, heads, width] each. What is added is rounded to their dtype."""

    keys: Array
    values: Array


class Attention(Op):
    """cache, offsets, q [t, h, d], k [t, g, d], v [t, g, e] -> [t, h, e], and the cache with k and v appended.

    A token attends to itself and to what precedes it in its own sequence. Neighbouring query heads share a head of
    k and v. Given cos, sin and `pairs` too, it first rotates q and k as `ws.rope` does.
    """

    name = "ws.attention"
    arity = (5, 7)
    scale = Setting[float]()
    pairs = Setting[str]()

    @property
    def angles(self) -> Sequence[SSAValue]:
        return self.operands[5:]

    def infer(self) -> Sequence[Attribute]:
        cache, offsets, q, k, v = self.operands[:5]
        require(isinstance(cache.type, CacheType), "its first operand is a cache")
        require(isinstance(offsets.type, OffsetsType), "its second operand is the offsets")
        assert isinstance(cache.type, CacheType)
        groups, key_width, value_width, _ = cache.type.data
        tokens, heads, width = float_shape(q, 3)
        require(float_shape(k) == (tokens, groups, width) and width == key_width, "k must match q and the cache")
        require(float_shape(v) == (tokens, groups, value_width), "v must match q and the cache")
        require(isinstance(heads, int) and heads % groups == 0, f"{heads} heads don't divide into {groups} groups")
        require(np.isfinite(self.scale), "the scale must be finite")
        if self.angles:
            _check_rope(q, self.angles[0], self.angles[1], self.pairs)
        return [TensorType.of((tokens, heads, value_width)), cache.type]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Any]:
        cache, offsets, q, k, v, *angles = operands
        if angles:
            q, k = (_rope(x, angles[0], angles[1], self.pairs) for x in (q, k))
        mixed = np.empty((*q.shape[:2], v.shape[2]), environment.dtype)
        extended = []
        for past, (start, stop) in zip(cache, pairwise(offsets), strict=True):
            parts = zip(past, (k, v), strict=True)
            history = History(*(np.concatenate([old, new[start:stop].astype(old.dtype)]) for old, new in parts))
            if stop > start:
                mixed[start:stop] = self._attend(q[start:stop], history)
            extended.append(history)
        return [mixed, tuple(extended)]

    def _attend(self, q: Array, history: History) -> Array:
        """`q` belongs to the last tokens of `history`."""
        cache = self.operands[0].type
        assert isinstance(cache, CacheType)
        sharing = q.shape[1] // cache.data.heads
        keys, values = (x.astype(q.dtype).repeat(sharing, axis=1).swapaxes(0, 1) for x in history)  # [h, length, d]
        positions = np.arange(len(history.keys))
        age = positions[-len(q) :, None] - positions  # [t, length]
        visible = (age >= 0) & (age < (cache.data.window or len(positions)))
        scores = q.swapaxes(0, 1) @ keys.swapaxes(1, 2) * self.scale  # [h, t, length]
        return np.asarray(_softmax(np.where(visible, scores, -np.inf)) @ values).swapaxes(0, 1)
