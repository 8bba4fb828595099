"""A model's metadata and tensors under GGUF's names, wherever their bytes come from."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import BLOCK_TYPES, BlockType

_LAYER = re.compile(r"blk\.([0-9]{1,9})\.")


class Place(NamedTuple):
    """Where a tensor lies whole: row after row, or else in the kernels' panels."""

    path: Path
    offset: int
    in_panels: bool = False


@dataclass(frozen=True)
class Tensor:
    """A tensor that is read, and perhaps converted, only on request.

    `shape` is in NumPy's order, so a row is the last axis, and rows count through all the other axes.
    `read_rows(start, stop)` gives their bytes as a contiguous `[stop - start, row_bytes]` array. One that is converted
    or rearranged has no `place`. One whose place is in panels is only ever copied from there.
    """

    shape: tuple[int, ...]
    type: BlockType
    read_rows: Callable[[int, int], NDArray[np.uint8]]
    place: Place | None = None

    @property
    def rows(self) -> int:
        return prod(self.shape[:-1])

    @property
    def row_bytes(self) -> int:
        return self.shape[-1] // self.type.block_values * self.type.block_bytes

    @property
    def nbytes(self) -> int:
        return self.rows * self.row_bytes


@dataclass(frozen=True)
class Checkpoint:
    """`path` is the file or folder that messages name. `value_kinds` has GGUF's kind for each number that was read."""

    path: Path
    metadata: Mapping[str, Any]
    tensors: Mapping[str, Tensor]
    value_kinds: Mapping[str, int] = field(default_factory=dict)

    @property
    def has_tokenizer(self) -> bool:
        if self.path.is_dir():
            return any((self.path / name).exists() for name in ("tokenizer.json", "tokenizer.model"))
        return "tokenizer.ggml.tokens" in self.metadata


def layer_of(name: str) -> int | None:
    """blk.7.ffn_up.weight is in layer 7."""
    return int(match[1]) if (match := _LAYER.match(name)) else None


def require_known_types(path: Path, tensors: Mapping[str, Tensor]) -> None:
    unknown = {name: tensor.type.name for name, tensor in tensors.items() if tensor.type not in BLOCK_TYPES.values()}
    if unknown:
        raise WoodstarError(
            f"{path} has tensors of type {', '.join(sorted(set(unknown.values()))).upper():.80}, such as "
            f"{min(unknown)!r:.80}, which Woodstar does not run. "
            f"Use a version of the model whose types are among {', '.join(BLOCK_TYPES).upper()}."
        )
