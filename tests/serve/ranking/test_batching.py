"""Requests that meet in the server each get the answer that they would get alone."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from tests.compiler import bag_graphs
from tests.compiler.bag_graphs import Feature
from tests.compiler.running import load
from tests.llm.test_scheduler import wait_until
from tests.ranking.cases import assert_matches, load_npz, zoo_folder
from tests.ranking.onnx_text import save
from tests.saved_models.graphs import model_in
from tests.serve.ranking.helpers import in_thread, write_version
from woodstar import WoodstarError
from woodstar.compiler import compile_entries
from woodstar.formats.signature import Signature, TensorSpec
from woodstar.ranking.ranker import Ranker
from woodstar.runtime import _native
from woodstar.runtime.plan import DTYPES
from woodstar.serve.ranking.batching import Batcher
from woodstar.serve.ranking.schema import MESSAGES


def together(program, requests, signature="serving_default"):
    """Checks each outcome against a run alone, and returns how many times the model ran."""
    runs, run = [], program.run

    async def ask():
        with ThreadPoolExecutor(2) as threads:
            batcher = Batcher(program, program.signatures[signature], threads, lambda: None)
            return await asyncio.gather(*(batcher.run(one, 1, 60) for one in requests), return_exceptions=True)

    program.run = lambda *given, **options: runs.append(1) or run(*given, **options)
    outcomes = asyncio.run(ask())
    del program.run
    for request, outcome in zip(requests, outcomes, strict=True):
        try:
            expected = run(request, signature=signature)
        except WoodstarError as error:
            assert str(outcome) == str(error)
        else:
            assert_matches(outcome, expected)
    return len(runs)


def test_rows_of_one_form_run_as_one_and_a_bad_request_fails_alone(tmp_path):
    text = "(int64[n, m] ids, float[k, 1] x) => (float[n, m] y) { rows = Gather(table, ids) y = Mul(rows, x) }"
    program = Ranker(save(tmp_path, text, table=np.arange(10, dtype=np.float32)))

    def request(ids, rows=None):
        return {"ids": np.array(ids), "x": np.full((rows or len(ids), 1), ids[0][0], np.float32)}

    good = [request([[1, 2]]), request([[3, 4], [5, 6]]), request([[7, 8]]), request([[9, 0]])]
    assert together(program, good) == 1
    assert together(program, [*good, request([[1]]), request([[2]])]) == 2
    assert together(program, [*good, request([[1, 2], [3, 4]], rows=1), {"ids": np.array([[1, 2]])}]) == 3
    assert together(program, [*good[:3], request([[3, 10]])]) == 5
    assert together(program, [request([[1, 2]] * 100)] * 5) == 3


def test_a_model_that_mixes_rows_is_never_batched(tmp_path):
    program = Ranker(save(tmp_path, "(float[n, 1] x) => (float[n, 1] y) { y = Softmax<axis = 0>(x) }"))
    assert together(program, [{"x": np.float32([[1], [2]])}] * 3) == 3


class Built:
    """A Ranker of embedding bags, as exporters spell them."""

    def __init__(self, features):
        entry, weights = bag_graphs.model(features)
        specs = [
            TensorSpec(name, DTYPES[x.type.element].name, x.type.shape)
            for name, x in zip(entry.inputs, entry.block.args, strict=True)
        ]
        merging = compile_entries([entry.clone()]).merging["main"]
        self.signatures = {"main": Signature("main", tuple(specs), (), merging=merging)}
        self._program, self._names = _native.Program(*load(entry, weights)), entry.inputs

    def run(self, inputs, signature):
        return {"y": _native.Context(self._program, 1).call(signature, [inputs[name] for name in self._names])[0]}


@pytest.mark.parametrize("spelling", ["sparse", "for", "while"])
def test_bags_are_merged_unless_they_point_beyond_their_request(spelling):
    features = [Feature(spelling, weighted=True), Feature("sparse", 4, "mean", True, default=2, shards=3)]
    program, random = Built(features), np.random.default_rng(0)
    requests = [bag_graphs.request(features, random, *sizes, True)[0] for sizes in [(2, 5), (1, 0), (7, 3), (3, 1)]]
    assert together(program, requests, "main") == 1
    for _ in range(40):
        spoiled = {name: array.copy() for name, array in requests[0].items()}
        name = random.choice(["groups0", "groups1", "shape1"])
        spoiled[name].flat[random.integers(spoiled[name].size)] = random.integers(-3, 14)
        together(program, [requests[2], spoiled, requests[3]], "main")


def test_examples_with_sparse_features_are_merged(golden):
    def examples(*tags):
        features = [{"price": {"float_list": {"value": [1]}}, "tags": {"int64_list": {"value": row}}} for row in tags]
        return {
            "x": np.array([MESSAGES["Example"](features={"feature": x}).SerializeToString() for x in features], object)
        }

    assert together(Ranker(golden / "shop/1"), [examples([1, 2, 3], [4, 5]), examples([])], "predict") == 1


@pytest.mark.real_models
@pytest.mark.parametrize(
    ("name", "merges"),
    [*((name, True) for name in ("din", "din_onnx", "mmoe", "dlrm", "dlrm_dynamo", "multihot")), ("wide_deep", False)],
)
def test_the_zoo_in_company(name, merges):
    folder = zoo_folder(name)
    requests = [load_npz(folder / f"inputs_{case}.npz") for case in ("b1", "edge", "mid", "b1", "edge")]
    program = Ranker(model_in(folder))
    assert (together(program, requests) < len(requests)) == merges
    if name == "multihot":
        for row in -1, 1:
            stray = requests[0] | {"f01_indices": requests[0]["f01_indices"] + [row, 0]}
            together(program, [requests[1], stray, requests[0]])


def test_waiting_requests_gather_expire_and_overflow(tmp_path):
    write_version(tmp_path, 2)
    with in_thread({"m": tmp_path}, max_requests=8) as server, ThreadPoolExecutor(8) as pool:
        program = server.repository.offer("m").versions[2]._batchers["serving_default"]._ranker
        run, released, seen = program.run, threading.Event(), []
        program.run = lambda inputs, **options: (seen.append(inputs["x"]), released.wait(60), run(inputs, **options))[2]

        def ask(value):
            held = server.metric("requests_in_flight")
            answer = pool.submit(server.by_grpc, "m", {"x": np.float32([value])})
            wait_until(lambda: server.metric("requests_in_flight") > held)
            return answer

        answers = [ask(value) for value in range(7)]
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            server.by_grpc("m", {"x": np.float32([98])}, timeout=0.2)
        wait_until(lambda: server.metric("requests_in_flight") == 7)
        body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [99]}], "parameters": {"timeout": 1}}
        late = pool.submit(server.send, "/v2/models/m/infer", body)
        assert late.result().status == 504
        answers.append(ask(7))
        assert server.times() == 429
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            server.by_grpc("m", {"x": np.float32([1])})
        released.set()
        assert [answer.result()["y"][0] for answer in answers] == list(range(0, 16, 2))
        assert [x.tolist() for x in seen] == [[0], [1], [2, 3, 4, 5, 6, 7]]
