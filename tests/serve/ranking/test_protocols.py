"""TensorFlow Serving's REST and gRPC APIs and KServe's, on small models."""

import gzip
import json
import math
import random

import grpc
import numpy as np
import pytest

from tests.ranking.cases import assert_matches
from tests.ranking.onnx_text import save
from tests.serve.ranking.helpers import in_thread, triton, write_version
from tests.serve.test_safety import damaged
from woodstar import LLM
from woodstar.serve.language.model import LanguageModel
from woodstar.serve.ranking.schema import MESSAGES

ECHOED = {
    "f": np.array([1234567.5, 0.1, -1e-30, np.inf], np.float32),
    "h": np.array([0.1, -2, 65504, 0], np.float16),
    "i": np.array([1099511627783, 16777217, -(2**63), 2**53 + 1]),
    "u": np.array([2**64 - 1, 0, 1, 2], np.uint64),
    "b": np.array([True, False, True, True]),
    "s": np.array([b"k", b"k\0", "é🦉".encode(), b""], object),
}
TYPES = {"f": "float", "h": "float16", "i": "int64", "u": "uint64", "b": "bool", "s": "string"}
ECHO = "({}) => ({}) {{ {} }}".format(
    ", ".join(f"{type}[n] {name}" for name, type in TYPES.items()),
    ", ".join(f"{type}[n] {name}2" for name, type in TYPES.items()),
    " ".join(f"{name}2 = Identity({name})" for name in TYPES),
)
LOOKUP = (
    "(int64[n, 2] ids) => (float[n, 2] y, float total) { y = Gather(table, ids) total = ReduceSum<keepdims = 0>(y) }"
)
EXAMPLES = [{"price": 1.0, "tags": [2, 4]}, {"price": [-1.0]}]
RESPONSES = {"GetModelMetadata": "MetadataResponse", "GetModelStatus": "StatusResponse"}
METHODS = ["Predict", "Classify", "Regress", "MultiInference", *RESPONSES]


@pytest.fixture(scope="module")
def server(golden, tmp_path_factory):
    paths = {"echo": save(tmp_path_factory.mktemp("echo"), ECHO), "shop": golden / "shop"}
    paths["lookup"] = save(tmp_path_factory.mktemp("lookup"), LOOKUP, table=np.arange(10, dtype=np.float32))
    with in_thread(paths) as server:
        yield server


def echoes(inputs):
    return {f"{name}2": array for name, array in inputs.items()}


def test_every_type_comes_back_with_its_bits(server):
    assert_matches(server.by_grpc("echo", ECHOED), echoes(ECHOED))
    assert_matches(server.by_triton("echo", ECHOED), echoes(ECHOED))
    zipped = server.by_triton("echo", ECHOED, request_compression_algorithm="deflate", request_id="7")
    assert_matches(zipped, echoes(ECHOED))
    empty = {name: array[:0] for name, array in ECHOED.items()}
    assert_matches(server.by_triton("echo", empty), echoes(empty))
    assert_matches(server.by_grpc("echo", empty), echoes(empty))


def test_triton_sends_and_reads_json_too(server):
    ids, outputs = np.array([[1, 2], [3, -1]]), [triton().InferRequestedOutput("y", binary_data=False)]
    assert_matches(
        server.by_triton("lookup", {"ids": ids}, False, outputs=outputs), {"y": np.float32([[1, 2], [3, 9]])}
    )
    assert server.by_triton("lookup", {"ids": ids}, outputs=[triton().InferRequestedOutput("total")]) == {"total": 15}


def test_triton_reads_health_metadata_and_errors(server):
    with server.triton() as client:
        assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("shop", "1")) == (True,) * 3
        assert (client.is_model_ready("shop", "2"), client.is_model_ready("none")) == (False, False)
        assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
        assert client.get_model_metadata("lookup") == {
            "name": "lookup",
            "versions": ["1"],
            "platform": "onnx_onnxv1",
            "inputs": [{"name": "ids", "datatype": "INT64", "shape": [-1, 2]}],
            "outputs": [
                {"name": "y", "datatype": "FP32", "shape": [-1, 2]},
                {"name": "total", "datatype": "FP32", "shape": []},
            ],
        }
    with pytest.raises(triton("utils").InferenceServerException, match=r"\[400\].*'ids'"):
        server.by_triton("lookup", {"ids": np.array([[3, 10]])})


