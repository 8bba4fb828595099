"""Split rules: the ones that tokenizer.json has types for, and the ones that GGUF only names."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from woodstar.vocab import regex, unicode
from woodstar.vocab.definition import Behavior, Split

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def pattern(source: str) -> Split:
    return Split(regex.parse(source))


def digits(*, individual: bool) -> Split:
    behavior = Behavior.ISOLATED if individual else Behavior.CONTIGUOUS
    return Split(regex.Characters(unicode.named_set("Digits")), behavior)


def punctuation(behavior: Behavior) -> Split:
    return Split(regex.Characters(unicode.named_set("Punctuation")), behavior)


def _words(number: str) -> Split:
    return pattern(rf"{_SUFFIX}|{_LEAD}\p{{L}}+|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}")


def _cased_words(suffix: str, number: str) -> Split:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}"
    return pattern(rf"{words}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}")


def _falcon() -> list[Split]:
    numbers = digits(individual=False), pattern("[0-9][0-9][0-9]")
    return [punctuation(Behavior.CONTIGUOUS), pattern(GPT2), *(replace(split, on_bytes=True) for split in numbers)]


def _deepseek_coder() -> list[Split]:
    sources = r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", r"[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
    return [*map(pattern, sources), digits(individual=True)]


def _deepseek_v3() -> list[Split]:
    words = r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*"
    return [*map(pattern, (r"\p{N}{1,3}", r"[\u4e00-\u9fa5\u3040-\u30ff]+", f"{words}|{_SPACES}"))]


@dataclass(frozen=True)
class Rule:
    """All that a name stands for in the tokenizer.json behind it. `adds_start` holds where the file doesn't say."""

    splits: Callable[[], list[Split]]
    nfc: bool = False
    ignore_merges: bool = False
    adds_start: bool = False


_RULES = {
    "gpt-2 phi-2": Rule(lambda: [pattern(GPT2)]),
    "mpt olmo": Rule(lambda: [pattern(GPT2)], nfc=True),
    "smollm refact starcoder": Rule(lambda: [digits(individual=True), pattern(GPT2)]),
    "llama-bpe llama3 llama-v3": Rule(lambda: [_words(r"\p{N}{1,3}")], ignore_merges=True, adds_start=True),
    "dbrx smaug-bpe": Rule(lambda: [_words(r"\p{N}{1,3}")]),
    "qwen2 deepseek-r1-qwen": Rule(lambda: [_words(r"\p{N}")], nfc=True),
    "minicpm5": Rule(lambda: [pattern(r"\p{N}{1,3}"), _words(r"\p{N}+")], ignore_merges=True),
    "tekken pixtral": Rule(lambda: [_cased_words("", r"\p{N}")], ignore_merges=True, adds_start=True),
    "gpt-4o": Rule(lambda: [_cased_words(f"{_SUFFIX}?", r"\p{N}{1,3}")]),
    "falcon": Rule(_falcon),
    "deepseek-coder": Rule(_deepseek_coder),
    "deepseek-v3": Rule(_deepseek_v3),
}
GGUF_RULES = {name: rule for names, rule in _RULES.items() for name in names.split()}
