"""`woodstar quantize` with a recipe. The gguf package reads what it writes."""

import json
import os
import signal

import gguf
import numpy as np
import pytest

from tests.convert.contents import contents
from tests.families.marks import every_family
from tests.quantize.files import read_back, types_in
from tests.tiny_models import K_SIZES, tiny_model
from woodstar import LLM
from woodstar.convert import open_checkpoint
from woodstar.formats.gguf import read_gguf
from woodstar.formats.gguf_writer import GgufWriter
from woodstar.formats.quants import FIXED_RECIPES
from woodstar.llm.defaults import read_defaults

IDS = list(range(60, 90))


@every_family("gemma4")
def test_a_folder_becomes_a_file_with_the_same_answers(woodstar, tmp_path, family):
    folder, out = tiny_model(family).write_folder(tmp_path / "folder"), tmp_path / "out.gguf"
    assert woodstar("quantize", folder, "-o", out, "--quant", "f32").status == 0
    chat = [{"role": "user", "content": "the thin 猫"}]
    with LLM(folder, quant="original") as before, LLM(out) as after:
        np.testing.assert_allclose(after.logits(IDS), before.logits(IDS), atol=2e-3)
        expected, found = (llm.chat(chat, max_tokens=3) for llm in (before, after))
        assert (found.token_ids, found.usage.prompt_tokens) == (expected.token_ids, expected.usage.prompt_tokens)


def test_the_keys_are_those_of_llama_cpps_converter(woodstar, tmp_path):
    model = tiny_model("granitemoe", vocab_size=270)
    folder = model.write_folder(tmp_path / "folder")
    settings = {"do_sample": True, "temperature": 0.5, "top_k": 20, "eos_token_id": [258, 256], "suppress_tokens": [7]}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    assert woodstar("quantize", folder, "-o", tmp_path / "ours.gguf", "--quant", "Q8_0").status == 0
    ours, theirs = (
        {key: (field.contents(), field.types) for key, field in gguf.GGUFReader(path).fields.items()}
        for path in (tmp_path / "ours.gguf", model.write_gguf(tmp_path / "theirs.gguf"))
    )
    del theirs["GGUF.kv_count"]
    assert {key: ours.get(key) for key in theirs} == theirs
    assert ours["general.sampling.top_k"] == (20, [gguf.GGUFValueType.INT32])
    assert (ours["general.sampling.temp"][0], ours["tokenizer.ggml.eot_token_id"][0]) == (0.5, 256)


@pytest.mark.parametrize(
    "settings", [{}, {"repetition_penalty": 1.25}, {"do_sample": True, "top_p": 0.5, "repetition_penalty": 1.25}]
)
def test_the_file_samples_as_the_folder_does(woodstar, tmp_path, settings):
    folder, out = tiny_model().write_folder(tmp_path / "folder"), tmp_path / "out.gguf"
    (folder / "generation_config.json").write_text(json.dumps(settings))
    woodstar("quantize", folder, "-o", out)
    assert read_defaults(read_gguf(out))[0] == read_defaults(open_checkpoint(folder, "original"))[0]


def test_a_quantized_file_is_not_widened_and_keeps_its_label(woodstar, tmp_path):
    source, out = tiny_model().write_gguf(tmp_path / "m.gguf", "q4_0"), tmp_path / "out.gguf"
    assert "already quantized" in woodstar("quantize", source, "-o", out, "--quant", "q8_0").err
    assert types_in(out) == types_in(source)
    assert read_gguf(out).metadata["general.file_type"] == gguf.LlamaFileType.MOSTLY_Q4_0


