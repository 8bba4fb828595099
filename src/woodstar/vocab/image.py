"""Writes the vocabulary image. docs/text.md gives the format, and native/vocab/image.h the same constants."""

import re
import struct
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.runtime import _native
from woodstar.vocab import regex, tables, unicode
from woodstar.vocab.automaton import Alphabet, compile_pattern
from woodstar.vocab.definition import (
    AddedToken,
    Behavior,
    Decoder,
    Definition,
    Nfc,
    Prepend,
    Replace,
    Rewrite,
    Split,
    Stage,
)
from woodstar.vocab.spelling import BYTE_LETTERS, token_key, utf8

MAX_TOKENS = 2**tables.ID_BITS - 1
MAX_MERGES = 2 ** (64 - 2 * tables.ID_BITS) - 1
MAX_TOKEN_BYTES = 4096
MAX_ADDED_BYTES = 1_000_000
MAX_STAGES = 32
MAX_IMAGE_BYTES = 2**31

_SPECIAL, _VERBATIM, _ADDED_ONLY = 1, 2, 4
_ADDED, _NFC, _PREPEND, _REPLACE, _SPLIT = range(5)
_WORD, _SPACE = 0x100, 0x200
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")

_Step = tuple[int, int, bytes]  # kind, mode, data


def write_image(definition: Definition) -> bytes:
    """Errors are clauses, for the importer to put after the file's name."""
    _limit(len(definition.tokens), MAX_TOKENS, "tokens")
    _limit(len(definition.merges), MAX_MERGES, "merges")
    _limit(len(definition.normalizer) + len(definition.splitter), MAX_STAGES - 3, "normalizing and splitting steps")
    if not definition.tokens:
        raise WoodstarError("it has no tokens")
    definition = replace(definition, splitter=[*definition.splitter, *_harmless_splits(definition)])
    alphabet = Alphabet(stage.pattern for stage in definition.splitter if isinstance(stage, Split))
    sections, token_homes = _token_sections(definition)
    sections["PAIR"], sections["JOIN"], merge_homes = tables.merge_table(definition.merges)
    sections |= _stage_sections(definition, alphabet)
    for tag, ids in (("PREF", definition.prefix), ("SUFF", definition.suffix), ("ENDS", definition.all_ends())):
        sections[tag] = _ids(ids)
    unknown = -1 if definition.unknown is None else definition.unknown
    settings = len(definition.tokens), _options(definition), len(alphabet.classes), unknown, token_homes, merge_homes
    return _container({"CONF": struct.pack("<IIIiII", *settings), **sections})


def _harmless_splits(definition: Definition) -> list[Split]:
    """SentencePiece merges a whole text as one piece. Where no merge can cross into a word, each word can go alone.

    The ids are the same, and the heap stays small. A dropped character could join two runs of spaces.
    """
    drops_characters = definition.unknown is None
    if definition.byte_level or definition.ignore_merges or drops_characters or "▁" not in definition.pieces:
        return []
    crosses = any("▁" in piece.lstrip("▁") for piece in definition.pieces)
    return [] if crosses else [Split(regex.parse("▁+"), Behavior.WITH_NEXT)]


def _limit(count: int, most: int, things: str) -> None:
    if count > most:
        raise WoodstarError(f"it has {count:,} {things}, and the limit is {most:,}")


def _ids(ids: Iterable[int]) -> bytes:
    return np.fromiter(ids, "<i4").tobytes()


def _bits(*flags: bool) -> int:
    return sum(flag << position for position, flag in enumerate(flags))


def _options(definition: Definition) -> int:
    return _bits(
        definition.byte_level,
        definition.byte_fallback and not definition.byte_level,
        definition.fuse_unknown,
        definition.ignore_merges,
        definition.decoder.strip_space,
        definition.decoder.strip_first_token,
    )


def _token_text(token: str, decoder: Decoder) -> bytes:
    for replacement in decoder.replacements:
        token = _rewritten(token, replacement)
    if decoder.byte_tokens and (match := _BYTE_TOKEN.fullmatch(token)):
        return bytes.fromhex(match[1])
    return token_key(decoder.separator + token, decoder.byte_letters)[0]


def _is_meant_as_typed(added_token: str, is_piece: bool) -> bool:
    """An added 'ü' also spells the byte 0xFC, which the reference decodes to U+FFFD: 'Führer' would lose a letter."""
    key, _ = token_key(added_token, byte_level=True)
    if is_piece:  # BPE may need it as part of a character, unless UTF-8 never has its bytes
        return any(byte in (0xC0, 0xC1) or byte > 0xF4 for byte in key)
    return key.decode(errors="ignore").encode() != key


