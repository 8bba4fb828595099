"""The type that each tensor gets for a value of `quant`, and the conversion to it."""

from pathlib import Path

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.families.tensors import EMBEDDING, OUTPUT
from woodstar.formats.blocks import BLOCK_TYPES, BlockType, Bytes, dequantize, quantize
from woodstar.formats.checkpoint import Checkpoint, Tensor

# Values converted at a time: few enough that NumPy's temporaries stay in the CPU's cache.
_PIECE_VALUES = 1 << 16


def apply_recipe(checkpoint: Checkpoint, quant: str) -> Checkpoint:
    """`quant` is "original" or the name of a type."""
    output = OUTPUT if OUTPUT in checkpoint.tensors else EMBEDDING
    tensors = {
        name: _converted(checkpoint.path, name, tensor, _choose_type(name, tensor, quant, name == output))
        for name, tensor in checkpoint.tensors.items()
    }
    return Checkpoint(checkpoint.path, checkpoint.metadata, tensors)


def _choose_type(name: str, tensor: Tensor, quant: str, is_output: bool) -> BlockType:
    # Norms, biases and routers are small, and an error in a router changes which experts run.
    if len(tensor.shape) == 1 or ".ffn_gate_inp" in name:
        return BLOCK_TYPES["f32"]
    if quant == "original":
        return tensor.type
    # No later layer averages out the output layer's errors.
    wanted = BLOCK_TYPES["q8_0" if quant == "q4_0" and is_output and tensor.type.name != quant else quant]
    return tensor.type if tensor.shape[-1] % wanted.block_values else wanted


def _converted(path: Path, name: str, source: Tensor, target: BlockType) -> Tensor:
    if source.type == target:
        return source

    def read_rows(start: int, stop: int) -> Bytes:
        stored = source.read_rows(start, stop)
        rows = np.empty((stop - start, result.row_bytes), np.uint8)
        step = max(1, _PIECE_VALUES // source.shape[-1])
        for first in range(0, len(rows), step):
            values = dequantize(source.type, stored[first : first + step])
            try:
                rows[first : first + step] = quantize(target, values)
            except OverflowError:
                raise _does_not_fit(path, name, float(np.abs(values).max()), target) from None
        return rows

    result = Tensor(source.shape, target, read_rows)
    return result


def _does_not_fit(path: Path, name: str, peak: float, target: BlockType) -> WoodstarError:
    if not np.isfinite(peak):
        return WoodstarError(f"{path}: the tensor {name} holds {peak}, so the model is damaged. Get it again.")
    return WoodstarError(
        f"{path}: the tensor {name} holds a value of magnitude {peak:g}, which is too large for {target.name}. "
        'Use quant "original".'
    )
