"""Protobuf's wire format: a message is a run of fields, each a tag and a value. This needs no protobuf library."""

import mmap
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
MAX_FIELD_NUMBER = 2**29 - 1

Buffer: TypeAlias = bytes | mmap.mmap


class WireError(Exception):
    """The bytes are not what they should be."""


class Field(NamedTuple):
    """The tag is at `start`, and the value, after any length, runs from `value` to `end`."""

    number: int
    wire_type: int
    start: int
    value: int
    end: int


def read_varint(data: Buffer, at: int, end: int) -> tuple[int, int]:
    """The number at `at`, and where it ends."""
    value = 0
    for shift in range(0, 70, 7):
        if at >= end:
            break
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & (2**64 - 1), at
    raise WireError(f"a number does not end at byte {at:,}")


def fields(data: Buffer, at: int, end: int) -> Iterator[Field]:
    """The fields of the message between `at` and `end`."""
    while at < end:
        tag, value = read_varint(data, at, end)
        wire_type = tag & 7
        if wire_type == DELIMITED:
            size, value = read_varint(data, value, end)
            stop = value + size
        elif wire_type == VARINT:
            stop = read_varint(data, value, end)[1]
        else:
            stop = value + (8 if wire_type == FIXED64 else 4)
        if wire_type not in (VARINT, FIXED64, DELIMITED, FIXED32) or not 0 < tag >> 3 <= MAX_FIELD_NUMBER:
            raise WireError(f"no field starts at byte {at:,}")
        if stop > end:
            raise WireError(f"a field runs to byte {stop:,} of {end:,}")
        yield Field(tag >> 3, wire_type, at, value, stop)
        at = stop
