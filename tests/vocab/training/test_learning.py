"""What training learns."""

import json
import random
from collections import Counter
from itertools import pairwise

import pytest
from tokenizers import Tokenizer, pre_tokenizers, trainers

from tests.vocab.samples import assert_same, texts
from tests.vocab.training.corpora import HAN, exported, mixed, pieces, prose, tokens
from woodstar import Vocab, WoodstarError
from woodstar.runtime._native import training


def reference_model(document, corpus, size, **options):
    """What `tokenizers` learns with the document's splitting rules."""
    untrained = document | {"added_tokens": [], "model": {"type": "BPE", "vocab": {}, "merges": []}}
    reference = Tokenizer.from_str(json.dumps(untrained))
    reference.add_special_tokens(options.get("special_tokens", []))
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False, **options)
    reference.train_from_iterator(corpus, trainer)
    return json.loads(reference.to_str())["model"]


@pytest.mark.parametrize(
    "options",
    [
        {"language": "en"},
        {"language": "auto", "special_tokens": ["<|end|>", "<pad>"]},
        {"language": "zh", "min_frequency": 7},
        {"language": "ja", "max_token_bytes": 4},
        {"language": "ko", "split_punctuation": False},
        {"language": "en", "split_punctuation": False, "min_frequency": 1, "size": 70000},  # ids beyond 16 bits
        {"size": 300},
    ],
    ids=str,
)
def test_bpe_equals_the_reference(options, tmp_path):
    corpus, options = [*mixed(), "one<|end|>two" * 50], {"size": 2000, "min_frequency": 2} | options
    vocab = Vocab.train(corpus, **options)
    document = exported(vocab, tmp_path)
    expected = reference_model(
        document,
        # The reference would learn from a control token's spelling too.
        [part for text in corpus for part in text.split("<|end|>")] if "special_tokens" in options else corpus,
        options["size"],
        min_frequency=options["min_frequency"],
        special_tokens=options.get("special_tokens", []),
        max_token_length=options.get("max_token_bytes", 4096) + 1,  # its limit is exclusive
    )
    assert len(expected["merges"]) > 40
    assert document["model"]["merges"] == expected["merges"]
    assert document["model"]["vocab"] == expected["vocab"]
    assert_same(vocab, Tokenizer.from_str(json.dumps(document)), texts(100, 5, ["<|end|>"]))


def test_pairs_below_the_first_floor_are_found_again(tmp_path):
    corpus = [" x" * 400_000, prose(300)]
    document = exported(Vocab.train(corpus, size=400, language="en", min_frequency=1), tmp_path)
    assert len(document["model"]["vocab"]) == 400
    assert document["model"]["merges"] == reference_model(document, corpus, 400)["merges"]


def test_ids_beyond_16_bits():
    rng = random.Random(0)
    words = [" " + "".join(rng.choices("abcdefghijklmnop", k=16)) for _ in range(12000)]
    vocab = Vocab.train(["".join(words)], size=200_000, min_frequency=1)
    assert len(vocab) > 66000 and len(vocab.encode("".join(words))) == len(words)


def test_the_order_of_the_texts_changes_nothing():
    assert tokens(Vocab.train(mixed(), size=900)) == tokens(Vocab.train(reversed(mixed()), size=900))


def test_unseen_text_round_trips():
    vocab = Vocab.train(["only these words " * 9])
    for text in texts(200, 3):
        assert vocab.decode(vocab.encode(text)) == text


def test_counts_beyond_32_bits():
    seed, words = Vocab.train(["x"]), training.Words()
    for text, times in [(b"cd", 2_000_000_000), (b"ab", 5_000_000_000), (b"ef", 2**32 + 1)]:
        words.add(seed._image, text, times)
    merger, merged = training.Merger(words, seed._image, 300, 1), []
    while pair := merger.best():
        merged.append(seed.decode(pair))
        merger.merge()
    assert merged == ["ab", "ef", "cd"]


def test_one_huge_word():
    vocab = Vocab.train(["z" * 300_000])
    assert tokens(vocab)[256:] == ["z" * 2**power for power in range(1, 13)]


