"""Saving in each format. library/ compiles the C header."""

import random
from contextlib import suppress
from pathlib import Path

import lz4.frame
import pytest
from tokenizers import Tokenizer

from tests.vocab.samples import (
    KINDS,
    assert_same,
    built,
    byte_tokenizer,
    gguf_keys,
    ours,
    texts,
    wordpiece_tokenizer,
    write_gguf,
)
from woodstar import Vocab, WoodstarError
from woodstar.runtime._native.lz4 import unpack
from woodstar.vocab.exporters.c_header import c_header

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture(scope="module")
def vocab(tmp_path_factory):
    return ours(byte_tokenizer(), tmp_path_factory.mktemp("vocab"))


def from_gguf(pre):
    return lambda folder: built(write_gguf(folder / "m.gguf", gguf_keys(byte_tokenizer(), pre)))


@pytest.mark.parametrize(
    "source",
    [from_gguf("llama-bpe"), from_gguf("falcon"), lambda folder: built(FIXTURES / "tokenizer.model")],
    ids=["llama-bpe", "falcon", "tokenizer.model"],
)
def test_the_reference_gives_our_ids_from_an_exported_image(source, tmp_path):
    source(tmp_path).save(tmp_path / "a.vocab")
    vocab = Vocab.load(tmp_path / "a.vocab")
    vocab.save(tmp_path / "a.JSON")
    reference = Tokenizer.from_file(str(tmp_path / "a.JSON"))
    assert_same(vocab, reference, texts(200))
    assert_same(Vocab.load(tmp_path / "a.JSON"), reference, texts(200))


def test_a_tsv_keeps_every_id_and_its_text(vocab, tmp_path):
    vocab.save(tmp_path / "a.tsv")
    rows = [line.split(b"\t") for line in (tmp_path / "a.tsv").read_bytes().splitlines()]
    assert [int(id) for id, _, _ in rows] == list(range(len(vocab)))
    assert not [token for _, token, _ in rows if token.strip().startswith((b"=", b"+", b"-", b"@", b'"'))]
    table = Vocab.load(tmp_path / "a.tsv")
    for text in texts(100):
        assert table.decode(vocab.encode(text)) == vocab.decode(table.encode(text)) == text
    table.save(tmp_path / "b.tsv")
    assert (tmp_path / "b.tsv").read_bytes() == (tmp_path / "a.tsv").read_bytes()
    with pytest.raises(WoodstarError, match="longest match"):
        table.save(tmp_path / "a.json")
    assert not (tmp_path / "a.json").exists()


def test_a_tsv_keeps_control_tokens(tmp_path):
    ours(wordpiece_tokenizer(), tmp_path).save(tmp_path / "a.tsv")
    assert Vocab.load(tmp_path / "a.tsv").encode("🦉", add_special=True) == [2, 1, 3]


@pytest.mark.parametrize("kind", KINDS)
def test_each_model_is_exported_whole(kind, tmp_path):
    reference = KINDS[kind]()
    reference.add_special_tokens(["<|end|>"])
    vocab = ours(reference, tmp_path).with_special_ids(eos=reference.token_to_id("<|end|>"))
    vocab.save(tmp_path / "a.json")
    exported = Tokenizer.from_file(str(tmp_path / "a.json"))
    assert exported.get_vocab() == reference.get_vocab()
    assert_same(vocab, exported, texts(60, extra=["<|end|>"]))


def test_a_compressed_image_is_a_standard_frame(vocab, tmp_path):
    vocab.save(tmp_path / "a.vocab")
    vocab.save(tmp_path / "a.vocab.lz4")
    image, packed = (tmp_path / "a.vocab").read_bytes(), (tmp_path / "a.vocab.lz4").read_bytes()
    assert lz4.frame.decompress(packed) == image and len(packed) < 0.7 * len(image)
    assert Vocab.load(tmp_path / "a.vocab.lz4").encode("the rain") == vocab.encode("the rain")


@pytest.mark.parametrize("flags", range(16))
def test_frames_with_any_options_unpack(flags):
    names = ("block_linked", "content_checksum", "block_checksum", "store_size")
    options = {name: bool(flags >> bit & 1) for bit, name in enumerate(names)}
    data = random.Random(flags).randbytes(70_000) + "".join(texts(500, flags)).encode() * 9 + bytes(70_000)
    assert unpack(lz4.frame.compress(data, block_size=lz4.frame.BLOCKSIZE_MAX64KB, **options)).tobytes() == data


def test_a_damaged_frame_never_gives_another_vocabulary(vocab, tmp_path):
    path, rng, refused = tmp_path / "a.lz4", random.Random(0), 0
    vocab.save(path)
    packed = path.read_bytes()
    for size in (4, 6, 20, len(packed) // 2, len(packed) - 1):
        path.write_bytes(packed[:size])
        with pytest.raises(WoodstarError, match=r"a\.lz4: .*cut short"):
            Vocab.load(path)
    for _ in range(300):
        changed = bytearray(packed)
        changed[rng.randrange(4, len(changed))] ^= 1 << rng.randrange(8)
        refused += 1
        with suppress(WoodstarError):
            assert Vocab(unpack(bytes(changed)))._bytes.tobytes() == vocab._bytes.tobytes()
            refused -= 1
    assert refused > 250


@pytest.mark.parametrize(
    ("stem", "name"), [("GPT-2", "gpt_2"), ("my_vocab", "my"), ("3b", "image_3b"), ("词表", "image"), ("a*/b", "a_b")]
)
def test_a_header_is_named_after_its_file(stem, name):
    assert f"uint64_t {name}_vocab[] = {{\n0x201,\n}};".encode() in c_header(stem, b"\1\2")
