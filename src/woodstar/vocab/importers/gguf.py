"""The `tokenizer.ggml.*` keys of a GGUF file."""

from collections.abc import Mapping
from typing import Any, TypeVar

from woodstar.errors import WoodstarError
from woodstar.vocab.definition import Decoder, Definition, Nfc
from woodstar.vocab.importers import sentencepiece
from woodstar.vocab.importers.fields import field, items, unsupported
from woodstar.vocab.importers.merges import listed_merges
from woodstar.vocab.importers.sentencepiece import Kind
from woodstar.vocab.importers.split_rules import GGUF_RULES, Rule

T = TypeVar("T")
_KEY = "tokenizer.ggml."


def read(metadata: Mapping[str, Any]) -> Definition:
    model = field(metadata, _KEY + "model", str)
    if model not in ("gpt2", "llama"):
        raise unsupported(f"the tokenizer model {model!r:.80}")
    if field(metadata, _KEY + "remove_extra_whitespaces", bool, False):
        raise unsupported("remove_extra_whitespaces")
    tokens = list(items(metadata, _KEY + "tokens", str))
    kinds = _per_token(metadata, "token_type", int, [Kind.NORMAL.value] * len(tokens))
    add_space = field(metadata, _KEY + "add_space_prefix", bool, model == "llama")
    if model == "llama":
        scores = _per_token(metadata, "scores", float, [0.0] * len(tokens))
        definition = sentencepiece.from_pieces(tokens, scores, kinds, add_space=add_space)
        adds_start = True
    elif add_space:
        raise unsupported("add_space_prefix in a byte-level vocabulary")
    else:
        rule = _rule(metadata)
        definition = sentencepiece.from_kinds(tokens, kinds, Decoder(byte_letters=True))
        every_id = {token: id for id, token in enumerate(tokens)}
        definition.merges = listed_merges(field(metadata, _KEY + "merges", list, []), every_id)
        definition.byte_level, definition.ignore_merges = True, rule.ignore_merges
        definition.normalizer, definition.splitter = [Nfc()] * rule.nfc, [*rule.splits()]
        adds_start = rule.adds_start

    named = special_ids(metadata)
    if field(metadata, _KEY + "add_bos_token", bool, adds_start) and "bos" in named:
        definition.prefix = [named["bos"]]
    if field(metadata, _KEY + "add_eos_token", bool, False) and "eos" in named:
        definition.suffix = [named["eos"]]
    definition.ends = [named[name] for name in ("eos", "eot", "eom") if name in named]
    return definition


def special_ids(metadata: Mapping[str, Any]) -> dict[str, int]:
    """The ids of bos, eos and the like. A file may say that it has none by giving -1, signed or not."""
    count = len(field(metadata, _KEY + "tokens", list, []))
    found = {"bos": 1, "eos": 2} if field(metadata, _KEY + "model", str, "") == "llama" and count > 2 else {}
    for name in ("bos", "eos", "eot", "eom", "unknown", "padding"):
        key = f"{_KEY}{name}_token_id"
        if key not in metadata:
            continue
        found[name] = field(metadata, key, int)
        if found[name] in (-1, 2**32 - 1):
            del found[name]
        elif not 0 <= found[name] < count:
            raise WoodstarError(f"{key} is {found[name]}, but it has only {count:,} tokens")
    return found


def _per_token(metadata: Mapping[str, Any], name: str, kind: type[T], default: list[T]) -> list[T]:
    values = items(metadata, _KEY + name, kind, default)
    if len(values) != len(default):
        raise WoodstarError(f"it has {len(default):,} tokens, but {len(values):,} entries in {_KEY}{name}")
    return values


def _rule(metadata: Mapping[str, Any]) -> Rule:
    name = field(metadata, _KEY + "pre", str, "default")
    if name == "default":
        raise WoodstarError(f"{_KEY}pre does not name its split rule. Convert the model again with a newer converter")
    if name not in GGUF_RULES:
        raise WoodstarError(
            f"it names the split rule {name!r:.80}, and Woodstar knows {', '.join(sorted(GGUF_RULES))}. "
            "Try the model's Hugging Face folder, which spells the rule out"
        )
    return GGUF_RULES[name]
