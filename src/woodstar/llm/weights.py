"""The one block that holds a model's weights as the kernels read them: how it is filled and mapped.

It is 64 unused bytes, and then each tensor at a multiple of 64. They are in the plan's order, but those that can be
paged come after all others.
"""

import ctypes
import mmap
import os
import resource
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import Bytes, dequantize
from woodstar.formats.source_file import SourceFile
from woodstar.progress import Bar
from woodstar.runtime import _native, mapped_file
from woodstar.store.sizes import show_size
from woodstar.store.space import available_memory

if TYPE_CHECKING:
    from woodstar.formats.checkpoint import Checkpoint, Tensor
    from woodstar.runtime.plan import Weight

ALIGNMENT = 64
PIECE_BYTES = 4_000_000  # of a tensor that are converted and packed at a time
_LOAD_BYTES = 8 << 20  # brought in at a time: whole pages


class Stored(NamedTuple):
    """A plan's weight, and its place in the block."""

    name: str
    type: str
    shape: Sequence[int]
    packed: bool
    offset: int
    size: int


@dataclass(frozen=True)
class Layout:
    """`tensors` are in the plan's order. Those from the offset `resident` on can be paged."""

    tensors: list[Stored]
    resident: int
    size: int

    @property
    def pageable(self) -> list[Stored]:
        return [tensor for tensor in self.tensors if tensor.offset >= self.resident]

    @property
    def expert_stacks(self) -> list[Stored]:
        return [tensor for tensor in self.pageable if len(tensor.shape) == 3]

    def before(self, end: int) -> list[Stored]:
        """In the block's order."""
        return sorted((tensor for tensor in self.tensors if tensor.offset < end), key=lambda tensor: tensor.offset)

    def views(self, memory: Bytes) -> list[Bytes | int]:
        """As a program takes them. Those beyond the end of `memory` are paged."""
        return [memory[x.offset : x.offset + x.size] if x.offset < len(memory) else x.size for x in self.tensors]


def lay_out(weights: "Sequence[Weight]", pageable: Collection[str]) -> Layout:
    placed, resident, end = {}, ALIGNMENT, ALIGNMENT
    for weight in sorted(weights, key=lambda weight: weight.name in pageable):
        if weight.packed:
            size = prod(weight.shape[:-2]) * _native.packed_size(weight.type, *weight.shape[-2:])
        else:
            size = prod(weight.shape) * 4
        placed[weight] = Stored(weight.name, weight.type, list(weight.shape), weight.packed, end, size)
        end += size + -size % ALIGNMENT
        resident = resident if weight.name in pageable else end
    return Layout([placed[weight] for weight in weights], resident, end)


def pieces(layout: Layout, checkpoint: "Checkpoint", end: int) -> Iterator[tuple[int, Bytes]]:
    """The block's tensors up to `end`, a little at a time, each piece with its offset."""
    with Bar("Preparing", end) as bar:
        for stored in layout.before(end):
            offset = stored.offset
            for piece in _pieces_of(stored, checkpoint.tensors[stored.name]):
                yield offset, piece
                offset += len(piece)
                bar.advance(len(piece))
    yield end, np.empty(0, np.uint8)


def fill_memory(layout: Layout, checkpoint: "Checkpoint", end: int) -> Bytes:
    """For when there is no file to map."""
    memory = _on_huge_pages(mmap.mmap(-1, end, flags=mmap.MAP_PRIVATE))
    for offset, piece in pieces(layout, checkpoint, end):
        memory[offset : offset + len(piece)] = piece
    return memory


def map_file(path: Path, start: int, size: int) -> Bytes:
    """The pages come in now if they fit, so that the first request doesn't wait."""
    with path.open("rb") as file:
        memory = _on_huge_pages(mapped_file.map_file(file, start + size))[start:]
    if size <= available_memory():
        _bring_in(memory)
    return memory


def pin(memory: Bytes) -> None:
    """Keep the pages in RAM for as long as they are mapped."""
    if memory.size > (available := available_memory()):
        raise WoodstarError(
            f"pin_memory needs {show_size(memory.size)} for the weights, but {show_size(available)} of memory is free."
        )
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mlock(ctypes.c_void_p(memory.ctypes.data), ctypes.c_size_t(memory.size)):
        limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
        allowed = "unlimited" if limit == resource.RLIM_INFINITY else show_size(limit)
        raise WoodstarError(
            f"pin_memory could not lock {show_size(memory.size)} of weights ({os.strerror(ctypes.get_errno())}); "
            f"the limit on locked memory is {allowed}. Raise it with `ulimit -l`, or leave pin_memory off."
        )


def _on_huge_pages(mapping: mmap.mmap) -> Bytes:
    with suppress(OSError):  # a kernel may be built without them
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(mapping, np.uint8)


def _bring_in(memory: Bytes) -> None:
    """Read a byte of each page. That is as quick as MAP_POPULATE, which would hold up Ctrl-C on a slow disk."""
    with Bar("Loading", memory.size) as bar:
        for start in range(0, memory.size, _LOAD_BYTES):
            piece = memory[start : start + _LOAD_BYTES]
            piece[:: mmap.PAGESIZE].max()
            bar.advance(piece.size)


def _pieces_of(stored: Stored, tensor: "Tensor") -> Iterator[Bytes]:
    """The tensor's bytes in order. Each of a stack of matrices is packed by itself."""
    if tensor.place and tensor.place.in_panels:
        yield from SourceFile(tensor.place.path).pieces(tensor.place.offset, stored.size)
        return
    columns = tensor.shape[-1]
    height = tensor.shape[-2] if stored.packed else tensor.rows
    # Converting goes through f32, which is what takes the memory.
    step = max(1, PIECE_BYTES // (4 * columns * _native.PACK_ROWS)) * _native.PACK_ROWS
    for top in range(0, tensor.rows, height):
        for start in range(top, top + height, step):
            rows = tensor.read_rows(start, min(start + step, top + height))
            if stored.packed:
                piece = np.empty(_native.packed_size(stored.type, len(rows), columns), np.uint8)
                _native.pack(stored.type, rows, columns, piece)
                yield piece
            else:
                yield dequantize(tensor.type, rows).reshape(-1).view(np.uint8)
