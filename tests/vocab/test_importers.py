import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from tokenizers import processors

from tests.vocab.samples import (
    assert_same,
    built,
    byte_tokenizer,
    gguf_keys,
    sentencepiece_tokenizer,
    texts,
    write_gguf,
)
from woodstar import Vocab, WoodstarError
from woodstar.vocab import end_tokens, importers

MODEL = Path(__file__).with_name("fixtures") / "tokenizer.model"


def write(path, document):
    path.write_text(json.dumps(document))
    return path


def small_document():
    tokenizer = sentencepiece_tokenizer(
        vocab={"<unk>": 0, "<s>": 1, "</s>": 2, "a": 3, "b": 4, "ab": 5}, merges=["a b"]
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return json.loads(tokenizer.to_str())


def test_a_unigram_model_with_a_character_map_gives_sentencepieces_ids():
    vocab = Vocab.load(MODEL.with_name("unigram.model"))
    for text, ids in json.loads(MODEL.with_name("unigram.model.json").read_text()):
        assert vocab.encode(text) == ids, ascii(text)


def test_tokenizer_model_gives_sentencepieces_ids():
    vocab = Vocab.load(MODEL)
    for text, ids in json.loads(MODEL.with_suffix(".model.json").read_text()):
        assert vocab.encode(text, add_special=True) == [1, *ids]
        assert vocab.decode(ids) == text.replace("▁", " ")


@pytest.mark.parametrize("legacy", [True, False])
def test_a_folder_with_tokenizer_model(legacy, tmp_path):
    shutil.copy(MODEL, tmp_path)
    config = {"legacy": legacy, "add_bos_token": False, "eos_token": {"content": "<|over|>"}}
    write(tmp_path / "tokenizer_config.json", config)
    write(tmp_path / "added_tokens.json", {"<|over|>": 700})
    vocab = Vocab.load(tmp_path)
    ids = vocab.encode("the<|over|>the", add_special=True, parse_special=True)
    assert list(map(vocab.id_to_token, ids)) == ["▁", "the", "<|over|>", *["▁"] * legacy, "the"]
    assert end_tokens(vocab) == [2, 700] and 700 not in vocab.encode("<|over|>")


def test_a_folders_config_adds_to_tokenizer_json(tmp_path):
    byte_tokenizer().save(str(tmp_path / "tokenizer.json"))
    added = {"1501": {"content": "<think>", "special": False}, "1500": {"content": "<go>", "special": True}}
    write(
        tmp_path / "tokenizer_config.json", {"added_tokens_decoder": added, "bos_token": "<go>", "add_bos_token": True}
    )
    vocab = Vocab.load(tmp_path)
    assert vocab.encode("<think>", add_special=True) == [1500, 1501]
    assert vocab.decode([1500, 1501], skip_special=True) == "<think>"


def test_an_old_file_saved_by_an_editor(tmp_path):
    reference = byte_tokenizer()
    document = json.loads(reference.to_str())
    document["model"] = {"vocab": document["model"]["vocab"], "merges": gguf_keys(reference, "")["merges"]}
    (tmp_path / "old.json").write_text(json.dumps(document, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert_same(Vocab.load(tmp_path / "old.json"), reference, texts(20))


def test_a_second_load_comes_from_the_cache_until_the_file_changes(tmp_path, monkeypatch):
    path = write(tmp_path / "tokenizer.json", document := small_document())
    assert Vocab.load(path).encode("ab") == [0, 5]
    with monkeypatch.context() as patch:
        patch.delattr(importers, "build_image")
        assert Vocab.load(path).encode("ab") == [0, 5]
    document["model"]["merges"] = []
    assert Vocab.load(write(path, document)).encode("ab") == [0, 3, 4]


def test_a_damaged_image_in_the_cache_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("WOODSTAR_CACHE", str(tmp_path / "cache"))
    path = write(tmp_path / "tokenizer.json", small_document())
    Vocab.load(path)
    (cached,) = (tmp_path / "cache").rglob("*.woodstar")
    image = cached.read_bytes()
    cached.write_bytes(bytes(len(image)))
    assert Vocab.load(path).encode("ab") == [0, 5] and cached.read_bytes() == image


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("model", {"type": "LongestMatch"}, "model 'LongestMatch'"),
        ("model", {"dropout": 0.1}, "dropout"),
        ("model", {"end_of_word_suffix": "</w>"}, "byte_fallback together with a subword"),
        ("model", {"merges": ["a c"]}, "merge 'a c' needs the token 'c'"),
        ("model", {"merges": ["a b a"]}, "not a pair"),
        ("model", {"vocab": {"a": 0, "b": 0}}, "both have the id 0"),
        ("model", {"vocab": {"a": 10**12}}, "id 1000000000000"),
        ("model", {"unk_token": "?"}, "unk_token"),
        ("normalizer", {"type": "ByteLevel"}, "normalizer 'ByteLevel'"),
        ("normalizer", {"type": "Replace", "pattern": {"Regex": r"\b"}, "content": " "}, "the construct at"),
        ("normalizer", {"normalizers": [{"type": "NFC"}] * 99}, "steps"),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, "pre-tokenizer 'UnicodeScripts'"),
        ("post_processor", {"type": "Novel"}, "post-processor 'Novel'"),
        ("post_processor", {"special_tokens": {"<s>": {"ids": [9]}}}, "adds the id 9"),
        ("decoder", {"type": "CTC"}, "decoder 'CTC'"),
    ],
)
def test_what_tokenizer_json_has_and_we_lack_is_named(part, change, message, tmp_path):
    document = small_document()
    document[part] = (document[part] or {}) | change
    with pytest.raises(WoodstarError, match=f"tokenizer.json.*{message}"):
        Vocab.load(write(tmp_path / "tokenizer.json", document))


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def test_a_wrong_value_anywhere_is_a_woodstar_error(tmp_path):
    document, rng = small_document(), random.Random(0)
    config = {"added_tokens_decoder": {"6": {"content": "<x>"}}, "eos_token": "<x>", "extra_special_tokens": ["a"]}
    refused = 0
    for container, key in [*places(document), *places(config)]:
        right = container[key]
        for container[key] in rng.sample([None, -1, 1.5, "", "\ud800", [], [[]], {}, {"a": {}}, True], 3):
            write(tmp_path / "tokenizer.json", document)
            write(tmp_path / "tokenizer_config.json", config)
            try:
                built(tmp_path).encode("ab a<s>", parse_special=True)
            except WoodstarError as error:
                refused += "tokenizer.json" in str(error)
        container[key] = right
    assert refused > 100