def test_rest_keeps_every_digit_and_byte(server):
    row = {"f": 1234567.5, "h": 0.5, "i": 9007199254740993, "u": 2**64 - 1, "b": True, "s": "é\0"}
    other = row | {"f": 0.1, "u": 0, "s": {"b64": "/wA="}}
    text = server.send("/v1/models/echo:predict", {"instances": [row, other, row | {"f": math.nan}]}).text
    assert json.loads(text)["predictions"][:2] == [echoes(row), echoes(other)]
    assert '"f2":NaN' in text
    columns = {name: [row[name], other[name]] for name in row}
    assert server.send("/v1/models/echo/versions/1:predict", {"inputs": columns}).json == {"outputs": echoes(columns)}


def test_a_lone_input_or_output_needs_no_name(server):
    def ask(**body):
        return server.send("/v1/models/lookup:predict", body).json

    assert ask(inputs=[[1, 2]]) == {"outputs": {"y": [[1, 2]], "total": 3}}
    assert ask(instances=[[1, 2], [3, 4]], output_filter=["y"]) == {"predictions": [[1, 2], [3, 4]]}
    assert "no common number of rows" in ask(instances=[[1, 2]])["error"]


def test_rest_classifies_regresses_and_marks_bytes(server):
    classes = [[["yes", 3.5], ["nö", -2.5]], [["nö", -2], ["yes", 3]]]
    assert server.send("/v1/models/shop:classify", {"examples": EXAMPLES}).json == {"results": classes}
    body = {"signature_name": "regress", "context": {"price": 1.0}, "examples": [{"tags": [2, 4]}, EXAMPLES[1]]}
    assert server.send("/v1/models/shop/versions/1:regress", body).json == {"results": [3.5, -2]}
    body = {"signature_name": "predict", "instances": [{"b64": "ChMKEQoFcHJpY2USCBIGCgQAAIA/"}]}
    labels = [{"b64": "eWVz"}, {"b64": "bsO2"}]
    assert server.send("/v1/models/shop:predict", body).json == {"predictions": [{"label_bytes": labels, "value": [2]}]}


def test_rest_reports_status_and_metadata(server):
    available = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    for path in "/v1/models/shop", "/v1/models/shop/versions/1":
        assert server.send(path).json == {"model_version_status": [available]}
    described = server.send("/v1/models/shop/metadata").json
    assert described["model_spec"] == {"name": "shop", "signature_name": "", "version": "1"}
    regress = described["metadata"]["signature_def"]["signature_def"]["regress"]
    shape = {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False}
    assert regress["inputs"] == {"inputs": {"dtype": "DT_STRING", "tensor_shape": shape, "name": "examples:0"}}
    assert regress["method_name"] == "tensorflow/serving/regress"
    made_up = server.send("/v1/models/echo/metadata").json["metadata"]["signature_def"]["signature_def"]
    assert made_up["serving_default"]["outputs"]["h2"] == {"dtype": "DT_HALF", "tensor_shape": shape, "name": "h2"}


@pytest.mark.parametrize("method", METHODS)
def test_grpc_answers_the_bytes_of_tensorflow_servings_messages(server, golden, method):
    found, expected = server.call(method, (golden / f"{method}.request").read_bytes()), golden / f"{method}.response"
    if method != "GetModelMetadata":
        assert found == expected.read_bytes()
        return
    packed = [
        MESSAGES["MetadataResponse"].FromString(x).metadata["signature_def"] for x in (found, expected.read_bytes())
    ]
    assert packed[0].type_url == packed[1].type_url
    assert MESSAGES["SignatureMap"].FromString(packed[0].value) == MESSAGES["SignatureMap"].FromString(packed[1].value)


def predict_request(name="lookup", sizes=(1, 2), dtype=9, spec=None, **tensor):
    ids = {"dtype": dtype, "tensor_shape": {"dim": [{"size": size} for size in sizes]}, **tensor}
    return MESSAGES["PredictRequest"](model_spec={"name": name, **(spec or {})}, inputs={"ids": ids})


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [({"int64_val": [7]}, [7, 7]), ({}, [0, 0]), ({"tensor_content": np.int64([1, 2]).tobytes()}, [1, 2])],
)
def test_grpc_reads_each_way_to_hold_values(server, tensor, expected):
    assert server.call("Predict", predict_request(**tensor), "PredictResponse").outputs["y"].float_val == expected


