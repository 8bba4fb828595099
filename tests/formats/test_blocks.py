import gguf
import numpy as np
import pytest

from woodstar.formats.blocks import BLOCK_TYPES, dequantize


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
