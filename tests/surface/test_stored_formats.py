"""Files that users keep must open in every later release. Other fixtures are opened by the tests beside them."""

import json
import re
import struct

import gguf
import lz4.frame
import numpy as np
import pytest
from tokenizers import Tokenizer

from tests.bundle.make_fixtures import ranking_model
from tests.cli.conftest import woodstar  # noqa: F401
from tests.runtime.replay import ROOT
from tests.surface.make_fixtures import FIXTURES, QUANTIZED, TEXT, VOCABULARIES, source_model
from woodstar import LLM, Vocab, compile
from woodstar.llm.routing import Routing


def word_at(offset):
    return lambda data: struct.unpack_from("<I", data, offset)[0]


def json_version(data):
    return json.loads(data)["version"]


def written_now(kind, folder, command):
    """A file of today's version."""
    path = folder / "file"
    match kind:
        case "vocabulary image":
            Vocab.load(FIXTURES / "trained.json").save(path)
        case "language bundle":
            compile(QUANTIZED, output=path)
        case "ranking bundle":
            compile(ranking_model(folder), output=path)
        case "routing file":
            Routing(1, {"0": [1]}).write(path)
        case "quantized GGUF":
            command("quantize", QUANTIZED, "--quant", "q4_0", "-o", path := folder / "a.gguf")
    return path.read_bytes()


# Where the fixture of a version is, and how a file tells its version.
FORMATS = {
    "vocabulary image": ("vocab/fixtures/version-{}.vocab", word_at(8)),
    "language bundle": ("bundle/fixtures/language-{}.wsb", word_at(8)),
    "ranking bundle": ("bundle/fixtures/ranking-{}.wsb", word_at(8)),
    "quantized GGUF": ("surface/fixtures/quantized-{}.gguf", word_at(4)),
    "routing file": ("llm/routing_v{}.json", json_version),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_the_version_that_is_written_has_a_fixture(kind, tmp_path, woodstar):  # noqa: F811
    pattern, version_of = FORMATS[kind]
    version = version_of(written_now(kind, tmp_path, woodstar))
    assert version_of((ROOT / "tests" / pattern.format(version)).read_bytes()) == version


def test_a_quantized_file_has_its_sources_weights_settings_and_tokenizer(tmp_path):
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(QUANTIZED).tensors}
    assert {tensor.tensor_type.name for tensor in stored.values()} == {"F32", "Q4_0", "Q8_0"}

    def with_stored_blocks(writer, tensors):
        assert tensors.keys() == stored.keys()
        for name, (exact, _) in tensors.items():
            tensors[name] = stored[name].data, stored[name].tensor_type
            assert np.linalg.norm(gguf.dequantize(*tensors[name]) - exact) < 0.1 * np.linalg.norm(exact)

    # The same blocks, under the keys that an independent writer gives the source.
    found, expected = LLM(QUANTIZED), LLM(source_model().write_gguf(tmp_path / "a.gguf", edit=with_stored_blocks))
    ids = expected.vocab.encode(TEXT + "<|im_end|>", parse_special=True)
    assert found.vocab.encode(TEXT + "<|im_end|>", parse_special=True) == ids
    np.testing.assert_array_equal(found.logits(ids), expected.logits(ids))
    question, options = [{"role": "user", "content": TEXT}], {"max_tokens": 20, "seed": 1}
    assert (
        found.chat(question, **options).token_ids
        == expected.chat(question, temperature=2, top_k=5, **options).token_ids
    )


@pytest.mark.parametrize("name", VOCABULARIES)
def test_a_trained_vocabulary_opens_in_each_format(name, tmp_path):
    path, reference = FIXTURES / name, Tokenizer.from_file(str(FIXTURES / "trained.json"))
    if path.suffix == ".h":
        words = [int(word, 16) for word in re.findall(r"0x\w+", path.read_text())]
        size = int(re.search(r"TRAINED_\d+_VOCAB_SIZE (\d+)", path.read_text())[1])
        (path := tmp_path / "a.vocab").write_bytes(lz4.frame.decompress(np.array(words, "<u8").tobytes()[:size]))
    vocab, ids = Vocab.load(path), reference.encode(TEXT + "<|end|>").ids
    assert len(vocab) == reference.get_vocab_size() and len(ids) < len(TEXT) * 0.6
    assert vocab.encode(TEXT + "<|end|>", parse_special=True) == ids
    assert vocab.decode(ids, skip_special=True) == TEXT
