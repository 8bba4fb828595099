"""Padded batches, offsets, and special ids that are set at run time."""

from functools import partial

import numpy as np
import pytest
from tokenizers import AddedToken, normalizers, processors

from tests.vocab.samples import KINDS, byte_tokenizer, ours, sentencepiece_tokenizer, texts, wordpiece_tokenizer
from woodstar import Vocab, WoodstarError


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return ours(wordpiece_tokenizer(), tmp_path_factory.mktemp("vocab"))


@pytest.mark.parametrize("pad_side", ["left", "right"])
@pytest.mark.parametrize(("max_length", "pad_to"), [(None, None), (7, None), (7, 9)])
def test_padding_and_truncation_equal_the_references(max_length, pad_to, pad_side, bert):
    reference, samples = wordpiece_tokenizer(), texts(100)
    reference.enable_padding(direction=pad_side, length=pad_to)
    if max_length:
        reference.enable_truncation(max_length)
    expected = reference.encode_batch(samples)
    batch = bert.encode_batch(iter(samples), max_length=max_length, pad_to=pad_to, pad_side=pad_side, add_special=True)
    assert batch.ids.tolist() == [row.ids for row in expected]
    assert batch.mask.tolist() == [row.attention_mask for row in expected]
    assert batch.lengths.tolist() == [sum(row.attention_mask) for row in expected]
    assert all(array.dtype == np.int32 and array.flags.c_contiguous for array in (batch.ids, batch.mask, batch.lengths))


def test_threads_change_nothing(bert):
    samples = [text * 30 for text in texts(500)]
    batch = bert.encode_batch(samples, threads=3, pad_id=-1)
    assert [row[row >= 0].tolist() for row in batch.ids] == list(map(bert.encode, samples))


def test_empty_batches(bert):
    assert bert.encode_batch([]).ids.shape == (0, 0)
    assert bert.encode_batch(["", ""], pad_to=2, offsets=True).offsets.tolist() == [[[0, 0]] * 2] * 2


def trimming():
    reference = byte_tokenizer()
    reference.post_processor = processors.ByteLevel(add_prefix_space=False, trim_offsets=True)
    reference.add_special_tokens([AddedToken("</s>", lstrip=True)])
    return reference


def normalizing(form):
    reference = sentencepiece_tokenizer()
    reference.normalizer = getattr(normalizers, form)()
    return reference


WITH_OFFSETS = KINDS | {"trimmed": trimming} | {form: partial(normalizing, form) for form in ("NFC", "NFD", "NFKC")}


@pytest.mark.parametrize("kind", WITH_OFFSETS)
def test_offsets_equal_the_references(kind, tmp_path):
    reference, samples = WITH_OFFSETS[kind](), texts(300, extra=["</s>", "[SEP]"])
    samples += ["Vi\u00ea\u0323t", "\u0631\u0651\u064e", "a\n\t</s>"]  # marks in the order of keyboards
    batch = ours(reference, tmp_path).encode_batch(samples, offsets=True, add_special=True, parse_special=True)
    for text, offsets, length in zip(samples, batch.offsets.tolist(), batch.lengths, strict=True):
        assert list(map(tuple, offsets[:length])) == reference.encode(text).offsets, ascii(text)


def test_special_ids_can_be_changed(bert, tmp_path):
    assert vars(bert.special_ids) == {"pad": 0, "unk": 1, "bos": 2, "eos": 3}
    bert.encode("🦉")  # so that the old id is remembered
    bert.with_special_ids(pad=9, unk=4, bos=None, eos=7).save(tmp_path / "changed.vocab")
    changed = Vocab.load(tmp_path / "changed.vocab")
    assert changed.encode_batch(["🦉", ""], add_special=True).ids.tolist() == [[4, 7], [7, 9]]
    assert bert.encode_batch(["🦉", ""], add_special=True).ids.tolist() == [[2, 1, 3], [2, 3, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda vocab: vocab.encode_batch("text"), "list of texts, not str"),
        (lambda vocab: vocab.encode_batch(["a", None]), "Text 1 must be a str"),
        (lambda vocab: vocab.encode_batch(["a", "\ud800"]), "Text 1 has a lone surrogate"),
        (lambda vocab: vocab.encode_batch(["a", "a a a"], pad_to=2), "Text 1 has 3 tokens, and pad_to is 2"),
        (lambda vocab: vocab.encode_batch(["a"], max_length=1, add_special=True), "max_length must be .* from 2"),
        (lambda vocab: vocab.encode_batch(["a"] * 9, pad_to=2**30), "smaller batches"),
        (lambda vocab: vocab.encode_batch(["a"], pad_id=2**31), "32 bits"),
        (lambda vocab: vocab.encode_batch(["a"], pad_side="up"), "'left' or 'right'"),
        (lambda vocab: vocab.encode_batch(["a"], threads=0), "threads must be"),
        (lambda vocab: vocab.with_special_ids(pad=10**6), "out of range"),
        (lambda vocab: vocab.with_special_ids(mask=1), "no 'mask'"),
        (lambda vocab: vocab.with_special_ids(unk=None).encode_batch(["a", "🦉"]), "Text 1: .*no unknown token"),
    ],
)
def test_mistakes_are_named(call, message, bert):
    with pytest.raises(WoodstarError, match=message):
        call(bert)
