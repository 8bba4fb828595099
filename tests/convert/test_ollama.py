"""Files with the keys and tensor names that Ollama's converter writes run as their models' usual files do."""

import gguf
import numpy as np
import pytest

from tests.llm.helpers import random_ids
from tests.tiny_models import tiny_model
from woodstar import LLM, WoodstarError
from woodstar.convert import open_checkpoint
from woodstar.families import describe

GEMMA3 = {"rms_norm_eps": 1e-6, "rope_theta": 1e6, "rope_local_base_freq": 1e4}
GEMMA4 = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}


def remove(writer, *keys):
    return [writer.kv_data[0].pop(f"{writer.arch}.{key}").value for key in keys]


def rename(tensors, old, new):
    for name in [name for name in tensors if name.endswith(old)]:
        tensors[name.replace(old, new)] = tensors.pop(name)


def add_senses(writer, tensors, *others):
    writer.add_uint32(f"{writer.arch}.vision.block_count", 1)
    for name in "v.blk.0.attn_q.weight", "mm.input_projection.weight", *others:
        tensors[name] = np.ones((4, 32), np.int8), gguf.GGMLQuantizationType.I8


def as_gemma3(writer, tensors):
    remove(writer, "attention.layer_norm_rms_epsilon", "rope.freq_base", "rope.freq_base_swa")
    remove(writer, "rope.scaling.type", "rope.scaling.factor")
    add_senses(writer, tensors)


def as_gemma4(writer, tensors):
    rename(tensors, "ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale")
    add_senses(writer, tensors, "a.blk.0.conv_dw.weight", "model.vision_tower.std_bias")


def as_qwen3_5(writer, tensors):
    remove(writer, "attention.head_count_kv", "feed_forward_length")
    writer.add_head_count_kv([0, 2])
    writer.add_feed_forward_length(0)
    writer.add_bool(f"{writer.arch}.ssm.v_head_reordered", True)
    rename(tensors, "ssm_dt.bias", "ssm_dt")
    add_senses(writer, tensors, "mtp.fc.weight")


@pytest.mark.parametrize(
    ("family", "config", "edit"),
    [
        ("gemma3", GEMMA3 | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}, as_gemma3),
        ("gemma4", GEMMA4, as_gemma4),
        ("qwen3_5_moe", {}, as_qwen3_5),
    ],
)
def test_a_multimodal_file_gives_its_text_model_and_says_so(tmp_path, capsys, family, config, edit):
    model, tokens = tiny_model(family, **config), random_ids(60)
    expected = LLM(model.write_gguf(tmp_path / "usual.gguf"), threads=1).logits(tokens)
    assert "is a multimodal" not in capsys.readouterr().err
    path = model.write_gguf(tmp_path / "m.gguf", edit=edit)
    for _ in "cold", "warm":
        assert np.array_equal(LLM(path, threads=1).logits(tokens), expected)
        assert capsys.readouterr().err.count("m.gguf is a multimodal model") == 1
    assert not [key for key in open_checkpoint(path, "auto").metadata if ".vision." in key]


def test_gemma3_1b_has_other_keys_and_a_cap_that_does_not_hold(tmp_path):
    def edit(writer, _):
        for key, value in zip(("global", "local"), remove(writer, "rope.freq_base", "rope.freq_base_swa"), strict=True):
            writer.add_float32(f"gemma3.rope.{key}.freq_base", value)

    model = tiny_model("gemma3", num_hidden_layers=26, hidden_size=32, intermediate_size=32, rope_scaling={})
    usual, found = (
        describe(open_checkpoint(model.write_gguf(tmp_path / name, edit=each), "auto")).config
        for name, each in (("usual.gguf", None), ("m.gguf", edit))
    )
    assert (usual.logit_cap, found.logit_cap) == (3, None)
    assert np.array_equal(found.rope.frequencies, usual.rope.frequencies)
    assert np.array_equal(found.sliding_rope.frequencies, usual.sliding_rope.frequencies)


def test_a_projectors_own_file_is_refused_without_that_note(tmp_path, capsys):
    def edit(writer, tensors):
        add_senses(writer, tensors)
        writer.add_type("mmproj")

    with pytest.raises(WoodstarError, match="type is 'mmproj'"):
        LLM(tiny_model().write_gguf(tmp_path / "m.gguf", edit=edit))
    assert "is a multimodal" not in capsys.readouterr().err
