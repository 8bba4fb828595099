"""Ops that core ops could spell out, but that deserve a kernel."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Attribute, SSAValue

from woodstar.compiler.ir.core import LastAxisOp, argsort, check_indices
from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.types import CacheType, OffsetsType, TensorType, float_shape, index_shape, require, shape_of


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


def softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(axis=-1, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


class Softmax(LastAxisOp):
    name = "ws.softmax"
    arity = (1,)

    def infer(self) -> Sequence[Attribute]:
        return [TensorType.of(float_shape(self.operands[0]))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [softmax(operands[0])]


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


class Choose(Op):
    """table [n, c], chosen [r, k] -> the chosen rows, [r, k, c]. The table is small, and stays in memory as f32."""

    name = "ws.choose"
    arity = (2,)
    exact = True

    def infer(self) -> Sequence[Attribute]:
        table, chosen = self.operands
        return [TensorType.of((*index_shape(chosen, 2), float_shape(table, 2)[1]))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        table, chosen = operands
        return [table[check_indices(chosen, len(table))]]

    def row_operands(self) -> Sequence[int]:
        return [1]


class GroupedTopK(LastAxisOp):
    """x [r, n], bias [n] -> the k values that are largest with their bias, though given without it, and their indices.

    Only `groups_used` of the `groups` equal runs of a row take part: those whose two largest have the largest sum.
    """

    name = "ws.grouped_top_k"
    arity = (2,)
    k = Setting[int]()
    groups = Setting[int]()
    groups_used = Setting[int]()

    def infer(self) -> Sequence[Attribute]:
        rows, width = float_shape(self.operands[0], 2)
        require(float_shape(self.operands[1]) == (width,), "the bias has a value for each column")
        require(1 <= self.groups_used <= self.groups, f"it can't use {self.groups_used} of {self.groups} groups")
        require(isinstance(width, int) and width % self.groups == 0, f"{width} doesn't divide into {self.groups}")
        assert isinstance(width, int)
        most = width // self.groups * self.groups_used
        require(1 <= self.k <= most, f"k is {self.k}, but the groups that it uses hold {most}")
        return [TensorType.of((rows, self.k)), TensorType.of((rows, self.k), "i32")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        x, bias = operands
        biased = (x + bias).reshape(len(x), self.groups, len(bias) // self.groups)
        left_out = argsort(np.sort(biased)[..., -2:].sum(axis=-1), descending=True)[:, self.groups_used :]
        np.put_along_axis(biased, left_out[..., None], -np.inf, axis=1)
        indices = argsort(biased.reshape(x.shape), descending=True)[:, : self.k]
        return [np.take_along_axis(x, indices, axis=-1), indices.astype(np.int32)]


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


class IsLong(Op):
    """offsets, positions [t] -> [t, 1]: 1 for the tokens of each sequence that is longer than `limit`, and else 0.

    The runtime is told beforehand how long a sequence will be. Here, it is as long as this step leaves it.
    """

    name = "ws.is_long"
    arity = (2,)
    limit = Setting[int]()

    def infer(self) -> Sequence[Attribute]:
        require(isinstance(self.operands[0].type, OffsetsType), "its first operand is the offsets")
        return [TensorType.of((*index_shape(self.operands[1], 1), 1))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        offsets, positions = operands
        lasts = np.repeat(np.array(offsets[1:], int) - 1, np.diff(offsets))
        return [(positions[lasts, None] >= self.limit).astype(environment.dtype)]


class History(NamedTuple):
    """One sequence's part of a cache's value: [length, heads, width] each. What is added is rounded to their dtype."""

    keys: Array
    values: Array


def _check_queries(cache: SSAValue, offsets: SSAValue, q: SSAValue, scale: float) -> TensorType:
    """Gives the type of what they attend to."""
    require(isinstance(cache.type, CacheType), "its first operand is a cache")
    require(isinstance(offsets.type, OffsetsType), "its second operand is the offsets")
    assert isinstance(cache.type, CacheType)
    groups, key_width, value_width, _ = cache.type.data
    tokens, heads, width = float_shape(q, 3)
    require(width == key_width, "k must match q and the cache")
    require(isinstance(heads, int) and heads % groups == 0, f"{heads} heads don't divide into {groups} groups")
    require(np.isfinite(scale), "the scale must be finite")
    return TensorType.of((tokens, heads, value_width))


def _attend(cache: SSAValue, q: Array, at: Array, history: History, scale: float, sinks: Array | None = None) -> Array:
    """`at` has each query's position in `history`."""
    assert isinstance(cache.type, CacheType)
    sharing = q.shape[1] // cache.type.data.heads
    keys, values = (x.astype(q.dtype).repeat(sharing, axis=1).swapaxes(0, 1) for x in history)  # [h, length, d]
    age = at[:, None] - np.arange(len(history.keys))  # [t, length]
    visible = (age >= 0) & (age < (cache.type.data.window or len(history.keys)))
    scores = np.where(visible, q.swapaxes(0, 1) @ keys.swapaxes(1, 2) * scale, -np.inf)  # [h, t, length]
    if sinks is not None:
        scores = np.concatenate([scores, np.broadcast_to(sinks[:, None, None], (*scores.shape[:2], 1))], axis=-1)
    return np.asarray(softmax(scores)[..., : len(history.keys)] @ values).swapaxes(0, 1)


