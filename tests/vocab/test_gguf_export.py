"""A vocabulary that goes into GGUF's keys and comes back encodes as `tokenizers` does."""

import json

import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer, normalizers

from tests.vocab import samples
from woodstar import Vocab, WoodstarError
from woodstar.vocab.exporters.gguf import tokenizer_metadata
from woodstar.vocab.image import write_image
from woodstar.vocab.importers import gguf
from woodstar.vocab.importers.split_rules import GGUF_RULES


def exported(tokenizer, folder, architecture="llama"):
    metadata = tokenizer_metadata(samples.ours(tokenizer, folder), tokenizer.get_vocab_size() + 3, architecture)
    vocab = Vocab(np.frombuffer(write_image(gguf.read(metadata)), np.uint8))
    for text in samples.texts(150):
        assert vocab.encode(text) == tokenizer.encode(text).ids, ascii(text)
    return {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}


@pytest.mark.parametrize("name", ["gpt-2", "mpt", "smollm", "llama-bpe", "dbrx", "qwen2", "tekken", "deepseek-v3"])
def test_a_split_rule_gets_its_name(tmp_path, name):
    rule = GGUF_RULES[name]
    document = json.loads(samples.byte_tokenizer(ignore_merges=rule.ignore_merges).to_str())
    document["pre_tokenizer"]["pretokenizers"] = rule.steps
    document["normalizer"] = {"type": "NFC"} if rule.nfc else None
    keys = exported(Tokenizer.from_str(json.dumps(document)), tmp_path)
    assert (keys["model"], keys["pre"], keys["token_type"][-4:].tolist()) == ("gpt2", name, [1, 5, 5, 5])


def test_merges_become_sentencepieces_scores(tmp_path):
    keys = exported(samples.sentencepiece_tokenizer(), tmp_path)
    assert (keys["model"], keys["add_space_prefix"], keys["token_type"][:3].tolist()) == ("llama", True, [2, 3, 3])


def test_gemmas_markers_and_spaces_are_tokens_that_llama_cpp_prints_rightly(tmp_path):
    tokenizer = samples.sentencepiece_tokenizer()
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.add_special_tokens(["<|channel>", "<turn|>"])
    tokenizer.add_tokens([AddedToken("▁▁", normalized=False)])
    keys = exported(tokenizer, tmp_path, "gemma4")
    kinds = dict(zip(keys["tokens"], keys["token_type"], strict=True))
    assert (keys["model"], kinds["<|channel>"], kinds["<turn|>"], kinds["▁▁"]) == ("gemma4", 4, 3, 1)


@pytest.mark.parametrize("strips", [False, True])
def test_a_token_that_takes_spaces_gets_a_warning(tmp_path, capsys, strips):
    tokenizer = samples.byte_tokenizer()
    tokenizer.add_special_tokens([AddedToken("<|user|>", rstrip=strips)])
    exported(tokenizer, tmp_path)
    assert ("next to '<|user|>'" in capsys.readouterr().err) == strips


def test_what_gguf_cannot_say_is_refused(tmp_path):
    for tokenizer, outputs, message in (
        (samples.byte_tokenizer(samples.split("[aeiou]"), samples.byte_level()), 2000, "no name for the way"),
        (samples.unigram_tokenizer(), 2000, "Unigram vocabulary"),
        (samples.byte_tokenizer(), 1000, "and the model only 1,000"),
    ):
        with pytest.raises(WoodstarError, match=message):
            tokenizer_metadata(samples.ours(tokenizer, tmp_path), outputs, "llama")
