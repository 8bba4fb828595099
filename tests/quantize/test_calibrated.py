"""`woodstar quantize` with a text, an importance matrix or a size."""

import re
import struct

import gguf
import numpy as np
import pytest

from tests.llm.published import TEXT
from tests.quantize.files import read_back, types_in
from tests.tiny_models import tiny_model
from woodstar import LLM
from woodstar.quantize import job, sensitivity

IDS = list(TEXT.encode())


def divergence(base, other):
    with LLM(base, quant="original") as first, LLM(other) as second:
        p, q = (x - np.logaddexp.reduce(x, axis=1, keepdims=True) for x in (first.logits(IDS), second.logits(IDS)))
    return (np.exp(p) * (p - q)).sum(axis=1).mean()


def test_calibration_lessens_the_divergence_with_any_number_of_threads(woodstar, dense, text, tmp_path):
    runs = {"plain": (), "one": ("--calibration", text, "-t", 1), "three": ("--calibration", text, "-t", 3)}
    for name, options in runs.items():
        assert woodstar("quantize", dense, "-o", tmp_path / name, "--quant", "q3_k_m", *options).status == 0
    assert (tmp_path / "one").read_bytes() == (tmp_path / "three").read_bytes()
    assert divergence(dense, tmp_path / "one") < 0.7 * divergence(dense, tmp_path / "plain")


def test_calibration_beyond_the_memory_is_refused_at_once(woodstar, dense, text, tmp_path, monkeypatch):
    woodstar("quantize", dense, "-o", tmp_path / "plain")
    weights = sum(int(x.n_elements) for x in gguf.GGUFReader(tmp_path / "plain").tensors if "blk.1." in x.name)
    needed = 4 * (weights + 256 * 4 * 256)  # each token is an input of four groups of matrices, all 256 wide
    options = "quantize", dense, "--dry-run", "--calibration", text, "--calibration-tokens", 256
    monkeypatch.setattr(job, "available_memory", lambda: needed)
    assert woodstar(*options).status == 0
    monkeypatch.setattr(job, "available_memory", lambda: needed - 1)
    assert re.search("on 256 tokens needs over .* Use fewer --calibration-tokens", woodstar(*options).err)


def test_an_expert_that_is_never_reached_gets_plain_rounding_and_a_warning(woodstar, shunning, text, tmp_path):
    runs = {"plain": (), "hard": ("--calibration", text), "soft": ("--calibration", text, "--soft-routing")}
    notes = {x: woodstar("quantize", shunning, "-o", tmp_path / x, "--quant", "q4_0", *runs[x]).err for x in runs}
    assert re.search(r"Expert 3 of blk\.0\.\S+, and 1 more, got nothing .* plain rounding", notes["hard"])
    assert "Expert" not in notes["soft"]
    plain, hard, soft = (read_back(tmp_path / name)["blk.1.ffn_down_exps.weight"] for name in runs)
    assert list(map(np.array_equal, plain, hard)) == [False, False, False, True, False]
    assert not any(map(np.array_equal, plain, soft))
    assert divergence(shunning, tmp_path / "hard") < divergence(shunning, tmp_path / "plain")


@pytest.mark.parametrize(
    "family", ["qwen3_5_moe", *(pytest.param(x, marks=pytest.mark.slow) for x in ("deepseek_v3", "gemma4", "gpt_oss"))]
)
def test_other_kinds_of_layer_are_calibrated_and_sized(woodstar, text, tmp_path, family):
    folder, plain, best = tiny_model(family).write_folder(tmp_path / "folder"), tmp_path / "plain", tmp_path / "best"
    woodstar("quantize", folder, "-o", plain, "--quant", "q5_0")
    options = ("--size", plain.stat().st_size, "--calibration", text, "--calibration-tokens", 512, "--soft-routing")
    assert woodstar("quantize", folder, "-o", best, *options).status == 0
    assert divergence(folder, best) < divergence(folder, plain)


