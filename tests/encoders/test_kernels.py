"""The kernels and the ops' meanings, against plain loops in float64."""

from functools import reduce

import numpy as np
import pytest
from xdsl.ir import Block

from tests.runtime.conftest import runner  # noqa: F401 (a fixture)
from tests.runtime.test_row_kernels import SHAPES, normal
from woodstar.compiler.ir.encoding import Hadamard, LayerNorm, SegmentAttention
from woodstar.compiler.ir.op import Environment
from woodstar.compiler.ir.types import ELEMENTS, TensorType
from woodstar.errors import WoodstarError

# ruff: noqa: F811


def meaning(kind, arrays, **settings):
    arguments = Block(arg_types=[TensorType.of(x.shape, ELEMENTS[x.dtype]) for x in arrays]).args
    return kind(*arguments, **settings).evaluate(Environment(), *arrays)[0]


@pytest.mark.parametrize("shape", SHAPES)
def test_layer_norm(runner, shape):
    inputs = x, gain, bias = 3 * normal(*shape) + 20, normal(shape[1]), normal(shape[1], seed=1)
    exact = x.astype(float)
    expected = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 0.1) * gain + bias
    for found in runner.call("layer_norm", inputs, [shape], [0.1]), meaning(LayerNorm, inputs, epsilon=0.1):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 32), (0, 32), (300, 96)])
def test_hadamard(runner, shape):
    x, matrix = normal(*shape), reduce(np.kron, [np.array([[1.0, 1], [1, -1]])] * 5)
    for found in runner.call("hadamard", [x], [shape]), meaning(Hadamard, [x]):
        np.testing.assert_allclose(found, (x.reshape(-1, 32) @ matrix).reshape(shape), atol=1e-5)


@pytest.mark.parametrize("reach", [None, 0, 5])
@pytest.mark.parametrize(("heads", "width"), [(1, 1), (3, 20), (2, 32), (1, 70)])
def test_segment_attention(runner, heads, width, reach):
    lengths = [1, 0, 7, 24, 32, 33, 75]
    ends = np.cumsum(lengths, dtype=np.int32)
    q, k, v = (normal(ends[-1], heads, width, seed=seed) for seed in range(3))
    bias = None if reach is None else normal(2 * reach + 1, heads)
    expected = np.empty(q.shape)
    for end, length in zip(ends, lengths, strict=True):
        own = np.arange(end - length, end)
        for token in own:
            scores = np.einsum("khd,hd->kh", k[own].astype(float), q[token]) * 0.5
            weights = np.exp(scores + (0 if bias is None else bias[reach + (own - token).clip(-reach, reach)]))
            expected[token] = np.einsum("kh,khd->hd", weights / weights.sum(0), v[own])
    inputs = [q, k, v, ends, bias]
    np.testing.assert_allclose(runner.call("segment_attention", inputs, [q.shape], [0.5]), expected, atol=1e-5)
    np.testing.assert_allclose(meaning(SegmentAttention, inputs[: 5 - (bias is None)], scale=0.5), expected, atol=1e-5)


def test_a_nan_spoils_its_own_segment_alone(runner):
    q, k, ends = normal(6, 1, 8), normal(6, 1, 8), np.int32([2, 4, 6])
    k[2, 0, 0] = np.nan
    found = runner.call("segment_attention", [q, k, q, ends, None], [q.shape], [1.0])
    assert np.isnan(found).any((1, 2)).tolist() == [False, False, True, True, False, False]


@pytest.mark.parametrize("ends", [[3], [5], [3, 2, 4], [-1, 4], []])
def test_wrong_ends_are_refused(runner, ends):
    q = normal(4, 1, 8)
    with pytest.raises(WoodstarError, match="call of segment_attention"):
        runner.call("segment_attention", [q, q, q, np.int32(ends), None], [q.shape], [1.0])
