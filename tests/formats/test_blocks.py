import gguf
import numpy as np
import pytest

from woodstar.formats.blocks import BLOCK_TYPES, dequantize, quantize


def ggml_type(name):
    return gguf.GGMLQuantizationType[name.upper()]


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_any_bytes_dequantize_as_in_the_gguf_package(name):
    block_type = BLOCK_TYPES[name]
    assert (block_type.block_values, block_type.block_bytes) == gguf.GGML_QUANT_SIZES[ggml_type(name)]
    rows = np.random.default_rng(0).integers(0, 256, (301, 7 * block_type.block_bytes), np.uint8)
    with np.errstate(invalid="ignore", over="ignore"):
        expected = gguf.dequantize(rows, ggml_type(name))
    values = dequantize(block_type, rows)
    assert (values.dtype, values.shape) == (np.float32, expected.shape)
    numbers = ~np.isnan(expected)
    assert np.array_equal(np.isnan(values), ~numbers)
    assert np.array_equal(values.view(np.uint32)[numbers], expected.view(np.uint32)[numbers])


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_no_rows_and_strided_rows(name):
    block_type = BLOCK_TYPES[name]
    rows = np.random.default_rng(1).integers(0, 60, (6, 2 * block_type.block_bytes), np.uint8)
    assert dequantize(block_type, rows[:0]).shape == (0, 2 * block_type.block_values)
    assert np.array_equal(dequantize(block_type, rows[::2]), dequantize(block_type, rows)[::2])


@pytest.mark.parametrize("name", ["f32", "f16", "q8_0", "q4_0"])
def test_quantizing_gives_the_gguf_packages_bytes(name):
    rng = np.random.default_rng(2)
    values = (rng.standard_normal((400, 96)) * 10 ** rng.uniform(-9, 4, (400, 1))).astype(np.float32)
    values[0] = 0
    values[1] = np.tile([-2, 2], 48)  # peaks of both signs
    # With a scale of 1, each tie and the floats on both sides of it.
    ties = np.arange(-126.5, 127.5, dtype=np.float32)
    for row, nearby in zip(values[2:256], ties, strict=True):
        row[:32] = 0
        row[:4] = 127, nearby, np.nextafter(nearby, np.float32(200)), np.nextafter(nearby, np.float32(-200))
    assert quantize(BLOCK_TYPES[name], values).tobytes() == gguf.quantize(values, ggml_type(name)).tobytes()


@pytest.mark.parametrize("name", ["q8_0", "q4_0"])
def test_values_too_small_for_a_scale_become_zero(name):
    values = np.full((1, 32), 1e-41, np.float32)
    assert not dequantize(BLOCK_TYPES[name], quantize(BLOCK_TYPES[name], values)).any()


@pytest.mark.parametrize(("name", "largest"), [("f16", 65504), ("q8_0", 65504 * 127), ("q4_0", 65504 * 8)])
def test_a_value_that_does_not_fit_is_never_stored_as_infinity(name, largest):
    values = np.zeros((2, 64), np.float32)
    values[1, 40] = -largest
    assert np.array_equal(dequantize(BLOCK_TYPES[name], quantize(BLOCK_TYPES[name], values)), values)
    for value in largest * 1.01, np.inf, np.nan:
        values[1, 40] = value
        with pytest.raises(OverflowError):
            quantize(BLOCK_TYPES[name], values)
