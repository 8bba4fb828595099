"""Hugging Face's tokenizer.json."""

from collections.abc import Mapping
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.vocab.definition import AddedToken, Definition
from woodstar.vocab.image import MAX_TOKENS
from woodstar.vocab.importers import pipeline
from woodstar.vocab.importers.fields import field, items, unsupported
from woodstar.vocab.importers.merges import listed_merges


def read(document: dict[str, Any]) -> Definition:
    model = field(document, "model", dict)
    _require_plain_bpe(model)
    pieces = field(model, "vocab", dict)
    tokens, gaps = _by_id(pieces)
    splitter, byte_level = pipeline.read_splitter(document)
    definition = Definition(
        tokens,
        pieces,
        listed_merges(field(model, "merges", list), pieces),
        pipeline.read_decoder(document),
        silent=gaps,
        normalizer=pipeline.read_normalizer(document),
        splitter=splitter,
        byte_level=byte_level,
        byte_fallback=field(model, "byte_fallback", bool, False),
        ignore_merges=field(model, "ignore_merges", bool, False),
        fuse_unknown=field(model, "fuse_unk", bool, False),
    )
    for entry in items(document, "added_tokens", dict, []):
        add_token(definition, entry)
    if model.get("unk_token") is not None:
        unknown = field(model, "unk_token", str)
        definition.unknown = pieces.get(unknown)
        if definition.unknown is None and not byte_level:
            raise WoodstarError(f"its unk_token, {unknown!r:.80}, is not in its vocabulary")
    definition.prefix, definition.suffix = pipeline.read_surroundings(document)
    for id in definition.prefix + definition.suffix:
        if not 0 <= id < len(tokens):
            raise WoodstarError(f"its post-processor adds the id {id}, but it has only {len(tokens):,} tokens")
    return definition


def _require_plain_bpe(model: dict[str, Any]) -> None:
    # Old files name no type.
    implied = "BPE" if "merges" in model else "Unigram" if isinstance(model.get("vocab"), list) else "WordPiece"
    if (kind := field(model, "type", str, implied)) != "BPE":
        raise unsupported(f"the model {kind!r:.80}")
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(option):
            raise unsupported(f"BPE with {option}")


def _by_id(pieces: dict[str, Any]) -> tuple[list[str], set[int]]:
    """The tokens in order, and the ids that none has."""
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
