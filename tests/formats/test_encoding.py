"""The encoders, whose bytes are read back by the gguf package."""

import gguf
import numpy as np
import pytest

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import BLOCK_TYPES
from woodstar.formats.encoding import F32, WRITTEN_TYPES, empty_blocks, round_rows
from woodstar.runtime import _native

BLOCKS = [name for name in WRITTEN_TYPES if BLOCK_TYPES[name].block_values > 1]

# The root mean square error of llama.cpp's own quantizers, with no importance matrix, on `normal(512, 1024)`.
LLAMA_CPP = {
    "q2_k": 0.296,
    "q3_k": 0.151,
    "iq4_xs": 0.0768,
    "q4_0": 0.0858,
    "iq4_nl": 0.0762,
    "q4_k": 0.0713,
    "q4_1": 0.0782,
    "q5_0": 0.0427,
    "q5_k": 0.0361,
    "q5_1": 0.0379,
    "q6_k": 0.0177,
    "q8_0": 0.00535,
    "tq2_0": 0.806,
}


def ggml_type(name):
    return gguf.GGMLQuantizationType[name.upper()]


def normal(rows, columns, seed=0):
    return np.random.RandomState(seed).standard_normal((rows, columns)).astype(np.float32)


def encode(name, values, importance=None):
    return round_rows(BLOCK_TYPES[name], F32, values.view(np.uint8), importance)


def rounded(name, values, importance=None):
    return gguf.dequantize(encode(name, values, importance).blocks, ggml_type(name))


@pytest.mark.parametrize("level", _native.kernel_levels())
@pytest.mark.parametrize("name", LLAMA_CPP)
def test_the_error_is_about_llama_cpps_or_less_and_is_reported(name, level):
    values, blocks = normal(67, 1024), empty_blocks(BLOCK_TYPES[name], 67, 1024)
    error, energy = _native.encode(name, values.view(np.uint8), "f32", blocks, level=level)
    squares = np.square(gguf.dequantize(blocks, ggml_type(name)) - values, dtype=np.float64)
    assert np.sqrt(squares.mean()) < 1.02 * LLAMA_CPP[name]
    assert (error, energy) == pytest.approx((squares.sum(), np.square(values).sum()), rel=1e-4)


@pytest.mark.skipif("avx512" not in _native.kernel_levels(), reason="needs both widths of vectors")
@pytest.mark.parametrize("name", BLOCKS)
def test_the_width_of_vectors_changes_no_byte(name):
    values, found = normal(35, 512).view(np.uint8), [empty_blocks(BLOCK_TYPES[name], 35, 512) for _ in range(2)]
    for blocks, level in zip(found, ("avx2", "avx512"), strict=True):
        _native.encode(name, values, "f32", blocks, importance=np.square(normal(1, 512)[0]), level=level)
    assert np.array_equal(*found)


@pytest.mark.parametrize("name", BLOCKS)
def test_a_row_depends_on_no_other_and_on_no_source_type(name):
    values = np.round(normal(19, 512) * 32) / 32 * 2 ** np.arange(-12, 7, dtype=np.float32)[:, None]
    whole = encode(name, values).blocks
    assert np.array_equal(whole, np.concatenate([encode(name, row[None]).blocks for row in values]))
    for source in "f16", "bf16":
        stored = gguf.quantize(values, ggml_type(source)).view(np.uint8)
        assert np.array_equal(round_rows(BLOCK_TYPES[name], BLOCK_TYPES[source], stored).blocks, whole)


@pytest.mark.parametrize("name", [name for name in BLOCKS if name != "tq2_0"])
def test_important_columns_get_smaller_errors(name):
    values, importance = normal(64, 512), np.where(np.arange(512) % 16 == 3, 100, 1).astype(np.float32)
    plain, weighted = (np.square(rounded(name, values, x) - values) @ importance for x in (None, importance))
    assert weighted.sum() < 0.6 * plain.sum()
    assert encode(name, values, importance).error == pytest.approx(weighted.sum(), rel=1e-3)


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize("importance", [None, np.ones(256, np.float32)])
def test_awkward_blocks(name, importance):
    values = np.zeros((8, 256), np.float32)
    values[1], values[2], values[3] = 0.37, -0.37, 1e-41
    values[4, 77], values[5, 200] = 5, -5
    values[6], values[7] = 3 + normal(1, 256) / 100, normal(1, 256) * 1e-5
    errors = np.abs(rounded(name, values, importance) - values).max(axis=1)
    assert np.all(errors <= [0, 0.01, 0.01, 1e-40, 0.1, 0.1, 0.1, 2e-5 if name != "q8_0" else 1e-5])


def test_ternary_has_the_stated_threshold_and_least_squares_scales():
    values = normal(9, 512)
    blocks = values.reshape(-1, 256)
    signs = np.sign(blocks) * (np.abs(blocks) > 0.7 * np.abs(blocks).mean(axis=1, keepdims=True))
    scales = (signs * blocks).sum(axis=1, keepdims=True) / np.abs(signs).sum(axis=1, keepdims=True)
    assert np.array_equal(rounded("tq2_0", values).reshape(-1, 256), signs * scales.astype(np.float16))


@pytest.mark.parametrize("name", ["f32", "f16", "bf16", "q8_0"])
def test_types_with_no_search_get_the_gguf_packages_bytes(name):
    rng = np.random.default_rng(2)
    columns = 96 if name == "q8_0" else 93
    values = (rng.standard_normal((401, columns)) * 10 ** rng.uniform(-9, 4, (401, 1))).astype(np.float32)
    values[0] = 0
    values[1] = np.resize([-2, 2], columns)  # peaks of both signs
    # With a scale of 1, each tie and the floats on both sides of it.
    ties = np.arange(-126.5, 127.5, dtype=np.float32)
    for row, nearby in zip(values[2:256], ties, strict=True):
        row[:32] = 0
        row[:4] = 127, nearby, np.nextafter(nearby, np.float32(200)), np.nextafter(nearby, np.float32(-200))
    assert encode(name, values).blocks.tobytes() == gguf.quantize(values, ggml_type(name)).tobytes()


@pytest.mark.parametrize("level", _native.kernel_levels())
@pytest.mark.parametrize("name", [name for name in WRITTEN_TYPES if name != "f32"])
def test_a_value_that_does_not_fit_is_never_stored_as_infinity(name, level):
    for value in 3.4e38, *[1e10] * (name != "bf16"), -np.inf, np.nan:
        values = normal(3, 512)
        values[1, 300] = value
        blocks = empty_blocks(BLOCK_TYPES[name], 3, 512)
        assert _native.encode(name, values.view(np.uint8), "f32", blocks, level=level) is None, value


@pytest.mark.parametrize(("name", "largest"), [("f16", 65504), ("q8_0", 65504 * 127), ("q4_0", 65504 * 8)])
def test_the_largest_value_fits(name, largest):
    values = np.zeros((2, 64), np.float32)
    values[1, 40] = -largest
    assert np.array_equal(rounded(name, values), values)
    with pytest.raises(OverflowError):
        encode(name, values * np.float32(1.01))


def test_a_type_that_is_only_read_is_refused():
    with pytest.raises(WoodstarError, match="cannot write iq3_s"):
        encode("iq3_s", normal(1, 256))
