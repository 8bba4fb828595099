"""However a model's tensors are stored, they come out as llama.cpp's converter would write them."""

import json
import re
from dataclasses import replace

import gguf
import numpy as np
import pytest

from tests.convert.contents import contents, values
from tests.tiny_models import FAMILIES, tiny_model, write_safetensors
from woodstar import LLM
from woodstar.convert import open_checkpoint
from woodstar.errors import WoodstarError
from woodstar.families import describe

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def opened(model, path):
    return open_checkpoint(model.write_folder(path), "original")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_folder_reads_as_its_gguf_file_in_any_pieces(tmp_path, family):
    model = tiny_model(family, attention_bias=family in ("llama", "granitemoe"))
    expected = contents(open_checkpoint(model.write_gguf(tmp_path / "m.gguf"), "auto"))
    for fused in False, True:
        checkpoint = open_checkpoint(model.write_folder(tmp_path / str(fused), fused_experts=fused), "original")
        assert describe(checkpoint).family == family
        assert contents(checkpoint) == contents(checkpoint, step=37) == expected


def test_names_without_the_model_prefix_and_stored_frequencies(tmp_path):
    model = tiny_model(tie_word_embeddings=True)
    expected = contents(opened(model, tmp_path / "usual"))
    model.weights = {name.removeprefix("model."): weight for name, weight in model.weights.items()}
    model.weights["layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(8, np.float32)
    assert contents(opened(model, tmp_path / "bare")) == expected


def test_experts_of_different_types_in_one_stack(tmp_path):
    model = tiny_model("olmoe").rounded("f16")
    expected = contents(opened(model, tmp_path / "f32"))["blk.0.ffn_up_exps.weight"]
    folder = model.write_folder(tmp_path / "mixed", shards=2)
    write_safetensors(folder / "model-00001-of-00002.safetensors", model.weights, "f16")
    assert contents(open_checkpoint(folder, "original"))["blk.0.ffn_up_exps.weight"] == expected


@pytest.mark.parametrize("names", [[EMBEDDING], [HEAD], [EMBEDDING, HEAD]])
def test_a_tied_table_is_kept_once_under_either_name(tmp_path, names):
    model = tiny_model("qwen3_moe", tie_word_embeddings=True)
    table = model.weights.pop(EMBEDDING)
    model.weights |= dict.fromkeys(names, table)
    checkpoint = opened(model, tmp_path)
    assert "output.weight" not in describe(checkpoint).shapes
    assert np.array_equal(values(checkpoint.tensors["token_embd.weight"]), table)


def test_tables_that_differ_are_not_tied(tmp_path):
    model = tiny_model(tie_word_embeddings=True)
    model.weights[HEAD] = model.weights[EMBEDDING].copy()
    model.weights[HEAD][-1, -1] += 1
    assert np.array_equal(values(opened(model, tmp_path).tensors["output.weight"]), model.weights[HEAD])


@pytest.mark.parametrize(
    ("family", "made_with", "stated", "message"),
    [
        ("llama", {"tie_word_embeddings": True}, {"tie_word_embeddings": False}, r"lacks the tensor lm_head\.weight"),
        ("llama", {}, {"attention_bias": True}, r"lacks the tensor model\.layers\.0\.self_attn\.q_proj\.bias"),
        ("llama", {"mlp_bias": True}, {"mlp_bias": False}, r"'model\.layers\.0\.mlp\.down_proj\.bias' and 5 more"),
        ("llama", {}, {"num_hidden_layers": 1}, r"has the tensor 'model\.layers\.1\..* does not use"),
        ("llama", {}, {"num_key_value_heads": 3}, r"k_proj\.weight has shape \[32, 96\], but .* \[48, 96\]"),
        ("llama", {}, {"vocab_size": 300}, r"embed_tokens\.weight has shape \[263, 96\]"),
        ("mixtral", {}, {"intermediate_size": 64}, r"block_sparse_moe\.experts\.0\.w1\.weight has shape"),
        ("qwen3", {}, {"model_type": "llama"}, "k_norm.* does not use"),
    ],
)
def test_settings_that_contradict_the_weights(tmp_path, family, made_with, stated, message):
    model = tiny_model(family, **made_with)
    model.config |= stated
    with pytest.raises(WoodstarError, match=message):
        opened(model, tmp_path)


def test_one_tensor_under_two_names(tmp_path):
    model = tiny_model()
    model.weights["norm.weight"] = model.weights["model.norm.weight"] * 2
    with pytest.raises(WoodstarError, match="name the same tensor"):
        opened(model, tmp_path)


def fuse(tensors, parts, fused, axis):
    for block in "blk.0", "blk.1":
        arrays, types = zip(*(tensors.pop(f"{block}.{part}") for part in parts), strict=True)
        tensors[f"{block}.{fused}"] = np.concatenate(arrays, axis), types[0]


def fuse_qkv(_, tensors):
    for kind in "weight", "bias":
        fuse(tensors, [f"attn_{x}.{kind}" for x in "qkv"], f"attn_qkv.{kind}", 0)


def fuse_gate_and_up(_, tensors):
    fuse(tensors, ["ffn_gate_exps.weight", "ffn_up_exps.weight"], "ffn_gate_up_exps.weight", 1)


def unstack_experts(_, tensors):
    for name in [name for name in tensors if "_exps" in name]:
        stack, ggml_type = tensors.pop(name)
        tensors |= {name.replace("_exps", f".{i}"): (matrix, ggml_type) for i, matrix in enumerate(stack)}


@pytest.mark.parametrize("edit", [fuse_qkv, fuse_gate_and_up, unstack_experts])
def test_other_gguf_layouts(tmp_path, edit):
    model = tiny_model("qwen2_moe")
    expected = contents(open_checkpoint(model.write_gguf(tmp_path / "usual.gguf", "q4_0"), "auto"))
    assert contents(open_checkpoint(model.write_gguf(tmp_path / "m.gguf", "q4_0", edit=edit), "auto"), 37) == expected


def test_a_gguf_file_with_both_layouts_is_refused(tmp_path):
    def edit(_, tensors):
        tensors["blk.0.attn_qkv.weight"] = np.zeros((160, 96), np.float32), gguf.GGMLQuantizationType.F32

    with pytest.raises(WoodstarError, match=r"attn_qkv.* does not use"):
        describe(open_checkpoint(tiny_model().write_gguf(tmp_path / "m.gguf", edit=edit), "auto"))


def test_a_newer_qwen3_5_file_with_fused_inputs_and_a_drafting_layer(tmp_path):
    def edit(writer, tensors):
        for block in "blk.0", "blk.2":
            for parts, fused in (
                (("attn_qkv", "attn_gate"), "attn_qkv_gate"),
                (("ssm_beta", "ssm_alpha"), "ssm_beta_alpha"),
            ):
                arrays, types = zip(*(tensors.pop(f"{block}.{part}.weight") for part in parts), strict=True)
                tensors[f"{block}.{fused}.weight"] = np.concatenate(arrays), types[0]
        tensors["blk.3.attn_norm.weight"] = tensors["blk.3.nextn.enorm.weight"] = tensors["output_norm.weight"]
        writer.add_block_count(4)
        writer.add_nextn_predict_layers(1)
        writer.add_array("qwen35.attention.recurrent_layers", [True, False, True, False])

    model = tiny_model("qwen3_5")
    expected = contents(open_checkpoint(model.write_gguf(tmp_path / "usual.gguf", "q8_0"), "auto"))
    checkpoint = open_checkpoint(model.write_gguf(tmp_path / "m.gguf", "q8_0", edit=edit), "auto")
    assert (contents(checkpoint, 37), describe(checkpoint).layers) == (expected, 3)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("qwen3_5", "mtp.fc.weight"),
        ("deepseek_v3", "model.layers.2.enorm.weight"),
        ("gemma4", "model.layers.3.self_attn.k_proj.weight"),
    ],
)
def test_tensors_that_transformers_passes_over(tmp_path, family, name):
    model = tiny_model(family)
    expected = contents(opened(model, tmp_path / "usual"))
    model.weights[name] = np.ones(5, np.float32)
    assert contents(opened(model, tmp_path / "more")) == expected
    model.weights["model.layers.9.enorm.weight"] = model.weights[name]
    with pytest.raises(WoodstarError, match=r"layers\.9.* does not use"):
        opened(model, tmp_path / "too many")


