"""Models as PyTorch's exporters and tf2onnx write them, against what their frameworks computed."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.ranking.cases import assert_matches, check_cases, count_compilations, load_npz, zoo_folder
from woodstar import Program

ZOO = ("din_onnx", "dlrm", "dlrm_dynamo", "mmoe")


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo(name):
    check_cases(zoo_folder(name), "model.onnx")


def pick(request, rows):
    """Some rows of a request for DLRM."""
    picked = {"dense": request["dense"][rows]}
    for table in range(26):
        ids, starts = request[f"ids_{table}"], request[f"bag_offsets_{table}"]
        lengths = np.diff(starts, append=len(ids))[rows]
        picked[f"bag_offsets_{table}"] = offsets = lengths.cumsum() - lengths
        picked[f"ids_{table}"] = ids[np.repeat(starts[rows] - offsets, lengths) + np.arange(lengths.sum())]
    return picked


@pytest.mark.parametrize("name", ["dlrm", "dlrm_dynamo"])
def test_a_stream_of_embedding_bags_runs_on_one_plan(name, monkeypatch):
    folder, rng = zoo_folder(name), np.random.default_rng(0)
    program, compilations = Program(folder / "model.onnx"), count_compilations(monkeypatch)
    saved = [[load_npz(folder / f"{side}_{case}.npz") for side in ("inputs", "outputs")] for case in ("mid", "edge")]
    for index, count in enumerate(rng.permutation(200) // 4):
        request, expected = saved[index % 2]  # the edge case has empty bags
        rows = rng.integers(len(request["dense"]), size=count)
        assert_matches(program.run(pick(request, rows)), {"score": expected["score"][rows]})
    assert not compilations


@pytest.mark.exports
def test_public_architectures_from_both_of_pytorchs_exporters(tmp_path):
    python = os.environ.get("WOODSTAR_REFERENCE_PYTHON")
    if not python or subprocess.run([python, "-c", "import torch_rechub"], capture_output=True, check=False).returncode:
        pytest.skip("WOODSTAR_REFERENCE_PYTHON is not a Python with tests/ranking/requirements.txt")
    subprocess.run([python, Path(__file__).with_name("export_torch_models.py"), tmp_path], check=True)
    folders = sorted(tmp_path.iterdir())
    assert len(folders) >= 36
    for folder in folders:
        print(folder.name)
        check_cases(folder, "model.onnx")
