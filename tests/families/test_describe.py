"""What a GGUF file's keys and tensors mean, and which are refused."""

import math
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests import tiny_variants
from tests.tiny_models import FAMILIES, VOCAB_SIZE, tiny_model
from woodstar import LLM
from woodstar.convert import open_checkpoint
from woodstar.errors import WoodstarError
from woodstar.families import describe, registry
from woodstar.formats.blocks import BLOCK_TYPES
from woodstar.formats.checkpoint import Checkpoint, Tensor
from woodstar.formats.views import from_array

DOCS = (Path(__file__).parents[2] / "docs/models.md").read_text()


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {name: open_checkpoint(tiny_model(name).write_gguf(folder / f"{name}.gguf"), "auto") for name in FAMILIES}


def with_keys(checkpoint, keys):
    prefix = checkpoint.metadata["general.architecture"]
    named = {key if key.startswith("general.") else f"{prefix}.{key}": value for key, value in keys.items()}
    return replace(checkpoint, metadata=checkpoint.metadata | named)


def with_tensor(checkpoint, name, values):
    tensors = {key: tensor for key, tensor in checkpoint.tensors.items() if key != name}
    if values is not None:
        tensors[name] = from_array(np.asarray(values, np.float32))
    return replace(checkpoint, tensors=tensors)


def test_every_family_has_a_tiny_model():
    assert tuple(registry.FAMILIES) == FAMILIES


def test_the_summary(checkpoints):
    model = describe(checkpoints["mixtral"])
    assert (model.family, model.context, model.layers, model.width) == ("mixtral", 1024, 2, 96)
    assert (model.outputs, model.experts, model.experts_used) == (VOCAB_SIZE, 5, 2)
    dense = describe(checkpoints["qwen3"])
    assert (dense.family, dense.experts, dense.experts_used) == ("qwen3", 0, 0)


def test_minicpm5_at_its_full_size(tmp_path):
    keys = {"block_count": 42, "embedding_length": 2048, "feed_forward_length": 6144, "context_length": 131072}
    keys |= {"attention.head_count": 16, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-6}
    layer = {"attn_q": (2048, 2048), "attn_k": (256, 2048), "attn_v": (256, 2048), "attn_output": (2048, 2048)}
    layer |= {"ffn_gate": (6144, 2048), "ffn_up": (6144, 2048), "ffn_down": (2048, 6144)}
    layer |= {"attn_norm": (2048,), "ffn_norm": (2048,)}
    shapes = {f"blk.{i}.{part}": shape for i in range(42) for part, shape in layer.items()}
    shapes |= {"token_embd": (130560, 2048), "output": (130560, 2048), "output_norm": (2048,)}
    tensors = {f"{name}.weight": Tensor(shape, BLOCK_TYPES["f32"], None) for name, shape in shapes.items()}
    model = describe(with_keys(Checkpoint(tmp_path, {"general.architecture": "llama"}, tensors), keys))
    assert (model.outputs, model.config.head_width, model.shapes.keys()) == (130560, 128, tensors.keys())


@pytest.mark.parametrize(
    ("family", "count", "message"),
    [("llama", 2, "has no experts"), ("mixtral", 6, "Choose from 1 to 5"), ("mixtral", 0, "Choose from 1 to 5")],
)
def test_impossible_experts_per_token(checkpoints, family, count, message):
    with pytest.raises(WoodstarError, match=message):
        describe(checkpoints[family], experts_per_token=count)


def test_the_ways_to_state_linear_scaling(checkpoints):
    def frequencies(keys):
        return describe(with_keys(checkpoints["llama"], keys)).config.rope.frequencies

    plain = frequencies({})
    for key in "rope.scale_linear", "rope.scaling.factor":
        assert np.array_equal(frequencies({key: 4.0}), plain / 4)
        assert np.array_equal(frequencies({key: 4.0, "rope.scaling.type": "none"}), plain)
        assert np.array_equal(frequencies({key: 0.0}), plain)


