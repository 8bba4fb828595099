import numpy as np
import pytest

from tests.runtime.attention_model import AttentionModel, random_ids

KV_TYPES = ["f32", "f16", "q8_0"]
SHAPES = [
    {},
    {"heads": 1, "group": 1, "key_width": 6, "value_width": 5},
    {"heads": 1, "group": 29, "key_width": 20, "value_width": 33},
    {"heads": 3, "group": 2, "key_width": 80, "value_width": 128, "window": 70},
    {"heads": 1, "group": 4, "key_width": 16, "value_width": 16, "window": 1},
    {"heads": 2, "group": 1, "key_width": 32, "value_width": 32, "window": 270},
    {"key_width": 8, "value_width": 8, "sinks": True},
    {"key_width": 8, "value_width": 8, "window": 70, "recalls": True},
]


def in_steps(runner, model, kv_type, steps, threads=2):
    return runner.steps(*model.build(), kv_type, steps, model.width, threads)


@pytest.mark.parametrize("kv_type", KV_TYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_attention_agrees_with_float64(runner, shape, kv_type):
    model, ids = AttentionModel(**shape), random_ids(530)
    (found,) = in_steps(runner, model, kv_type, [[(0, ids)]])
    np.testing.assert_allclose(found, model.expected(ids, kv_type), rtol=0, atol=1e-5)


@pytest.mark.parametrize("kv_type", KV_TYPES)
@pytest.mark.parametrize("shape", [SHAPES[1], SHAPES[3], SHAPES[5]])
def test_a_token_has_the_same_bits_in_any_chunks_and_company(runner, shape, kv_type):
    model, ids = AttentionModel(**shape), random_ids(530)
    (whole,) = in_steps(runner, model, kv_type, [[(0, ids)]], threads=1)
    chunks = np.split(np.array(ids), [1, 2, 31, 33, 64, 250, 255, 256, 257, 262, 400, 509, 514, 515, 520, 529])
    steps = [[(1, random_ids(1 + i % 3, i)), (0, chunk.tolist())] for i, chunk in enumerate(chunks)]
    found = in_steps(runner, model, kv_type, steps, threads=3)
    np.testing.assert_array_equal(np.concatenate([f[-len(c) :] for f, c in zip(found, chunks, strict=True)]), whole)


def test_halves_are_rounded_to_the_nearest_even(runner):
    model = AttentionModel(heads=1, group=1, value_width=256, window=1)
    halves = np.random.default_rng(1).integers(0, 0x7BFF, model.v.shape, np.uint16)
    halves[:10] %= 0x500  # subnormals
    low, high = (bits.view(np.float16).astype(np.float32) for bits in (halves, halves + 1))
    model.v = (low + (high - low) * np.float32([0, 0.49, 0.5, 0.51] * 64)) * np.sign(model.v)
    (found,) = in_steps(runner, model, "f16", [[(0, list(range(len(model.v))))]])
    np.testing.assert_array_equal(found, model.v[:, 0].astype(np.float16))


@pytest.mark.parametrize("table", ["k", "v"])
@pytest.mark.parametrize(("kv_type", "value"), [("f16", -1e5), ("q8_0", 1e8), ("f32", -np.inf), ("f32", np.nan)])
def test_what_the_cache_cannot_hold_spoils_only_the_tokens_that_see_it(runner, table, kv_type, value):
    model = AttentionModel(window=2)
    getattr(model, table)[7, :, 40] = value
    (found,) = in_steps(runner, model, kv_type, [[(0, [1, 7, 2, 3]), (1, [1, 2])]])
    assert np.isnan(found[1:3]).all() and np.isfinite(found[[0, 3, 4, 5]]).all()
