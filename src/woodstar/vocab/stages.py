"""Compiles the steps from text to words into the stages of an image. native/vocab/image.h describes each kind."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from woodstar.runtime import _native
from woodstar.vocab import character_maps, shortcuts, tables, unicode
from woodstar.vocab.automaton import Alphabet, compile_pattern, ignored_bytes
from woodstar.vocab.container import Heap, bits, limit
from woodstar.vocab.definition import (
    AddedToken,
    Definition,
    MapCharacters,
    NormalForm,
    Precompiled,
    Prepend,
    Replace,
    Split,
    Stage,
    Strip,
    When,
)
from woodstar.vocab.spelling import BYTE_LETTERS, utf8

MAX_STAGES = 32
MAX_ADDED_BYTES = 1_000_000

_PREPEND, _REPLACE, _STRIP, _MAP, _FORM, _PRECOMPILED, _ADDED, _SPLIT = range(8)
_SPLIT_WORDS = 32
_WORD, _SPACE = 0x100, 0x200


@dataclass(frozen=True)
class _Step:
    kind: int
    mode: int = 0
    ascii: bytes = b""
    moves: bytes = b""
    map: bytes = b""
    table: bytes = b""
    text: bytes = b""


class Stages:
    def __init__(self, definition: Definition) -> None:
        limit(len(definition.normalizer) + len(definition.splitter), MAX_STAGES - 3, "normalizing and splitting steps")
        self.definition = definition
        self.splitter = [*definition.splitter, *shortcuts.word_splits(definition)]
        everything = [*definition.normalizer, *self.splitter]
        patterns = [stage.pattern for stage in everything if isinstance(stage, Split | Replace)]
        if not definition.as_sentencepiece and any(isinstance(stage, Precompiled) for stage in everything):
            patterns.append(character_maps.graphemes())
        self.alphabet = Alphabet(patterns)
        self.classes = self.alphabet.class_of_points()
        self.normalizing = [self._step(stage) for stage in definition.normalizer]

    def normalizer_sections(self) -> dict[str, bytes]:
        """Those of an image that only normalizes."""
        traits = self.classes.copy()
        if any(token.single_word for token in self.definition.added.values()):
            traits[unicode.members(unicode.named_set("single_word"))] |= _WORD
        traits[unicode.members(unicode.named_set("strip"))] |= _SPACE
        return {
            "CHAR": tables.point_map(traits),
            "CHRB": traits[list(map(ord, BYTE_LETTERS))].astype("<u2").tobytes(),
            **_stored(self.normalizing),
        }

    def added_spellings(self, normalizer: _native.vocab.Image) -> dict[int, str]:
        """By id, what each added token matches, and so also what it decodes from."""

        def normalized(text: str) -> str:
            pieces = normalizer.pieces(text.encode(), False, len(self.normalizing))
            return b"".join(piece for piece in pieces if isinstance(piece, bytes)).decode(errors="replace")

        added = self.definition.added.values()
        return {token.id: normalized(token.content) if token.normalized else token.content for token in added}

    def sections(self, spellings: Mapping[int, str]) -> tuple[dict[str, bytes], list[str]]:
        """Those that change for the whole image, and the names of its stages."""
        added = sorted(self.definition.added.values(), key=lambda token: not token.special)
        early = _added_steps((token.content.encode(), token) for token in added if not token.normalized)
        late = _added_steps((spellings[token.id].encode(), token) for token in added if token.normalized)
        splitting = [self._step(stage) for stage in self.splitter]
        if (index := _word_stage(self.splitter)) is not None:
            splitting[index] = replace(splitting[index], mode=splitting[index].mode | _SPLIT_WORDS)
        names = [
            *["Added tokens"] * len(early),
            *(stage.name for stage in self.definition.normalizer),
            *["Added tokens"] * len(late),
            *(stage.name for stage in self.splitter),
        ]
        return _stored([*early, *self.normalizing, *late, *splitting]), names

    def _step(self, stage: Stage) -> _Step:
        closer_look = character_maps.ascii_table([False] * 128)
        match stage:
            case Prepend(text, when):
                return _Step(_PREPEND, when, closer_look, text=utf8(text, "A prefix"))
            case Replace(pattern, new, anchored):
                moves = compile_pattern(pattern, self.alphabet)
                ascii = closer_look if anchored else character_maps.ascii_table(ignored_bytes(moves, self.classes))
                return _Step(_REPLACE, anchored, ascii, moves.tobytes(), text=utf8(new, "A replacement"))
            case Strip(left, right):
                spaces = unicode.members(unicode.named_set("strip"))
                return _Step(_STRIP, bits(left, right), character_maps.ascii_table(~spaces[:128]))
            case MapCharacters():
                ascii, offsets, records = character_maps.map_tables(stage)
                return _Step(_MAP, 0, ascii, map=offsets, text=records)
            case NormalForm():
                offsets, records, compositions = character_maps.form_tables(stage)
                return _Step(_FORM, 0, bytes(range(128)), map=offsets, table=compositions, text=records)
            case Precompiled(data):
                ascii, units, strings = character_maps.precompiled_tables(data)
                if self.definition.as_sentencepiece:
                    return _Step(_PRECOMPILED, 0, ascii, table=units, text=strings)
                moves = compile_pattern(character_maps.graphemes(), self.alphabet)
                return _Step(_PRECOMPILED, 0, ascii, moves.tobytes(), table=units, text=strings)
            case Split(pattern, behavior, invert, on_bytes):
                moves = compile_pattern(pattern, self.alphabet)
                return _Step(_SPLIT, behavior | bits(invert, on_bytes) << 3, moves=moves.tobytes())


def _word_stage(splitter: Sequence[Stage]) -> int | None:
    """The split whose parts the memo keeps: the last of the first run, once no stage asks where a piece lies."""
    found = None
    for index, stage in enumerate(splitter):
        if isinstance(stage, Prepend) and stage.when == When.MISSING_AT_START:
            found = None
        elif isinstance(stage, Split) and found in (None, index - 1):
            found = index
    return found


def _added_steps(spelled: Iterable[tuple[bytes, AddedToken]]) -> list[_Step]:
    entries: dict[bytes, tuple[int, int]] = {}
    for text, token in spelled:
        if text:
            entries.setdefault(text, (token.id, bits(token.lstrip, token.rstrip, token.single_word)))
    if not entries:
        return []
    limit(sum(map(len, entries)), MAX_ADDED_BYTES, "bytes of added tokens")
    firsts = sorted({text[0] for text in entries})
    flags = bytes(firsts) if len(firsts) == 1 else np.isin(np.arange(256), firsts).tobytes()
    return [_Step(_ADDED, max(map(len, entries)), table=tables.trie(entries), text=flags)]


def _stored(steps: Iterable[_Step]) -> dict[str, bytes]:
    entries, data = b"", Heap()
    for step in steps:
        entries += struct.pack("<II", step.kind, step.mode)
        for part in step.ascii, step.moves, step.map, step.table, step.text:
            entries += struct.pack("<II", data.add(part), len(part))
    return {"STEP": entries, "DATA": data.to_bytes()}
