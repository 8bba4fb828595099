"""The container of a bundle: a head of named sections, and a body of weights. docs/bundle-format.md describes it."""

import json
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, Self

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import Bytes
from woodstar.formats.bundle_records import LANGUAGE, RANKING, fits
from woodstar.formats.huge_pages import HUGE_PAGE, in_huge_pages, with_gaps_filled
from woodstar.formats.json_file import parse_json_object
from woodstar.formats.source_file import SourceFile, require_at_most
from woodstar.formats.whole_file import writing_whole
from woodstar.progress import Bar
from woodstar.runtime import _native

MAGIC = b"WSBUNDLE"
VERSION = 1
MAX_SECTIONS = 64
MAX_HEAD_BYTES = 1 << 30
PAGE = 4096

_START = struct.Struct("<8sIIQ")  # the magic, the version, the kind, and the checksum of the rest of the head
_SIZES = struct.Struct("<6Q")  # of the file and the head; the body's start, resident bytes and checksum; the sections
_SECTION = struct.Struct("<8sQQ")
_LARGE_BODY = 64 << 20


class Kind(IntEnum):
    LANGUAGE = 1
    RANKING = 2


def bundle_kind(path: Path) -> int | None:
    """None for anything but a bundle, whatever its name."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            magic, _, kind, _ = _START.unpack(file.read(_START.size).ljust(_START.size, b"\0"))
    except OSError:
        return None
    return int(kind) if magic == MAGIC else None


@dataclass(frozen=True)
class Bundle:
    """`checksum` covers the whole file. The body's weights from `resident` on can be paged."""

    file: SourceFile
    kind: int
    checksum: int
    body_start: int
    resident: int
    body_checksum: int
    sections: Mapping[str, Bytes]

    @classmethod
    def open(cls, path: Path) -> Self:
        file = SourceFile(path)
        header = file.read(0, _START.size + _SIZES.size).tobytes()
        _, version, kind, checksum = _START.unpack_from(header)
        if version != VERSION:
            raise WoodstarError(
                f"{path} is a bundle of version {version}, and this Woodstar reads {VERSION}. Upgrade it."
            )
        size, head_size, body_start, resident, body_checksum, count = _SIZES.unpack_from(header, _START.size)
        file.require_size(size)
        table_end = len(header) + count * _SECTION.size
        if (
            count > MAX_SECTIONS
            or not table_end <= head_size <= body_start <= body_start + resident <= size == file.size
        ):
            raise damaged(path, "header")
        require_at_most(path, head_size, MAX_HEAD_BYTES, "bytes of head")
        head = file.read(0, head_size)
        if _native.checksum(0, head[_START.size :]) != checksum or body_start % 64:
            raise damaged(path, "head")
        table = list(_SECTION.iter_unpack(head[len(header) : table_end].tobytes()))
        if any(at + bytes > head_size for _, at, bytes in table):
            raise damaged(path, "list of sections")
        sections = {name.rstrip(b"\0").decode("latin-1"): head[at : at + bytes] for name, at, bytes in table}
        return cls(file, kind, checksum, body_start, resident, body_checksum, sections)

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def body_size(self) -> int:
        return self.file.size - self.body_start

    @contextmanager
    def reading(self) -> Iterator[Any]:
        """Gives the section `record`. A forged one passes the checksum, so a surprise in it is reported as damage."""
        try:
            record = parse_json_object(self.sections["record"].tobytes(), self.path)
            if not fits(record, LANGUAGE if self.kind == Kind.LANGUAGE else RANKING):
                raise ValueError
            yield record
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise damaged(self.path, "record") from None

    def extents(self) -> list[tuple[int, int]]:
        """Each of the plan's weights, as an offset and a size within the body."""
        pairs = [(offset, size) for offset, size in self.sections["weights"].view("<u8").reshape(-1, 2).tolist()]
        if any(offset + size > self.body_size for offset, size in pairs):
            raise damaged(self.path, "list of weights")
        return pairs

    def plan(self) -> bytes:
        from woodstar.runtime.plan_file import is_current  # every warm start imports this module

        plan = self.sections["plan"].tobytes()
        if not is_current(plan):
            raise WoodstarError(
                f"{self.path} was compiled by another release. Migrate it with `woodstar compile OLD -o NEW`."
            )
        return plan

    def read_body(self, offset: int, size: int) -> Iterator[Bytes]:
        return self.file.pieces(self.body_start + offset, size)

    def verify(self) -> None:
        checksum = 0
        with Bar("Verifying", self.body_size) as bar:
            for piece in self.read_body(0, self.body_size):
                checksum = _native.checksum(checksum, piece)
                bar.advance(len(piece))
        if checksum != self.body_checksum:
            raise damaged(self.path, "weights")


def damaged(path: Path, part: str) -> WoodstarError:
    return WoodstarError(f"{path} is damaged in its {part}. Copy or compile it again.")


def words(numbers: Iterable[int]) -> bytes:
    return np.fromiter(numbers, "<u8").tobytes()


def counted(data: bytes) -> bytes:
    """Its size as a word, and then itself, padded to a word."""
    return words([len(data)]) + data + bytes(-len(data) % 8)


def write_bundle(
    path: Path,
    kind: Kind,
    *,
    plan: bytes,
    extents: Sequence[tuple[int, int]],
    record: Mapping[str, Any],
    sections: Mapping[str, bytes],
    body: Iterable[tuple[int, Bytes]],
    resident: int,
) -> None:
    """`body` is pieces, each with its offset, in rising order."""
    listed = words(number for extent in extents for number in extent)
    named = {"plan": plan, "weights": listed, "record": json.dumps(record).encode(), **sections}
    table, contents = b"", bytearray()
    start = _START.size + _SIZES.size + len(named) * _SECTION.size
    for name, data in named.items():
        contents += bytes(-(start + len(contents)) % 64)
        table += _SECTION.pack(name.encode(), start + len(contents), len(data))
        contents += data
    head_size = start + len(contents)
    require_at_most(path, head_size, MAX_HEAD_BYTES, "bytes of head")
    body_start = head_size + -head_size % (HUGE_PAGE if sum(size for _, size in extents) >= _LARGE_BODY else PAGE)
    with writing_whole(path) as file:
        file.write(bytes(body_start))
        checksum = 0
        for piece in in_huge_pages(with_gaps_filled(body)):
            checksum = _native.checksum(checksum, piece)
            file.write(piece.data)
        rest = _SIZES.pack(file.tell(), head_size, body_start, resident, checksum, len(named)) + table + contents
        file.seek(0)
        file.write(_START.pack(MAGIC, VERSION, kind, _native.checksum(0, np.frombuffer(rest, np.uint8))) + rest)
