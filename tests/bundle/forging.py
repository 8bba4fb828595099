"""Edits a bundle by what docs/bundle-format.md says of it, and mends its checksum."""

import struct

import numpy as np

from woodstar.runtime import _native


def sections_of(data):
    (count,) = struct.unpack_from("<Q", data, 64)
    table = struct.iter_unpack("<8sQQ", data[72 : 72 + 24 * count])
    return {name.rstrip(b"\0").decode(): (offset, size) for name, offset, size in table}


def forged(data, section, at, new):
    """`section` is None for the header."""
    data = bytearray(data)
    (head_size,) = struct.unpack_from("<Q", data, 32)
    start = at + (sections_of(data)[section][0] if section else 0)
    data[start : start + len(new)] = new
    struct.pack_into("<Q", data, 16, _native.checksum(0, np.frombuffer(bytes(data[24:head_size]), np.uint8)))
    return bytes(data)


def with_older_plan(data):
    return forged(data, "plan", 8, struct.pack("<q", 2))
