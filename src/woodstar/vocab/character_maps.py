"""The tables of the stages that replace characters: maps, Unicode's normal forms, and SentencePiece's own map."""

import struct
from collections.abc import Iterable
from functools import cache

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.vocab import regex, tables, unicode
from woodstar.vocab.definition import MapCharacters, NormalForm
from woodstar.vocab.regex import Chain, Characters, Choice, Node, Repeat

_CHANGES, _PADDED, _JOINS = 1, 2, 4
_CLOSER_LOOK = 0x80
_SYLLABLES, _VOWELS, _TRAILS = range(0xAC00, 0xD7A4), range(0x1161, 0x1176), range(0x11A8, 0x11C3)


def ascii_table(stays: Iterable[bool | np.bool_]) -> bytes:
    return bytes(byte if same else _CLOSER_LOOK for byte, same in enumerate(stays))


class _Records:
    """A record for each code point, at an offset of 16 bits. The first is that of a character that stays."""

    def __init__(self) -> None:
        self.offsets = np.zeros(unicode.POINTS, np.uint16)
        self.data = bytearray(3)
        self._known = {bytes(3): 0}

    def add(self, flags: int, text: str = "", combining_class: int = 0) -> int:
        record = bytes([flags, combining_class, len(text.encode())]) + text.encode()
        if record not in self._known:
            self._known[record] = len(self.data)
            self.data += record
        return self._known[record]


def map_tables(stage: MapCharacters) -> tuple[bytes, bytes, bytes]:
    """The table for ASCII, each point's record, and the records."""
    records = _Records()
    for point, text in stage.replaced.items():
        records.offsets[point] = records.add(_CHANGES, text)
    records.offsets[unicode.members(stage.padded)] = records.add(_PADDED)
    records.offsets[unicode.members(stage.blanked)] = records.add(_CHANGES, " ")
    records.offsets[unicode.members(stage.deleted)] = records.add(_CHANGES)
    ascii = bytearray(range(128))
    for byte in np.flatnonzero(records.offsets[:128]):
        flags, _, size, first = (records.data + b"\0")[records.offsets[byte] :][:4]
        ascii[byte] = first if (flags, size) == (_CHANGES, 1) else _CLOSER_LOOK
    return bytes(ascii), tables.point_map(records.offsets), bytes(records.data)


def form_tables(stage: NormalForm) -> tuple[bytes, bytes, bytes]:
    """Each point's record, the records, and the compositions if the form has any."""
    data = unicode.tables()
    compatible = unicode.strings("compatible") if stage.compatible else {}
    parts = unicode.strings("decompositions") | compatible
    classes = {mark: order for order, marks in enumerate(data["marks"], 1) for mark in marks}
    compositions = data["compositions"] if stage.composed else []
    stable = {composed for _, _, composed in compositions} - compatible.keys()
    joiners = {*classes, *(second for _, second, _ in compositions), *([*_VOWELS, *_TRAILS] * stage.composed)}

    records = _Records()
    for point in sorted({*parts, *joiners}):
        text = parts.get(point, "")
        flags = _CHANGES * (point in parts and point not in stable) | _JOINS * (
            ord(text[0] if text else chr(point)) in joiners
        )
        records.offsets[point] = records.add(flags, text, classes.get(point, 0))
    if not stage.composed:
        records.offsets[_SYLLABLES] = records.add(_CHANGES)
    return tables.point_map(records.offsets), bytes(records.data), np.array(compositions, "<u4").tobytes()


def precompiled_tables(data: bytes) -> tuple[bytes, bytes, bytes]:
    """The table for ASCII, the trie's units, and the strings. native/vocab/precompiled.c has the layout of a unit."""
    size = int.from_bytes(data[:4], "little")
    if size % 4 or not 0 < size <= len(data) - 4:
        raise WoodstarError("its precompiled character map is damaged")
    units = struct.unpack_from(f"<{size // 4}I", data, 4)

    def child(index: int, byte: int) -> int | None:
        index ^= units[index] >> 10 << (units[index] >> 6 & 8) ^ byte
        return index if byte and index < len(units) and units[index] & 0x800000FF == byte else None

    def stays_before_ascii(byte: int) -> bool:
        node = child(0, byte)
        is_key = node is not None and (units[node] & 0x100 or any(child(node, second) for second in range(128)))
        return not is_key and byte != ord("\r")  # which makes one grapheme with a line feed

    return ascii_table(map(stays_before_ascii, range(128))), data[4 : 4 + size], data[4 + size :]


@cache
def graphemes() -> Node:
    """An extended grapheme cluster, as in UAX #29. Flags are left out: no map treats a cluster of theirs apart."""

    def one(name: str) -> Characters:
        return Characters(unicode.named_set(f"grapheme_{name}"))

    def any_number(*parts: Node, least: int = 0) -> Repeat:
        return Repeat(Chain(parts), least, None)

    lead, vowel, trail = map(
        regex.parse, [r"[\u1100-\u115f\ua960-\ua97c]", r"[\u1160-\u11a7\ud7b0-\ud7c6]", r"[\u11a8-\u11ff\ud7cb-\ud7fb]"]
    )
    open_syllable = sum(1 << point for point in _SYLLABLES[::28])
    closed_syllable = unicode.span(_SYLLABLES[0], _SYLLABLES[-1]) ^ open_syllable
    middle = Choice(
        (Chain((Choice((vowel, Characters(open_syllable))), any_number(vowel))), Characters(closed_syllable))
    )
    inside = any_number(one("in_conjunct"))
    cores = (
        Chain((any_number(lead), middle, any_number(trail))),
        any_number(lead, least=1),
        any_number(trail, least=1),
        Chain((one("picture"), any_number(any_number(one("extend")), regex.literal("\u200d"), one("picture")))),
        Chain((one("consonant"), any_number(inside, one("linker"), inside, one("consonant")))),
        Characters(unicode.EVERYTHING ^ one("control").set),
    )
    cluster = Chain((any_number(one("prepend")), Choice(cores), any_number(one("trailing"))))
    return Choice((regex.literal("\r\n"), one("control"), cluster))
