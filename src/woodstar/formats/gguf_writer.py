"""Writes GGUF files, version 3. Every offset follows from the header, so tensors may be written in any order."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from woodstar.formats.blocks import Bytes
from woodstar.formats.checkpoint import Checkpoint, Tensor
from woodstar.formats.gguf import ARRAY, SCALARS, STRING, TYPES
from woodstar.formats.synced_file import SyncedFile

ALIGNMENT = 32  # GGUF's default

_TYPE_NUMBERS = {block_type.name: number for number, block_type in TYPES.items()}
_KINDS = {np.dtype(letter): kind for kind, letter in SCALARS.items()}


def padded(size: int) -> int:
    return size + -size % ALIGNMENT


class GgufLayout:
    """The header of a checkpoint's file, and where its tensors go."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        metadata, tensors = checkpoint.metadata, checkpoint.tensors
        parts = [b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(metadata))]
        for key, value in metadata.items():
            parts += _string(key), _value(value, checkpoint.value_kinds.get(key))
        offsets, end = {}, 0
        for name, tensor in tensors.items():
            sizes = tensor.shape[::-1]  # the fastest axis first
            entry = struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, _TYPE_NUMBERS[tensor.type.name], end)
            parts += _string(name), entry
            offsets[name], end = end, end + padded(tensor.nbytes)
        header = b"".join(parts)
        self.header = header.ljust(padded(len(header)), b"\0")
        self.offsets = {name: len(self.header) + offset for name, offset in offsets.items()}
        self.size = len(self.header) + end


class GgufWriter:
    """Any number of threads may `put` at once. One that comes after the file is closed fails."""

    def __init__(self, file: SyncedFile, layout: GgufLayout, tensors: Mapping[str, Tensor]) -> None:
        self._file, self._layout, self._tensors = file, layout, tensors
        file.truncate(layout.size)
        file.write_at(0, memoryview(layout.header))

    def put(self, name: str, first_row: int, rows: Bytes) -> None:
        offset = self._layout.offsets[name] + first_row * self._tensors[name].row_bytes
        self._file.write_at(offset, rows.reshape(-1).data)


def _string(text: str) -> bytes:
    data = text.encode("utf-8", "surrogateescape")
    return struct.pack("<Q", len(data)) + data


def _value(value: Any, kind: int | None) -> bytes:
    """A number with no stated kind gets the one that llama.cpp expects of most keys: u32 or f32."""
    if isinstance(value, str):
        return struct.pack("<I", STRING) + _string(value)
    if isinstance(value, list | tuple | np.ndarray):
        return struct.pack("<I", ARRAY) + _array(value)
    if kind not in SCALARS:
        kind = _KINDS[_usual_dtype(np.asarray(value), unsigned=True)]
    return struct.pack(f"<I{SCALARS[kind]}", kind, value)


def _array(values: Any) -> bytes:
    if not isinstance(values, np.ndarray):
        if all(isinstance(value, str) for value in values):
            return struct.pack("<IQ", STRING, len(values)) + b"".join(map(_string, values))
        if isinstance(values[0], list | np.ndarray):
            return struct.pack("<IQ", ARRAY, len(values)) + b"".join(map(_array, values))
        values = np.asarray(values)
        values = values.astype(_usual_dtype(values, unsigned=False))
    data: bytes = values.tobytes()
    return struct.pack("<IQ", _KINDS[values.dtype], len(values)) + data


def _usual_dtype(values: np.ndarray, *, unsigned: bool) -> np.dtype[Any]:
    if values.dtype.kind in "bf":
        return np.dtype("?" if values.dtype.kind == "b" else "f")
    fitting = (x for x in "Iiq"[not unsigned :] if np.iinfo(x).min <= values.min() and values.max() <= np.iinfo(x).max)
    return np.dtype(next(fitting))
