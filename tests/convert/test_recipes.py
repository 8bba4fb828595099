import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.convert.contents import contents, values
from tests.tiny_models import K_SIZES, tiny_model
from woodstar.convert import open_checkpoint
from woodstar.errors import WoodstarError
from woodstar.formats.gguf import read_gguf
from woodstar.formats.source_file import SourceFile

UP = "model.layers.0.mlp.up_proj.weight"


@pytest.mark.parametrize(
    ("quant", "matrices"), [("auto", "q8_0"), ("original", "bf16"), ("f32", "f32"), ("f16", "f16"), ("q8_0", "q8_0")]
)
def test_a_folder_gets_the_bytes_that_the_gguf_package_would_give(tmp_path, quant, matrices):
    model = tiny_model("qwen2_moe", vocab_size=1500)  # more rows than are converted at a time
    model.weights = {name: np.round(weight * 64) / 64 for name, weight in model.weights.items()}  # exact as bf16
    expected = contents(open_checkpoint(model.write_gguf(tmp_path / "m.gguf", matrices), "auto"))
    assert contents(open_checkpoint(model.write_folder(tmp_path / "folder", "bf16"), quant)) == expected


def test_a_tied_table_counts_as_the_output_layer(tmp_path):
    tensors = open_checkpoint(tiny_model(tie_word_embeddings=True).write_folder(tmp_path), "q4_0").tensors
    assert (tensors["token_embd.weight"].type.name, tensors["blk.0.ffn_up.weight"].type.name) == ("q8_0", "q4_0")


@pytest.mark.parametrize("quant", ["auto", "original", "q4_0", "q8_0"])
def test_a_gguf_file_stays_as_it_is(tmp_path, quant):
    path = tiny_model("mixtral").write_gguf(tmp_path / "m.gguf", "q4_0")
    assert contents(open_checkpoint(path, quant)) == contents(read_gguf(path))


def test_a_gguf_file_is_converted_on_request(tmp_path):
    model = tiny_model(**K_SIZES, num_hidden_layers=1)
    converted = contents(open_checkpoint(model.write_gguf(tmp_path / "k.gguf", "q6_k"), "f16"))
    assert converted == contents(read_gguf(model.rounded("q6_k").write_gguf(tmp_path / "half.gguf", "f16")))


def test_rows_that_are_no_multiple_of_the_block_keep_their_type(tmp_path):
    tensors = open_checkpoint(tiny_model(intermediate_size=77).write_folder(tmp_path, "bf16"), "auto").tensors
    assert (tensors["blk.0.ffn_up.weight"].type.name, tensors["blk.0.ffn_down.weight"].type.name) == ("q8_0", "bf16")


@pytest.mark.parametrize(
    ("quant", "value", "message"),
    [
        ("f16", 70000, "70000, which is too large for f16"),
        ("q4_0", -1e6, r"1e\+06, which is too large for q4_0"),
        ("auto", np.nan, "nan, so the model is damaged"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error(tmp_path, quant, value, message):
    model = tiny_model()
    model.weights[UP][100, 3] = value
    tensor = open_checkpoint(model.write_folder(tmp_path), quant).tensors["blk.0.ffn_up.weight"]
    with pytest.raises(WoodstarError, match=rf"blk\.0\.ffn_up\.weight holds .*{message}"):
        values(tensor)


def test_only_the_rows_asked_for_are_read(tmp_path, monkeypatch):
    tensors = open_checkpoint(tiny_model("granitemoe").write_folder(tmp_path), "auto").tensors
    sizes, read = [], SourceFile.read
    monkeypatch.setattr(SourceFile, "read", lambda file, offset, size: sizes.append(size) or read(file, offset, size))
    tensors["blk.0.ffn_up_exps.weight"].read_rows(150, 170)  # across two experts
    tensors["blk.0.attn_q.weight"].read_rows(18, 20)  # the rows 17 and 25 of the folder
    assert sizes == [rows * 96 * 4 for rows in (10, 10, 9)]


def test_other_types_are_refused_by_name(tmp_path):
    def edit(_, tensors):
        tensors["blk.0.ffn_up.weight"] = np.zeros((160, 50), np.uint8), gguf.GGMLQuantizationType.IQ1_S

    model = tiny_model()
    path = model.write_gguf(tmp_path / "m.gguf", edit=edit)
    with pytest.raises(WoodstarError, match=r"m\.gguf has tensors of type IQ1_S, such as 'blk\.0\.ffn_up\.weight'"):
        open_checkpoint(path, "auto")
    assert read_gguf(path).metadata["tokenizer.ggml.tokens"][65] == "A"

    folder = model.write_folder(tmp_path / "folder")
    save_file(model.weights | {UP: np.zeros((160, 96), np.int8)}, folder / "model.safetensors")
    with pytest.raises(WoodstarError, match="type I8"):
        open_checkpoint(folder, "auto")
