"""WordPiece, Unigram, whole words and BPE's variants; and every model in a small scratch."""

import json
import random

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.vocab.samples import (
    KINDS,
    assert_same,
    built,
    byte_level,
    byte_tokenizer,
    character_map,
    ours,
    texts,
    unigram_tokenizer,
    wordpiece_tokenizer,
)
from woodstar import WoodstarError


@pytest.mark.parametrize(
    "options", [{}, {"lowercase": False}, {"max_input_chars_per_word": 5}, {"prefix": "@"}, {"prefix": ""}], ids=str
)
def test_wordpiece(options, tmp_path):
    reference = wordpiece_tokenizer(**options)
    assert_same(ours(reference, tmp_path), reference, texts(200, extra=["[SEP]", "##", " do not ", "a" * 101]))


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize("byte_fallback", [True, False])
def test_unigram(byte_fallback, split, tmp_path):
    reference = unigram_tokenizer(byte_fallback)
    reference.pre_tokenizer = pre_tokenizers.Metaspace(split=split)
    assert_same(ours(reference, tmp_path), reference, texts(200, extra=["</s>", "<unk>", "🦉"]))


def test_unknown_text_without_an_unknown_token_is_named(tmp_path):
    vocab = ours(Tokenizer(models.Unigram([("a", -1.0)], None)), tmp_path)
    with pytest.raises(WoodstarError, match=r"U\+732B, and no unknown token"):
        vocab.encode("a猫")


def test_whole_words(tmp_path):
    reference = Tokenizer(models.WordLevel({"?": 0, "the": 1, "Rain": 2, "猫": 3, "...": 4}, "?"))
    reference.pre_tokenizer = pre_tokenizers.Whitespace()
    assert_same(ours(reference, tmp_path), reference, texts(200))


@pytest.mark.parametrize(
    ("affixes", "decoder"),
    [
        ({"end_of_word_suffix": "</w>"}, decoders.BPEDecoder("</w>")),
        ({"continuing_subword_prefix": "##"}, decoders.WordPiece()),
    ],
    ids=["suffix", "prefix"],
)
def test_bpe_that_marks_subwords(affixes, decoder, tmp_path):
    reference = Tokenizer(models.BPE(unk_token="<unk>", **affixes))
    reference.pre_tokenizer, reference.decoder = pre_tokenizers.WhitespaceSplit(), decoder
    trainer = trainers.BpeTrainer(vocab_size=900, special_tokens=["<unk>"], show_progress=False, **affixes)
    reference.train_from_iterator(texts(200, 1), trainer)
    assert_same(ours(reference, tmp_path), reference, texts(200))


def test_robertas_post_processor(tmp_path):
    reference = byte_tokenizer()
    reference.add_special_tokens(["<s>", "</s>"])
    reference.post_processor = processors.RobertaProcessing(("</s>", 1501), ("<s>", 1500))
    assert_same(ours(reference, tmp_path), reference, texts(30))


@pytest.mark.parametrize("seed", range(4))
def test_long_words_merge_a_window_at_a_time(seed, tmp_path):
    """With few letters and merges in random order, a change at one end of a word reaches far."""
    rng, tokens, merges = random.Random(seed), ["a", "b"], []
    while len(tokens) < 40:
        pair = rng.choices(tokens, [1 / len(token) ** 2 for token in tokens], k=2)
        if "".join(pair) not in tokens:
            tokens.append("".join(pair))
            merges.append(pair)
    if seed % 2:
        rng.shuffle(merges)
    reference = byte_tokenizer(byte_level(), vocab={token: id for id, token in enumerate(tokens)}, merges=merges)
    words = ["".join(rng.choices(tokens[: rng.randint(2, 40)], k=rng.randrange(2000))) for _ in range(10)]
    assert_same(ours(reference, tmp_path), reference, [*words, "a" * 3001, "ab" * 2000, "b" + "a" * 3000 + "b"])


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_text_streams_through_a_small_scratch(kind, tmp_path):
    """Each stage then stops and goes on in the middle of the text, many times."""
    reference = KINDS[kind]()
    steps = [character_map(), normalizers.NFKC(), normalizers.Strip(), reference.normalizer or normalizers.Lowercase()]
    reference.normalizer = normalizers.Sequence(steps)
    reference.add_tokens(["<a>", "it it"])
    vocab = ours(reference, tmp_path)
    text = "".join(texts(3000, extra=["<a>", "it it"]))
    ids = reference.encode(text, add_special_tokens=False).ids
    assert vocab.encode(text, parse_special=True) == ids
    for size in (40_000, 50_008, 256 * 1024):
        assert vocab._image.encode_within(text.encode(), True, size).tolist() == ids


def test_a_huge_word_needs_no_more_scratch(tmp_path):
    reference = byte_tokenizer()
    word = "".join(random.Random(0).choices(["the", "rain", "Rain", "猫"], k=100_000))
    assert ours(reference, tmp_path)._image.encode_within(word.encode(), False, 256 * 1024).tolist() == (
        reference.encode(word).ids
    )


@pytest.mark.parametrize("kind", KINDS)
def test_an_old_file_names_no_model(kind, tmp_path):
    reference = KINDS[kind]()
    document = json.loads(reference.to_str())
    del document["model"]["type"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(document))
    assert_same(built(tmp_path / "tokenizer.json"), reference, texts(10))
