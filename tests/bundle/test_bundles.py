"""Writing bundles, and opening them from Python."""

import shutil
import struct

import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import woodstar
from tests.bundle.forging import forged, sections_of, with_older_plan
from tests.bundle.make_fixtures import FIXTURES, HELLO, REQUEST, language_model, ranking_model
from tests.families.marks import every_family
from tests.llm.helpers import random_ids
from tests.ranking.onnx_text import reference
from tests.tiny_models import K_SIZES, tiny_model
from woodstar import LLM, Program, Vocab, WoodstarError
from woodstar.formats.bundle import VERSION
from woodstar.llm.inspection import inspect_model

IDS = random_ids(90)


@every_family("qwen3_5")
def test_a_bundle_stands_alone_and_compiles_again_to_the_same_bytes(tmp_path, family):
    folder = tiny_model(family).write_folder(tmp_path / "model")
    (folder / "generation_config.json").write_text('{"do_sample": true, "temperature": 3, "eos_token_id": [7, 258]}')
    options = {"quant": "q4_0", "experts_per_token": 1 if "moe" in family else None}
    woodstar.compile(folder, output=tmp_path / "a", **options)
    expected = LLM(folder, **options)
    shutil.rmtree(folder)
    moved = LLM((tmp_path / "a").rename(tmp_path / "b.wsb"))
    assert_array_equal(moved.logits(IDS), expected.logits(IDS))
    assert moved.chat(HELLO, seed=1, max_tokens=400).token_ids == expected.chat(HELLO, seed=1, max_tokens=400).token_ids
    woodstar.compile(tmp_path / "b.wsb", output=tmp_path / "c.wsb")
    assert (tmp_path / "c.wsb").read_bytes() == (tmp_path / "b.wsb").read_bytes()


def test_a_bundle_is_a_model_for_the_vocabulary_and_inspect(bundle, gguf, llm):
    assert Vocab.load(bundle).encode("in the") == llm.vocab.encode("in the")
    ours, theirs = (inspect_model(str(path), quant="auto", context=None, kv_type="f16") for path in (bundle, gguf))
    assert (ours.format, ours.needs.weights, ours.needs.kv_bytes) == (
        "bundle",
        theirs.needs.weights,
        theirs.needs.kv_bytes,
    )


def test_inspect_counts_the_memory_of_widened_types(tmp_path):
    path = tiny_model(**K_SIZES, num_hidden_layers=1, vocab_size=320).write_gguf(tmp_path / "m.gguf", "iq2_xxs")
    found = inspect_model(str(path), quant="auto", context=None, kv_type="f16").needs.weights.bytes
    assert found == sum(tensor.size for tensor in LLM(path)._manifest.layout.tensors) > 1.5 * path.stat().st_size


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("is_stale", [False, True])
def test_every_version_opens_or_migrates(tmp_path, version, is_stale):
    for kind, load in ("language", LLM), ("ranking", Program):
        data = (FIXTURES / f"{kind}-{version}.wsb").read_bytes()
        (path := tmp_path / kind).write_bytes(with_older_plan(data) if is_stale else data)
        if is_stale:
            with pytest.raises(WoodstarError, match="Migrate it with `woodstar compile OLD -o NEW`"):
                load(path)
            woodstar.compile(path, output=path)
    found, expected = LLM(tmp_path / "language"), LLM(language_model(tmp_path))
    assert_array_equal(found.logits(IDS), expected.logits(IDS))
    assert found.chat(HELLO, max_tokens=9).text == expected.chat(HELLO, max_tokens=9).text
    assert_allclose(
        Program(tmp_path / "ranking").run(REQUEST)["y"], reference(ranking_model(tmp_path))(REQUEST)["y"], atol=1e-5
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["language", "model.gguf", "model.onnx", "ranking"]


@pytest.mark.parametrize("table_type", ["auto", "int8"])
def test_a_ranking_bundle_takes_external_data_and_its_table_type_along(tmp_path, table_type):
    (folder := tmp_path / "model").mkdir()
    path = ranking_model(folder)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="tables.bin")
    expected = Program(path, table_type=table_type).run(REQUEST)["y"]
    woodstar.compile(path, output=tmp_path / "a.wsb", table_type=table_type)
    shutil.rmtree(folder)
    woodstar.compile(tmp_path / "a.wsb", output=tmp_path / "b.wsb")
    assert_array_equal(Program(tmp_path / "b.wsb").run(REQUEST)["y"], expected)
    assert (tmp_path / "a.wsb").read_bytes() == (tmp_path / "b.wsb").read_bytes()


def test_a_forged_name_cannot_write_outside_the_migrations_folder(tmp_path):
    data = (FIXTURES / "ranking-1.wsb").read_bytes()
    at = data.index(b'"files": {"model.onnx"') - sections_of(data)["record"][0]
    (tmp_path / "a.wsb").write_bytes(forged(data, "record", at, b'"files": {"../el.onnx"'))
    with pytest.raises(WoodstarError, match="is damaged in its record"):
        woodstar.compile(tmp_path / "a.wsb", output=tmp_path / "b.wsb")
    assert [path.name for path in tmp_path.iterdir()] == ["a.wsb"]


def test_damage_is_named(bundle, tmp_path):
    data, path = bundle.read_bytes(), tmp_path / "a.wsb"
    cases = {
        "is cut short": data[:-1],
        "is damaged in its header": data + b"\0",
        "is damaged in its head\\.": data[:3000] + b"\xff" + data[3001:],
        "is a bundle of version 9": data[:8] + struct.pack("<I", 9) + data[12:],
        "is damaged: its JSON is not valid": forged(data, "record", 0, b"["),
        "is damaged in its list of weights": forged(data, "weights", 0, struct.pack("<Q", 1 << 40)),
    }
    for message, damaged in cases.items():
        path.write_bytes(damaged)
        with pytest.raises(WoodstarError, match=f"a.wsb {message}"):
            LLM(path)
    path.write_bytes(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])
    with pytest.raises(WoodstarError, match="is damaged in its weights"):
        woodstar.compile(path, output=tmp_path / "b.wsb")


def test_options_and_outputs_that_do_not_fit_are_refused(bundle, gguf, tmp_path):
    onnx_file, out = ranking_model(tmp_path), tmp_path / "out.wsb"
    cases = [
        (lambda: woodstar.compile(gguf, output=gguf), "is not a bundle, so it is left as it is"),
        (lambda: woodstar.compile(gguf, output=tmp_path), "is not a bundle, so it is left as it is"),
        (lambda: woodstar.compile(gguf, output=tmp_path / "no/out.wsb"), "does not exist"),
        (lambda: woodstar.compile(gguf, output=out, table_type="f16"), "is not a ranking model"),
        (lambda: woodstar.compile(onnx_file, output=out, quant="q4_0"), "quant is for language models"),
        (lambda: woodstar.compile(bundle, output=out, quant="q4_0"), "are fixed"),
        (lambda: LLM(bundle, experts_per_token=1), "are fixed"),
        (lambda: LLM(FIXTURES / "ranking-1.wsb"), "is a ranking model"),
        (lambda: Program(bundle), "is not a ranking model"),
        (lambda: Program(FIXTURES / "ranking-1.wsb", table_type="f16"), "when compiling it"),
    ]
    for call, message in cases:
        with pytest.raises(WoodstarError, match=message):
            call()
    assert not out.exists()
