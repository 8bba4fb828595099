"""Hugging Face's tokenizer.json."""

from collections.abc import Mapping
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.vocab.container import limit
from woodstar.vocab.definition import AddedToken, Definition, Model, Part
from woodstar.vocab.image import MAX_TOKENS
from woodstar.vocab.importers import pipeline
from woodstar.vocab.importers.fields import field, items, unsupported
from woodstar.vocab.importers.merges import listed_merges


def read(document: Part) -> Definition:
    model = field(document, "model", dict)
    kind = _model_type(model)
    definition = _read_unigram(model) if kind == Model.Unigram else _read_named_ids(model, kind)
    pipeline.set_parts(definition, document)
    for entry in items(document, "added_tokens", dict, []):
        add_token(definition, entry)
    if model.get("unk_token") is not None and kind != Model.Unigram:
        unknown = field(model, "unk_token", str)
        definition.unknown = definition.pieces.get(unknown)
        if definition.unknown is None and not definition.byte_level:
            raise WoodstarError(f"its unk_token, {unknown!r:.80}, is not in its vocabulary")
    definition.padding = definition.find(field(field(document, "padding", dict, {}), "pad_token", str, "\0"))
    for id in definition.prefix + definition.suffix:
        if not 0 <= id < len(definition.tokens):
            raise WoodstarError(
                f"its post-processor adds the id {id}, but it has only {len(definition.tokens):,} tokens"
            )
    return definition


def _model_type(model: Part) -> Model:
    """Old files name none."""
    marks = {"merges": "BPE", "unk_id": "Unigram", "max_input_chars_per_word": "WordPiece"}
    name = field(model, "type", str, next((name for key, name in marks.items() if key in model), "WordLevel"))
    if name not in Model.__members__ or name == Model.LongestMatch.name:
        raise unsupported(f"the model {name!r:.80}")
    return Model[name]


def _read_named_ids(model: Part, kind: Model) -> Definition:
    pieces = field(model, "vocab", dict)
    tokens, gaps = _by_id(pieces)
    definition = Definition(tokens, pieces, kind, silent=gaps)
    if kind == Model.WordPiece:
        definition.continuation = field(model, "continuing_subword_prefix", str)
        definition.longest_word = field(model, "max_input_chars_per_word", int)
    elif kind == Model.BPE:
        definition.continuation = field(model, "continuing_subword_prefix", str, "")
        definition.ending = field(model, "end_of_word_suffix", str, "")
        definition.merges = listed_merges(field(model, "merges", list), pieces, definition.continuation)
        definition.byte_fallback = field(model, "byte_fallback", bool, False)
        definition.ignore_merges = field(model, "ignore_merges", bool, False)
        definition.fuse_unknown = field(model, "fuse_unk", bool, False)
        if model.get("dropout"):
            raise unsupported("BPE with dropout")
        if definition.byte_fallback and (definition.continuation or definition.ending):
            raise unsupported("byte_fallback together with a subword prefix or suffix")
    return definition


def _read_unigram(model: Part) -> Definition:
    entries = items(model, "vocab", list)
    limit(len(entries), MAX_TOKENS, "tokens")
    for entry in entries:
        if list(map(type, entry)) not in ([str, float], [str, int]) or not abs(entry[1]) < 1e38:
            raise WoodstarError(f"the entry {entry!r:.80} is not a token and its score")
    tokens = [token for token, _ in entries]
    definition = Definition(tokens, {token: id for id, token in enumerate(tokens)}, Model.Unigram)
    definition.scores = [score_as_read(score) for _, score in entries]
    definition.byte_fallback = field(model, "byte_fallback", bool, False)
    if model.get("unk_id") is not None:
        definition.unknown = field(model, "unk_id", int)
        if not 0 <= definition.unknown < len(tokens):
            raise WoodstarError(f"its unk_id is {definition.unknown}, but it has only {len(tokens):,} tokens")
    return definition


def score_as_read(score: float) -> float:
    """`tokenizers` rounds a number's digits to a float, and then scales that. For a quarter of T5's scores the last
    bit comes out wrong, and that bit decides between equal ways to cut a word."""
    digits, _, exponent = repr(float(score)).partition("e")
    whole, _, fraction = digits.partition(".")
    power = int(exponent or 0) - len(fraction)
    if abs(power) > 308:
        return score
    significand, scale = float(whole + fraction), float(f"1e{abs(power)}")
    return significand * scale if power >= 0 else significand / scale


def _by_id(pieces: dict[str, Any]) -> tuple[list[str], set[int]]:
    """The tokens in order, and the ids that none has."""
    limit(len(pieces), MAX_TOKENS, "tokens")
    for token, id in pieces.items():
        if type(id) is not int or not 0 <= id < MAX_TOKENS:
            raise WoodstarError(f"the token {token!r:.80} has the id {id!r:.80}, not one from 0 to {MAX_TOKENS - 1:,}")
    named = {id: token for token, id in pieces.items()}
    if len(named) < len(pieces):
        token, id = next((token, id) for token, id in pieces.items() if named[id] != token)
        raise WoodstarError(f"the tokens {token!r:.80} and {named[id]!r:.80} both have the id {id}")
    ids = range(max(named, default=-1) + 1)
    return [named.get(id, "") for id in ids], set(ids) - named.keys()


def add_token(definition: Definition, entry: Mapping[str, Any]) -> None:
    """A new token takes the next id. The reference would silently renumber one that asks for another."""
    content = field(entry, "content", str)
    if not content:
        return
    id = definition.find(content)
    if id is None:
        id = len(definition.tokens)
        if field(entry, "id", int) != id:
            raise WoodstarError(f"the added token {content!r:.80} has the id {entry['id']}, but the next one is {id}")
        definition.tokens.append(content)
    special = field(entry, "special", bool, False)
    flags = {name: field(entry, name, bool, False) for name in ("lstrip", "rstrip", "single_word")}
    definition.added[content] = AddedToken(id, content, special, field(entry, "normalized", bool, not special), **flags)
