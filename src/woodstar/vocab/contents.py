"""Reads back what an image holds, whatever it was made from."""

import json
import math
import zlib
from typing import Any

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.vocab import tables
from woodstar.vocab.container import read_sections
from woodstar.vocab.definition import Part
from woodstar.vocab.importers.pipeline import read_surroundings
from woodstar.vocab.importers.tokenizer_json import score_as_read
from woodstar.vocab.vocabulary import Vocab, image_bytes, native_image, surroundings, token_bytes

MAX_DESCRIPTION_BYTES = 256_000_000


def description(vocab: Vocab) -> dict[str, Any]:
    """`parts` and `added_tokens` as in a tokenizer.json, the `model`'s options, and the names of the `stages`."""
    try:
        stored = read_sections(image_bytes(vocab))["PIPE"]
        described: dict[str, Any] = json.loads(zlib.decompressobj().decompress(stored, MAX_DESCRIPTION_BYTES))
    except (KeyError, ValueError, zlib.error):
        raise WoodstarError("The vocabulary image's description is damaged. Make it again from its source.") from None
    return described


def token_texts(vocab: Vocab) -> list[bytes]:
    """What each id decodes to, in the middle of a text."""
    return [token_bytes(vocab, id) for id in range(len(vocab))]


def scores(vocab: Vocab) -> list[float] | None:
    stored = read_sections(image_bytes(vocab)).get("SCOR")
    return None if stored is None else np.frombuffer(stored, "<f8").tolist()


def document(vocab: Vocab) -> Part:
    """The vocabulary as a tokenizer.json. That of a TSV file has a model of our own, LongestMatch."""
    described = description(vocab)
    parts = described["parts"]
    if read_surroundings(parts) != surroundings(vocab):
        parts["post_processor"] = _template(vocab)
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": described["added_tokens"],
        **parts,
        "model": _model(vocab, described["model"], {token["id"] for token in described["added_tokens"]}),
    }


def _template(vocab: Vocab) -> Part:
    def around(text: str, type_id: int) -> list[Part]:
        before, after = (
            [{"SpecialToken": {"id": vocab.id_to_token(id), "type_id": type_id}} for id in ids]
            for ids in surroundings(vocab)
        )
        return [*before, {"Sequence": {"id": text, "type_id": type_id}}, *after]

    named = {vocab.id_to_token(id): id for id in native_image(vocab).prefix + native_image(vocab).suffix}
    return {
        "type": "TemplateProcessing",
        "single": around("A", 0),
        "pair": around("A", 0) + around("B", 1),
        "special_tokens": {token: {"id": token, "ids": [id], "tokens": [token]} for token, id in named.items()},
    }


def _model(vocab: Vocab, options: dict[str, Any], added: set[int]) -> Part:
    """`tokenizers` numbers the added tokens that its model lacks from the model's end, so only those there stay out."""
    kind, unknown = options["type"], vocab.special_ids.unk
    count = len(vocab)
    while count - 1 in added and count - 1 != unknown and not native_image(vocab).in_model(count - 1):
        count -= 1
    tokens = list(map(vocab.id_to_token, range(count)))
    if kind in ("Unigram", "LongestMatch"):
        entries = [[token, _to_be_read_as(score)] for token, score in zip(tokens, scores(vocab) or (), strict=False)]
        return {"type": kind, "unk_id": unknown, "vocab": entries, "byte_fallback": options["byte_fallback"]}

    model = {"type": kind, "unk_token": None if unknown is None else tokens[unknown]}
    ids = {token: id for id, token in enumerate(tokens) if token}
    if kind == "WordPiece":
        model["continuing_subword_prefix"] = options["continuation"]
        model["max_input_chars_per_word"] = options["longest_word"]
    if kind != "BPE":
        return model | {"vocab": ids}
    return model | {
        "dropout": None,
        "continuing_subword_prefix": options["continuation"] or None,
        "end_of_word_suffix": options["ending"] or None,
        "fuse_unk": options["fuse_unknown"],
        "byte_fallback": options["byte_fallback"],
        "ignore_merges": options["ignore_merges"],
        "vocab": ids,
        "merges": [[vocab.id_to_token(left), vocab.id_to_token(right)] for left, right in _merges(vocab)],
    }


def _merges(vocab: Vocab) -> list[tuple[int, int]]:
    slots = np.frombuffer(read_sections(image_bytes(vocab))["PAIR"], tables.MERGE)
    pairs, mask = np.sort(slots["pair"][slots["merged"] < len(vocab)]), 2**tables.ID_BITS - 1
    return list(zip((pairs >> tables.ID_BITS & mask).tolist(), (pairs & mask).tolist(), strict=True))


def _to_be_read_as(score: float) -> float:
    nearby = score, math.nextafter(score, math.inf), math.nextafter(score, -math.inf)
    return next((written for written in nearby if score_as_read(written) == score), score)
