"""The split rules that GGUF only names, as the pre-tokenizers of a tokenizer.json."""

from dataclasses import dataclass

from woodstar.vocab.definition import Part

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

# The letters that had a case in Unicode 13, but for a few scripts.
_CASED = (
    r"A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373\u0376"
    r"\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f"
    r"\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77"
    r"\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d"
    r"\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4"
    r"\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139"
    r"\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d"
    r"\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a"
    r"\uff41-\uff5a\x{10400}-\x{1044f}\x{104b0}-\x{104d3}\x{104d8}-\x{104fb}\x{10c80}-\x{10cb2}\x{10cc0}-\x{10cf2}"
    r"\x{118a0}-\x{118df}\x{1e900}-\x{1e943}"
)
_DEEPSEEK_SCRIPTS = r"[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
_DEEPSEEK_MARKS = r"\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"
_DEEPSEEK_WORDS = r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*"

BYTES: Part = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
_GPT2_BYTES = BYTES | {"use_regex": True}
_EACH_DIGIT: Part = {"type": "Digits", "individual_digits": True}


def _splits(*patterns: str) -> list[Part]:
    return [{"type": "Split", "pattern": {"Regex": one}, "behavior": "Isolated", "invert": False} for one in patterns]


def _words(number: str, marks: str = "") -> list[Part]:
    letters = rf"[\p{{L}}{marks}]" if marks else r"\p{L}"
    return [*_splits(rf"{_SUFFIX}|{_LEAD}{letters}+|{number}| ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*|{_SPACES}"), BYTES]


def _cased_words(suffix: str, number: str) -> list[Part]:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}"
    return [*_splits(rf"{words}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"), BYTES]


def _kimi_words() -> list[Part]:
    upper, lower = (rf"(?:(?!\p{{Han}}){letters})" for letters in (_UPPER, _LOWER))
    words = f"{_LEAD}{upper}*{lower}+{_SUFFIX}?|{_LEAD}{upper}+{lower}*{_SUFFIX}?"
    return [*_splits(rf"\p{{Han}}+|{words}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"), BYTES]


@dataclass(frozen=True)
class Rule:
    """All that a name stands for in the tokenizer.json behind it. `adds_start` holds where the file doesn't say."""

    steps: list[Part]
    nfc: bool = False
    ignore_merges: bool = False
    adds_start: bool = False


_RULES = {
    "gpt-2 phi-2": Rule([_GPT2_BYTES]),
    "mpt olmo": Rule([_GPT2_BYTES], nfc=True),
    "smollm refact starcoder": Rule([_EACH_DIGIT, _GPT2_BYTES]),
    "llama-bpe llama3 llama-v3 lfm2": Rule(_words(r"\p{N}{1,3}"), ignore_merges=True, adds_start=True),
    "dbrx smaug-bpe": Rule(_words(r"\p{N}{1,3}")),
    "qwen2 deepseek-r1-qwen": Rule(_words(r"\p{N}"), nfc=True),
    "qwen35": Rule(_words(r"\p{N}", r"\p{M}"), nfc=True),
    "kimi-k2": Rule(_kimi_words(), ignore_merges=True),
    "minicpm5": Rule([*_splits(r"\p{N}{1,3}"), *_words(r"\p{N}+")], ignore_merges=True),
    "tekken pixtral": Rule(_cased_words("", r"\p{N}"), ignore_merges=True, adds_start=True),
    "gpt-4o": Rule(_cased_words(f"{_SUFFIX}?", r"\p{N}{1,3}")),
    "falcon": Rule(
        [
            {"type": "Punctuation", "behavior": "Contiguous"},
            _GPT2_BYTES,
            {"type": "Digits", "individual_digits": False},
            *_splits("[0-9][0-9][0-9]"),
        ]
    ),
    "deepseek-llm": Rule(
        [*_splits(r"[\r\n]", rf"\s?[{_CASED}]+", _DEEPSEEK_MARKS, r"\s+$", _DEEPSEEK_SCRIPTS), _EACH_DIGIT, BYTES]
    ),
    "deepseek-coder": Rule([*_splits(r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _DEEPSEEK_SCRIPTS), _EACH_DIGIT, BYTES]),
    "deepseek-v3": Rule(
        [*_splits(r"\p{N}{1,3}", r"[\u4e00-\u9fa5\u3040-\u30ff]+", f"{_DEEPSEEK_WORDS}|{_SPACES}"), BYTES]
    ),
}
GGUF_RULES = {name: rule for names, rule in _RULES.items() for name in names.split()}
