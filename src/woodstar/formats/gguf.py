"""Reads GGUF files, versions 2 and 3, whole or split.

A file is a header (typed key-value pairs, then each tensor's name, shape, type and offset), padding, and tensor data.
"""

import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import BLOCK_TYPES, BlockType
from woodstar.formats.checkpoint import Checkpoint, Tensor
from woodstar.formats.inside import require_inside
from woodstar.formats.source_file import SourceFile, damaged, foreign, require_at_most, require_tensors_fit

MAX_HEADER_BYTES = 128 << 20
MAX_KEYS = 1 << 16
MAX_TENSORS = 1 << 18
MAX_STRINGS = 1 << 22  # in all of a file's arrays together
MAX_INNER_ARRAYS = 1 << 16  # likewise
MAX_PARTS = 4096
MAX_NESTING = 4
MAX_RANK = 4

# GGML's numbers for its types.
TYPES = {
    0: BLOCK_TYPES["f32"],
    1: BLOCK_TYPES["f16"],
    2: BLOCK_TYPES["q4_0"],
    3: BLOCK_TYPES["q4_1"],
    6: BLOCK_TYPES["q5_0"],
    7: BLOCK_TYPES["q5_1"],
    8: BLOCK_TYPES["q8_0"],
    10: BLOCK_TYPES["q2_k"],
    11: BLOCK_TYPES["q3_k"],
    12: BLOCK_TYPES["q4_k"],
    13: BLOCK_TYPES["q5_k"],
    14: BLOCK_TYPES["q6_k"],
    16: BLOCK_TYPES["iq2_xxs"],
    17: BLOCK_TYPES["iq2_xs"],
    18: BLOCK_TYPES["iq3_xxs"],
    19: BlockType("iq1_s", 256, 50),
    20: BLOCK_TYPES["iq4_nl"],
    21: BLOCK_TYPES["iq3_s"],
    22: BLOCK_TYPES["iq2_s"],
    23: BLOCK_TYPES["iq4_xs"],
    24: BlockType("i8", 1, 1),
    25: BlockType("i16", 1, 2),
    26: BlockType("i32", 1, 4),
    27: BlockType("i64", 1, 8),
    28: BlockType("f64", 1, 8),
    29: BlockType("iq1_m", 256, 56),
    30: BLOCK_TYPES["bf16"],
    34: BlockType("tq1_0", 256, 54),
    35: BLOCK_TYPES["tq2_0"],
    39: BLOCK_TYPES["mxfp4"],
    40: BlockType("nvfp4", 64, 36),
    41: BlockType("q1_0", 128, 18),
    42: BlockType("q2_0", 64, 18),
    43: BlockType("f8_e4m3", 1, 1),
}

# The types of metadata values. Both struct and NumPy read these letters.
STRING, ARRAY = 8, 9
SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}

_SPLIT_NAME = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(\.gguf)", re.DOTALL | re.IGNORECASE)


def split_parts(path: Path) -> list[Path]:
    """Every part of the model that this file belongs to, going by its name. They need not exist."""
    match = _SPLIT_NAME.fullmatch(path.name)
    if not match or not 1 <= int(match[2]) <= int(match[3]) <= MAX_PARTS:
        return [path]
    stem, _, count, ending = match.groups()
    return [path.with_name(f"{stem}-{number:05}-of-{count}{ending}") for number in range(1, int(count) + 1)]


def read_gguf(path: Path) -> Checkpoint:
    """Read the headers of a model's files. Tensors may have types outside BLOCK_TYPES.

    An array of numbers is a NumPy array, and any other a list. Bytes in a string that are not UTF-8 are kept as
    Python's "surrogateescape" keeps them.
    """
    given = _read_part(path)
    count = given.metadata.get("split.count", 1)
    if not isinstance(count, int):
        raise damaged(path, "split.count is not a whole number")
    if count <= 1:  # a merged file says 0
        return given
    require_at_most(path, count, MAX_PARTS, "parts")
    paths = split_parts(path)
    if len(paths) != count:
        raise WoodstarError(
            f"{path} is one of {count} parts, but its name does not say so. "
            f"Keep the parts together under their own names, such as NAME-00001-of-{count:05}.gguf."
        )
    for part_path in paths:
        if not require_inside(path, part_path).exists():
            raise WoodstarError(f"{part_path} is missing: the model has {count} parts. Download it beside the others.")

    first = given if paths[0] == path else _read_part(paths[0])
    if not isinstance(total := first.metadata.get("split.tensors.count"), int):
        raise damaged(first.path, "split.tensors.count is not a whole number")
    tensors: dict[str, Tensor] = {}
    held = 0
    for number, part_path in enumerate(paths):
        part = _read_part(part_path) if number else first
        for key, expected in ("split.no", number), ("split.count", count), ("split.tensors.count", total):
            found = part.metadata.get(key)
            if not isinstance(found, int) or found != expected:
                raise WoodstarError(
                    f"{part.path} does not belong with the other parts: its {key} is {found!r:.40}, not {expected}. "
                    "Download all the parts again."
                )
        tensors |= part.tensors
        held += len(part.tensors)
        require_at_most(path, held, MAX_TENSORS, "tensors")
    if not len(tensors) == held == total:
        raise damaged(path, f"its parts do not hold each of its {total} tensors once")
    return Checkpoint(first.path, first.metadata, tensors, first.value_kinds)


