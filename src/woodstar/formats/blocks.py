"""GGML's block types: how runs of values are stored, and what they mean as f32. Every field is little-endian."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from woodstar.runtime import _native

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]

_NIBBLE = np.uint8(4)  # bits

# What a code is worth in the types that look it up. MXFP4's are doubled, and its scale is halved.
_IQ4_VALUES = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.float32)
_MXFP4_VALUES = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], np.float32)
# What each level of a grid is worth, in units of the block's f16 factor times an odd number.
_IQ2_SIZES = (1, 3.125, 5.375)
_IQ3_XXS_SIZES = (1, 3, 5, 7, 9, 11, 13, 15.5)
_IQ3_S_SIZES = (1, 3, 5, 7, 9, 11, 13, 15)


@dataclass(frozen=True)
class BlockType:
    """A row is a run of blocks, each of which holds `block_values` values in `block_bytes` bytes."""

    name: str
    block_values: int
    block_bytes: int


def _half(blocks: Bytes, at: int) -> Floats:
    """The f16 field at this byte of each block: [blocks, 1]."""
    return blocks[:, at : at + 2].view(np.float16).astype(np.float32)


def _fields(packed: Bytes, bits: int, run: int) -> Bytes:
    """Unpack fields of `bits` bits. Each run of bytes gives all its lowest fields first, then the next, and so on."""
    count, size = packed.shape
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields: Bytes = (packed.reshape(count, size // run, 1, run) >> shifts) & np.uint8(2**bits - 1)
    return fields.reshape(count, size * 8 // bits)


def _five_bit_codes(packed: Bytes) -> Bytes:
    """32 high bits in order, then the low nibbles."""
    return _fields(packed[:, 4:], 4, 16) | (_fields(packed[:, :4], 1, 1) << _NIBBLE)


def _scale_groups(blocks: Bytes, codes: Bytes) -> Floats:
    """The start of a Q4_K or Q5_K block: two f16 factors, then a 6-bit scale and minimum for each of 8 groups.

    Groups 0 to 3 have a byte for each. Groups 4 to 7 share a byte, and borrow the top two bits of those.
    """
    first, shared = blocks[:, 4:12].reshape(-1, 2, 4), _fields(blocks[:, 12:16], 4, 4).reshape(-1, 2, 4)
    both = np.concatenate([first & 63, shared | (first >> 6 << 4)], axis=2)  # [blocks, scale or minimum, group]
    scales, minimums = _half(blocks, 0) * both[:, 0], _half(blocks, 2) * both[:, 1]
    values = codes.reshape(-1, 8, 32).astype(np.float32)
    return scales[..., None] * values - minimums[..., None]


def _decode_q6_k(blocks: Bytes) -> Floats:
    """128 bytes of low nibbles, 64 of high bit pairs, an int8 scale for each 16 values, and an f16 factor."""
    codes = _fields(blocks[:, :128], 4, 64) | (_fields(blocks[:, 128:192], 2, 32) << _NIBBLE)
    scales = _half(blocks, 208) * blocks[:, 192:208].view(np.int8)
    values = codes.reshape(-1, 16, 16).astype(np.float32)
    values -= 32
    return scales[..., None] * values


def _decode_q2_k(blocks: Bytes) -> Floats:
    """For each 16 values a byte with a 4-bit scale and minimum; 64 bytes of codes; the f16 factors of both."""
    scales, minimums = _half(blocks, 80) * (blocks[:, :16] & 15), _half(blocks, 82) * (blocks[:, :16] >> 4)
    values = _fields(blocks[:, 16:80], 2, 32).reshape(-1, 16, 16).astype(np.float32)
    return scales[..., None] * values - minimums[..., None]


def _six_bit_scales(factors: Floats, low: Bytes, high: Bytes) -> Floats:
    """From nibbles and the bit pairs above them, centred on 32: [blocks, groups, 1]."""
    centred = (low | (high << _NIBBLE)).astype(np.float32)
    centred -= 32
    return (factors * centred)[..., None]


def _decode_q3_k(blocks: Bytes) -> Floats:
    """32 bytes of high bits, 64 of low bit pairs, a 6-bit scale for each 16 values, and an f16 factor."""
    codes = _fields(blocks[:, 32:96], 2, 32) | (_fields(blocks[:, :32], 1, 32) << np.uint8(2))
    scales = _six_bit_scales(_half(blocks, 108), _fields(blocks[:, 96:104], 4, 8), _fields(blocks[:, 104:108], 2, 4))
    values = codes.reshape(-1, 16, 16).astype(np.float32)
    values -= 4
    return scales * values


def _decode_iq4_xs(blocks: Bytes) -> Floats:
    """An f16 factor, a 6-bit scale for each 32 values with the high bits first, and 128 bytes of codes."""
    scales = _six_bit_scales(_half(blocks, 0), _fields(blocks[:, 4:8], 4, 1), _fields(blocks[:, 2:4], 2, 1))
    return scales * _IQ4_VALUES[_fields(blocks[:, 8:], 4, 16)].reshape(-1, 8, 32)


def _decode_mxfp4(blocks: Bytes) -> Floats:
    """A byte of exponent, then 16 of codes."""
    scales: Floats = np.ldexp(np.float32(1), blocks[:, :1].astype(np.int32) - 128)
    return scales * _MXFP4_VALUES[_fields(blocks[:, 1:], 4, 16)]


@cache
def _grid(type_name: str, sizes: tuple[float, ...]) -> Floats:
    """[vectors, 4 or 8]"""
    vectors = np.frombuffer(_native.grid(type_name), np.uint8).reshape(-1, 2)
    return np.array(sizes, np.float32)[_fields(vectors, 2 if len(sizes) <= 4 else 4, 1)]


def _from_grid(blocks: Bytes, sizes: Floats, signs: Bytes, scales: Bytes) -> Floats:
    """An IQ2 or IQ3 block: an f16 factor, times an odd number for each group, times the sizes that its grid gave.

    `signs` has a bit for each value, and `scales` 4 bits for each group.
    """
    count, groups = scales.shape
    values = sizes.reshape(count, 256) * (1 - np.float32(2) * _fields(signs, 1, 1))
    odd: Floats = 1 + np.float32(2) * scales
    return (_half(blocks, 0) * odd)[..., None] * values.reshape(count, groups, 256 // groups)


def _with_last_signs(sevens: Bytes) -> Bytes:
    """Eight signs are stored as seven, and an even number of them are set."""
    odd = np.bitwise_xor.reduce(np.unpackbits(sevens[..., None], axis=-1), axis=-1)
    signs: Bytes = sevens | (odd << np.uint8(7))
    return signs


def _signs_and_scales(packed: Bytes) -> tuple[Bytes, Bytes]:
    """In the XXS types, each 32 values have a word with 4 runs of 7 signs, and a scale on top."""
    words = np.ascontiguousarray(packed).view(np.uint32).reshape(-1, 8, 1)
    sevens = (words >> np.arange(0, 28, 7, dtype=np.uint32)).astype(np.uint8) & np.uint8(127)
    return _with_last_signs(sevens.reshape(-1, 32)), (words[..., 0] >> 28).astype(np.uint8)


def _decode_iq2_xxs(blocks: Bytes) -> Floats:
    """After the factor, each 32 values have 4 indices and then their word."""
    groups = blocks[:, 2:].reshape(-1, 8, 8)
    return _from_grid(blocks, _grid("iq2_xxs", _IQ2_SIZES)[groups[..., :4]], *_signs_and_scales(groups[..., 4:]))


def _decode_iq2_xs(blocks: Bytes) -> Floats:
    """After the factor: 32 times 9 bits of index and 7 of signs, then 16 scales."""
    sizes = _grid("iq2_xs", _IQ2_SIZES)[blocks[:, 2:66].view(np.uint16) & 511]
    return _from_grid(blocks, sizes, _with_last_signs(blocks[:, 3:66:2] >> np.uint8(1)), _fields(blocks[:, 66:], 4, 1))


def _decode_iq2_s(blocks: Bytes) -> Floats:
    """After the factor: the low bytes of 32 indices, the signs, the indices' high bit pairs, and 16 scales."""
    indices = blocks[:, 2:34] + np.uint16(256) * _fields(blocks[:, 66:74], 2, 1)
    return _from_grid(blocks, _grid("iq2_s", _IQ2_SIZES)[indices], blocks[:, 34:66], _fields(blocks[:, 74:], 4, 1))


