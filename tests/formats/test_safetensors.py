import json
import os

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.tiny_models import tiny_model
from woodstar.errors import WoodstarError
from woodstar.formats.blocks import dequantize
from woodstar.formats.safetensors import INDEX_NAME, read_safetensors, read_weights, weight_files

FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"


def values(tensor):
    return dequantize(tensor.type, tensor.read_rows(0, tensor.rows)).reshape(tensor.shape)


def edit_index(folder, **places):
    index = json.loads((folder / INDEX_NAME).read_text())
    index["weight_map"] |= places
    (folder / INDEX_NAME).write_text(json.dumps(index))


@pytest.fixture
def sharded(tmp_path):
    return tiny_model().write_folder(tmp_path / "model", shards=2)


def test_reads_what_the_safetensors_package_writes(tmp_path):
    rng = np.random.default_rng(0)
    floats = {"a": rng.random((3, 5, 7), np.float32), "猫": rng.random(9).astype(np.float16)}
    others = {"ids": np.arange(3), "scalar": np.array(2, np.float32), "empty": np.zeros((0, 4), np.float32)}
    save_file(floats | others, tmp_path / "m.safetensors", {"format": "pt"})
    tensors = read_safetensors(tmp_path / "m.safetensors")
    assert tensors.keys() == floats.keys() | others.keys()
    assert all(np.array_equal(values(tensors[name]), array) for name, array in floats.items())
    assert (tensors["ids"].type.name, values(tensors["scalar"]).tolist()) == ("i64", [2])


def test_each_tensor_comes_only_from_the_file_that_the_index_names(sharded):
    shards = {name: load_file(sharded / name) for name in (FIRST, SECOND)}
    for own, other in (FIRST, SECOND), (SECOND, FIRST):
        save_file({name: np.zeros_like(array) for name, array in shards[other].items()} | shards[own], sharded / own)
    save_file({"model.norm.weight": np.zeros(96, np.float32)}, sharded / "stray.safetensors")

    tensors, expected = read_weights(sharded), tiny_model().weights
    assert tensors.keys() == expected.keys()
    assert all(np.array_equal(values(tensors[name]), expected[name]) for name in expected)
    assert [path.name for path in weight_files(sharded)] == [INDEX_NAME, FIRST, SECOND]


def test_a_single_file_wins_over_a_leftover_index(sharded):
    newer = tiny_model(seed=1)
    newer.write_folder(sharded)
    assert np.array_equal(values(read_weights(sharded)["lm_head.weight"]), newer.weights["lm_head.weight"])


@pytest.mark.parametrize("form", ["../{}", "sub/../../{}", "absolute", "a\0b", "\ud800"])
def test_no_name_in_the_index_leads_outside_the_folder(tmp_path, sharded, form):
    (tmp_path / FIRST).write_bytes((sharded / FIRST).read_bytes())
    edit_index(sharded, **{"lm_head.weight": str(tmp_path / FIRST) if form == "absolute" else form.format(FIRST)})
    for read in read_weights, weight_files:
        with pytest.raises(WoodstarError, match="outside the model's folder"):
            read(sharded)


def test_a_missing_shard_is_named(sharded):
    (sharded / SECOND).unlink()
    with pytest.raises(WoodstarError, match=f"{SECOND} is missing"):
        read_weights(sharded)


def test_a_tensor_missing_from_its_shard(sharded):
    edit_index(sharded, extra=FIRST)
    with pytest.raises(WoodstarError, match=f"{FIRST} is damaged: it lacks the tensor 'extra'"):
        read_weights(sharded)


@pytest.mark.parametrize("text", ["", "[]", '{"weight_map": {"a": 1}}', "[" * 100_000])
def test_a_damaged_index(sharded, text):
    (sharded / INDEX_NAME).write_text(text)
    with pytest.raises(WoodstarError, match=f"{INDEX_NAME} is damaged"):
        read_weights(sharded)


def test_folders_without_safetensors(tmp_path):
    with pytest.raises(WoodstarError, match=r"has neither model\.safetensors"):
        read_weights(tmp_path)
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(WoodstarError, match=r"pytorch_model\.bin.*Save the model as safetensors"):
        read_weights(tmp_path)


def test_a_cut_off_file_gives_both_sizes(sharded):
    size = (sharded / SECOND).stat().st_size
    os.truncate(sharded / SECOND, size - 1000)
    with pytest.raises(WoodstarError, match=f"{SECOND} is cut short: {size - 1000:,} of {size:,} bytes"):
        read_weights(sharded)
    os.truncate(sharded / SECOND, 100)
    with pytest.raises(WoodstarError, match=f"{SECOND} is cut short"):
        read_weights(sharded)


@pytest.mark.parametrize(
    ("data", "message"), [(b"", "is empty"), (b"PK\3\4" * 9, "not a safetensors file"), (b"\xff" * 8 + b"{}", "limit")]
)
def test_foreign_files(tmp_path, data, message):
    (tmp_path / "m.safetensors").write_bytes(data)
    with pytest.raises(WoodstarError, match=message):
        read_safetensors(tmp_path / "m.safetensors")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": [3]}, "has 8 bytes, but its shape needs 12"),
        ({"shape": [-1, -2]}, "no valid"),
        ({"shape": [2.0]}, "no valid"),
        ({"dtype": None}, "no valid"),
        ({"data_offsets": [-8, 0]}, "no valid"),
        ({"data_offsets": [16, 8]}, "no valid"),
        ({"data_offsets": [4, 12]}, "overlap"),
        ({"data_offsets": [2**40, 2**40 + 8]}, "cut short"),
    ],
)
def test_inconsistent_headers(tmp_path, changes, message):
    pair = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
    header = json.dumps({"a": pair, "b": pair | {"data_offsets": [8, 16]} | changes}).encode()
    (tmp_path / "m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(16))
    with pytest.raises(WoodstarError, match=message):
        read_safetensors(tmp_path / "m.safetensors")


def test_too_many_shards(sharded):
    edit_index(sharded, **{f"t{number}": f"{number}.safetensors" for number in range(4095)})
    with pytest.raises(WoodstarError, match="4,097 shards, and the limit is 4,096"):
        weight_files(sharded)
