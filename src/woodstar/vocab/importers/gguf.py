"""The `tokenizer.ggml.*` keys of a GGUF file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from woodstar.errors import WoodstarError
from woodstar.vocab.container import limit
from woodstar.vocab.definition import Definition, Model
from woodstar.vocab.image import MAX_TOKENS
from woodstar.vocab.importers import pipeline, sentencepiece, wordpiece
from woodstar.vocab.importers.fields import field, items, unsupported
from woodstar.vocab.importers.merges import Merges, listed_merges
from woodstar.vocab.importers.sentencepiece import Kind, Normalization
from woodstar.vocab.importers.split_rules import BYTES, GGUF_RULES, Rule

T = TypeVar("T")
_KEY = "tokenizer.ggml."
# The converter makes these plain tokens so that llama.cpp prints them. A user's text must not be able to spell them.
GEMMA_MARKERS = frozenset(
    ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", '<|"|>']
)


def read(metadata: Mapping[str, Any]) -> Definition:
    model = field(metadata, _KEY + "model", str)
    if model == "llama" and field(metadata, _KEY + "pre", str, "") == "gemma4":  # as Ollama writes it
        model = "gemma4"
    if model not in _READERS:
        raise unsupported(f"the tokenizer model {model!r:.80}")
    limit(len(field(metadata, _KEY + "tokens", list)), MAX_TOKENS, "tokens")
    tokens = list(items(metadata, _KEY + "tokens", str))
    kinds = _per_token(metadata, "token_type", int, [Kind.NORMAL.value] * len(tokens))
    definition, adds_start = _READERS[model](metadata, tokens, kinds)
    named = special_ids(metadata)
    definition.padding = named.get("padding")
    if model == "bert":
        definition.unknown = named.get("unknown", definition.unknown)
        # "seperator" is the format's own spelling.
        definition.prefix = [named[name] for name in ("cls", "bos") if name in named][:1] or definition.prefix
        definition.suffix = [named[name] for name in ("seperator", "eos") if name in named][:1] or definition.suffix
        return definition
    if field(metadata, _KEY + "add_bos_token", bool, adds_start) and "bos" in named:
        definition.prefix = [named["bos"]]
    if field(metadata, _KEY + "add_eos_token", bool, model == "t5") and "eos" in named:
        definition.suffix = [named["eos"]]
    definition.ends = [named[name] for name in ("eos", "eot", "eom") if name in named]
    return definition


def _read_sentencepiece(metadata: Mapping[str, Any], tokens: list[str], kinds: list[int]) -> tuple[Definition, bool]:
    is_bpe = metadata[_KEY + "model"] == "llama"
    normalization = Normalization(
        adds_space=field(metadata, _KEY + "add_space_prefix", bool, is_bpe),
        squeezes_spaces=field(metadata, _KEY + "remove_extra_whitespaces", bool, False),
        character_map=bytes(byte & 0xFF for byte in items(metadata, _KEY + "precompiled_charsmap", int, [])),
    )
    scores = _per_token(metadata, "scores", float, [0.0] * len(tokens))
    model = Model.BPE if is_bpe else Model.Unigram
    definition = sentencepiece.from_pieces(tokens, scores, kinds, model, normalization)
    if str(metadata.get("general.architecture")) == "phi3":  # whose markers take the white space after them
        for token in definition.added.keys() - {"<unk>", "<s>", "<|endoftext|>"}:
            definition.added[token] = replace(definition.added[token], rstrip=True)
    return definition, is_bpe


def _read_gemma4(metadata: Mapping[str, Any], tokens: list[str], kinds: list[int]) -> tuple[Definition, bool]:
    """SentencePiece's spelling, with a list of merges."""
    kinds = [Kind.CONTROL if token in GEMMA_MARKERS else kind for token, kind in zip(tokens, kinds, strict=True)]
    definition = sentencepiece.from_kinds(tokens, kinds, Model.BPE)
    definition.merges = _merges(metadata, tokens)
    definition.byte_fallback = definition.fuse_unknown = True
    definition.unknown = definition.find("<unk>")
    pipeline.set_parts(definition, Normalization(field(metadata, _KEY + "add_space_prefix", bool, False)).parts())
    return definition, True


def _merges(metadata: Mapping[str, Any], tokens: list[str]) -> Merges:
    return listed_merges(field(metadata, _KEY + "merges", list, []), {token: id for id, token in enumerate(tokens)})


def _read_byte_level(metadata: Mapping[str, Any], tokens: list[str], kinds: list[int]) -> tuple[Definition, bool]:
    for option in ("add_space_prefix", "remove_extra_whitespaces"):
        if field(metadata, _KEY + option, bool, False):
            raise unsupported(f"{option} in a byte-level vocabulary")
    rule = _rule(metadata)
    definition = sentencepiece.from_kinds(tokens, kinds, Model.BPE)
    definition.merges = _merges(metadata, tokens)
    # SmolLM3 has Llama 3's tokenizer whole, but the converter names it after one that lacks this option.
    definition.ignore_merges = rule.ignore_merges or str(metadata.get("general.architecture")) == "smollm3"
    splitter = {"type": "Sequence", "pretokenizers": rule.steps}
    normalizer = {"type": "NFC"} if rule.nfc else None
    pipeline.set_parts(definition, {"normalizer": normalizer, "pre_tokenizer": splitter, "decoder": BYTES})
    return definition, rule.adds_start


def _read_wordpiece(metadata: Mapping[str, Any], tokens: list[str], kinds: list[int]) -> tuple[Definition, bool]:
    """The converter marks the start of a word instead of its continuation, but leaves alone [NAMES] and controls."""
    special = [token for token, kind in zip(tokens, kinds, strict=True) if kind in (Kind.CONTROL, Kind.UNKNOWN)]
    kept = {*special, *(token for token in tokens if token.startswith("[") and token.endswith("]"))}
    spelled = [token if token in kept else token[1:] if token.startswith("▁") else f"##{token}" for token in tokens]
    options = {
        "do_lower_case": metadata.get(_KEY + "normalizer.lowercase"),
        "strip_accents": metadata.get(_KEY + "normalizer.strip_accents"),
    }
    return wordpiece.from_tokens(spelled, options, special), True


_READERS = {
    "llama": _read_sentencepiece,
    "t5": _read_sentencepiece,
    "gpt2": _read_byte_level,
    "bert": _read_wordpiece,
    "gemma4": _read_gemma4,
}
"""Each also tells whether a text gets the start token, where the file doesn't say."""


def special_ids(metadata: Mapping[str, Any]) -> dict[str, int]:
    """The ids of bos, eos and the like. A file may say that it has none by giving -1, signed or not."""
    count = len(field(metadata, _KEY + "tokens", list, []))
    found = {"bos": 1, "eos": 2} if field(metadata, _KEY + "model", str, "") == "llama" and count > 2 else {}
    for name in ("bos", "eos", "eot", "eom", "unknown", "padding", "cls", "seperator"):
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
