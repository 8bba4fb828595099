"""Rounding values to a block type. native/quantize has the search for each block's scales."""

from typing import NamedTuple

import numpy as np

from woodstar.formats.blocks import BLOCK_TYPES, BlockType, Bytes, Floats, dequantize
from woodstar.runtime import _native

F32 = BLOCK_TYPES["f32"]

# From the fewest bits to the most.
WRITTEN_TYPES = (
    *("tq2_0", "q2_k", "q3_k", "iq4_xs", "q4_0", "iq4_nl", "q4_k", "q4_1", "q5_0", "q5_k", "q5_1", "q6_k", "q8_0"),
    *("f16", "bf16", "f32"),
)


class Rounded(NamedTuple):
    """`error` and `energy` are sums of squares, of the errors and of the values, each times its column's importance.

    They are 0 for a float type.
    """

    blocks: Bytes
    error: float
    energy: float


def bits_per_value(block_type: BlockType) -> float:
    return 8 * block_type.block_bytes / block_type.block_values


def empty_blocks(block_type: BlockType, rows: int, columns: int) -> Bytes:
    return np.empty((rows, columns // block_type.block_values * block_type.block_bytes), np.uint8)


def round_rows(target: BlockType, source: BlockType, rows: Bytes, importance: Floats | None = None) -> Rounded:
    """`rows` are [n, row_bytes] of `source`, and `importance` is what a squared error costs in each column.

    Raises OverflowError where a value or a block's scale is not finite in the target.
    """
    if source.block_values > 1 or target == F32:
        source, rows = F32, dequantize(source, rows).view(np.uint8)
    if target == F32:
        return Rounded(rows, 0, 0)
    blocks = empty_blocks(target, len(rows), rows.shape[1] // source.block_bytes)
    sums = _native.encode(target.name, rows, source.name, blocks, importance=importance)
    if sums is None:
        raise OverflowError
    return Rounded(blocks, *sums)
