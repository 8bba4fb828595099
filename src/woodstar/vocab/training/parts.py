"""Cuts a long text into parts whose words are those of the whole."""

import re
from collections.abc import Iterable, Iterator

from woodstar.vocab.spelling import utf8

BLOCK_BYTES = 1 << 20
_TAIL_BYTES = 1 << 16

# A line's end is no place to cut: "\n\n" is a word. Every common rule ends a word before a space, and all of the
# trainer's own do before any whitespace.
_LAST_CUTS = re.compile(r".*\S(?= )", re.DOTALL), re.compile(r".*\S(?=[\t\r\n])", re.DOTALL)


def between_words(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """`blocks` are one text, in whole characters."""
    held = b""
    for block in blocks:
        if len(held) >= BLOCK_BYTES:
            cut = _last_cut(held)
            yield held[:cut]
            held = held[cut:]
        held += block
    yield held


def parts_of(text: str) -> Iterator[bytes]:
    starts = range(0, len(text), BLOCK_BYTES)
    return between_words(utf8(text[at : at + BLOCK_BYTES], "A text to train on") for at in starts)


def _last_cut(text: bytes) -> int:
    tail = text[-_TAIL_BYTES:].decode(errors="ignore")  # it may start within a character
    for pattern in _LAST_CUTS:
        if found := pattern.match(tail):
            return len(text) - len(tail[found.end() :].encode())
    return len(text)