def _token_sections(definition: Definition) -> tuple[dict[str, bytes], int]:
    keys, verbatim = zip(*(token_key(token, definition.byte_level) for token in definition.tokens), strict=True)
    if definition.byte_level and definition.decoder == Decoder(byte_letters=True):
        texts = list(keys)
    else:
        texts = [_token_text(token, definition.decoder) for token in definition.tokens]
    for token in definition.added.values():
        if definition.decoder.byte_letters and _is_meant_as_typed(token.content, token.content in definition.pieces):
            texts[token.id] = token.content.encode()
    for id in definition.silent:
        texts[id] = b""
    _limit(max(map(len, (*keys, *texts))), MAX_TOKEN_BYTES, "bytes in one token")

    flags = np.array(verbatim, np.uint8) * _VERBATIM | _ADDED_ONLY
    flags[list(definition.pieces.values())] ^= _ADDED_ONLY
    flags[[token.id for token in definition.added.values() if token.special]] |= _SPECIAL
    findable = definition.pieces | {content: token.id for content, token in definition.added.items()}
    slots, homes = tables.token_table(keys, list(findable.values()))
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    byte_ids = [definition.pieces.get(token, -1) for token in (BYTE_LETTERS if definition.byte_level else byte_tokens)]
    if definition.byte_level and definition.byte_fallback and -1 in byte_ids and findable.keys() & byte_tokens:
        raise WoodstarError("it uses byte_fallback for bytes that ByteLevel lacks, which Woodstar does not support")
    return {
        "KOFF": tables.string_offsets(keys),
        "KEYS": b"".join(keys),
        "TOFF": tables.string_offsets(texts),
        "TEXT": b"".join(texts),
        "FLAG": flags.tobytes(),
        "FIND": slots,
        "BYTE": _ids(byte_ids),
    }, homes


def _rewritten(text: str, stage: Rewrite) -> str:
    match stage:
        case Nfc():
            text = unicodedata.normalize("NFC", text)
        case Prepend(prefix):
            text = prefix + text
        case Replace(old, new):
            text = text.replace(old, new)
    _limit(len(text), MAX_TOKEN_BYTES, "characters in one token")
    return text


def _added_steps(tokens: Iterable[AddedToken], normalizer: Sequence[Rewrite]) -> list[_Step]:
    entries: dict[bytes, tuple[int, int]] = {}
    for token in sorted(tokens, key=lambda token: not token.special):
        text = token.content
        for stage in normalizer:
            text = _rewritten(text, stage)
        entries.setdefault(text.encode(), (token.id, _bits(token.lstrip, token.rstrip, token.single_word)))
    _limit(sum(map(len, entries)), MAX_ADDED_BYTES, "bytes of added tokens")
    return [(_ADDED, 0, tables.trie(entries))] if entries else []


def _step(stage: Stage, alphabet: Alphabet) -> _Step:
    match stage:
        case Nfc():
            return _NFC, 0, b""
        case Prepend(text, when):
            return _PREPEND, when, utf8(text, "A prefix")
        case Replace(old, new):
            return _REPLACE, len(utf8(old, "A pattern")), utf8(old + new, "A replacement")
        case Split(pattern, behavior, invert, on_bytes):
            moves = compile_pattern(pattern, alphabet)
            return _SPLIT, behavior | _bits(invert, on_bytes) << 3, moves.astype("<u2").tobytes()


def _stage_sections(definition: Definition, alphabet: Alphabet) -> dict[str, bytes]:
    added = definition.added.values()
    steps = [
        *_added_steps((token for token in added if not token.normalized), ()),
        *(_step(stage, alphabet) for stage in definition.normalizer),
        *_added_steps((token for token in added if token.normalized), definition.normalizer),
        *(_step(stage, alphabet) for stage in definition.splitter),
    ]
    entries, data = b"", b""
    for kind, mode, payload in steps:
        entries += struct.pack("<IIII", kind, mode, len(data), len(payload))
        data += _padded(payload)

    traits = alphabet.class_of_points()
    if any(token.single_word for token in added):
        traits[unicode.members(unicode.named_set("single_word"))] |= _WORD
    traits[unicode.members(unicode.named_set("strip"))] |= _SPACE
    return {
        "STEP": entries,
        "DATA": data,
        "CHAR": tables.point_map(traits),
        "CHRB": traits[list(map(ord, BYTE_LETTERS))].astype("<u2").tobytes(),
        **(tables.nfc_sections() if Nfc() in definition.normalizer else {}),
    }


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def _container(sections: dict[str, bytes]) -> bytes:
    """Sections with the same bytes share them: a byte-level token's key is also its text."""
    unsummed = struct.Struct("<8sIIQ")
    directory = struct.pack("<II", len(sections), 0)
    size = unsummed.size + len(_padded(directory + bytes(12 * len(sections))))
    offsets: dict[bytes, int] = {}
    for tag, data in sections.items():
        if data not in offsets:
            offsets[data] = size
            size += len(_padded(data))
        _limit(size, MAX_IMAGE_BYTES, "bytes of tables")
        directory += struct.pack("<4sII", tag.encode(), offsets[data], len(data))
    body = b"".join(map(_padded, (directory, *offsets)))
    return unsummed.pack(_native.vocab.MAGIC, _native.vocab.VERSION, size, _native.vocab.hash_bytes(body)) + body