@pytest.mark.parametrize("recipe", FIXED_RECIPES)
def test_a_recipe_writes_what_loading_with_it_gives(woodstar, dense, tmp_path, recipe):
    out = tmp_path / "out.gguf"
    report = woodstar("quantize", dense, "-o", out, "--quant", recipe, "--json").json()
    assert report["bytes"] == out.stat().st_size
    assert {x["name"]: x["type"] for x in report["tensors"]} == types_in(out)
    assert contents(read_gguf(out)) == contents(open_checkpoint(dense, recipe))
    label = gguf.LlamaFileType(gguf.GGUFReader(out).fields["general.file_type"].contents())
    assert label.name.split("_", 1)[1] == recipe.upper()


def test_rows_that_do_not_divide_fall_back_and_the_real_bits_are_shown(woodstar, tmp_path):
    folder, out = tiny_model(intermediate_size=77).write_folder(tmp_path / "folder", "f16"), tmp_path / "out.gguf"
    result = woodstar("quantize", folder, "-o", out, "--quant", "q4_k_s", "--tensor-type", "attn_k=q3_k")
    types = types_in(out)
    parts = {"attn_q": "q5_0", "attn_k": "iq4_nl", "attn_v": "q5_1", "ffn_down": "f16", "ffn_norm": "f32"}
    assert {part: types[f"blk.1.{part}.weight"] for part in parts} == parts
    tensors = gguf.GGUFReader(out).tensors
    assert f"{8 * sum(x.n_bytes for x in tensors) / sum(x.n_elements for x in tensors):.2f} bits" in result.out
    assert "In 16 tensors the rows do not divide" in result.out


def test_the_first_pattern_that_matches_wins(woodstar, dense):
    patterns = ("--tensor-type", r"blk\.1\.ffn=Q2_K", "--tensor-type", "ffn=bf16")
    report = woodstar("quantize", dense, "--dry-run", "--json", *patterns).json()
    types = {x["name"].removesuffix(".weight"): x["type"] for x in report["tensors"]}
    found = [types[x] for x in ("blk.1.ffn_up", "blk.2.ffn_up", "blk.1.ffn_norm", "blk.1.attn_q")]
    assert found == ["q2_k", "bf16", "f32", "q4_k"]


def test_a_split_quantized_file_is_joined_with_a_warning(woodstar, tmp_path):
    first = tiny_model().write_gguf(tmp_path / "m.gguf", "q8_0", parts=2)
    result = woodstar("quantize", first, "-o", tmp_path / "out.gguf", "--quant", "q4_0")
    assert "is already quantized, to q8_0" in result.err
    assert types_in(tmp_path / "out.gguf")["blk.1.ffn_up.weight"] == "q4_0"
    with LLM(tmp_path / "out.gguf") as llm:
        assert llm.vocab.encode(" the") == [261]


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    """The matrices of layer 1's attention have heavy tails, which ternary suits badly."""
    model = tiny_model("mixtral", **K_SIZES | {"num_hidden_layers": 4, "intermediate_size": 256}, num_local_experts=2)
    for name, weight in model.weights.items():
        if ".1.self_attn" in name:
            weight *= np.abs(weight) * 10
    return model.write_gguf(tmp_path_factory.mktemp("mixture") / "m.gguf")


@pytest.mark.parametrize(("count", "gate", "expected"), [(8, 0.897, 8), (20, 0.897, 10), (20, 0.5, 14), (8, 0.95, 0)])
def test_mixed(woodstar, mixture, tmp_path, count, gate, expected):
    out, options = tmp_path / "out.gguf", ("--ternary-count", count, "--ternary-gate", gate)
    report = woodstar("quantize", mixture, "-o", out, "--quant", "mixed", *options, "--json").json()
    types, original, cosines = types_in(out), read_back(mixture), {}
    for name, values in original.items():
        if values.ndim == 1 or "gate_inp" in name:
            assert types[name] == "f32"
        elif not name.startswith(("blk.1.", "blk.2.")):
            assert types[name] == "q8_0"
        else:
            blocks = values.reshape(-1, 256).astype(np.float64)
            signs = np.sign(blocks) * (np.abs(blocks) > 0.7 * np.abs(blocks).mean(axis=1, keepdims=True))
            kept = np.square((signs * blocks).sum(axis=1)) / np.abs(signs).sum(axis=1)
            cosines[name] = np.sqrt(kept.sum() / np.square(blocks).sum())
    best = sorted(cosines, key=cosines.get, reverse=True)[:expected]
    assert {name: types[name] for name in cosines} == {name: "tq2_0" if name in best else "q4_k" for name in cosines}
    cost = report["ternary_divergence"]
    assert cost["tq2_0"] > 5 * cost["q4_k"] > 0 if expected else cost is None