def test_yarns_magnitude(checkpoints):
    def magnitude(**keys):
        scaling = {f"rope.scaling.{key}": value for key, value in {"type": "yarn", "factor": 4.0, **keys}.items()}
        return describe(with_keys(checkpoints["qwen3"], scaling)).config.rope.magnitude

    usual = 1 + 0.1 * math.log(4)
    assert magnitude(attn_factor=2.0) == pytest.approx(2 * usual)
    assert magnitude(yarn_attn_factor=1.0) == 1
    assert magnitude(yarn_attn_factor=float(np.float32(1 / usual))) == pytest.approx(usual)


def test_early_qwen2_moe_files_give_one_width(tmp_path):
    model = tiny_model("qwen2_moe", intermediate_size=192, shared_expert_intermediate_size=192)
    checkpoint = open_checkpoint(model.write_gguf(tmp_path / "m.gguf"), "auto")
    widths = dict.fromkeys(["expert_feed_forward_length", "expert_shared_feed_forward_length"])
    assert describe(with_keys(checkpoint, widths)).shapes == describe(checkpoint).shapes


@pytest.mark.parametrize(
    ("family", "key", "value", "message"),
    [
        ("llama", "general.architecture", "mamba", "'mamba', which Woodstar does not support. It supports: llama, "),
        ("llama", "general.architecture", "\x1b[2J", r"'\\x1b\[2J'"),
        ("llama", "general.architecture", None, "missing"),
        ("llama", "general.type", "adapter", "'adapter'"),
        ("llama", "block_count", None, "missing"),
        ("llama", "block_count", 2**32 - 1, "4294967295, but it must be a whole number from 1 to 1,024"),
        ("llama", "attention.head_count", 0, "0"),
        ("llama", "attention.head_count_kv", 4, "4, but it must be a divisor"),
        ("llama", "attention.head_count_kv", np.array([2, 1]), r"\[2, 1\]"),
        ("llama", "attention.key_length", 15, "15, but it must be even"),
        ("llama", "attention.value_length", 8, "8"),
        ("llama", "attention.causal", False, "False"),
        ("llama", "attention.layer_norm_rms_epsilon", math.nan, "nan"),
        ("llama", "rope.dimension_count", 8, "8"),
        ("llama", "rope.scaling.type", "longrope", "'longrope'"),
        ("llama", "rope.freq_base", -1.0, "-1"),
        ("granite", "rope.scaling.finetuned", False, "False"),
        ("granite", "logit_scale", math.inf, "inf"),
        ("mixtral", "expert_used_count", 6, "6, but it must be a whole number from 1 to 5"),
        ("qwen3_moe", "expert_gating_func", 2, "2"),
        ("qwen3_moe", "expert_weights_scale", 2.5, "2.5"),
        ("gemma4", "attention.shared_kv_layers", 3, "3, but it must be few enough"),
        ("gpt_oss", "rope.freq_base_swa", 50.0, "50"),
        ("deepseek_v3", "expert_gating_func", 1, "1"),
        ("deepseek_v3", "attention.key_length_mla", None, "missing"),
        ("lfm2", "attention.head_count_kv", np.array([0, 2]), ".*an entry for each of the 3 layers"),
        ("qwen3_5", "ssm.group_count", 3, "3, but it must be a divisor"),
    ],
)
def test_a_key_that_cannot_be_honoured_is_named(checkpoints, family, key, value, message):
    with pytest.raises(WoodstarError, match=rf"{family}\.gguf: .*{key} is {message}"):
        describe(with_keys(checkpoints[family], {key: value}))