def test_a_damaged_tokenizer_model(tmp_path):
    model, rng, path = MODEL.read_bytes(), random.Random(0), tmp_path / "tokenizer.model"
    for size in rng.sample(range(1, len(model)), 30):
        path.write_bytes(model[:size])
        with pytest.raises(WoodstarError, match=r"tokenizer.model.*cut short"):
            built(path)
        path.write_bytes(model[:size] + rng.randbytes(1) + model[size + 1 :])
        with suppress(WoodstarError):
            built(path).encode("the rain")
    path.write_bytes(model + b"\x12\x02\x18\x03")  # a trainer_spec whose model_type is WORD
    with pytest.raises(WoodstarError, match="model of words"):
        built(path)


def sentencepiece_keys(**changes):
    tokens = ["<unk>", "<s>", "</s>", "▁", "a", "b", "ab", "ba", "<0x21>", "<|im_end|>", "[PAD10]"]
    keys = {"model": "llama", "tokens": tokens, "token_type": [2, 3, 3, 1, 1, 1, 1, 1, 6, 3, 5]}
    return keys | {"scores": [0.0] * 6 + [-2.0, -1.0, 0.0, 0.0, 0.0]} | changes


@pytest.mark.parametrize(
    ("changes", "ids"),
    [
        ({}, [1, 3, 4, 7, 8, 0]),
        ({"scores": [-1000.0] * 11}, [1, 3, 6, 4, 8, 0]),
        ({"add_space_prefix": False, "add_bos_token": False, "add_eos_token": True}, [4, 7, 8, 0, 2]),
        ({"bos_token_id": -1}, [3, 4, 7, 8, 0]),
    ],
)
def test_sentencepiece_in_gguf(changes, ids, tmp_path):
    vocab = Vocab.load(write_gguf(tmp_path / "m.gguf", sentencepiece_keys(**changes)))
    assert vocab.encode("aba!??", add_special=True) == ids
    assert end_tokens(vocab) == [2, 9] and vocab.decode([10]) == ""


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "rwkv"}, "tokenizer model 'rwkv'"),
        ({"model": None}, "tokenizer.ggml.model' is missing"),
        ({"model": "gpt2", "pre": "chameleon"}, "split rule 'chameleon'.*qwen2"),
        ({"model": "gpt2"}, "does not name its split rule"),
        ({"scores": [0.0]}, "11 tokens, but 1 entries"),
        ({"scores": [float("nan")] * 11}, "not a number"),
        ({"token_type": [9] * 11}, "token type 9"),
        ({"tokens": [1, 2]}, "should be a string"),
        ({"eos_token_id": 11}, "eos_token_id is 11"),
    ],
)
def test_bad_gguf_metadata_is_named(changes, message, tmp_path):
    with pytest.raises(WoodstarError, match=f"m.gguf.*{message}"):
        Vocab.load(write_gguf(tmp_path / "m.gguf", sentencepiece_keys(**changes)))


def test_sources_that_hold_no_tokenizer(tmp_path):
    with pytest.raises(WoodstarError, match=r"no tokenizer.json, tokenizer.model or vocab.txt"):
        Vocab.load(tmp_path)
    with pytest.raises(WoodstarError, match="does not exist"):
        Vocab.load(tmp_path / "absent.json")
    (tmp_path / "tokenizer.json").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(WoodstarError, match="Git LFS pointer"):
        Vocab.load(tmp_path)
