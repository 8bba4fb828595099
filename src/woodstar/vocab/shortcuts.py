"""Places where BPE can cut a text before it merges, and still give the same ids."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from woodstar.vocab import unicode
from woodstar.vocab.definition import Definition, Model, Split
from woodstar.vocab.regex import Chain, Characters, Choice, Lookahead, Repeat
from woodstar.vocab.spelling import BYTE_LETTERS

_SPACE = "▁"


def crossings(definition: Definition, keys: Sequence[bytes], merges: NDArray[np.int64]) -> bytes:
    """[second byte, first byte] bits: whether a token may join the two. Nothing, if bytes do not tell."""
    lacking = np.array([letter not in definition.pieces for letter in BYTE_LETTERS])
    merges_unknown = definition.unknown is not None and lacking.any()
    if not definition.byte_level or definition.continuation or definition.ending or merges_unknown:
        return b""
    firsts, lasts = (np.array([key[end] if key else 0 for key in keys]) for end in (0, -1))
    joined = lacking | lacking[:, None]  # a byte that is dropped lets its neighbours meet
    joined[firsts[merges[:, 1]], lasts[merges[:, 0]]] = True
    if definition.ignore_merges:  # which also finds tokens that no merge makes
        data = np.frombuffer(b"".join(keys), np.uint8)
        inside = np.delete(np.arange(len(data) + 1), np.cumsum([0, *map(len, keys)]))
        joined[data[inside], data[inside - 1]] = True
    return np.packbits(joined, bitorder="little").tobytes()


def word_splits(definition: Definition) -> list[Split]:
    """SentencePiece merges a whole text as one piece. Words are short, so the memo can keep them.

    A word ends before a character that never merges with what precedes it, and before a space, unless the character
    before that is one that merges with spaces.
    """
    tokens, pieces = definition.tokens, definition.pieces
    is_plain = not (definition.byte_level or definition.ignore_merges or definition.continuation or definition.ending)
    if definition.model != Model.BPE or not is_plain or _SPACE not in pieces:
        return []
    joints = {(tokens[left][-1:], tokens[right][:1]) for left, right, _, _ in definition.merges}
    # Without an unknown token a character may be dropped, and any token may stand in for one.
    stand_ins = {definition.unknown, *(id for token, id in pieces.items() if token.startswith("<0x"))}
    is_hidden = definition.unknown is None or any(left in stand_ins for left, *_ in definition.merges)
    if is_hidden:
        return []
    loners = _characters({token for token in pieces if len(token) == 1} - {second for _, second in joints})
    sticky = _characters(first for first, second in joints if second == _SPACE)
    anything, others = Characters(unicode.EVERYTHING), unicode.EVERYTHING ^ loners
    goes_on = (
        Chain((Characters(sticky), Lookahead(others))),
        Chain((anything, Lookahead(others & ~_characters(_SPACE)))),
    )
    return [Split(Chain((Repeat(Choice(goes_on), 0, None), anything)), name="Words")]


def _characters(characters: Iterable[str]) -> int:
    flags = np.zeros(unicode.POINTS, np.bool_)
    flags[[ord(character) for character in characters if character]] = True
    return unicode.set_of(flags)
