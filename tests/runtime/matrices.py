"""Random matrices of every type. Their values come from the gguf package."""

import gguf
import numpy as np

from tests.runtime.harness import Packed

# Where each type's f16 scales are in a block.
SCALE_OFFSETS = {
    "q8_0": [0],
    "q4_0": [0],
    "q4_1": [0, 2],
    "q5_0": [0],
    "q5_1": [0, 2],
    "q4_k": [0, 2],
    "q5_k": [0, 2],
    "q6_k": [208],
    "q2_k": [80, 82],
    "q3_k": [108],
    "iq4_nl": [0],
    "iq4_xs": [0],
    "tq2_0": [64],
    "mxfp4": [],
    "iq3_s": [0],
    "iq3_xxs": [0],
    "iq2_s": [0],
    "iq2_xs": [0],
    "iq2_xxs": [0],
}
# Which bytes of a block are the low bytes of indices into a grid.
GRID_INDICES = {
    "iq3_s": np.r_[2:66],
    "iq3_xxs": np.r_[2:66],
    "iq2_s": np.r_[2:34],
    "iq2_xs": np.r_[2:66:2],
    "iq2_xxs": np.r_[2:66].reshape(8, 8)[:, :4].ravel(),
}
FLOAT_TYPES = ["f32", "f16", "bf16"]
TYPES = [*FLOAT_TYPES, *SCALE_OFFSETS]


def ggml_type(type):
    return gguf.GGMLQuantizationType[type.upper()]


def block_values(type):
    return gguf.GGML_QUANT_SIZES[ggml_type(type)][0]


def random_matrix(rng, type, *shape, fill=None):
    """Blocks are random bytes, or all `fill`, with scales of either sign; some of those are subnormal."""
    if type in FLOAT_TYPES:
        data = gguf.quantize(rng.standard_normal(shape, np.float32), ggml_type(type))
        return Packed(type, data.view(np.uint8), shape[-1])
    values, size = gguf.GGML_QUANT_SIZES[ggml_type(type)]
    blocks = rng.integers(0, 256, (*shape[:-1], shape[-1] // values, size), np.uint8)
    if fill is not None:
        blocks[...] = fill
    for offset in SCALE_OFFSETS[type]:
        scales = rng.standard_normal((*blocks.shape[:-1], 1)) * rng.choice([1e-2, 1e-5], (*shape[:-1], 1, 1))
        blocks[..., offset : offset + 2] = scales.astype(np.float16).view(np.uint8)
    if type == "mxfp4":
        blocks[..., 0] = rng.integers(110, 135, blocks.shape[:-1])  # an exponent
    return Packed(type, blocks.reshape(*shape[:-1], -1), shape[-1])


def uniform_rows(rng, type):
    """Rows of 256 that repeat a byte, or a vector of the grid. Each code and vector has one, with signs all alike."""
    if type not in GRID_INDICES:
        return random_matrix(rng, type, 256, 256, fill=np.arange(256)[:, None, None])
    # The signs and the upper bits of the indices
    rests = [0x00, 0x01, 0xFE, 0xFF] if type == "iq2_xs" else [0x00, 0x55, 0xAA, 0xFF]
    fill = np.tile(np.repeat(rests, 256)[:, None], gguf.GGML_QUANT_SIZES[ggml_type(type)][1])
    fill[:, GRID_INDICES[type]] = np.arange(1024)[:, None] % 256
    signs = {"iq3_s": np.r_[74:106], "iq2_s": np.r_[34:66]}.get(type, np.r_[:0])
    fill = np.tile(fill, (2, 1))
    fill[:1024, signs], fill[1024:, signs] = 0x00, 0xFF
    return random_matrix(rng, type, 2048, 256, fill=fill[:, None])


def values_of(matrix):
    return gguf.dequantize(matrix.data, ggml_type(matrix.type))


def quantized_exactly(rng, rows, columns):
    """Activations that int8 holds exactly: whole multiples of a scale for each 32, with one of them at 127."""
    codes = rng.integers(-127, 128, (rows, columns // 32, 32))
    np.put_along_axis(
        codes, rng.integers(0, 32, (*codes.shape[:2], 1)), rng.choice([-127, 127], (*codes.shape[:2], 1)), 2
    )
    scales = rng.integers(64, 1024, (*codes.shape[:2], 1)) / 2**15
    return (codes * scales).reshape(rows, columns).astype(np.float32)
