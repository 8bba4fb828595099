"""The recurrent layers of language models. Each takes a state and the offsets, and also gives the next state."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.sizes import resolve
from woodstar.compiler.ir.types import OffsetsType, StateType, TensorType, float_shape, require
from woodstar.runtime.plan import MAX_TAPS


class Recurrence(Op):
    def answer_type(self) -> TensorType:
        raise NotImplementedError

    def advance(self, state: Array | None, *operands: Array) -> tuple[Array, Array]:
        """The answers to one sequence's tokens, and its state after them."""
        raise NotImplementedError

    def infer(self) -> Sequence[Attribute]:
        state, offsets = self.operands[:2]
        require(isinstance(state.type, StateType), "its first operand is a state")
        require(isinstance(offsets.type, OffsetsType), "its second operand is the offsets")
        return [self.answer_type(), state.type]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Any]:
        states, offsets, *tensors = operands
        results = [
            self.advance(state, *self.rows_of(tensors, slice(*bounds)))
            for state, bounds in zip(states, pairwise(offsets), strict=True)
        ]
        return [np.concatenate([answers for answers, _ in results]), tuple(state for _, state in results)]

    def rows_of(self, tensors: Sequence[Array], rows: slice) -> Sequence[Array]:
        return [tensor[rows] for tensor in tensors]


class Convolve(Recurrence):
    """state, offsets, x [t, c], taps [c, n] -> [t, c]. The last tap meets a token's own value."""

    name = "ws.convolve"
    arity = (4,)

    def answer_type(self) -> TensorType:
        x, (channels, taps) = float_shape(self.operands[2], 2), float_shape(self.operands[3], 2)
        require(x[1] == channels, "there are taps for each channel")
        require(isinstance(taps, int) and 1 <= taps <= MAX_TAPS, f"it has from 1 to {MAX_TAPS} taps")
        return TensorType.of(x)

    def rows_of(self, tensors: Sequence[Array], rows: slice) -> Sequence[Array]:
        return [tensors[0][rows], tensors[1]]

    def advance(self, state: Array | None, *operands: Array) -> tuple[Array, Array]:
        x, taps = operands
        inputs = np.concatenate([np.zeros_like(taps.T[1:]) if state is None else state, x])
        answers = np.sum([inputs[tap : tap + len(x)] * weights for tap, weights in enumerate(taps.T)], axis=0)
        return answers, inputs[len(x) :]


class DeltaRule(Recurrence):
    """state, offsets, qkv [t, 2gd + he], decay [t, h], strength [t, h] -> [t, h, e], with g `key_heads` of width d.

    Head i takes head i % g of q and k. It scales k to length 1, and q to 1 / sqrt(d). For each token, its matrix fades
    by the decay, what it gives for k moves towards v by the strength, and what it then gives for q is the answer.
    """

    name = "ws.delta_rule"
    arity = (5,)
    key_heads = Setting[int]()
    key_width = Setting[int]()

    def answer_type(self) -> TensorType:
        (tokens, width), decay, strength = (float_shape(x, 2) for x in self.operands[2:])
        require(decay == strength and decay[0] == tokens, "each token has a decay and a strength for each head")
        heads, values = resolve(decay[1], {}), resolve(width, {}) - 2 * self.key_heads * self.key_width
        require(0 < self.key_heads <= heads and self.key_width > 0, "it has keys, with no more heads than the values")
        require(values > 0 and values % heads == 0, "qkv ends with a value for each head")
        return TensorType.of((tokens, heads, values // heads))

    def advance(self, state: Array | None, *operands: Array) -> tuple[Array, Array]:
        qkv, decay, strength = operands
        (tokens, heads), keys = decay.shape, self.key_heads * self.key_width
        both = qkv[:, : 2 * keys].reshape(tokens, 2, self.key_heads, self.key_width)
        both = both[:, :, np.arange(heads) % self.key_heads]
        q, k = (both / np.sqrt(np.sum(both * both, axis=-1, keepdims=True) + 1e-6)).swapaxes(0, 1)
        v = qkv[:, 2 * keys :].reshape(tokens, heads, (qkv.shape[1] - 2 * keys) // heads)
        matrices = np.zeros((heads, self.key_width, v.shape[2]), v.dtype) if state is None else state
        answers = np.empty_like(v)
        for t in range(tokens):
            matrices = matrices * decay[t, :, None, None]
            update = (v[t] - np.einsum("hd,hde->he", k[t], matrices)) * strength[t, :, None]
            matrices = matrices + k[t, :, :, None] * update[:, None]
            answers[t] = np.einsum("hd,hde->he", q[t], matrices) / self.key_width**0.5
        return answers, matrices
