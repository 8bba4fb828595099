"""Each normalizer and pre-tokenizer, by the pieces that come out of it."""

import random

import pytest
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from tests.vocab.samples import character_map, ours, texts
from woodstar import WoodstarError
from woodstar.vocab import unicode

NORMALIZERS = {
    "NFC": normalizers.NFC,
    "NFD": normalizers.NFD,
    "NFKC": normalizers.NFKC,
    "NFKD": normalizers.NFKD,
    "Lowercase": normalizers.Lowercase,
    "StripAccents": normalizers.StripAccents,
    "Nmt": normalizers.Nmt,
    "Bert": normalizers.BertNormalizer,
    "cased Bert": lambda: normalizers.BertNormalizer(lowercase=False),
    "Bert with accents": lambda: normalizers.BertNormalizer(False, False, strip_accents=False),
    "Strip left": lambda: normalizers.Strip(True, False),
    "Strip right": lambda: normalizers.Strip(False, True),
    "Replace": lambda: normalizers.Replace(Regex(r"\s{2,}|a+i"), "猫"),
    "Replace at the start": lambda: normalizers.Replace(Regex(r"\A\s+"), ""),
    "Precompiled": character_map,
}
PRE_TOKENIZERS = {
    "Whitespace": pre_tokenizers.Whitespace(),
    "WhitespaceSplit": pre_tokenizers.WhitespaceSplit(),
    "Bert": pre_tokenizers.BertPreTokenizer(),
    "CharDelimiterSplit": pre_tokenizers.CharDelimiterSplit("猫"),
    "T5's": pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]),
}


def splitter(folder, **parts):
    reference = Tokenizer(models.WordLevel({"?": 0}, "?"))
    for name, part in parts.items():
        setattr(reference, name, part)
    image = ours(reference, folder)._image
    return lambda text: [piece.decode() for piece in image.pieces(text.encode(), False, 99)]


def many_characters():
    """All that a table changes, and a sample of the rest."""
    changed = [point for name in ("decompositions", "compatible", "lowercase") for point in unicode.strings(name)]
    points = [*range(0x3100), *changed, *range(0x3100, 0x110000, 97)]
    random.Random(0).shuffle(points)
    return "".join(chr(point) for point in points if not 0xD800 <= point < 0xE000)


@pytest.mark.parametrize("name", NORMALIZERS)
def test_a_normalizer(name, tmp_path):
    normalizer = NORMALIZERS[name]()
    pieces = splitter(tmp_path, normalizer=normalizer)
    for text in (*texts(300, extra=["Σ", "İ", "ﬁ", "\u1100\u1161"]), many_characters()):
        assert "".join(pieces(text)) == normalizer.normalize_str(text), ascii(text[:200])


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_a_pre_tokenizer(name, tmp_path):
    pieces = splitter(tmp_path, pre_tokenizer=PRE_TOKENIZERS[name])
    for text in (*texts(300), many_characters()):
        assert pieces(text) == [word for word, _ in PRE_TOKENIZERS[name].pre_tokenize_str(text)], ascii(text[:200])


def test_stages_cannot_multiply_a_text_without_bound(tmp_path):
    def tenfold(times):
        return splitter(tmp_path, normalizer=normalizers.Sequence([normalizers.Replace("a", "a" * 10)] * times))

    assert tenfold(2)("a" * 5000) == ["a" * 500_000]
    with pytest.raises(WoodstarError, match="over 256 times the text's size"):
        tenfold(20)("a")
