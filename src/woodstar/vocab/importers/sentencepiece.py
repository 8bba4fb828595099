"""SentencePiece's BPE and Unigram: from tokenizer.model, and from the same pieces in a GGUF file."""

import base64
import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.formats.source_file import SourceFile
from woodstar.formats.wire_fields import VARINT, WireError, fields, read_varint
from woodstar.vocab.container import limit
from woodstar.vocab.definition import AddedToken, Definition, Model, Part
from woodstar.vocab.importers import pipeline
from woodstar.vocab.importers.fields import field, unsupported
from woodstar.vocab.importers.merges import scored_merges

MAX_MODEL_BYTES = 64_000_000
MAX_MODEL_FIELDS = 1_000_000
_SPACE = "▁"
_MODELS = {1: Model.Unigram, 2: Model.BPE}


class Kind(IntEnum):
    """SentencePiece's kinds of token, which GGUF has taken over."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


def from_kinds(tokens: list[str], kinds: Sequence[int], model: Model) -> Definition:
    """A vocabulary with only its tokens. No text encodes to a control token, other than by parsing it."""
    if strange := set(kinds) - set(Kind):
        raise unsupported(f"the token type {min(strange)}")
    definition = Definition(tokens, {}, model)
    for id, (token, kind) in enumerate(zip(tokens, kinds, strict=True)):
        if kind == Kind.UNUSED or not token:
            definition.silent.add(id)
            continue
        if kind in (Kind.UNKNOWN, Kind.CONTROL, Kind.USER_DEFINED):
            definition.added[token] = AddedToken(id, token, special=kind != Kind.USER_DEFINED)
        if kind not in (Kind.UNKNOWN, Kind.CONTROL):
            definition.pieces[token] = id
    return definition


@dataclass(frozen=True)
class Normalization:
    """With `legacy`, a space goes before the text after every control token too."""

    adds_space: bool
    squeezes_spaces: bool = False
    character_map: bytes = b""
    legacy: bool = True

    def parts(self) -> Part:
        steps: list[Part] = []
        if self.character_map:
            steps.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(self.character_map).decode()})
        if self.squeezes_spaces:
            squeezes = (r"\A +", ""), (" {2,}", " "), (rf"[ {_SPACE}]+\z", "")
            steps += [_replace("Regex", old, new) for old, new in squeezes]
        metaspace = None
        if self.legacy:
            steps += [*[{"type": "Prepend", "prepend": _SPACE}] * self.adds_space, _replace("String", " ", _SPACE)]
        else:
            scheme = "first" if self.adds_space else "never"
            metaspace = {"type": "Metaspace", "replacement": _SPACE, "prepend_scheme": scheme, "split": False}
        decoders = [_replace("String", _SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
        decoders += [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] * self.adds_space
        return {
            "normalizer": {"type": "Sequence", "normalizers": steps},
            "pre_tokenizer": metaspace,
            "decoder": {"type": "Sequence", "decoders": decoders},
        }


def _replace(kind: str, old: str, new: str) -> Part:
    return {"type": "Replace", "pattern": {kind: old}, "content": new}


def from_pieces(
    tokens: list[str], scores: Sequence[float], kinds: Sequence[int], model: Model, normalization: Normalization
) -> Definition:
    if any(map(math.isnan, scores)):
        raise WoodstarError("a token's score is not a number")
    definition = from_kinds(tokens, kinds, model)
    normal = {token: id for token, id in definition.pieces.items() if kinds[id] != Kind.BYTE}
    if model == Model.BPE:
        definition.merges = scored_merges(scores, normal)
    else:
        definition.scores = list(scores)
    definition.byte_fallback = Kind.BYTE in kinds
    definition.fuse_unknown = definition.as_sentencepiece = True
    definition.unknown = kinds.index(Kind.UNKNOWN) if Kind.UNKNOWN in kinds else None
    pipeline.set_parts(definition, normalization.parts())
    return definition


def read(file: SourceFile, config: Mapping[str, Any]) -> Definition:
    """`config` is the folder's tokenizer_config.json. The field numbers are those of sentencepiece_model.proto."""
    limit(file.size, MAX_MODEL_BYTES, "bytes")
    try:
        data = file.whole(MAX_MODEL_BYTES)
        if any(islice(fields(data, 0, len(data)), MAX_MODEL_FIELDS, None)):
            raise WoodstarError(f"it has over {MAX_MODEL_FIELDS:,} pieces and settings, the limit")
        model = list(_fields(data))
        pieces = [dict(_fields(value)) for number, value in model if number == 1]
        trainer, normalizer = (dict(_fields(dict(model)[number])) for number in (2, 3))
        denormalizer = dict(_fields(dict(model).get(5, b"")))
        character_map = b"" + normalizer.get(2, b"")
        tokens = [piece[1].decode() for piece in pieces]
        scores = [struct.unpack("<f", piece.get(2, bytes(4)))[0] for piece in pieces]
        kinds = [int(piece.get(3, Kind.NORMAL)) for piece in pieces]
    except (WireError, LookupError, ValueError, TypeError, AttributeError, struct.error):
        raise WoodstarError("it is cut short, or is no SentencePiece model. Download it again") from None

    lacking = {
        "a SentencePiece model of words or characters": trainer.get(3, 1) not in _MODELS,
        "treat_whitespace_as_suffix": trainer.get(24),
        "spaces without escape_whitespaces": not normalizer.get(5, True),
        "a denormalization rule": denormalizer.get(2),
    }
    for construct, used in lacking.items():
        if used:
            raise unsupported(construct)
    normalization = Normalization(
        adds_space=field(config, "add_prefix_space", bool, bool(normalizer.get(3, True))),
        squeezes_spaces=bool(normalizer.get(4, True)),
        character_map=character_map,
        legacy=field(config, "legacy", bool, True),
    )
    definition = from_pieces(tokens, scores, kinds, _MODELS[trainer.get(3, 1)], normalization)
    # An id of -1, for none, is stored as a huge number.
    definition.prefix = [id for id in [trainer.get(41, 1)] if id in range(len(tokens))]
    definition.ends = [id for id in [trainer.get(42, 2)] if id in range(len(tokens))]
    definition.padding = trainer[43] if trainer.get(43, -1) in range(len(tokens)) else None
    return definition


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """A protobuf message's fields by number: an int for a varint, and bytes for any other."""
    for one in fields(message, 0, len(message)):
        is_number = one.wire_type == VARINT
        yield one.number, read_varint(message, one.value, one.end)[0] if is_number else message[one.value : one.end]