@pytest.mark.parametrize(
    ("family", "name", "values", "message"),
    [
        ("llama", "token_embd.weight", None, "no embedding table"),
        ("llama", "blk.1.ffn_up.weight", None, r"lacks the tensor blk\.1\.ffn_up\.weight"),
        ("mixtral", "blk.1.ffn_gate_inp.weight", None, r"lacks the tensor blk\.1\.ffn_gate_inp\.weight"),
        ("llama", "output.weight", np.ones((5, 96)), r"has shape \[5, 96\], but .* \[263, 96\]"),
        ("llama", "rope_freqs.weight", np.zeros(8), "not positive"),
        ("llama", "blk.2.attn_norm.weight", np.ones(96), r"'blk\.2\.attn_norm\.weight', which a llama model"),
        ("llama", "blk.0.attn_q_norm.weight", np.ones(16), "does not use"),
        ("granitemoe", "blk.0.ffn_up_shexp.weight", np.ones((8, 96)), "does not use"),
        ("qwen3_moe", "blk.0.exp_probs_b.bias", np.ones(7), "does not use"),
    ],
)
def test_missing_misshapen_and_unused_tensors(checkpoints, family, name, values, message):
    with pytest.raises(WoodstarError, match=rf"{family}\.gguf.*{message}"):
        describe(with_tensor(checkpoints[family], name, values))


@pytest.mark.parametrize("family", tiny_variants.FAMILIES)
def test_any_odd_key_is_described_or_refused(checkpoints, family):
    checkpoint = checkpoints[family]
    prefix = checkpoint.metadata["general.architecture"] + "."
    for key in (key.removeprefix(prefix) for key in checkpoint.metadata if key.startswith(prefix)):
        for value in None, 0, 1, 2**32 - 1, -1.5, "x", np.array([0, 1]):
            try:
                describe(with_keys(checkpoint, {key: value}))
            except WoodstarError as error:
                assert f"{family}.gguf" in str(error)


def test_a_damaged_header_is_described_or_refused(tmp_path):
    model = tiny_model("qwen2_moe", num_hidden_layers=1, rope_scaling={"type": "yarn", "factor": 2.0})
    path = model.write_gguf(tmp_path / "m.gguf", "q4_0")
    data = path.read_bytes()
    # The settings come before the vocabulary, and the list of tensors after it.
    places = [*range(data.index(b"tokenizer.")), *range(data.index(b"token_embd"), data.index(b"ffn_down_exps"))]
    rng, refused = np.random.default_rng(0), 0
    with path.open("r+b", buffering=0) as file:
        for place in rng.choice(places, 500):
            os.pwrite(file.fileno(), bytes([rng.choice([0, 1, 9, 127, 255])]), place)
            try:
                describe(open_checkpoint(path, "auto"))
            except WoodstarError as error:
                assert "m.gguf" in str(error)
                assert str(error).isprintable()
                refused += 1
            os.pwrite(file.fileno(), data[place : place + 1], place)
    assert refused > 250


def test_the_docs_list_every_family():
    for name, family in registry.FAMILIES.items():
        assert re.search(
            rf"^\| `{name}`.* \| `{family.architecture}` \| (Random|Published) weights", DOCS, re.MULTILINE
        )


def test_the_docs_example_is_a_family(tmp_path, monkeypatch):
    exec(re.search(r"```python\n([^`]*EXAMPLE[^`]*)```", DOCS)[1], defined := {})
    for table in registry.FAMILIES, registry.MODEL_TYPES:
        monkeypatch.setitem(table, "example", defined["EXAMPLE"])
    model = tiny_model(num_hidden_layers=1, logit_factor=2)
    silent = replace(model, weights=model.weights | {"model.layers.0.self_attn.o_proj.weight": np.zeros((96, 96))})
    expected = LLM(silent.write_folder(tmp_path / "llama")).logits([1, 2, 3])
    model.config["model_type"] = "example"
    model.weights["model.layers.0.self_attn.output_norm.weight"] = np.zeros(96, np.float32)
    assert np.array_equal(LLM(model.write_folder(tmp_path / "example")).logits([1, 2, 3]), 2 * expected)
