import json
import random
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from tokenizers import AddedToken, normalizers, pre_tokenizers

from tests.vocab.samples import KINDS, byte_tokenizer, character_map, ours, texts
from woodstar import Vocab, WoodstarError
from woodstar.runtime._native.vocab import hash_bytes
from woodstar.vocab import TextStream, encode_prompt

FIXTURE = Path(__file__).with_name("fixtures") / "version-2.vocab"


def test_an_image_of_version_2_still_opens():
    vocab = Vocab.load(FIXTURE)
    for text, ids in json.loads(FIXTURE.with_suffix(".vocab.json").read_text()):
        assert vocab.encode(text, add_special=True, parse_special=True) == ids
    assert vocab.decode(vocab.encode("the\r\nrain")) == "+the\nrain"
    assert all(vocab.token_to_id(vocab.id_to_token(id)) == id for id in range(300))


def test_saving_and_loading(tmp_path):
    vocab = ours(byte_tokenizer(), tmp_path)
    path = tmp_path / "词 表.vocab"
    vocab.save(path)
    loaded = Vocab.load(str(path))
    loaded.save(path)  # over the file that it is mapped from
    text = "\ufeffone\r\ntwo\r\n"
    assert loaded.encode(text) == vocab.encode(text) and loaded.decode(loaded.encode(text)) == text
    assert sorted(file.name for file in tmp_path.iterdir()) == ["tokenizer.json", path.name]


@pytest.mark.parametrize("name", ["missing/x.vocab", "folder"])
def test_a_failed_save_leaves_nothing(name, tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(WoodstarError, match=f"Cannot write .*{name}"):
        Vocab.load(FIXTURE).save(tmp_path / name)
    assert [file.name for file in tmp_path.rglob("*")] == ["folder"]


def test_opening_an_image_imports_no_importer():
    code = f"import sys, woodstar; woodstar.Vocab.load({str(FIXTURE)!r}).encode('a'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "woodstar.vocab" in modules
    assert not {"woodstar.vocab.importers", "woodstar.store", "woodstar.formats", "jinja2"} & set(modules)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda image: image[:-1000], r"cut short: it has \d+ bytes, and should have \d+"),
        (lambda image: image[:12], "cut short"),
        (lambda image: image + b"\n", "too long"),
        (lambda image: image[:8] + b"\x63" + image[9:], "version 99.*reads version 2"),
        (lambda image: image[:-9] + b"\x55" + image[-8:], "checksum"),
        (lambda image: b"", "is empty"),
    ],
)
def test_a_damaged_file_is_named(change, message, tmp_path):
    (tmp_path / "bad.vocab").write_bytes(change(FIXTURE.read_bytes()))
    with pytest.raises(WoodstarError, match=f"bad.vocab.*{message}"):
        Vocab.load(tmp_path / "bad.vocab")


def test_any_flipped_bit_is_noticed():
    image, rng = np.fromfile(FIXTURE, np.uint8), random.Random(0)
    for position in [*range(300), *rng.sample(range(len(image)), 1000), len(image) - 1]:
        changed = image.copy()
        changed[position] ^= 1 << rng.randrange(8)
        with pytest.raises(WoodstarError):
            Vocab(changed)


@pytest.mark.parametrize("kind", KINDS)
def test_damage_under_a_correct_checksum_is_survived(kind, tmp_path):
    """Each image is refused, or gives ids in range. Under a sanitizer, this also shows that no read strays."""
    reference = KINDS[kind]()
    steps = [normalizers.NFC(), normalizers.Prepend("▁"), normalizers.Replace("t", "é")]
    steps += {"wordpiece": [normalizers.BertNormalizer()], "unigram": [character_map(), normalizers.Strip()]}.get(
        kind, []
    )
    reference.normalizer = normalizers.Sequence(steps)
    if kind == "sentencepiece":
        reference.pre_tokenizer = pre_tokenizers.Metaspace()
    reference.add_tokens([AddedToken("<a>", lstrip=True, rstrip=True, special=True), AddedToken("1", single_word=True)])
    ours(reference, tmp_path).save(tmp_path / "v")
    image = (tmp_path / "v").read_bytes()
    (count,) = struct.unpack_from("<I", image, 24)
    extents = [(24, 8 + 12 * count), *(struct.unpack_from("<II", image, 36 + 12 * index) for index in range(count))]
    rng, text, opened = random.Random(0), "".join(texts(20, extra=["<a>"])), 0
    long_text = text + "the Rain's 456 camelCase...\n\n  it " * 250  # enough for a memo
    for _ in range(800):
        changed = np.frombuffer(image, np.uint8).copy()
        offset, size = rng.choice([extent for extent in extents if extent[1]])
        for _ in range(rng.choice([1, 1, 3, 40])):
            changed[offset + rng.randrange(size)] = rng.choice([0, 1, 0x80, 0xFF, rng.randrange(256)])
        changed[16:24].view("<u8")[0] = hash_bytes(changed[24:].tobytes())
        with suppress(WoodstarError):
            vocab = Vocab(changed)
            opened += 1
            ids = encode_prompt(vocab, [text[:50], text[50:]])
            assert all(0 <= id < len(vocab) for id in ids)
            vocab.encode_batch([text], offsets=True, threads=1)
            assert 0 <= vocab.encode_array(long_text).max(initial=0) < len(vocab)
            vocab.decode(np.arange(0, len(vocab), 7))
            vocab.token_to_id(vocab.id_to_token(rng.randrange(len(vocab))))
            stream = TextStream(vocab, ["never"])
            for id in ids[:50]:
                stream.push(id)
    assert 150 < opened < 750
