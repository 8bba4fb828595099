"""The page cache keeps a file in huge pages, and so maps it in them, only if it was written in whole ones."""

from collections.abc import Iterable, Iterator

import numpy as np

from woodstar.formats.blocks import Bytes

HUGE_PAGE = 2 << 20


def in_huge_pages(pieces: Iterable[bytes | Bytes]) -> Iterator[Bytes]:
    """The same bytes, a huge page at a time, and then the rest."""
    page, filled = np.empty(HUGE_PAGE, np.uint8), 0
    for piece in pieces:
        rest = np.frombuffer(piece, np.uint8) if isinstance(piece, bytes) else piece
        while count := min(len(rest), HUGE_PAGE - filled):
            page[filled : filled + count], rest = rest[:count], rest[count:]
            filled += count
            if filled == HUGE_PAGE:
                yield page
                page, filled = np.empty(HUGE_PAGE, np.uint8), 0
    yield page[:filled]


def with_gaps_filled(pieces: Iterable[tuple[int, Bytes]]) -> Iterator[bytes | Bytes]:
    """Pieces at rising offsets, with zeros between them."""
    end = 0
    for offset, piece in pieces:
        yield from (bytes(offset - end), piece)
        end = offset + len(piece)
