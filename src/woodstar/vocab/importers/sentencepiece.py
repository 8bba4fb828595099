"""SentencePiece BPE: from tokenizer.model, and from the same pieces in a GGUF file."""

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.formats.source_file import SourceFile
from woodstar.vocab.definition import AddedToken, Decoder, Definition, Prepend, Replace, When
from woodstar.vocab.importers.fields import field, unsupported
from woodstar.vocab.importers.merges import scored_merges

MAX_MODEL_BYTES = 64_000_000
_SPACE = "▁"


class Kind(IntEnum):
    """SentencePiece's kinds of token, which GGUF has taken over."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


def from_kinds(tokens: list[str], kinds: Sequence[int], decoder: Decoder) -> Definition:
    """A vocabulary with no merges yet. No text encodes to a control token, other than by parsing it."""
    if strange := set(kinds) - set(Kind):
        raise unsupported(f"the token type {min(strange)}")
    definition = Definition(tokens, {}, [], decoder)
    for id, (token, kind) in enumerate(zip(tokens, kinds, strict=True)):
        if kind == Kind.UNUSED or not token:
            definition.silent.add(id)
            continue
        if kind in (Kind.UNKNOWN, Kind.CONTROL, Kind.USER_DEFINED):
            definition.added[token] = AddedToken(id, token, special=kind != Kind.USER_DEFINED)
        if kind not in (Kind.UNKNOWN, Kind.CONTROL):
            definition.pieces[token] = id
    return definition


def from_pieces(
    tokens: list[str], scores: Sequence[float], kinds: Sequence[int], *, add_space: bool, legacy: bool = True
) -> Definition:
    """With `legacy`, a space goes before the text after every control token too."""
    if any(map(math.isnan, scores)):
        raise WoodstarError("a token's score is not a number")
    decoder = Decoder(replacements=(Replace(_SPACE, " "),), byte_tokens=True, strip_space=add_space)
    definition = from_kinds(tokens, kinds, decoder)
    mergeable = {token: id for token, id in definition.pieces.items() if kinds[id] != Kind.BYTE}
    definition.merges = scored_merges(scores, mergeable)
    definition.byte_fallback = definition.fuse_unknown = True
    definition.unknown = kinds.index(Kind.UNKNOWN) if Kind.UNKNOWN in kinds else None
    if legacy:
        definition.normalizer = [Prepend(_SPACE)] * add_space
        definition.normalizer.append(Replace(" ", _SPACE))
    else:
        definition.splitter = [Replace(" ", _SPACE), *[Prepend(_SPACE, When.MISSING_AT_START)] * add_space]
    return definition


def read(file: SourceFile, config: Mapping[str, Any]) -> Definition:
    """`config` is the folder's tokenizer_config.json. The field numbers are those of sentencepiece_model.proto."""
    if file.size > MAX_MODEL_BYTES:
        raise WoodstarError(f"it has {file.size:,} bytes, and the limit is {MAX_MODEL_BYTES:,}")
    try:
        model = list(_fields(file.read(0, file.size).tobytes()))
        pieces = [dict(_fields(value)) for number, value in model if number == 1]
        trainer, normalizer = (dict(_fields(dict(model)[number])) for number in (2, 3))
        tokens = [piece[1].decode() for piece in pieces]
        scores = [struct.unpack("<f", piece.get(2, bytes(4)))[0] for piece in pieces]
        kinds = [int(piece.get(3, Kind.NORMAL)) for piece in pieces]
    except (LookupError, ValueError, TypeError, AttributeError, struct.error):
        raise WoodstarError("it is cut short, or is no SentencePiece model. Download it again") from None

    lacking = {
        "a SentencePiece model other than BPE, such as Unigram": trainer.get(3, 1) != 2,
        "treat_whitespace_as_suffix": trainer.get(24),
        f"SentencePiece's normalization rule {normalizer.get(1, b'')!r:.80}": normalizer.get(2),
        "remove_extra_whitespaces": normalizer.get(4, True),
        "spaces without escape_whitespaces": not normalizer.get(5, True),
    }
    for construct, used in lacking.items():
        if used:
            raise unsupported(construct)
    add_space = field(config, "add_prefix_space", bool, bool(normalizer.get(3, True)))
    definition = from_pieces(tokens, scores, kinds, add_space=add_space, legacy=field(config, "legacy", bool, True))
    # An id of -1, for none, is stored as a huge number.
    definition.prefix = [id for id in [trainer.get(41, 1)] if id in range(len(tokens))]
    definition.ends = [id for id in [trainer.get(42, 2)] if id in range(len(tokens))]
    return definition


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """A protobuf message's fields by number: an int for a varint, and bytes for any other."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 == 0:
            value, at = _varint(message, at)
            yield tag >> 3, value
            continue
        size, at = _varint(message, at) if tag & 7 == 2 else ({1: 8, 5: 4}[tag & 7], at)
        if at + size > len(message):
            raise ValueError("a field runs past its message")
        yield tag >> 3, message[at : at + size]
        at += size


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (message[at + count] & 0x7F) << 7 * count
        if message[at + count] < 0x80:
            return value, at + count + 1
    raise ValueError("a varint of over 64 bits")
