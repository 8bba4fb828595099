"""Extending a vocabulary, and the report."""

import json

import pytest
from tokenizers import Tokenizer, models

from tests.vocab.samples import assert_same, byte_tokenizer, ours, sentencepiece_tokenizer, texts
from tests.vocab.training.corpora import HAN, exported, prose, tokens
from woodstar import Vocab, WoodstarError
from woodstar.vocab.training import Corpus, Settings, train

NEW_TEXT = [prose(1500, 7, "xyzqetao"), prose(800, 7, HAN, "，")]


def with_late_tokens(folder):
    """As Llama 3 has them: after the model's own, so that new tokens must go after these."""
    reference = byte_tokenizer()
    reference.add_special_tokens(["<|end|>", "<|pad|>"])
    return ours(reference, folder)


BASES = {
    "trained": lambda folder: Vocab.train([prose(3000)], size=600),
    "wordpiece": lambda folder: Vocab.train([prose(3000)], size=300, model="wordpiece"),
    "added tokens": with_late_tokens,
    "sentencepiece": lambda folder: ours(sentencepiece_tokenizer(), folder),
}


@pytest.mark.parametrize("kind", BASES)
def test_old_ids_stay_and_new_text_gets_shorter(kind, tmp_path):
    base = BASES[kind](tmp_path)
    base.save(tmp_path / "base.vocab")
    vocab = Vocab.train(NEW_TEXT, size=len(base) + 200, base=tmp_path / "base.vocab", special_tokens=["<|new|>"])
    assert len(set(tokens(vocab))) == len(base) + 200 and tokens(vocab)[: len(base) + 1] == [*tokens(base), "<|new|>"]
    for text in texts(50, 4, ["<|end|>"]):
        ids = base.encode(text, parse_special=True)
        assert vocab.decode(ids) == base.decode(ids)
    unknown = base.token_to_id("[UNK]")
    for text in NEW_TEXT:
        ids, old_ids = vocab.encode(text), base.encode(text)
        assert unknown not in ids
        assert unknown in old_ids or len(ids) < 0.9 * len(old_ids)
    reference = Tokenizer.from_str(json.dumps(exported(vocab, tmp_path)))
    assert_same(vocab, reference, [*NEW_TEXT, "a<|end|>b<|new|>"])


def test_extending_is_training_on():
    text = [prose(3000)]
    assert tokens(Vocab.train(text, size=700, base=Vocab.train(text, size=400))) == tokens(Vocab.train(text, size=700))


@pytest.mark.parametrize("kind", ["trained", "wordpiece"])
def test_the_report_agrees_with_encoding_the_text(kind, tmp_path):
    base, text = BASES[kind](tmp_path), "".join(NEW_TEXT) + " 🦉"
    trained = train(Corpus([text]), Settings(size=len(base) + 60), base)
    vocab, report = trained.vocab, trained.report()

    reference = Tokenizer.from_str(json.dumps(exported(vocab, tmp_path)))
    normalized = reference.normalizer.normalize_str(text) if reference.normalizer else text
    words = [normalized[start:end] for _, (start, end) in reference.pre_tokenizer.pre_tokenize_str(normalized)]
    known = [word for word in words if vocab.token_to_id("[UNK]") not in vocab.encode(word)]
    changed = [word for word in words if vocab.encode(word) != base.encode(word)]
    size = len("".join(words).encode())
    assert (report.words, report.distinct_words) == (len(words), len(set(words)))
    assert report.bytes_per_token == len(text.encode()) / len(vocab.encode(text))
    assert report.base_bytes_per_token == len(text.encode()) / len(base.encode(text))
    assert report.coverage == len("".join(known).encode()) / size
    assert report.whole_words == sum(len(vocab.encode(word)) == 1 for word in known) / len(words)
    assert report.changed == len("".join(changed).encode()) / size
    assert 0 < report.changed < 1 and (report.coverage < 1) == (kind == "wordpiece")


def test_what_cannot_be_extended(tmp_path):
    base = BASES["trained"](tmp_path)
    with pytest.raises(WoodstarError, match=r"no room.*starts with 600"):
        Vocab.train(NEW_TEXT, size=500, base=base)
    with pytest.raises(WoodstarError, match="keeps its own model"):
        Vocab.train(NEW_TEXT, language="zh", base=base)
    unigram = ours(Tokenizer(models.Unigram([("<unk>", 0), ("a", -1)], 0)), tmp_path)
    with pytest.raises(WoodstarError, match="is Unigram"):
        Vocab.train(NEW_TEXT, base=unigram)
