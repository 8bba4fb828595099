"""The vocabularies that training starts from, as tokenizer.json documents with no learned token."""

from typing import Any

Document = dict[str, Any]

MODELS = ("bpe", "wordpiece")

_HAN, _HANGUL, _KATAKANA = r"\p{Han}", r"\p{Hangul}", r"\p{Katakana}ー"
_KANJI_AND_ENDINGS = r"\p{Han}\p{Hiragana}"

LANGUAGES = {
    "auto": (_KANJI_AND_ENDINGS, _KATAKANA, _HANGUL),
    "zh": (_HAN,),
    "en": (),
    "ja": (_KANJI_AND_ENDINGS, _KATAKANA),
    "ko": (_HANGUL, _HAN),
}
"""The classes of characters whose runs are words of their own, also with no space around them: 用|Python|写."""

_BERT_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def start_document(model: str, language: str, split_punctuation: bool) -> Document:
    return (_bpe if model == "bpe" else _wordpiece)(LANGUAGES[language], split_punctuation)


def split(pattern: str, behavior: str = "Isolated") -> Document:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


def in_sequence(*pre_tokenizers: Document | None) -> Document:
    steps = [step for step in pre_tokenizers if step]
    return steps[0] if len(steps) == 1 else {"type": "Sequence", "pretokenizers": steps}


def special_token(id: int, content: str) -> Document:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": id, "content": content, **flags, "special": True}


def _document(model: Document, **parts: Any) -> Document:
    absent = dict.fromkeys(("truncation", "padding", "normalizer", "post_processor"))
    return {"version": "1.0", "added_tokens": [], **absent, **parts, "model": model}


def _word_pattern(scripts: tuple[str, ...], split_punctuation: bool) -> str:
    """GPT-2's rule, but scripts part words, and a combining mark stays with its letter."""
    runs, apart = [f" ?[{script}]+" for script in scripts], "".join(scripts)
    if split_punctuation:
        letters = rf" ?(?:[^\P{{L}}{apart}]|\p{{M}})+"
        words = ["'s|'t|'re|'ve|'m|'ll|'d", *runs, letters, r" ?\p{N}+", r" ?[^\s\p{L}\p{N}]+"]
    else:
        words = [*runs, rf" ?[^\s{apart}]+"]
    return "|".join([*words, r"\s+(?!\S)", r"\s+"])


def _bpe(scripts: tuple[str, ...], split_punctuation: bool) -> Document:
    is_gpt2 = split_punctuation and not scripts
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": is_gpt2}
    words = None if is_gpt2 else split(_word_pattern(scripts, split_punctuation))
    model = {"type": "BPE", "vocab": {}, "merges": []}
    return _document(model, pre_tokenizer=in_sequence(words, byte_level), decoder=byte_level)


def _wordpiece(scripts: tuple[str, ...], split_punctuation: bool) -> Document:
    """Cased BERT's. One unknown character makes a whole word unknown, so each Han character is a word."""
    vocab = {token: id for id, token in enumerate(_BERT_TOKENS)}
    spaces = {"type": "BertPreTokenizer" if split_punctuation else "WhitespaceSplit"}
    runs = split("|".join(f"[{script}]+" for script in scripts)) if scripts else None
    affixes = {"unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    return _document(
        {"type": "WordPiece", **affixes, "max_input_chars_per_word": 100, "vocab": vocab},
        added_tokens=[special_token(id, token) for token, id in vocab.items()],
        normalizer={
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": bool(scripts),
            "strip_accents": False,
            "lowercase": False,
        },
        pre_tokenizer=in_sequence(spaces, runs),
        post_processor={"type": "BertProcessing", "cls": ["[CLS]", vocab["[CLS]"]], "sep": ["[SEP]", vocab["[SEP]"]]},
        decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
    )