def write_imatrix(path, squares, form):
    """As llama-imatrix does, in its two forms."""
    if form == "dat":
        entries = (
            struct.pack(f"<I{len(name)}sII", len(name), name.encode(), 10, x.size) + (10 * x).tobytes()
            for name, x in squares.items()
        )
        path.write_bytes(struct.pack("<I", len(squares)) + b"".join(entries) + struct.pack("<II4s", 10, 4, b"text"))
        return path
    writer = gguf.GGUFWriter(path, "")
    writer.add_type("imatrix")
    for name, x in squares.items():
        writer.add_tensor(f"{name}.in_sum2", 10 * x)
        writer.add_tensor(f"{name}.counts", 10 * x.any(axis=1, keepdims=True).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("form", ["gguf", "dat"])
def test_an_importance_matrix_guides_each_expert_by_its_own_row(woodstar, tmp_path, form):
    model, name = tiny_model("mixtral").write_gguf(tmp_path / "m.gguf"), "blk.1.ffn_up_exps.weight"
    squares = np.ones((5, 96), np.float32)
    for expert in range(5):
        squares[expert, expert::32] = 1000
    squares[4] = 0
    imatrix = write_imatrix(tmp_path / "imatrix", {name: squares}, form)
    result = woodstar("quantize", model, "-o", tmp_path / "out.gguf", "--quant", "q4_0", "--imatrix", imatrix)
    assert "Expert 4 of blk.1.ffn_up_exps.weight got nothing" in result.err
    errors = np.square(read_back(tmp_path / "out.gguf")[name] - read_back(model)[name]).reshape(5, -1, 32).mean(axis=1)
    assert np.array_equal(errors < 0.2 * errors.mean(), np.eye(5, 32) * squares.any(axis=1)[:, None])


def test_a_fused_tensors_importance_serves_its_parts(woodstar, dense, tmp_path):
    imatrix = write_imatrix(tmp_path / "imatrix", {"blk.0.attn_qkv.weight": np.ones((1, 256), np.float32)}, "gguf")
    assert (
        "nothing for blk.0.attn_output.weight and 17 more"
        in woodstar("quantize", dense, "--dry-run", "--imatrix", imatrix).err
    )


@pytest.mark.parametrize(
    ("squares", "cut", "message"),
    [
        ({"blk.0.attn_q.weight": np.ones((1, 64), np.float32)}, None, "64 values for blk.0.attn_q.weight"),
        ({"blk.9.attn_q.weight": np.ones((1, 256), np.float32)}, None, "made for another model"),
        ({"blk.0.attn_q.weight": np.full((1, 256), np.nan, np.float32)}, None, "negative or infinite"),
        ({"blk.0.attn_q.weight": np.ones((1, 256), np.float32)}, 100, "not a llama.cpp importance matrix"),
        ({}, 2, "not a llama.cpp importance matrix"),
    ],
)
def test_a_wrong_importance_matrix(woodstar, dense, tmp_path, squares, cut, message):
    path = write_imatrix(tmp_path / "imatrix", squares, "dat")
    path.write_bytes(path.read_bytes()[:cut])
    result = woodstar("quantize", dense, "--dry-run", "--imatrix", path)
    assert (result.status, message in result.err) == (1, True)


def test_a_size_is_filled_better_than_by_a_recipe(woodstar, dense, text, tmp_path, monkeypatch):
    fixed, sized = tmp_path / "fixed.gguf", tmp_path / "sized.gguf"
    woodstar("quantize", dense, "-o", fixed, "--quant", "q4_0", "--calibration", text)
    options = ("--size", fixed.stat().st_size, "--calibration", text)
    shown = woodstar("quantize", dense, "-o", sized, *options, "--dry-run").out
    assert not sized.exists()

    monkeypatch.setattr(sensitivity, "measure_costs", None)  # the dry run has cached them
    report = woodstar("quantize", dense, "-o", sized, *options, "--json").json()
    assert 0.99 * fixed.stat().st_size < sized.stat().st_size <= fixed.stat().st_size
    for name, type_name in types_in(sized).items():
        assert "norm" in name or re.search(rf"^{name} +{type_name} .* KL \d", shown, re.MULTILINE)
    measured = divergence(dense, sized)
    assert measured < 0.9 * divergence(dense, fixed)
    assert 0.3 * measured < report["predicted_divergence"] < 2 * measured


def test_bytes_go_to_the_tensors_that_matter(woodstar, tmp_path):
    model = tiny_model(tie_word_embeddings=True)
    model.weights["model.layers.0.mlp.down_proj.weight"] *= 1e-3
    options = ("--size", "150k", "--tensor-type", "1.attn_k=f32", "--dry-run", "--json")
    report = woodstar("quantize", model.write_folder(tmp_path), *options).json()
    types = {x["name"].removesuffix(".weight"): x["type"] for x in report["tensors"]}
    assert {types[f"blk.0.ffn_{part}"] for part in ("gate", "up", "down")} <= {"q4_0", "iq4_nl"}
    assert types["token_embd"] in ("q5_0", "q5_1", "q8_0")
    assert (types["blk.1.attn_k"], report["bytes"] <= 150_000) == ("f32", True)


def test_a_size_that_is_too_small_is_refused_with_the_smallest(woodstar, shunning, tmp_path):
    out = tmp_path / "out.gguf"
    smallest = int(
        re.search(r"smallest size is (\d+) bytes", woodstar("quantize", shunning, "-o", out, "--size", 0).err)[1]
    )
    assert (woodstar("quantize", shunning, "-o", out, "--size", smallest - 1).status, out.exists()) == (1, False)
    assert woodstar("quantize", shunning, "-o", out, "--size", smallest).status == 0
    assert out.stat().st_size == smallest
    assert woodstar("quantize", shunning, "-o", out, "--size", "1GB").status == 0
    assert set(types_in(out).values()) == {"f32"}
