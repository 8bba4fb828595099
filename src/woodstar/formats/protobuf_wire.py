"""Parses a protobuf file while leaving its large tensors where they lie.

The protobuf library copies every field that it parses. So the wire format is scanned first, and each large payload is
cut out and replaced by a note of its place in the file. The scan enters only messages large enough to hold one.
"""

import struct
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from woodstar.formats.source_file import SourceFile, damaged, foreign, require_at_most, unreadable
from woodstar.formats.wire_fields import DELIMITED, MAX_FIELD_NUMBER, Buffer, WireError, fields
from woodstar.runtime.mapped_file import map_file

# A payload of more bytes than this stays in the file.
LARGE_BYTES = 1024
# The protobuf library's own limits.
MAX_DEPTH = 100
MAX_BYTES = 2**31 - 1

# No schema here uses it.
_NOTE_FIELD = MAX_FIELD_NUMBER
_NOTE = struct.Struct("<QQI")

M = TypeVar("M", bound=Message)


class Payload(NamedTuple):
    """Where the field with this name lies in the file. It is not aligned."""

    offset: int
    size: int
    field: str


def read_message(path: Path, message_type: type[M], *, payloads: Collection[str], kind: str) -> M:
    """Parse a file, apart from the large values of `payloads`, which `payload_of` locates.

    A payload is the full name of a field of bytes or of packed fixed-width numbers, such as
    "onnx.TensorProto.raw_data". `kind` names the format in errors.
    """
    file = SourceFile(path)
    start = file.start(16)
    if not start or start.startswith(b"version https://"):
        raise foreign(file, kind)
    require_at_most(path, file.size, MAX_BYTES, "bytes")
    try:
        with path.open("rb") as stream:
            data = map_file(stream)
        return message_type.FromString(_without_payloads(data, 0, len(data), message_type.DESCRIPTOR, payloads))
    except (DecodeError, WireError) as error:
        raise damaged(path, f"it is cut short, or is no {kind} file ({error})") from None
    except OSError as error:
        raise unreadable(path, error) from None


def payload_of(message: Message) -> Payload | None:
    """The payload that `read_message` left out of this message, if any.

    A file can forge the note, so compare the size with what the tensor needs and with the file's own.
    """
    unknown = UnknownFieldSet(message)
    for field in (unknown[index] for index in range(len(unknown))):
        if field.field_number == _NOTE_FIELD and field.wire_type == DELIMITED and len(field.data) == _NOTE.size:
            offset, size, number = _NOTE.unpack(field.data)
            if declared := message.DESCRIPTOR.fields_by_number.get(number):
                return Payload(offset, size, declared.name)
    return None


def _without_payloads(
    data: Buffer, start: int, end: int, descriptor: Any, payloads: Collection[str], depth: int = 0
) -> bytes:
    if depth > MAX_DEPTH:
        raise WireError(f"messages nest more than {MAX_DEPTH} deep")
    declared = descriptor.fields_by_number
    numbers = {number for number, field in declared.items() if field.full_name in payloads}
    large, count = [], 0
    for field in fields(data, start, end):
        count += field.number in numbers
        if field.end - field.value > LARGE_BYTES and field.number in declared:
            large.append(field)
    pieces: list[bytes] = []
    copied = start
    for field in large:
        size = field.end - field.value
        if count == 1 and field.number in numbers:  # one in several pieces has no one place
            replacement = _delimited(_NOTE_FIELD, _NOTE.pack(field.value, size, field.number))
        elif inner := declared[field.number].message_type:
            lean = _without_payloads(data, field.value, field.end, inner, payloads, depth + 1)
            replacement = _delimited(field.number, lean)
        else:
            continue
        pieces += data[copied : field.start], replacement
        copied = field.end
    return b"".join([*pieces, data[copied:end]])


def _delimited(number: int, value: bytes) -> bytes:
    return _varint(number << 3 | DELIMITED) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
