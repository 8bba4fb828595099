"""Tensors that are rounded to another type as they are read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from woodstar.convert.recipes import Choice
from woodstar.errors import WoodstarError
from woodstar.formats.blocks import BlockType, Bytes, dequantize
from woodstar.formats.checkpoint import Checkpoint, Tensor
from woodstar.formats.encoding import round_rows

PIECE_VALUES = 1 << 19  # rounded at a time: few enough to stay in the CPU's cache


def with_types(checkpoint: Checkpoint, choices: Mapping[str, Choice]) -> Checkpoint:
    tensors = {name: _converted(checkpoint.path, name, x, choices[name].type) for name, x in checkpoint.tensors.items()}
    return replace(checkpoint, tensors=tensors)


def row_pieces(tensor: Tensor, matrix: int | None = None) -> list[tuple[int, int]]:
    """Ranges of rows, none of which spans two matrices of a stack: those of one matrix, or of all."""
    if not tensor.nbytes:
        return []
    height = tensor.shape[-2] if len(tensor.shape) > 1 else 1
    step = max(1, PIECE_VALUES // tensor.shape[-1] // 64) * 64
    tops = range(0, tensor.rows, height) if matrix is None else [matrix * height]
    return [(start, min(start + step, top + height)) for top in tops for start in range(top, top + height, step)]


@contextmanager
def naming_overflow(path: Path, name: str, source: BlockType, rows: Bytes, target: BlockType) -> Iterator[None]:
    try:
        yield
    except OverflowError:
        peak = float(np.abs(dequantize(source, rows)).max())
        if not np.isfinite(peak):
            raise WoodstarError(
                f"{path}: the tensor {name} holds {peak}, so the model is damaged. Get it again."
            ) from None
        raise WoodstarError(
            f"{path}: the tensor {name} holds a value of magnitude {peak:g}, which is too large for {target.name}. "
            'Use quant "original".'
        ) from None


def _converted(path: Path, name: str, source: Tensor, target: BlockType) -> Tensor:
    def read_rows(start: int, stop: int) -> Bytes:
        rows = source.read_rows(start, stop)
        with naming_overflow(path, name, source.type, rows, target):
            return round_rows(target, source.type, rows).blocks

    return source if source.type == target else Tensor(source.shape, target, read_rows)
