"""However a model's tensors are stored, they come out as llama.cpp's converter would write them."""

import gguf
import numpy as np
import pytest

from tests.convert.contents import contents, values
from tests.tiny_models import FAMILIES, tiny_model, write_safetensors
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
