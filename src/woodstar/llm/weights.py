"""The one block of memory that holds a model's weights as the kernels read them: how it is filled and mapped.

It is a header, and then each tensor in the plan's order at a multiple of 64 bytes.
"""

import ctypes
import mmap
import os
import resource
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import Bytes, dequantize
from woodstar.progress import Bar
from woodstar.runtime import _native
from woodstar.store.sizes import show_size
from woodstar.store.space import available_memory

if TYPE_CHECKING:
    from woodstar.formats.checkpoint import Checkpoint, Tensor
    from woodstar.runtime.plan import Weight

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
PIECE_BYTES = 4_000_000  # of a tensor that are converted and packed at a time
_LOAD_BYTES = 8 << 20  # brought in at a time: whole pages


@dataclass(frozen=True)
class Layout:
    """`extents` has each tensor's offset and size. `identity` is a checksum of their names, types and shapes."""

    extents: list[tuple[int, int]]
    size: int
    identity: int


def lay_out(weights: "Sequence[Weight]") -> Layout:
    extents, end = [], ALIGNMENT
    for weight in weights:
        if weight.packed:
            size = prod(weight.shape[:-2]) * _native.packed_size(weight.type, *weight.shape[-2:])
        else:
            size = prod(weight.shape) * 4
        extents.append((end, size))
        end += size + -size % ALIGNMENT
    return Layout(extents, end, zlib.crc32(repr(weights).encode()))


def write_file(file: BinaryIO, weights: "Sequence[Weight]", checkpoint: "Checkpoint") -> None:
    """The page cache keeps a file in huge pages, and so maps it in them, only if it was written in whole ones."""
    pending = bytearray()

    def put(offset: int, piece: Bytes) -> None:
        pending.extend(bytes(offset - file.tell() - len(pending)))
        pending.extend(piece.data)
        whole = len(pending) // _HUGE_PAGE * _HUGE_PAGE
        file.write(pending[:whole])
        del pending[:whole]

    header = _fill(put, weights, checkpoint)
    file.write(pending)
    file.seek(0)
    file.write(header.data)


def fill_memory(weights: "Sequence[Weight]", checkpoint: "Checkpoint") -> Bytes:
    """For when the cache can't take the file."""
    memory = _on_huge_pages(mmap.mmap(-1, lay_out(weights).size, flags=mmap.MAP_PRIVATE))

    def put(offset: int, piece: Bytes) -> None:
        memory[offset : offset + len(piece)] = piece

    put(0, _fill(put, weights, checkpoint))
    return memory


def map_file(path: Path, layout: Layout) -> Bytes:
    """The pages come in now if they fit, so that the first request doesn't wait. Damage is a ValueError."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size != layout.size:
            raise ValueError("wrong size")
        memory = _on_huge_pages(mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED, mmap.PROT_READ))
    if layout.size <= available_memory():
        _bring_in(memory)
    seal = layout.identity
    for offset, size in layout.extents:
        seal = _extend_seal(seal, memory[offset : offset + size])
    if seal != memory[:4].view("<u4")[0]:
        raise ValueError("wrong checksum")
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


def _extend_seal(seal: int, tensor: Bytes) -> int:
    """The header's checksum covers the start of every tensor. Covering all would make loading grow with the size."""
    return zlib.crc32(tensor[:ALIGNMENT].data, seal)


def _fill(put: Callable[[int, Bytes], None], weights: "Sequence[Weight]", checkpoint: "Checkpoint") -> Bytes:
    """Puts the tensors in order, and returns the header."""
    layout = lay_out(weights)
    seal = layout.identity
    with Bar("Preparing", layout.size) as bar:
        for weight, (offset, _) in zip(weights, layout.extents, strict=True):
            for index, piece in enumerate(_pieces(weight, checkpoint.tensors[weight.name])):
                seal = seal if index else _extend_seal(seal, piece)
                put(offset, piece)
                offset += len(piece)
                bar.advance(len(piece))
    return np.array([seal], "<u4").view(np.uint8)


def _pieces(weight: "Weight", tensor: "Tensor") -> Iterator[Bytes]:
    """The tensor's bytes in order. Each of a stack of matrices is packed by itself."""
    columns = tensor.shape[-1]
    height = tensor.shape[-2] if weight.packed else tensor.rows
    # Converting goes through f32, which is what takes the memory.
    step = max(1, PIECE_BYTES // (4 * columns * _native.PACK_ROWS)) * _native.PACK_ROWS
    for top in range(0, tensor.rows, height):
        for start in range(top, top + height, step):
            rows = tensor.read_rows(start, min(start + step, top + height))
            if weight.packed:
                piece = np.empty(_native.packed_size(weight.type, len(rows), columns), np.uint8)
                _native.pack(weight.type, rows, columns, piece)
                yield piece
            else:
                yield dequantize(tensor.type, rows).reshape(-1).view(np.uint8)
