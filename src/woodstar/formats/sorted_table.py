"""Reads the table of keys and values that indexes a TensorFlow checkpoint. Its layout is LevelDB's.

A footer locates an index block, whose values locate the data blocks. A block is its entries, the offsets of its restart
points and their count; a compression byte and a checksum follow it. An entry's key starts with part of the one before.
"""

from collections.abc import Iterator
from pathlib import Path

from woodstar.formats.checksums import masked_crc
from woodstar.formats.source_file import SourceFile, damaged, foreign, require_at_most
from woodstar.formats.wire_fields import WireError, read_varint

MAX_BYTES = 64 << 20  # of the file, and of its keys once they are written out
MAX_ENTRIES = 1 << 18
MAX_KEY_BYTES = 4096

_FOOTER_BYTES = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")


def read_table(path: Path) -> dict[bytes, bytes]:
    file = SourceFile(path)
    data = file.whole(MAX_BYTES)
    if len(data) < _FOOTER_BYTES or not data.endswith(_MAGIC):
        raise foreign(file, "whole TensorFlow index")
    try:
        table, key_bytes = {}, 0
        for count, (key, value) in enumerate(_all_entries(data), 1):
            table[key] = value
            key_bytes += len(key)
            require_at_most(path, count, MAX_ENTRIES, "entries or more")
            require_at_most(path, key_bytes, MAX_BYTES, "bytes of names or more")
    except WireError as error:
        raise damaged(path, str(error)) from None
    return table


def _all_entries(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    _, _, after_metadata = _read_handle(data, len(data) - _FOOTER_BYTES)
    index_offset, index_size, _ = _read_handle(data, after_metadata)
    end = 0
    for _, handle in _entries(data, index_offset, index_size):
        offset, size, _ = _read_handle(handle, 0)
        if offset < end:
            raise WireError("its blocks overlap")
        yield from _entries(data, offset, size)
        end = offset + size


def _read_handle(data: bytes, at: int) -> tuple[int, int, int]:
    """A block's offset and size, and where the two end."""
    offset, at = read_varint(data, at, len(data))
    return offset, *read_varint(data, at, len(data))


def _entries(data: bytes, at: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    end = at + size
    if size < 4 or end + 5 > len(data):
        raise WireError("a block lies outside it")
    if masked_crc([data[at : end + 1]]) != int.from_bytes(data[end + 1 : end + 5], "little"):
        raise WireError("a block's checksum is wrong")
    if data[end]:
        raise WireError("a block is compressed, which TensorFlow never does to an index")
    end -= 4 + 4 * int.from_bytes(data[end - 4 : end], "little")
    if end <= at:
        raise WireError("a block is empty")
    key = b""
    while at < end:
        shared, at = read_varint(data, at, end)
        own, at = read_varint(data, at, end)
        length, at = read_varint(data, at, end)
        if shared > len(key) or shared + own > MAX_KEY_BYTES or at + own + length > end:
            raise WireError("an entry does not fit its block")
        key = key[:shared] + data[at : at + own]
        at += own + length
        yield key, data[at - length : at]
