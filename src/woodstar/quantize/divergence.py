"""Comparing two models' logits for the same tokens."""

import numpy as np
from numpy.typing import NDArray

from woodstar.formats.blocks import Floats
from woodstar.quantize.texts import Chunks

Doubles = NDArray[np.float64]

_VALUES_AT_ONCE = 1 << 17  # which stay in the CPU's cache


def row_runs(logits: Floats) -> list[slice]:
    step = max(1, _VALUES_AT_ONCE // logits.shape[1])
    return [np.s_[at : at + step] for at in range(0, len(logits), step)]


def log_probabilities(logits: Floats) -> Doubles:
    shifted: Doubles = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return shifted


def probe_divergence(base: Floats, other: Floats, chunks: Chunks) -> float:
    """The mean, without the start of each chunk.

    A model parks its attention on the first tokens, with huge activations that the last layers must cancel. Their
    logits diverge thousands of times more than the others, and hardly anyone reads them.
    """
    each = divergences(base, other).reshape(chunks.shape)
    return max(0.0, float(each[:, chunks.shape[1] // 8 :].mean()))


def divergences(base: Floats, other: Floats) -> Doubles:
    """The KL divergence of `other` from `base` at each position, in nats."""
    pairs = ((log_probabilities(base[run]), log_probabilities(other[run])) for run in row_runs(base))
    return np.concatenate([np.einsum("ij,ij->i", np.exp(p), p - q) for p, q in pairs])
