"""An image as a list of tagged sections under a checksum. docs/vocab-image.md gives the format."""

import struct
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.runtime import _native

MAX_IMAGE_BYTES = 2**31

_UNSUMMED = struct.Struct("<8sIIQ")
_COUNT = struct.Struct("<II")
_ENTRY = struct.Struct("<4sII")


def limit(count: int, most: int, things: str) -> None:
    """As all errors in building an image, a clause for the importer to put after the file's name."""
    if count > most:
        raise WoodstarError(f"it has {count:,} {things}, and the limit is {most:,}")


def packed_ids(ids: Iterable[int]) -> bytes:
    return np.fromiter(ids, "<i4").tobytes()


def bits(*flags: bool) -> int:
    return sum(flag << position for position, flag in enumerate(flags))


class Heap:
    """Strings of bytes, each aligned to 8. Equal ones are stored once: a byte-level token's key is also its text."""

    def __init__(self, start: int = 0) -> None:
        self.end = start
        self._offsets: dict[bytes, int] = {}

    def add(self, data: bytes) -> int:
        if data not in self._offsets:
            self._offsets[data] = self.end
            self.end += len(data) + -len(data) % 8
            limit(self.end, MAX_IMAGE_BYTES, "bytes of tables")
        return self._offsets[data]

    def to_bytes(self) -> bytes:
        return b"".join(map(_padded, self._offsets))


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def join_sections(sections: Mapping[str, bytes]) -> bytes:
    heap = Heap(_UNSUMMED.size + len(_padded(bytes(_COUNT.size + _ENTRY.size * len(sections)))))
    entries = [_ENTRY.pack(tag.encode(), heap.add(data), len(data)) for tag, data in sections.items()]
    body = _padded(b"".join([_COUNT.pack(len(sections), 0), *entries])) + heap.to_bytes()
    return _UNSUMMED.pack(_native.vocab.MAGIC, _native.vocab.VERSION, heap.end, _native.vocab.hash_bytes(body)) + body


def read_sections(image: NDArray[np.uint8]) -> dict[str, memoryview]:
    """Of an image that has been opened."""
    data = image.data
    count, _ = _COUNT.unpack_from(data, _UNSUMMED.size)
    entries = _ENTRY.iter_unpack(data[_UNSUMMED.size + _COUNT.size :][: _ENTRY.size * count])
    return {tag.decode("latin-1"): data[offset : offset + size] for tag, offset, size in entries}