def _decode_iq3_xxs(blocks: Bytes) -> Floats:
    """After the factor: 64 indices, then 8 words."""
    return _from_grid(blocks, _grid("iq3_xxs", _IQ3_XXS_SIZES)[blocks[:, 2:66]], *_signs_and_scales(blocks[:, 66:]))


def _decode_iq3_s(blocks: Bytes) -> Floats:
    """After the factor: the low bytes of 64 indices, their high bits, the signs, and 8 scales."""
    indices = blocks[:, 2:66] + np.uint16(256) * _fields(blocks[:, 66:74], 1, 1)
    return _from_grid(blocks, _grid("iq3_s", _IQ3_S_SIZES)[indices], blocks[:, 74:106], _fields(blocks[:, 106:], 4, 1))


# [blocks, block_bytes] -> the blocks' values, in order.
_DECODERS: dict[BlockType, Callable[[Bytes], Floats]] = {
    BlockType("f32", 1, 4): lambda b: b.view(np.float32),
    BlockType("f16", 1, 2): lambda b: _half(b, 0),
    BlockType("bf16", 1, 2): lambda b: np.left_shift(b.view(np.uint16), 16, dtype=np.uint32).view(np.float32),
    BlockType("q8_0", 32, 34): lambda b: _half(b, 0) * b[:, 2:].view(np.int8),
    BlockType("q4_0", 32, 18): lambda b: _half(b, 0) * (_fields(b[:, 2:], 4, 16) - np.float32(8)),
    BlockType("q4_1", 32, 20): lambda b: _half(b, 0) * _fields(b[:, 4:], 4, 16) + _half(b, 2),
    BlockType("q5_0", 32, 22): lambda b: _half(b, 0) * (_five_bit_codes(b[:, 2:]) - np.float32(16)),
    BlockType("q5_1", 32, 24): lambda b: _half(b, 0) * _five_bit_codes(b[:, 4:]) + _half(b, 2),
    BlockType("q4_k", 256, 144): lambda b: _scale_groups(b, _fields(b[:, 16:], 4, 32)),
    BlockType("q5_k", 256, 176): lambda b: _scale_groups(
        b, _fields(b[:, 48:], 4, 32) | (_fields(b[:, 16:48], 1, 32) << _NIBBLE)
    ),
    BlockType("q6_k", 256, 210): _decode_q6_k,
    BlockType("q2_k", 256, 84): _decode_q2_k,
    BlockType("q3_k", 256, 110): _decode_q3_k,
    BlockType("iq4_nl", 32, 18): lambda b: _half(b, 0) * _IQ4_VALUES[_fields(b[:, 2:], 4, 16)],
    BlockType("iq4_xs", 256, 136): _decode_iq4_xs,
    BlockType("tq2_0", 256, 66): lambda b: _half(b, 64) * (_fields(b[:, :64], 2, 32) - np.float32(1)),
    BlockType("mxfp4", 32, 17): _decode_mxfp4,
    BlockType("iq3_s", 256, 110): _decode_iq3_s,
    BlockType("iq3_xxs", 256, 98): _decode_iq3_xxs,
    BlockType("iq2_s", 256, 82): _decode_iq2_s,
    BlockType("iq2_xs", 256, 74): _decode_iq2_xs,
    BlockType("iq2_xxs", 256, 66): _decode_iq2_xxs,
}

# The types that Woodstar runs. A file's tensor may have another, which has a name and a size but no values.
BLOCK_TYPES = {block_type.name: block_type for block_type in _DECODERS}


def dequantize(block_type: BlockType, rows: Bytes) -> Floats:
    """[n, row_bytes] -> [n, columns]"""
    count, row_bytes = rows.shape
    blocks = np.ascontiguousarray(rows).reshape(-1, block_type.block_bytes)
    with np.errstate(invalid="ignore", over="ignore"):  # a damaged scale shows as values that are not finite
        values = _DECODERS[block_type](blocks)
    return values.reshape(count, row_bytes // block_type.block_bytes * block_type.block_values)
