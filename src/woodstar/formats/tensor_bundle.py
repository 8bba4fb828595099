"""Reads a TensorFlow checkpoint: PREFIX.index says where each tensor lies in the PREFIX.data-* files.

A partitioned variable's entry lists its slices, and each slice has an entry of its own, under an encoded key.
"""

from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from woodstar.errors import WoodstarError
from woodstar.formats.checksums import masked_crc
from woodstar.formats.extent import Extent
from woodstar.formats.sorted_table import read_table
from woodstar.formats.source_file import SourceFile, damaged
from woodstar.formats.tensorflow_schema import MESSAGES, type_name
from woodstar.formats.tensorflow_tensors import Stored, static_shape, stored_at
from woodstar.formats.wire_fields import WireError, read_varint


class Piece(NamedTuple):
    """A block of a variable, and the position of its first element."""

    start: tuple[int, ...]
    values: Stored


class Bundle:
    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        self.path = prefix.with_name(f"{prefix.name}.index")
        self._table = read_table(self.path)
        header = self._parse("BundleHeader", b"", "its header")
        if header.endianness:
            raise WoodstarError(f"{self.path} is big-endian. Export the model on a little-endian machine.")
        self._shards = header.num_shards

    def read(self, name: bytes) -> tuple[tuple[int, ...], list[Piece]]:
        """A variable's whole shape, and its pieces in order."""
        label = f"the variable {name.decode(errors='replace')!r:.120}"
        entry = self._parse("BundleEntry", name, label)
        shape = static_shape(self.path, entry.shape)
        if not entry.slices:
            return shape, [Piece((0,) * len(shape), self._values(entry, label))]
        if len(entry.slices) >= len(self._table):
            raise damaged(self.path, f"it lacks a slice of {label}")
        pieces = []
        for part in entry.slices:
            spans = [(span.start, span.length if span.HasField("length") else -1) for span in part.extent]
            values = self._values(self._parse("BundleEntry", _slice_key(name, spans), f"a slice of {label}"), label)
            if not len(spans) == len(values.shape) == len(shape):
                raise damaged(self.path, f"a slice of {label} has the wrong rank")
            pieces.append(Piece(tuple(start for start, _ in spans), values))
        return shape, sorted(pieces, key=lambda piece: piece.start)

    def verify(self) -> None:
        """Reads every variable of numbers, and compares it with its checksum."""
        for key in filter(None, self._table):
            label = f"the variable {key.decode(errors='replace')!r:.120}"
            entry = self._parse("BundleEntry", key, label)
            if not entry.slices and type_name(entry.dtype) not in ("string", "variant"):
                file = self._file(entry, label)
                if masked_crc(piece.tobytes() for piece in file.pieces(entry.offset, entry.size)) != entry.crc32c:
                    raise damaged(file.path, f"{label} has the wrong checksum")

    def _parse(self, message: str, key: bytes, label: str) -> Any:
        try:
            return MESSAGES[message].FromString(self._table[key])
        except (KeyError, DecodeError):
            raise damaged(self.path, f"it lacks {label}") from None

    def _file(self, entry: Any, label: str) -> SourceFile:
        if entry.offset < 0 or entry.size < 0:
            raise damaged(self.path, f"{label} has a negative offset or size")
        file = SourceFile(self._prefix.with_name(f"{self._prefix.name}.data-{entry.shard_id:05}-of-{self._shards:05}"))
        file.require_size(entry.offset + entry.size)
        return file

    def _values(self, entry: Any, label: str) -> Stored:
        file = self._file(entry, label)
        dtype, shape = type_name(entry.dtype), static_shape(self.path, entry.shape)
        if dtype != "string":
            return stored_at(file, entry.offset, entry.size, dtype, shape)
        try:
            return np.array(_strings(file.read(entry.offset, entry.size).tobytes(), prod(shape)), object).reshape(shape)
        except WireError:
            raise damaged(file.path, f"the strings of {label} don't fill their place") from None


def adjoin(pieces: list[Piece]) -> list[Piece]:
    """One piece, if these are runs of whole rows that follow each other in one file; else the same pieces."""
    start, first = pieces[0]
    if len(pieces) == 1 or not isinstance(first, Extent):
        return pieces
    rows, offset = 0, first.offset
    for piece in pieces:
        expected = replace(first, offset=offset, shape=(piece.values.shape[0], *first.shape[1:]))
        if not isinstance(piece.values, Extent) or piece != ((start[0] + rows, *start[1:]), expected):
            return pieces
        rows, offset = rows + expected.shape[0], offset + expected.nbytes
    return [Piece(start, replace(first, shape=(rows, *first.shape[1:])))]


def _strings(data: bytes, count: int) -> list[bytes]:
    """All the lengths come first, then their checksum, then all the bytes."""
    lengths, at = [], 0
    for _ in range(count):
        length, at = read_varint(data, at, len(data))
        lengths.append(length)
    at += 4
    if at + sum(lengths) != len(data):
        raise WireError
    return [data[at : (at := at + length)] for length in lengths]


def _slice_key(name: bytes, spans: list[tuple[int, int]]) -> bytes:
    """Zero, the name, the rank and each axis's start and length, in an encoding whose bytes sort as its values do."""
    escaped = b"".join({0: b"\x00\xff", 0xFF: b"\xff\x00"}.get(byte, bytes([byte])) for byte in name)
    rank = bytes([1, len(spans) % 256]) if spans else b"\x00"
    return b"\x00" + escaped + b"\x00\x01" + rank + b"".join(_ordered(number) for span in spans for number in span)


def _ordered(number: int) -> bytes:
    """Two's complement in n bytes, with the first n bits flipped."""
    size = max(number, ~number).bit_length() // 7 + 1
    return (number % (1 << 8 * size) ^ ((1 << size) - 1) << 7 * size).to_bytes(size, "big")
