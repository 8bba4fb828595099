"""The zoo's models on `woodstar serve`, through each client, against their frameworks' outputs."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.ranking.cases import assert_matches, load_npz, zoo_folder
from tests.saved_models.graphs import model_in
from tests.serve.ranking.helpers import in_thread
from tests.serve.running import as_command

# Sequences, strings, sparse inputs, tf.Example, and ONNX's bags.
MODELS = ["din", "wide_deep", "multihot", "wide_deep_example", "dlrm"]


@pytest.mark.real_models
@pytest.mark.parametrize("name", MODELS)
def test_each_protocol_gives_the_frameworks_scores(name):
    folder = zoo_folder(name)
    with in_thread({name: model_in(folder)}) as server:
        for case in "b1", "edge", "mid":
            inputs, expected = (load_npz(folder / f"{kind}_{case}.npz") for kind in ("inputs", "outputs"))
            assert_matches(server.by_grpc(name, inputs), expected)
            assert_matches(server.by_triton(name, inputs), expected)
            assert_matches(server.by_rest(name, inputs), {"": expected["score"]})


@pytest.mark.exports
def test_tensorflow_servings_own_stubs(golden, tmp_path):
    python = os.environ.get("WOODSTAR_REFERENCE_PYTHON")
    if not python or subprocess.run([python, "-c", "import tensorflow_serving"], check=False).returncode:
        pytest.skip("WOODSTAR_REFERENCE_PYTHON does not have golden/requirements.txt")
    folders = list(map(zoo_folder, MODELS))
    models = [golden / "shop", *(f"{folder.name}={model_in(folder)}" for folder in folders)]
    with as_command(tmp_path / "log", *models, "--grpc-port", 0, "--workers", 2, "--api-key", "k") as server:
        port = str(server.child.grpc_port)
        command = [python, Path(__file__).with_name("stubs_client.py"), port, "k", golden, *folders]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert (done.returncode, len(done.stdout.split())) == (0, 6 + len(MODELS)), done.stderr[-3000:]