@pytest.mark.parametrize("fault", [KeyboardInterrupt, signal.SIGTERM, "full disk"])
def test_a_run_that_fails_leaves_the_old_file_and_nothing_else(woodstar, dense, tmp_path, monkeypatch, fault):
    out, put = tmp_path / "out" / "m.gguf", GgufWriter.put
    out.parent.mkdir()
    out.write_bytes(b"GGUF of before")

    def failing(writer, name, *rest):
        if name == "blk.1.ffn_up.weight" and fault != "full disk":
            os.kill(os.getpid(), signal.SIGINT if fault is KeyboardInterrupt else fault)
        elif name == "blk.1.ffn_up.weight":
            raise OSError(28, "No space left on device")
        put(writer, name, *rest)

    monkeypatch.setattr(GgufWriter, "put", failing)
    result = woodstar("quantize", dense, "-o", out)
    assert result.status == {KeyboardInterrupt: 130, signal.SIGTERM: 143, "full disk": 1}[fault]
    assert fault != "full disk" or f"Cannot write {out}: No space left" in result.err
    assert (list(out.parent.iterdir()), out.read_bytes()) == ([out], b"GGUF of before")


def test_inputs_and_other_files_are_never_replaced(woodstar, tmp_path):
    model = tiny_model().write_gguf(tmp_path / "m.gguf")
    (tmp_path / "link.gguf").symlink_to(model)
    (tmp_path / "notes.txt").write_text("mine")
    before = model.read_bytes()
    for name, message in ("link.gguf", "also an input"), ("notes.txt", "not a GGUF file"), ("no/m.gguf", "not exist"):
        result = woodstar("quantize", model, "-o", tmp_path / name)
        assert (result.status, message in result.err) == (1, True)
    assert (model.read_bytes(), (tmp_path / "notes.txt").read_text()) == (before, "mine")


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--quant q4", 2, "not one of auto, original"),
        ("--quant q4_0 --size 1M", 2, "does not go with --quant"),
        ("--size big", 2, "not a size"),
        ("--soft-routing", 2, "needs --calibration"),
        ("--ternary-count 2", 2, "for the recipe mixed"),
        ("--tensor-type ffn=iq2_s", 2, "not PATTERN=TYPE"),
        ("--tensor-type (=q8_0", 2, "no regular expression"),
        ("--tensor-type norm=q8_0", 1, "matches no matrix"),
        ("--calibration missing.txt", 1, "missing.txt can't be read"),
        ("--calibration -", 1, "Standard input has 0 tokens"),
    ],
)
def test_mistakes(woodstar, dense, options, status, message):
    result = woodstar("quantize", dense, "--dry-run", *options.split())
    assert (result.status, result.out) == (status, "")
    assert message in result.err


@pytest.mark.parametrize("options", ["--quant q4_k_m", "--size 1M", "--calibration -"])
def test_a_damaged_tensor_is_named(woodstar, tmp_path, options):
    model = tiny_model()
    model.weights["model.layers.0.mlp.up_proj.weight"][5, 7] = np.nan
    folder, out = model.write_folder(tmp_path / "folder"), tmp_path / "out.gguf"
    result = woodstar("quantize", folder, "-o", out, *options.split(), stdin=b"some text " * 9)
    assert (result.status, out.exists()) == (1, False)
    assert "blk.0.ffn_" in result.err and "damaged" in result.err
