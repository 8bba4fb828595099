"""Vocabularies that others made."""

import os
from pathlib import Path

import pytest
from tokenizers import Tokenizer, pre_tokenizers

from tests.vocab.samples import assert_same, byte_level, gguf_keys, texts, write_gguf
from woodstar import Vocab
from woodstar.store import resolve

MODELS = {"HuggingFaceTB/SmolLM2-135M-Instruct": "smollm", "ibm-granite/granite-3.1-1b-a400m-instruct": "refact"}


@pytest.fixture
def data():
    if "WOODSTAR_TEST_DATA" not in os.environ:
        pytest.skip("WOODSTAR_TEST_DATA is not set")
    return Path(os.environ["WOODSTAR_TEST_DATA"])


@pytest.mark.parametrize("name", ["gpt-2", "falcon", "deepseek-coder", "llama-spm"])
def test_the_cases_of_llama_cpp(name, data):
    path = data / "vocab" / f"ggml-vocab-{name}.gguf"
    inputs = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    outputs = path.with_suffix(".gguf.out").read_text().splitlines()
    vocab = Vocab.load(path)
    assert len(inputs) > 40
    for text, line in zip(inputs, outputs, strict=True):
        ids = list(map(int, line.split()))
        assert (vocab.encode(text), vocab.decode(ids)) == (ids, text)


def reference_for(model):
    return Tokenizer.from_file(str(resolve(model, weights=False).path / "tokenizer.json"))


@pytest.mark.real_models
@pytest.mark.parametrize("model", MODELS)
def test_a_model_from_its_folder_and_from_gguf(model, tmp_path):
    reference = reference_for(model)
    samples = texts(3000, extra=[token.content for token in reference.get_added_tokens_decoder().values()][:4])
    assert_same(Vocab.load(model), reference, samples)
    # Granite's GGUF files name a rule that cuts out digits first, which its tokenizer.json does not.
    reference.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), byte_level(use_regex=True)])
    assert_same(Vocab.load(write_gguf(tmp_path / "m.gguf", gguf_keys(reference, MODELS[model]))), reference, samples)


@pytest.mark.real_models
@pytest.mark.parametrize("model", MODELS)
def test_a_model_on_english_and_chinese(model, data):
    reference, vocab = reference_for(model), Vocab.load(model)
    for name in ("wikitext2-raw-test.txt", "zh-d2l.txt"):
        text = (data / "text" / name).read_text(encoding="utf-8")
        assert vocab.encode(text, parse_special=True) == reference.encode(text).ids
