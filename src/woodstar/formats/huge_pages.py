"""The page cache keeps a file in huge pages, and so maps it in them, only if it was written in whole ones."""

from collections.abc import Iterable, Iterator

from woodstar.formats.blocks import Bytes

HUGE_PAGE = 2 << 20


def in_huge_pages(pieces: Iterable[tuple[int, Bytes]]) -> Iterator[bytearray]:
    """Pieces at rising offsets, with zeros between them, as runs of whole huge pages and a rest."""
    pending, end = bytearray(), 0
    for offset, piece in pieces:
        pending += bytes(offset - end)
        pending += piece.data
        end = offset + len(piece)
        if whole := len(pending) // HUGE_PAGE * HUGE_PAGE:
            yield pending[:whole]
            del pending[:whole]
    yield pending
