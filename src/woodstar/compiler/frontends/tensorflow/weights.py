"""Makes tensors of a model's stored values: large ones become weights, bound by name, and small ones constants."""

from itertools import groupby
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.compiler.builder import EntryBuilder, Tensor
from woodstar.formats.extent import Extent
from woodstar.formats.protobuf_wire import LARGE_BYTES
from woodstar.formats.source_file import damaged
from woodstar.formats.tensor_bundle import Bundle, Piece, adjoin
from woodstar.formats.tensorflow_tensors import HalfExtent, Stored, as_array

# Integers may be sizes or permutations, which must be known when compiling.
_LARGE_INTEGER_BYTES = 1 << 14


class Weights:
    """One model's weights, which its signatures share."""

    def __init__(self) -> None:
        self.stored: dict[str, Extent | NDArray[Any]] = {}

    def tensor(self, g: EntryBuilder, name: str, values: Stored) -> Tensor:
        dtype = np.dtype(np.float32 if isinstance(values, HalfExtent) else values.dtype)
        if dtype.kind == "O" or values.nbytes <= (LARGE_BYTES if dtype.kind == "f" else _LARGE_INTEGER_BYTES):
            return g.constant(np.array(as_array(values)))
        self.stored[name] = values
        return g.weight(name, values.element if isinstance(values, HalfExtent) else dtype, values.shape)

    def variable(self, g: EntryBuilder, bundle: Bundle, name: bytes, part: bytes) -> Tensor:
        """`part` is empty for the whole variable, or its shape and then a slice, as in `500 16 0,250:-`."""
        shape, pieces = bundle.read(name)
        label = name.decode(errors="replace").removesuffix("/.ATTRIBUTES/VARIABLE_VALUE")
        try:
            spans = _spans(part, shape)
        except ValueError:
            raise damaged(bundle.path, f"the variable {label!r:.120} has no slice {part!r:.80}") from None
        # The graph may want other slices than those that were saved.
        within = adjoin(
            [piece for piece in pieces if all(length > 0 for _, length in _overlap(piece, spans))] or pieces
        )
        if sum(prod(length for _, length in _overlap(piece, spans)) for piece in within) != prod(n for _, n in spans):
            raise damaged(bundle.path, f"the slices of the variable {label!r:.120} don't cover it")
        blocks = []
        for piece in within:
            place = "" if piece.values.shape == shape else f"{list(piece.start)}+{list(piece.values.shape)}"
            block = self.tensor(g, label + place, piece.values)
            for axis, (start, length) in enumerate(_overlap(piece, spans)):
                if length != block.shape[axis]:
                    block = g.narrow(block, axis, start, length)
            blocks.append((piece.start, block))
        return _assemble(g, blocks, 0)


def _spans(part: bytes, shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """Each axis's start and length."""
    words = part.split()[-1].split(b":") if part.strip() else [b"-"] * len(shape)
    spans = (b"0,%d" % size if word == b"-" else word for word, size in zip(words, shape, strict=True))
    return [(int(start), int(length)) for start, length in (span.split(b",") for span in spans)]


def _overlap(piece: Piece, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The part of the piece that lies within the spans, counted from the piece's own start."""
    overlap = []
    for origin, size, (start, length) in zip(piece.start, piece.values.shape, spans, strict=True):
        first = max(start - origin, 0)
        overlap.append((first, max(min(start + length - origin, size) - first, 0)))
    return overlap


def _assemble(g: EntryBuilder, blocks: list[tuple[tuple[int, ...], Tensor]], axis: int) -> Tensor:
    if len(blocks) == 1 or axis == blocks[0][1].ndim:
        return blocks[0][1]
    rows = [_assemble(g, list(row), axis + 1) for _, row in groupby(blocks, key=lambda block: block[0][axis])]
    return g.concat(rows, axis) if len(rows) > 1 else rows[0]
