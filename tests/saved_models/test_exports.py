"""Whole models from other people's libraries."""

import os
import subprocess
from pathlib import Path

import pytest
from tests.ranking.cases import check_cases, zoo_folder

DEEPCTR = "deepfm xdeepfm dcn_mix autoint fibinet afm ccpm fgcnn ple dien bst dsin"
MODELS = [*DEEPCTR.split(), "gru4rec", "sasrec", "two_towers"]
# ONNX can't hash DeepFM's strings. tf2onnx breaks DIEN's loop, and gives DSIN a rank that depends on the request.
CONVERTED = [f"{name}-tf2onnx" for name in MODELS if name not in ("deepfm", "dien", "dsin")]


@pytest.mark.parametrize("name", ["din", "multihot", "wide_deep", "wide_deep_example", "wide_deep_v1"])
def test_the_zoo(name):
    check_cases(zoo_folder(name), "saved_model")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    if "WOODSTAR_REFERENCE_PYTHON" not in os.environ:
        pytest.skip("WOODSTAR_REFERENCE_PYTHON is not set")
    folder, script = tmp_path_factory.mktemp("exports"), Path(__file__).parent / "golden" / "libraries.py"
    subprocess.run([os.environ["WOODSTAR_REFERENCE_PYTHON"], script, folder, *MODELS, *CONVERTED], check=True)
    return folder


@pytest.mark.exports
@pytest.mark.parametrize("name", MODELS)
def test_an_export(exported, name):
    check_cases(exported / name, "saved_model")


@pytest.mark.exports
@pytest.mark.parametrize("name", CONVERTED)
def test_an_export_converted_by_tf2onnx(exported, name):
    check_cases(exported / name, "model.onnx")