@pytest.mark.parametrize(
    ("request_", "code", "message"),
    [
        (predict_request("none"), "NOT_FOUND", "no ranking model 'none'"),
        (predict_request(spec={"version": {"value": 0}}), "NOT_FOUND", "no version 0"),
        (predict_request(spec={"version_label": "x"}), "INVALID_ARGUMENT", "no label 'x'"),
        (predict_request(spec={"signature_name": "x"}), "INVALID_ARGUMENT", "no signature 'x'"),
        (predict_request(int64_val=[3, 10]), "INVALID_ARGUMENT", "'ids'"),
        (predict_request(int64_val=[1, 2, 3]), "INVALID_ARGUMENT", "too many"),
        (predict_request(tensor_content=b"123"), "INVALID_ARGUMENT", "has 3 bytes"),
        (predict_request(dtype=1), "INVALID_ARGUMENT", "must be int64"),
        (predict_request(dtype=20), "INVALID_ARGUMENT", "is resource"),
        (predict_request(dtype=6, int_val=[300]), "INVALID_ARGUMENT", "does not fit"),
        (predict_request(sizes=[-1, 2]), "INVALID_ARGUMENT", "no tensor can have"),
        (predict_request(sizes=[2**30, 2]), "INVALID_ARGUMENT", "the limit"),
        (predict_request(sizes=[2**30, 0]), "INVALID_ARGUMENT", "the limit"),
        (predict_request(sizes=[10**5], dtype=7, string_val=[b"x" * 1000]), "INVALID_ARGUMENT", "the limit"),
        (b"\xff\xff", "INVALID_ARGUMENT", "not this method's message"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_grpc_input_gets_its_code_and_cause(server, request_, code, message):
    with pytest.raises(grpc.RpcError) as caught:
        server.call("Predict", request_)
    assert (caught.value.code().name, message in caught.value.details()) == (code, True)


def tensor(**fields):
    return {"inputs": [{"name": "ids", "datatype": "INT64", "shape": [1, 2], "data": [1, 2]} | fields]}


PREDICT, CLASSIFY, INFER = "/v1/models/lookup:predict", "/v1/models/shop:classify", "/v2/models/lookup/infer"


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/v1/models/none:predict", {}, 404, "This server has echo, shop, lookup"),
        ("/v1/models/lookup/versions/2:predict", {}, 404, "no version 2"),
        ("/v1/models/lookup/versions/x:predict", {}, 400, "not a version's number"),
        ("/v1/models/lookup/labels/x:predict", {}, 400, "no label"),
        (PREDICT, b"{", 400, "not JSON"),
        (PREDICT, {"inputs": [], "instances": []}, 400, "either instances or inputs"),
        (PREDICT, {"instances": []}, 400, "one or more rows"),
        (PREDICT, {"instances": [{"ids": [1, 2]}, {}]}, 400, "Instance 1"),
        (PREDICT, {"instances": [[1, 2], [3]]}, 400, "one length"),
        (PREDICT, {"instances": [[1, True]]}, 400, "not true or false"),
        (PREDICT, {"instances": [[1, "2"]]}, 400, "not a string"),
        (PREDICT, {"instances": [[1, 2.5]]}, 400, "must be int64"),
        (PREDICT, {"instances": [[1, 2**64]]}, 400, "beyond 64 bits"),
        (PREDICT, {"instances": [[1, 2, 3]]}, 400, "ids"),
        (PREDICT, {"inputs": {"idz": [[1, 2]]}}, 400, "no input 'idz'"),
        (PREDICT, {"inputs": [[1, 2]], "output_filter": ["z"]}, 400, "no output 'z'"),
        ("/v1/models/echo:predict", {"inputs": [1]}, 400, "6 inputs"),
        ("/v1/models/shop:predict", {"inputs": [{"b64": "*"}]}, 400, "valid Base64"),
        ("/v1/models/shop:regress", {"examples": EXAMPLES}, 400, "Use predict"),
        (CLASSIFY, {"examples": []}, 400, "no examples"),
        (CLASSIFY, {"examples": [{"price": 1}]}, 400, "holds integers"),
        (CLASSIFY, {"examples": [{"price": [1.0, "a"]}]}, 400, "all floats"),
        (CLASSIFY, {"examples": [{}] * 10_000, "context": {"a": "x" * 10_000}}, 400, "With the context"),
        (INFER, {"inputs": [{"name": "ids"}]}, 400, "inputs.0.shape: Field required"),
        (INFER, tensor(shape=[2, 2]), 400, "has 2 values"),
        (INFER, tensor(datatype="INT4"), 400, "not one of"),
        (INFER, tensor(data=None), 400, "neither data"),
        (INFER, tensor(parameters={"binary_data_size": 16}), 400, "add up to"),
        (INFER, tensor(parameters={"shared_memory_region": "r"}), 400, "no shared_memory_region"),
        (INFER, {"inputs": tensor()["inputs"] * 2}, 400, "given twice"),
    ],
    ids=lambda value: value if isinstance(value, str) and "/" not in value else "",
)
def test_bad_http_input_gets_a_string_with_its_cause(server, path, body, status, message):
    reply = server.send(path, body)
    assert (reply.status, message in reply.json["error"]) == (status, True), reply.text


def test_binary_and_compressed_bodies_must_add_up(server):
    head = json.dumps(tensor(parameters={"binary_data_size": 16})).encode()
    assert server.send(INFER, head + bytes(16), Inference_Header_Content_Length=str(len(head))).status == 200
    for body, length in (head + bytes(17), len(head)), (head + bytes(16), "-1"), (head, 10**6):
        assert server.send(INFER, body, Inference_Header_Content_Length=str(length)).status == 400
    whole = gzip.compress(json.dumps(tensor()).encode())
    bodies = whole, whole[:-9], b"plain", gzip.compress(bytes(17_000_000), 1)
    assert [server.send(INFER, body, Content_Encoding="gzip").status for body in bodies] == [200, 400, 400, 413]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (PREDICT, {"instances": [{"ids": [1, 2]}], "signature_name": "serving_default", "output_filter": ["y"]}),
        (CLASSIFY, {"examples": EXAMPLES, "context": {"a": [{"b64": "YQ=="}]}, "signature_name": ""}),
        (
            INFER,
            tensor(parameters={"a": 1})
            | {"outputs": [{"name": "y", "parameters": {"binary_data": False}}], "id": "1"}
            | {"parameters": {"signature_name": "serving_default", "timeout": 10**7}},
        ),
    ],
)
def test_no_damage_to_a_body_is_the_servers_fault(server, path, body):
    rng = random.Random(0)
    assert {server.send(path, json.dumps(damaged(body, rng)).encode()).status for _ in range(150)} == {200, 400}


