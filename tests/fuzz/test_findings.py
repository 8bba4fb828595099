"""What the fuzzer found, each as one change to a valid file."""

import copy
from functools import reduce
from operator import getitem

import pytest

import woodstar
from tests.fuzz import others
from woodstar import WoodstarError
from woodstar.formats import bundle, imatrix


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    return {kind: tree for seed in others.seeds(tmp_path_factory.mktemp("seeds")) for kind, tree in seed.items()}


@pytest.mark.parametrize(
    ("kind", "path", "value", "message"),
    [
        ("language", ["context"], [1024], "damaged in its record"),
        ("language", ["outputs"], [263], "damaged in its record"),
        ("language", ["outputs"], 2**31 - 1, "damaged in its record"),
        ("language", ["choices"], [263], "damaged in its record"),
        ("language", ["experts_per_token"], [2], "damaged in its record"),
        ("language", ["template"], [], "damaged in its record"),
        ("ranking", ["signatures", 0, "outputs"], [], "other outputs than it lists"),
        ("ranking", ["signatures", 0, "name"], "a\udcff", "damaged in its record"),
    ],
)
def test_a_bundle_with_a_forged_record(seeds, tmp_path, kind, path, value, message):
    tree = copy.deepcopy(seeds[kind])
    reduce(getitem, path[:-1], tree["record"])[path[-1]] = value
    others.write({kind: tree}, [], tmp_path)
    with pytest.raises(WoodstarError, match=message):
        others.read(tmp_path)


@pytest.mark.parametrize("data", ["", "0000803f", "0000803f" * 9])
def test_a_folded_tensor_with_other_bytes_than_its_shape_has(seeds, tmp_path, data):
    tree = copy.deepcopy(seeds["language"])
    tree["record"]["folded"]["rope_freqs.weight"][2] = data
    others.write({"language": tree}, [], tmp_path)
    with pytest.raises(WoodstarError, match="damaged in its record"):
        woodstar.compile(tmp_path / "language", output=tmp_path / "new.wsb")


@pytest.mark.parametrize(
    ("kind", "module", "limit", "message"),
    [
        ("ranking", bundle, "MAX_HEAD_BYTES", "bytes of head, and the limit is 1"),
        ("ranking", bundle, "MAX_SECTIONS", "damaged in its header"),
        ("imatrix", imatrix, "MAX_BYTES", "bytes, and the limit is 1"),
        ("imatrix", imatrix, "MAX_TENSORS", "is not a llama.cpp importance matrix"),
    ],
)
def test_a_file_past_a_limit(seeds, tmp_path, monkeypatch, kind, module, limit, message):
    others.write({kind: seeds[kind]}, [], tmp_path)
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(WoodstarError, match=message):
        others.read(tmp_path)