class Attention(Op):
    """cache, offsets, q [t, h, d], k [t, g, d], v [t, g, e] -> [t, h, e], and the cache with k and v appended.

    A token attends to itself and to what precedes it in its own sequence. Neighbouring query heads share a head of
    k and v. Sinks [h] may follow: each head's score for one more position, whose value is 0. Given cos, sin and `pairs`
    too, it first rotates q and k as `ws.rope` does.
    """

    name = "ws.attention"
    arity = (5, 6, 7, 8)
    scale = Setting[float]()
    pairs = Setting[str]()

    @property
    def sinks(self) -> Sequence[SSAValue]:
        return () if len(self.operands) % 2 else self.operands[5:6]

    @property
    def angles(self) -> Sequence[SSAValue]:
        return self.operands[5 + len(self.sinks) :]

    def infer(self) -> Sequence[Attribute]:
        cache, offsets, q, k, v = self.operands[:5]
        attended = _check_queries(cache, offsets, q, self.scale)
        assert isinstance(cache.type, CacheType)
        (tokens, heads, _), (groups, key_width, value_width, _) = attended.shape, cache.type.data
        require(float_shape(k) == (tokens, groups, key_width), "k must match q and the cache")
        require(float_shape(v) == (tokens, groups, value_width), "v must match q and the cache")
        require(all(float_shape(sinks) == (heads,) for sinks in self.sinks), "there is a sink for each head")
        if self.angles:
            _check_rope(q, self.angles[0], self.angles[1], self.pairs)
        return [attended, cache.type]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Any]:
        cache, offsets, q, k, v = operands[:5]
        sinks = operands[5] if self.sinks else None
        if self.angles:
            q, k = (_rope(x, operands[-2], operands[-1], self.pairs) for x in (q, k))
        mixed = np.empty((*q.shape[:2], v.shape[2]), environment.dtype)
        extended = []
        for past, (start, stop) in zip(cache, pairwise(offsets), strict=True):
            parts = zip(past, (k, v), strict=True)
            history = History(*(np.concatenate([old, new[start:stop].astype(old.dtype)]) for old, new in parts))
            if stop > start:
                at = np.arange(len(past.keys), len(history.keys))
                mixed[start:stop] = _attend(self.operands[0], q[start:stop], at, history, self.scale, sinks)
            extended.append(history)
        return [mixed, tuple(extended)]


class Recall(Op):
    """cache, offsets, q [t, h, d] -> [t, h, e]: attention to a cache that has this step's keys and values already.

    Places i32 [t] may follow. The queries are then those of only these tokens of the step, in rising order.
    """

    name = "ws.recall"
    arity = (3, 4)
    needs_places = True
    scale = Setting[float]()

    def infer(self) -> Sequence[Attribute]:
        cache, offsets, q, *places = self.operands
        require(all(index_shape(x, 1) == shape_of(q)[:1] for x in places), "there is a place for each query")
        return [_check_queries(cache, offsets, q, self.scale)]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        cache, offsets, q, *given = operands
        places = given[0] if given else np.arange(len(q))
        mixed = np.empty(environment.shape(shape_of(self.result)), environment.dtype)
        for history, (start, stop) in zip(cache, pairwise(offsets), strict=True):
            if (own := (places >= start) & (places < stop)).any():
                at = places[own] - stop + len(history.keys)
                mixed[own] = _attend(self.operands[0], q[own], at, history, self.scale)
        return [mixed]

    def row_operands(self) -> Sequence[int]:
        return [2] if len(self.operands) == 3 else []
