"""Vocabularies that others made."""

import os
import random
from pathlib import Path

import pytest
from tokenizers import Tokenizer, pre_tokenizers

from tests.vocab.samples import assert_same, byte_level, gguf_keys, random_character, texts, write_gguf
from woodstar import Vocab
from woodstar.store import resolve

MODELS = {"HuggingFaceTB/SmolLM2-135M-Instruct": "smollm", "ibm-granite/granite-3.1-1b-a400m-instruct": "refact"}
BERTS = ["google-bert/bert-base-uncased", "google-bert/bert-base-multilingual-cased"]
EVERY_MODEL = [*MODELS, *BERTS, "openai-community/gpt2", "google-t5/t5-small", "FacebookAI/xlm-roberta-base"]


@pytest.fixture
def data():
    if "WOODSTAR_TEST_DATA" not in os.environ:
        pytest.skip("WOODSTAR_TEST_DATA is not set")
    return Path(os.environ["WOODSTAR_TEST_DATA"])


@pytest.mark.parametrize("name", ["gpt-2", "falcon", "deepseek-coder", "llama-spm", "bert-bge"])
def test_the_cases_of_llama_cpp(name, data):
    path = data / "vocab" / f"ggml-vocab-{name}.gguf"
    inputs = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    outputs = path.with_suffix(".gguf.out").read_text().splitlines()
    vocab = Vocab.load(path)
    assert len(inputs) > 40
    for text, line in zip(inputs, outputs, strict=True):
        ids = list(map(int, line.split()))
        assert vocab.encode(text) == ids
        assert name == "bert-bge" or vocab.decode(ids) == text  # BERT loses case and spaces


def reference_for(model):
    reference = Tokenizer.from_file(str(resolve(model, weights=False).path / "tokenizer.json"))
    reference.no_truncation()
    return reference


def random_unicode(reference):
    added = [token.content for token in reference.get_added_tokens_decoder().values()]
    rng = random.Random(0)
    noise = ["".join(random_character(rng) for _ in range(rng.randrange(40))) for _ in range(2000)]
    return texts(3000, extra=added[:5]) + noise


@pytest.mark.real_models
@pytest.mark.parametrize("model", MODELS)
def test_a_language_model_from_gguf(model, tmp_path):
    reference = reference_for(model)
    samples = random_unicode(reference)
    # Granite's GGUF files name a rule that cuts out digits first, which its tokenizer.json does not.
    reference.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), byte_level(use_regex=True)])
    assert_same(Vocab.load(write_gguf(tmp_path / "m.gguf", gguf_keys(reference, MODELS[model]))), reference, samples)


@pytest.mark.real_models
@pytest.mark.parametrize("model", BERTS)
def test_bert_from_its_list_of_tokens(model):
    reference = reference_for(model)
    assert_same(Vocab.load(resolve(model, weights=False).path / "vocab.txt"), reference, random_unicode(reference))


@pytest.mark.real_models
@pytest.mark.parametrize("model", EVERY_MODEL)
def test_a_model_on_random_unicode(model):
    reference = reference_for(model)
    assert_same(Vocab.load(model), reference, random_unicode(reference))


@pytest.mark.real_models
@pytest.mark.parametrize("model", EVERY_MODEL)
def test_a_model_on_english_and_chinese(model, data):
    reference, vocab = reference_for(model), Vocab.load(model)
    for name in ("wikitext2-raw-test.txt", "wikitext2-valid.txt", "zh-d2l.txt"):
        text = (data / "text" / name).read_text(encoding="utf-8")
        expected = reference.encode(text)
        assert vocab.encode(text, add_special=True, parse_special=True) == expected.ids
        batch = vocab.encode_batch([text], add_special=True, parse_special=True, offsets=True)
        assert batch.ids[0].tolist() == expected.ids
        assert list(map(tuple, batch.offsets[0].tolist())) == expected.offsets
