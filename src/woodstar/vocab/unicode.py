"""Unicode as the reference tokenizer sees it. tests/vocab/make_unicode_tables.py writes the data.

A set of characters is an int, with one bit for each code point.
"""

import json
from functools import cache, reduce
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

POINTS = 0x110000
EVERYTHING = (1 << POINTS) - 1
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul")


@cache
def tables() -> dict[str, Any]:
    found: dict[str, Any] = json.loads(Path(__file__).with_name("unicode.json").read_bytes())
    return found


def span(first: int, last: int) -> int:
    return ((1 << (last - first + 1)) - 1) << first


def members(characters: int) -> NDArray[np.bool_]:
    """The set as [POINTS] flags."""
    packed = np.frombuffer(characters.to_bytes(POINTS // 8, "little"), np.uint8)
    return np.unpackbits(packed, bitorder="little").view(np.bool_)


def set_of(flags: NDArray[np.bool_]) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


@cache
def named_set(name: str) -> int:
    lengths = tables()[name]  # of the runs outside and inside the set, by turns
    return set_of(np.repeat(np.arange(len(lengths)) % 2 == 1, lengths))


def strings(name: str) -> dict[int, str]:
    """What code points become, under decompositions, compatible or lowercase."""
    return {point: "".join(map(chr, parts)) for point, *parts in tables()[name]}


def property_set(name: str) -> int | None:
    r"""What \p{name} matches, for a general category or one of a few scripts."""
    if name in _SCRIPTS:
        return named_set(name)
    categories = [key for key in tables() if len(key) == 2 and key[0].isupper() and name in (key, key[0])]
    return reduce(or_, map(named_set, categories)) if categories else None


def in_any_case(character: str) -> int:
    """What an ASCII character matches when case is ignored."""
    return sum(1 << ord(variant) for variant in tables()["cases"].get(character.lower(), character))