def _read_part(path: Path) -> Checkpoint:
    file = SourceFile(path)
    header = _Header(file)
    if file.size < 4 or header.unpack("4s") != (b"GGUF",):
        raise foreign(file, "GGUF")
    version, tensor_count, key_count = header.unpack("IQQ")
    if version not in (2, 3):
        found = "is big-endian" if version in (2 << 24, 3 << 24) else f"has GGUF version {version}"
        raise WoodstarError(f"{path} {found}; Woodstar reads little-endian versions 2 and 3. Convert the model again.")
    header.limit(tensor_count, MAX_TENSORS, "tensors")
    header.limit(key_count, MAX_KEYS, "metadata keys")

    metadata: dict[str, Any] = {}
    kinds = {}
    for _ in range(key_count):
        key = header.string()
        if key in metadata:
            raise damaged(path, f"the key {key!r:.80} appears twice")
        (kinds[key],) = header.unpack("I")
        metadata[key] = header.value(key, kinds[key])
    entries = [header.tensor_entry() for _ in range(tensor_count)]

    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1 or alignment.bit_count() != 1:
        raise damaged(path, f"general.alignment is {alignment!r:.40}, not a power of two")
    data_start = header.position + -header.position % alignment

    tensors: dict[str, Tensor] = {}
    extents = []
    for name, shape, block_type, offset in entries:
        if name in tensors:
            raise damaged(path, f"the tensor {name!r:.80} appears twice")
        if offset % alignment:
            raise damaged(path, f"the tensor {name!r:.80} is at offset {offset}, not at a multiple of {alignment}")
        tensors[name] = file.tensor(data_start + offset, shape, block_type)
        extents.append((data_start + offset, tensors[name].nbytes, name))
    require_tensors_fit(file, extents)
    return Checkpoint(path, metadata, tensors, kinds)


class _Header:
    """A cursor over the start of a file. Nothing says how long the header is, so the buffer grows as needed."""

    def __init__(self, file: SourceFile) -> None:
        self._file = file
        self._data = b""
        self._items = {STRING: 0, ARRAY: 0}
        self.position = 0

    def limit(self, count: int, most: int, what: str) -> None:
        require_at_most(self._file.path, count, most, what)

    def unpack(self, layout: str) -> tuple[Any, ...]:
        start = self._advance(struct.calcsize(f"<{layout}"))
        return struct.unpack_from(f"<{layout}", self._data, start)

    def string(self) -> str:
        return self._strings(1)[0]

    def value(self, key: str, kind: int) -> Any:
        if kind == ARRAY:
            return self._array(key, depth=1)
        return self.string() if kind == STRING else self.unpack(self._scalar_layout(kind, key))[0]

    def tensor_entry(self) -> tuple[str, tuple[int, ...], BlockType, int]:
        name = self.string()
        (rank,) = self.unpack("I")
        self.limit(rank, MAX_RANK, f"axes for the tensor {name!r:.80}")
        *sizes, type_number, offset = self.unpack(f"{rank}QIQ")
        shape = tuple(reversed(sizes)) or (1,)  # the file lists the fastest axis first
        block_type = TYPES.get(type_number) or BlockType(f"number {type_number}", 1, 0)
        if shape[-1] % block_type.block_values:
            raise damaged(
                self._file.path,
                f"the tensor {name!r:.80} has rows of {shape[-1]} values, "
                f"but {block_type.name} comes in blocks of {block_type.block_values}",
            )
        return name, shape, block_type, offset

    def _array(self, key: str, depth: int) -> Any:
        self.limit(depth, MAX_NESTING, f"levels of arrays in {key!r:.80}")
        kind, count = self.unpack("IQ")
        if kind in (STRING, ARRAY):
            self._items[kind] += count
            self.limit(self._items[STRING], MAX_STRINGS, "strings in its metadata's arrays")
            self.limit(self._items[ARRAY], MAX_INNER_ARRAYS, "arrays within arrays")
            return self._strings(count) if kind == STRING else [self._array(key, depth + 1) for _ in range(count)]
        dtype = np.dtype(self._scalar_layout(kind, key))
        start = self._advance(count * dtype.itemsize)
        return np.frombuffer(self._data, dtype, count, start).copy()

    def _scalar_layout(self, kind: int, key: str) -> str:
        if kind not in SCALARS:
            raise damaged(self._file.path, f"the key {key!r:.80} has the unknown value type {kind}")
        return SCALARS[kind]

    def _strings(self, count: int) -> list[str]:
        """Each is a 64-bit length and UTF-8. This loop is most of a header's cost, so it calls no method of ours."""
        strings = []
        data, end, length_at = self._data, self.position, struct.Struct("<Q").unpack_from
        for _ in range(count):
            start = end + 8
            if start > len(data):
                data = self._load(start)
            end = start + length_at(data, end)[0]
            if end > len(data):
                data = self._load(end)
            strings.append(data[start:end].decode("utf-8", "surrogateescape"))
        self.position = end
        return strings

    def _advance(self, size: int) -> int:
        start = self.position
        self.position += size
        if self.position > len(self._data):
            self._load(self.position)
        return start

    def _load(self, end: int) -> bytes:
        self.limit(end, MAX_HEADER_BYTES, "bytes of header")
        if end > self._file.size:
            raise WoodstarError(
                f"{self._file.path} is cut short: it ends inside its header, after {self._file.size:,} bytes. "
                "Download it again."
            )
        loaded = len(self._data)
        wanted = min(max(end, 2 * loaded, 1 << 18), self._file.size, MAX_HEADER_BYTES)
        self._data += self._file.read(loaded, wanted - loaded).tobytes()
        return self._data