def test_grpc_health_knows_only_the_servers_own_services(server):
    for service in "", "tensorflow.serving.PredictionService", "ModelService":
        assert server.call("Check", MESSAGES["HealthRequest"](service=service), "Health").status == 1
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        server.call("Check", MESSAGES["HealthRequest"](service="shop.Checkout"))


def test_the_key_guards_grpc_and_all_but_health(tmp_path, folder):
    write_version(tmp_path, 3)
    x, language = {"x": np.ones(1, np.float32)}, [LanguageModel("tiny", LLM(folder, threads=1), 10**8)]
    with in_thread({"m": tmp_path}, api_key="sesame", language=language) as server:
        for metadata in (), [("authorization", "Bearer wrong")]:
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                server.by_grpc("m", x, metadata=metadata)
        assert server.by_grpc("m", x, metadata=[("authorization", "Bearer sesame")]) == {"y": 3}
        assert server.call("Check", b"", "Health").status == 1
        with pytest.raises(triton("utils").InferenceServerException, match=r"\[401\] The API key"):
            server.by_triton("m", x)
        assert server.by_triton("m", x, headers={"x-api-key": "sesame"}) == {"y": 3}
        paths = "/v2/health/ready", "/v2/models/m", "/v1/models/m/metadata", "/monitoring/prometheus/metrics"
        assert [server.send(path).status for path in paths] == [200, 401, 401, 401]
        kinds = [next(iter(server.send(f"/v1/models/{name}", x_api_key="sesame").json)) for name in ("tiny", "m")]
        assert kinds == ["id", "model_version_status"]


def test_requests_are_counted_by_model_and_never_by_a_clients_text(server):
    route = "/tensorflow.serving.PredictionService/Predict"
    before = server.metric("request_seconds_count", model="lookup", route=route)
    server.call("Predict", predict_request())
    server.send("/v1/models/made-up:predict", {})
    assert server.metric("request_seconds_count", model="lookup", route=route) == before + 1
    assert (server.metric("model_version", model="shop"), "made-up" in server.send("/metrics").text) == (1, False)