@pytest.mark.parametrize(
    ("family", "text", "head", "other"),
    [
        ("gemma3", "language_model.model.", "language_model.lm_head.", "vision_tower.vision_model.norm.weight"),
        ("gemma4", "model.language_model.", "lm_head.", "model.audio_tower.layers.0.norm.weight"),
        ("gemma4_unified", "model.language_model.", "lm_head.", "model.vision_embedder.patch_ln1.weight"),
        ("qwen3_5_moe", "model.language_model.", "lm_head.", "model.visual.blocks.0.attn.qkv.weight"),
    ],
)
def test_a_multimodal_model_gives_its_text_model_and_says_so(tmp_path, capsys, family, text, head, other):
    model = tiny_model(family)
    expected = contents(opened(model, tmp_path / "text"))
    assert "multimodal" not in capsys.readouterr().err
    weights = {re.sub("^lm_head.", head, re.sub("^model.", text, name)): x for name, x in model.weights.items()}
    folder = replace(model, weights=weights | {other: np.ones(3, np.uint8)}).write_folder(tmp_path / "both")
    inner = json.loads((folder / "config.json").read_text()) | {"tie_word_embeddings": True}
    outer = {"model_type": family, "text_config": inner, "vision_config": {}, "tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(outer))
    assert contents(open_checkpoint(folder, "original")) == expected
    capsys.readouterr()
    for _ in "cold", "warm":
        LLM(folder).close()
        assert capsys.readouterr().err.count("is a multimodal model. Woodstar loads only its text model") == 1


def test_a_count_of_drafting_layers_never_drops_one_of_the_models_own(tmp_path):
    def counted(layers):
        def edit(writer, _):
            writer.add_block_count(layers)
            writer.add_nextn_predict_layers(1)

        return open_checkpoint(model.write_gguf(tmp_path / f"{layers}.gguf", edit=edit), "auto")

    model = tiny_model("deepseek_v3")
    assert describe(counted(3)).layers == 2
    with pytest.raises(WoodstarError, match=r"nextn_predict_layers is 1, but .* blk\.1\.\* has none"):
        counted(2)
    model.config |= {"num_hidden_layers": 1, "num_nextn_predict_layers": 1}
    with pytest.raises(WoodstarError, match=r"layers\.1\..* does not use"):
        opened(model, tmp_path / "folder")


def test_mxfp4_experts_keep_their_values_and_their_size(tmp_path):
    """The values are worked out as the format's specification gives them."""
    model, rng = tiny_model("gpt_oss"), np.random.default_rng(0)
    magnitudes, packed = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6]), dict(model.weights)
    for name in [name for name in model.weights if name.endswith("_proj")]:
        experts, inputs, outputs = packed.pop(name).shape
        codes = rng.integers(0, 16, (experts, outputs, inputs // 32, 32), np.uint8)
        scales = packed[f"{name}_scales"] = rng.integers(115, 125, codes.shape[:-1], np.uint8)
        packed[f"{name}_blocks"] = codes[..., ::2] | codes[..., 1::2] << 4
        exact = np.ldexp(np.where(codes < 8, 1, -1) * magnitudes[codes % 8], scales[..., None].astype(int) - 127)
        model.weights[name] = exact.astype(np.float32).reshape(experts, outputs, inputs).swapaxes(1, 2)
    expected = opened(model, tmp_path / "floats").tensors
    model = replace(model, weights=packed, config=model.config | {"quantization_config": {"quant_method": "mxfp4"}})
    found = open_checkpoint(model.write_folder(tmp_path / "packed"), "auto").tensors
    for name in (f"blk.1.ffn_{part}_exps.weight" for part in ("gate", "up", "down")):
        assert found[name].type.name == "mxfp4"
        assert np.array_equal(values(found[name]), values(expected[name]))
    name = "model.layers.0.mlp.experts.down_proj_scales"
    packed[name] = packed[name].astype(np.float32)
    with pytest.raises(WoodstarError, match="does not hold bytes"):
        opened(model, tmp_path / "damaged")
