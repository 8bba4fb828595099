"""What a Hugging Face folder says about its tokenizer outside the tokenizer's own file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.formats.json_file import read_json_object
from woodstar.vocab.definition import AddedToken, Definition
from woodstar.vocab.importers.fields import field
from woodstar.vocab.importers.pipeline import set_parts
from woodstar.vocab.importers.tokenizer_json import add_token

Config = dict[str, Any]

_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read_optional(path: Path) -> Config:
    return read_json_object(path) if path.is_file() else {}


def read_config(folder: Path) -> Config:
    """tokenizer_config.json, with what older folders keep in two more files."""
    config = read_optional(folder / "tokenizer_config.json")
    special = read_optional(folder / "special_tokens_map.json")
    if "added_tokens_decoder" in config:
        return special | config
    added = read_optional(folder / "added_tokens.json")
    return config | special | {"added_tokens_decoder": {str(id): {"content": token} for token, id in added.items()}}


def _content(token: object) -> str | None:
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else None


def named_tokens(config: Config) -> dict[str, str]:
    """bos_token, eos_token and the like, by the names that chat templates use."""
    extra = config.get("extra_special_tokens")
    entries = config | extra if isinstance(extra, dict) else config
    return {name: text for name, token in entries.items() if name.endswith("_token") and (text := _content(token))}


def _listed_tokens(config: Config) -> list[str]:
    lists = [config.get("additional_special_tokens"), config.get("extra_special_tokens")]
    return [text for tokens in lists if isinstance(tokens, list) for token in tokens if (text := _content(token))]


def _apply_bert_options(definition: Definition, config: Config) -> None:
    """As in transformers, the config's win over those of a tokenizer.json."""
    normalizer = definition.parts.get("normalizer") or {}
    stated = {own: field(config, key, bool) for key, own in _BERT_OPTIONS.items() if config.get(key) is not None}
    if normalizer.get("type") == "BertNormalizer" and normalizer | stated != normalizer:
        set_parts(definition, definition.parts | {"normalizer": normalizer | stated})


def apply_config(definition: Definition, config: Config, *, is_sentencepiece: bool) -> None:
    """A tokenizer.json has the last word on its added tokens and its start token. A tokenizer.model has not."""
    _apply_bert_options(definition, config)
    entries = field(config, "added_tokens_decoder", dict, {})
    if not all(id.isdecimal() and len(id) < 10 for id in entries):
        raise WoodstarError("the ids of the folder's added tokens are not all numbers")
    named = named_tokens(config)
    special = dict.fromkeys([*named.values(), *_listed_tokens(config)])
    for id in sorted(entries, key=int):
        entry = field(entries, id, dict)
        content = field(entry, "content", str)
        if content not in definition.added or (is_sentencepiece and "special" in entry):
            add_token(definition, {"special": content in special, **entry, "id": int(id)})
    for token in special:
        if token in definition.added and not definition.added[token].special:
            definition.added[token] = replace(definition.added[token], special=True)
        elif token not in definition.added and token in definition.pieces:
            definition.added[token] = AddedToken(definition.pieces[token], token, special=True)

    def ids_of(name: str) -> list[int]:
        id = definition.find(named[name]) if name in named else None
        return [] if id is None else [id]

    definition.ends = ids_of("eos_token") or definition.ends
    definition.padding = next(iter(ids_of("pad_token")), definition.padding)
    if is_sentencepiece or not (definition.prefix or definition.suffix):
        adds_start = field(config, "add_bos_token", bool, is_sentencepiece)
        definition.prefix = (ids_of("bos_token") or definition.prefix) if adds_start else []
        definition.suffix = definition.ends if field(config, "add_eos_token", bool, False) else []
