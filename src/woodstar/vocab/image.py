"""Writes the vocabulary image. docs/vocab-image.md gives the format, and native/vocab/image.h the same constants."""

import json
import re
import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.runtime import _native
from woodstar.vocab import shortcuts, tables
from woodstar.vocab.container import bits, join_sections, limit, packed_ids
from woodstar.vocab.definition import Decoder, Definition, Model
from woodstar.vocab.spelling import BYTE_LETTERS, token_key
from woodstar.vocab.stages import Stages

MAX_TOKENS = 2**tables.ID_BITS - 1
MAX_MERGES = 2 ** (64 - 2 * tables.ID_BITS) - 1
MAX_TOKEN_BYTES = 4096
MAX_AFFIX_BYTES = 16
MAX_SURROUNDING = 16
UNKNOWN_PENALTY = 10.0

_SPECIAL, _VERBATIM, _ADDED_ONLY, _WHOLE, _ENDS_WORD, _STARTS_WHOLE, _STARTS_CUT = 1, 2, 4, 8, 16, 32, 64
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def write_image(definition: Definition) -> bytes:
    """Errors are clauses, for the importer to put after the file's name."""
    limit(len(definition.tokens), MAX_TOKENS, "tokens")
    limit(len(definition.merges), MAX_MERGES, "merges")
    limit(max(len(definition.prefix), len(definition.suffix)), MAX_SURROUNDING, "ids to add at one end of a text")
    if not definition.tokens:
        raise WoodstarError("it has no tokens")
    keys, verbatim = zip(*(token_key(token, definition.byte_level) for token in definition.tokens), strict=True)
    flags = np.array([_ADDED_ONLY | _VERBATIM * flag for flag in verbatim], np.uint8)
    flags[list(definition.pieces.values())] ^= _ADDED_ONLY
    flags[[token.id for token in definition.added.values() if token.special]] |= _SPECIAL
    if ending := definition.decoder.ending:
        flags[[token.endswith(ending) for token in definition.tokens]] |= _ENDS_WORD
    is_ours = definition.model == Model.LongestMatch or definition.as_sentencepiece
    if definition.byte_fallback and definition.model != Model.BPE and is_ours:
        flags[[id for id in _byte_ids(definition) if id >= 0]] |= _ADDED_ONLY  # no text spells a fallback
    stages, texts = Stages(definition), _texts(definition, keys)
    sections = {
        "CONF": _settings(definition, flags, len(stages.alphabet.classes), max(map(len, keys))),
        "ROLE": packed_ids(definition.roles()),
        "PREF": packed_ids(definition.prefix),
        "SUFF": packed_ids(definition.suffix),
        "ENDS": packed_ids(definition.all_ends()),
        **_token_sections(definition, keys, flags),
        **_text_sections(texts),
        **_model_sections(definition, keys),
        **stages.normalizer_sections(),
    }

    # The rest takes an encoder to work out, so a draft of the image does that.
    draft = _native.vocab.Image(np.frombuffer(join_sections(sections), np.uint8))
    if definition.model != Model.BPE:
        sections["STEM"] = draft.stems(max(8, sum(map(len, keys)) // 2))
    else:
        flags[list(definition.pieces.values()) if definition.ignore_merges else draft.whole_tokens()] |= _WHOLE
    spellings = stages.added_spellings(draft)
    _decode_added(definition, spellings, texts, flags)
    sections |= {"FLAG": flags.tobytes(), **_text_sections(texts)}
    stage_sections, names = stages.sections(spellings)
    return join_sections(sections | stage_sections | {"PIPE": _description(definition, names)})


def _settings(definition: Definition, flags: NDArray[np.uint8], class_count: int, longest_key: int) -> bytes:
    options = bits(
        definition.byte_level,
        definition.byte_fallback and not definition.byte_level,
        definition.fuse_unknown,
        definition.as_sentencepiece,
        definition.decoder.strip_space,
        definition.decoder.strip_first_token,
        definition.decoder.continuation is not None,
        definition.trim_offsets,
    )
    unknown_score = 0.0
    if definition.model == Model.Unigram:
        counted = (
            score for score, flag in zip(definition.scores, flags.tolist(), strict=False) if not flag & _ADDED_ONLY
        )
        unknown_score = min(counted, default=0) - UNKNOWN_PENALTY
        if definition.as_sentencepiece:
            unknown_score = float(np.float32(unknown_score))
    longest_word = min(max(definition.longest_word, 0), 2**32 - 1)
    counts = len(definition.tokens), options, class_count, definition.model, longest_key, longest_word
    return struct.pack("<6Id", *counts, unknown_score)


def _description(definition: Definition, stage_names: list[str]) -> bytes:
    """What the tables do not tell. The `contents` module reads it."""
    options = "continuation", "ending", "longest_word", "byte_fallback", "ignore_merges", "fuse_unknown"
    described = {
        "parts": definition.parts,
        "added_tokens": sorted(map(asdict, definition.added.values()), key=lambda token: token["id"]),
        "model": {"type": definition.model.name, **{name: getattr(definition, name) for name in options}},
        "stages": stage_names,
    }
    return zlib.compress(json.dumps(described, separators=(",", ":")).encode())


def _token_text(token: str, decoder: Decoder) -> bytes:
    continues = decoder.continuation is not None and token.startswith(decoder.continuation)
    token = token.removeprefix(decoder.continuation or "") if continues else decoder.separator + token
    for old, new in decoder.replacements:
        token = token.replace(old, new)
        limit(len(token), MAX_TOKEN_BYTES, "characters in one token")
    if decoder.byte_tokens and (match := _BYTE_TOKEN.fullmatch(token)):
        return bytes.fromhex(match[1])
    return token_key(token, decoder.byte_letters)[0]


def _is_meant_as_typed(added_token: str, is_piece: bool) -> bool:
    """An added 'ü' also spells the byte 0xFC, which the reference decodes to U+FFFD: 'Führer' would lose a letter."""
    key, _ = token_key(added_token, byte_level=True)
    if is_piece:  # BPE may need it as part of a character, unless UTF-8 never has its bytes
        return any(byte in (0xC0, 0xC1) or byte > 0xF4 for byte in key)
    return key.decode(errors="ignore").encode() != key


def _texts(definition: Definition, keys: Sequence[bytes]) -> list[bytes]:
    if definition.byte_level and definition.decoder == Decoder(byte_letters=True):
        texts = list(keys)
    else:
        texts = [_token_text(token, definition.decoder) for token in definition.tokens]
    for id in definition.silent:
        texts[id] = b""
    return texts


def _decode_added(
    definition: Definition, spellings: Mapping[int, str], texts: list[bytes], flags: NDArray[np.uint8]
) -> None:
    """The options' rules for a first token go by its key, and take every space for a mark. Added tokens break both."""
    decoder = definition.decoder
    for id, spelling in spellings.items():
        if not spelling or id in definition.silent:
            continue
        is_typed = decoder.byte_letters and _is_meant_as_typed(spelling, spelling in definition.pieces)
        text = texts[id] = spelling.encode() if is_typed else _token_text(spelling, decoder)
        if decoder.strip_first_token:
            first = spelling.replace(decoder.replacements[0][0], "").encode()
        elif decoder.continuation is not None:
            first = _token_text(spelling, Decoder(replacements=decoder.replacements))
        else:
            continue
        flags[id] |= _STARTS_WHOLE * (text == first) | _STARTS_CUT * (text == b" " + first)


def _text_sections(texts: Sequence[bytes]) -> dict[str, bytes]:
    limit(max(map(len, texts)), MAX_TOKEN_BYTES, "bytes in one token")
    return {"TOFF": tables.string_offsets(texts), "TEXT": b"".join(texts)}


def _byte_ids(definition: Definition) -> list[int]:
    """A byte-level vocabulary's letters, or else the tokens to fall back to."""
    if not definition.byte_level:
        return [definition.pieces.get(token, -1) for token in _BYTE_TOKENS]
    ids = [definition.pieces.get(letter, -1) for letter in BYTE_LETTERS]
    if definition.byte_fallback and -1 in ids and definition.pieces.keys() & _BYTE_TOKENS:
        raise WoodstarError("it uses byte_fallback for bytes that ByteLevel lacks, which Woodstar does not support")
    return ids


def _token_sections(definition: Definition, keys: Sequence[bytes], flags: NDArray[np.uint8]) -> dict[str, bytes]:
    limit(max(map(len, keys)), MAX_TOKEN_BYTES, "bytes in one token")
    findable = definition.pieces | {content: token.id for content, token in definition.added.items()}
    slots, pilots = tables.token_table(keys, flags & _VERBATIM != 0, list(findable.values()))
    return {
        "KOFF": tables.string_offsets(keys),
        "KEYS": b"".join(keys),
        "FLAG": flags.tobytes(),
        "FIND": slots,
        "FPIL": pilots,
        "BYTE": packed_ids(_byte_ids(definition)),
    }


def _model_sections(definition: Definition, keys: Sequence[bytes]) -> dict[str, bytes]:
    sections = {}
    for tag, affix in ("CONT", definition.continuation), ("ENDW", definition.ending):
        sections[tag], verbatim = token_key(affix, definition.byte_level)
        limit(len(sections[tag]), MAX_AFFIX_BYTES, "bytes in a subword prefix or suffix")
        if verbatim and definition.byte_level:
            raise WoodstarError(f"it marks subwords with {affix!r}, which no byte-level token can hold")
    if definition.scores or definition.model == Model.Unigram:
        sections["SCOR"] = np.array(definition.scores + [0] * (len(keys) - len(definition.scores)), "<f8").tobytes()
    if definition.model != Model.BPE:
        return sections | {"STEM": b"\xff"}
    merges = np.array(definition.merges, np.int64).reshape(-1, 4)
    sections["PAIR"], sections["PPIL"] = tables.merge_table(merges)
    return sections | {"CROS": shortcuts.crossings(definition, keys, merges)}