@pytest.mark.parametrize(
    ("language", "text", "words"),
    [
        ("auto", "我用Python写代码2次", "我用|Python|写代码|2|次"),
        ("zh", "我用Python写代码", "我用|Python|写代码"),
        ("en", "我用Python写代码", "我用Python写代码"),
        ("ja", "新しいコーヒーをPCで", "新しい|コーヒー|を|PC|で"),
        ("ko", "Python으로 大韓민국", "Python|으로| 大韓|민국"),
        ("auto", "コーヒーを Python으로 हिन्दी", "コーヒー|を| Python|으로| हिन्दी"),
    ],
)
def test_scripts_part_words(language, text, words):
    assert pieces(Vocab.train([text] * 2, language=language), text) == words.split("|")


def test_punctuation_may_stay_in_words():
    text = "see a.b/c, it's"
    assert pieces(Vocab.train([text] * 2), text) == ["see", " a", ".", "b", "/", "c", ",", " it", "'s"]
    assert pieces(Vocab.train([text] * 2, split_punctuation=False), text) == ["see", " a.b/c,", " it's"]


def plain_wordpiece(reference, corpus, seed, size):
    """The textbook way, which counts every pair again at each step. The reference's own ties are random."""
    split = reference.pre_tokenizer.pre_tokenize_str
    counts = Counter(word for text in corpus for word, _ in split(reference.normalizer.normalize_str(text)))
    ids = {token: id for id, token in enumerate(seed)}
    words = [([word[0], *("##" + letter for letter in word[1:])], count) for word, count in counts.items()]
    while len(ids) < size:
        pairs = Counter()
        for symbols, count in words:
            for pair in pairwise(symbols):
                pairs[pair] += count
        best = min(pairs, key=lambda pair: (-pairs[pair], ids[pair[0]], ids[pair[1]]))
        ids[token := best[0] + best[1][2:]] = len(ids)
        for symbols, _ in words:
            for at in range(len(symbols)):
                if tuple(symbols[at : at + 2]) == best:
                    symbols[at : at + 2] = [token]
    return list(ids)


@pytest.mark.parametrize("options", [{}, {"language": "en", "split_punctuation": False}], ids=str)
def test_wordpiece(options, tmp_path):
    corpus = [prose(1500), prose(200, 0, HAN)]
    vocab = Vocab.train(corpus, size=220, model="wordpiece", special_tokens=["[NEW]"], min_frequency=1, **options)
    reference = Tokenizer.from_str(json.dumps(exported(vocab, tmp_path)))
    learned = tokens(vocab)
    assert learned[:6] == ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[NEW]"]
    seed = learned[:6] + [token for token in learned if len(token.removeprefix("##")) == 1]
    assert learned == plain_wordpiece(reference, corpus, seed, 220)
    assert_same(vocab, reference, [*corpus, *texts(100, 2, ["[NEW]", "tone"])])


def test_a_small_wordpiece_keeps_the_most_frequent_characters():
    vocab = Vocab.train(["猫" * 9 + "狗" * 5 + "鸟" * 3 + "鱼"], size=7, model="wordpiece")
    assert [vocab.id_to_token(id) for id in vocab.encode("猫狗鸟")] == ["猫", "狗", "[UNK]"]


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        ("corpus.txt", {}, r"not str.*Path\(name\)"),
        ([b"text"], {}, "must be a str.*not bytes"),
        (["a\ud800"], {}, "lone surrogate"),
        ([], {}, "no text"),
        (["<s>"], {"special_tokens": ["<s>"]}, "no text"),
        (["a"], {"size": 256}, "no room.*starts with 256"),
        (["a"], {"size": 10**7}, "from 1 to 2,097,151"),
        (["a"], {"size": 500.0}, "whole number"),
        (["a"], {"min_frequency": 0}, "minimum frequency is 0"),
        (["a"], {"max_token_bytes": 5000}, "from 1 to 4,096"),
        (["a"], {"model": "unigram"}, "one of bpe, wordpiece"),
        (["a"], {"language": "fr"}, "one of auto, zh"),
        (["a"], {"special_tokens": "<s>"}, "list of strings"),
        (["a"], {"special_tokens": ["é"]}, "from 2 characters"),
    ],
)
def test_mistakes_are_named(corpus, options, message):
    with pytest.raises(WoodstarError, match=message):
        Vocab.train(corpus, **options)
