"""Whole models from other people's libraries."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.ranking.cases import assert_matches, check_cases, count_compilations, load_npz, zoo_folder
from woodstar import Program, WoodstarError

DEEPCTR = "deepfm xdeepfm dcn_mix autoint fibinet afm ccpm fgcnn ple dien bst dsin"
MODELS = [*DEEPCTR.split(), "gru4rec", "gru4rec_keras2", "sasrec", "two_towers"]
# ONNX can't hash DeepFM's strings. tf2onnx fails on the loops of DIEN and Keras 3, and gives DSIN a varying rank.
CONVERTED = [f"{name}-tf2onnx" for name in MODELS if name not in ("deepfm", "dien", "dsin", "gru4rec")]


def some_rows(request, rows):
    """`rows` are in order. Bags and histories shrink to the longest among them."""
    chosen = {}
    for feature in (name.removesuffix("_indices") for name in request if name.endswith("_indices")):
        indices = request[f"{feature}_indices"]
        kept = np.isin(indices[:, 0], rows)
        chosen |= {name: request[name][kept] for name in (f"{feature}_values", f"{feature}_weights") if name in request}
        chosen[f"{feature}_indices"] = np.stack([np.searchsorted(rows, indices[kept, 0]), indices[kept, 1]], 1)
        chosen[f"{feature}_shape"] = np.array([len(rows), indices[kept, 1].max(initial=-1) + 1])
    for name in {"history_items", "history_genres"} & request.keys():
        if (lengths := request["history_length"][rows]).all():  # with no history, DIN averages the padding
            chosen[name] = request[name][rows, : lengths.max(initial=1)]
    return {name: chosen[name] if name in chosen else x[rows] for name, x in request.items()}


@pytest.mark.parametrize("name", ["din", "multihot", "wide_deep", "wide_deep_example", "wide_deep_v1"])
def test_the_zoo_and_a_stream_of_its_rows_on_one_plan(name, monkeypatch, own_cache):
    folder, rng, compilations = zoo_folder(name), np.random.default_rng(0), count_compilations(monkeypatch)
    check_cases(folder, "saved_model")
    program = Program(folder / "saved_model")
    cases = [[load_npz(folder / f"{side}_{case}.npz") for side in ("inputs", "outputs")] for case in ("mid", "edge")]
    for index in range(200):
        request, expected = cases[index % 2]
        count = len(expected["score"])
        rows = np.sort(rng.permutation(count)[: index // 2 % (count + 1)])
        assert_matches(program.run(some_rows(request, rows)), {"score": expected["score"][rows]})
    assert len(compilations) == 1


def test_each_input_that_lacks_a_row_is_named():
    folder = zoo_folder("din")
    program, request = Program(folder / "saved_model"), load_npz(folder / "inputs_mid.npz")
    for name, x in request.items():
        with pytest.raises(WoodstarError, match=f"'{name}'"):
            program.run(request | {name: x[:-1]})


@pytest.fixture(scope="module")
def exported(request, tmp_path_factory):
    """One process exports what the chosen tests need, since TensorFlow is slow to start."""
    if "WOODSTAR_REFERENCE_PYTHON" not in os.environ:
        pytest.skip("WOODSTAR_REFERENCE_PYTHON is not set")
    folder, script = tmp_path_factory.mktemp("exports"), Path(__file__).parent / "golden" / "libraries.py"
    tests = [x for x in request.session.items if x.path == request.path and "exported" in x.fixturenames]
    chosen = [test.callspec.params["name"] for test in tests]
    names = dict.fromkeys([*(name.removesuffix("-tf2onnx") for name in chosen), *chosen])
    subprocess.run([os.environ["WOODSTAR_REFERENCE_PYTHON"], script, folder, *names], check=True)
    return folder


@pytest.mark.exports
@pytest.mark.parametrize("name", MODELS)
def test_an_export(exported, name):
    check_cases(exported / name, "saved_model")


@pytest.mark.exports
@pytest.mark.parametrize("name", CONVERTED)
def test_an_export_converted_by_tf2onnx(exported, name):
    check_cases(exported / name, "model.onnx")
