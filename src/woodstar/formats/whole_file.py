"""Writing a file so that no reader ever sees a part of it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from woodstar.formats.blocks import Bytes

HUGE_PAGE = 2 << 20


def write_whole(path: Path, data: bytes | memoryview, *, staging: Path | None = None) -> None:
    with writing_whole(path, staging=staging) as file:
        file.write(data)


@contextmanager
def writing_whole(path: Path, *, staging: Path | None = None) -> Iterator[BinaryIO]:
    """The bytes wait in the folder `staging`, or else beside `path`."""
    part = (staging or path.parent) / f".woodstar-{os.urandom(8).hex()}.incomplete"
    try:
        with part.open("xb") as file:
            yield file
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def in_huge_pages(pieces: Iterable[tuple[int, "Bytes"]]) -> Iterator[bytearray]:
    """Pieces at rising offsets, with zeros between them, as runs of whole huge pages and a rest.

    The page cache keeps a file in huge pages, and so maps it in them, only if it was written in whole ones.
    """
    pending, end = bytearray(), 0
    for offset, piece in pieces:
        pending += bytes(offset - end)
        pending += piece.data
        end = offset + len(piece)
        if whole := len(pending) // HUGE_PAGE * HUGE_PAGE:
            yield pending[:whole]
            del pending[:whole]
    yield pending
