"""Ranking models on real servers, and a client for each protocol."""

import json
from contextlib import contextmanager
from pathlib import Path

import grpc
import numpy as np
import pytest

from tests.ranking.onnx_text import save
from tests.serve.running import Address, worker_thread
from woodstar.errors import WoodstarError
from woodstar.serve.catalog import Catalog
from woodstar.serve.listener import bind
from woodstar.serve.ranking import tensor_protos, trial
from woodstar.serve.ranking.calls import Allowance
from woodstar.serve.ranking.json_tensors import to_lists
from woodstar.serve.ranking.repository import Repository
from woodstar.serve.ranking.schema import MESSAGES

ARCHIVE = Path(__file__).with_name("golden") / "shop.tar.xz"
SERVICES = {"GetModelStatus": "tensorflow.serving.ModelService", "Check": "grpc.health.v1.Health"}


def triton(module="http"):
    return pytest.importorskip(f"tritonclient.{module}")


def write_version(base, number, factor=None):
    """It multiplies by `factor`, or else by its number. The folder appears whole."""
    folder = base / f"new-{number}"
    folder.mkdir(parents=True)
    save(folder, "(float[n] x) => (float[n] y) { y = Mul(x, factor) }", factor=np.float32(factor or number))
    return folder.rename(base / str(number))


def try_here(_, version):
    """In place of a trial's own process, which takes a second."""
    try:
        return trial.check(version, ())
    except (WoodstarError, OSError) as error:
        return str(error)


class RankingAddress(Address):
    def __init__(self, port, grpc_port):
        super().__init__(port)
        self.grpc_port = grpc_port

    def call(self, method, request, response=None, **options):
        """By gRPC. Without the name of a `response` message, it gives bytes."""
        path = f"/{SERVICES.get(method, 'tensorflow.serving.PredictionService')}/{method}"
        with grpc.insecure_channel(f"127.0.0.1:{self.grpc_port}", [("grpc.enable_http_proxy", 0)]) as channel:
            data = request if isinstance(request, bytes) else request.SerializeToString()
            reply = channel.unary_unary(path)(data, **{"timeout": 60} | options)
        return MESSAGES[response].FromString(reply) if response else reply

    def by_grpc(self, name, inputs, **options):
        request = MESSAGES["PredictRequest"](model_spec={"name": name})
        for key, array in inputs.items():
            tensor_protos.fill_proto(request.inputs[key], array)
        outputs = self.call("Predict", request, "PredictResponse", **options).outputs
        return {key: tensor_protos.from_proto(key, tensor, Allowance()) for key, tensor in outputs.items()}

    def by_rest(self, name, inputs):
        """For a model whose outputs are floats. A lone one has no name."""
        reply = self.send(f"/v1/models/{name}:predict", {"inputs": {key: to_lists(x) for key, x in inputs.items()}})
        assert reply.status == 200, reply.text
        outputs = reply.json["outputs"]
        return {key: np.float32(x) for key, x in (outputs if isinstance(outputs, dict) else {"": outputs}).items()}

    @contextmanager
    def triton(self):
        with triton().InferenceServerClient(f"127.0.0.1:{self.port}") as client:
            yield client

    def by_triton(self, name, inputs, binary=True, **options):
        type_of = triton("utils").np_to_triton_dtype
        tensors = [triton().InferInput(key, list(x.shape), type_of(x.dtype)) for key, x in inputs.items()]
        for tensor, array in zip(tensors, inputs.values(), strict=True):
            tensor.set_data_from_numpy(array, binary_data=binary)
        with self.triton() as client:
            result = client.infer(name, tensors, **options)
        return {one["name"]: result.as_numpy(one["name"]) for one in result.get_response()["outputs"]}

    def times(self, path="/v1/models/m"):
        """What a model of `write_version` multiplies by, or else the status."""
        reply = self.send(f"{path}:predict", {"instances": [1]})
        return reply.json["predictions"][0] if reply.status == 200 else reply.status

    def states(self, name="m"):
        statuses = json.loads(self.send(f"/v1/models/{name}").text).get("model_version_status", ())
        return {int(one["version"]): one["status"]["error_message"] or one["state"] for one in statuses}


@contextmanager
def in_thread(paths, config=None, poll_seconds=0, language=(), **settings):
    repository = Repository(paths, config, threads=1, poll_seconds=poll_seconds)
    with bind("127.0.0.1", 0) as reserved:
        server = RankingAddress(None, reserved.getsockname()[1])
        server.repository = repository
        with worker_thread(server, Catalog(language, repository), reserved, **settings):
            yield server
