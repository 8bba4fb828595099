"""What a request can ask of a ranking model or its server. tests/serve/ranking/test_limits.py runs the refusals."""

from contextlib import contextmanager
from functools import partial

from benchmarks.limits.cases import growth, refusal
from benchmarks.limits.ranking_graphs import cross, frozen, loading, nested_loops, onnx
from woodstar import WoodstarError

FILL = {"nodes": "y = ConstantOfShape(x)", "ports": "(int64[2] x) => (float[n, m] y)"}


def running(path, request):
    return partial(loading(path)().run, request)


@refusal("run: working memory", says="bytes of working memory")
def _(folder):
    yield running(onnx(folder, **FILL), {"x": [2**30, 2**12]})


@refusal("run: iterations of a loop", says="16,777,216 iterations")
def _(folder):
    path = onnx(folder, nested_loops(1, "trips"), ports="(float[n] x, int64 trips) => (float[n] y)")
    yield running(path, {"x": [1], "trips": 2**24})


@refusal("run: iterations of a loop that never ends", says="iterations")
def _(folder):
    body = "b (int64 i, bool c, float[n] old) => (bool c, float[n] new) { new = Neg(old) }"
    path = onnx(folder, f"y = Loop(, go, x) <body = {body}>", ports="(float[n] x, bool go) => (float[n] y)")
    yield running(path, {"x": [1], "go": True})


@refusal("run: iterations of all loops", says="loops of a request need over")
def _(folder):
    path = onnx(folder, nested_loops(2, "trips"), ports="(float[n] x, int64 trips) => (float[n] y)")
    yield running(path, {"x": [1], "trips": 2**23})


@refusal("run: items of a cross", says="more than 67108864 items")
def _(folder):
    yield running(cross(folder, 3), {"ids": [[1] * 407]})


@refusal("run: text", says="4 GiB or more")
def _(folder):
    def make(tf):
        copies = tf.node("copies", "Fill", "count", "text")
        given = [tf.placeholder("text", "object", []), tf.constant("count", [4096]), tf.constant("axis", 0)]
        return [*given, copies, tf.node("y", "ReduceJoin", "copies", "axis")]

    yield running(frozen(folder, make), {"text": bytes(1 << 20)})


@refusal("run: made-up rows", says="the limit for made-up ones")
def _(folder):
    from woodstar.ranking.batch.samples import sample_requests
    from woodstar.ranking.ranker import Ranker

    yield partial(sample_requests, Ranker(onnx(folder, "y = Neg(x)")), None, 2**26 + 1, None)


@contextmanager
def serving(model):
    """As m, on loopback. Gives functions that raise what a request by HTTP, and one by gRPC, is refused with."""
    import grpc

    from tests.serve.ranking.helpers import in_thread

    with in_thread({"m": model}) as server:

        def post(path, body, **headers):
            if (reply := server.send(path, body, **headers)).status != 200:
                raise WoodstarError(f"{reply.status} {reply.text}")

        def call(method, request, **options):
            try:
                server.call(method, request, **options)
            except grpc.RpcError as error:
                raise WoodstarError(f"{error.code().name} {error.details()}") from None

        yield post, call


@refusal("serve ranking: working memory", says="400 .* 2,?147,?483,?648 bytes of working memory")
def _(folder):
    with serving(onnx(folder, **FILL)) as (post, _):
        yield partial(post, "/v1/models/m:predict", {"inputs": [2**29 + 1, 1]})


@refusal("serve ranking: elements of an answer", says="400 .* over 16,000,000 elements")
def _(folder):
    with serving(onnx(folder, **FILL)) as (post, _):
        yield partial(post, "/v1/models/m:predict", {"inputs": [2**31 - 1, 0]})


@refusal("serve ranking: elements of a request", says="INVALID_ARGUMENT .* over 16,000,000 elements")
def _(folder):
    from woodstar.serve.ranking.schema import MESSAGES

    repeated = {"dtype": 1, "tensor_shape": {"dim": [{"size": 2**40}]}, "float_val": [1]}
    with serving(onnx(folder, "y = Neg(x)")) as (_, call):
        yield partial(call, "Predict", MESSAGES["PredictRequest"](model_spec={"name": "m"}, inputs={"x": repeated}))


@refusal("serve ranking: a compressed body", says="413")
def _(folder):
    import gzip

    with serving(onnx(folder, "y = Neg(x)")) as (post, _):
        yield partial(post, "/v2/models/m/infer", gzip.compress(bytes(1 << 27), 1), Content_Encoding="gzip")


@refusal("serve ranking: a compressed gRPC message", says="RESOURCE_EXHAUSTED")
def _(folder):
    import grpc

    with serving(onnx(folder, "y = Neg(x)")) as (_, call):
        yield partial(call, "Predict", bytes(16_000_001), compression=grpc.Compression.Gzip)


@refusal("serve ranking: outputs asked for", says="400 .* at most 10000")
def _(folder):
    with serving(onnx(folder, "y = Neg(x)")) as (post, _):
        yield partial(post, "/v2/models/m/infer", {"inputs": [], "outputs": [{"name": "y"}] * 10_001})


@refusal("serve ranking: examples with their context", says="400 .* over 64,000,000 bytes")
def _(folder):
    with serving(onnx(folder, "y = Neg(x)")) as (post, _):
        yield partial(post, "/v1/models/m:classify", {"examples": [{}] * 10_000, "context": {"a": "x" * 10**6}})


@refusal("serve ranking: tasks", says="INVALID_ARGUMENT .* 1 to 64 tasks")
def _(folder):
    from woodstar.serve.ranking.schema import MESSAGES

    with serving(onnx(folder, "y = Neg(x)")) as (_, call):
        yield partial(
            call, "MultiInference", MESSAGES["MultiInferenceRequest"](tasks=[{"model_spec": {"name": "m"}}] * 65)
        )


@refusal("serve ranking: a model config", says="over 1,000,000 bytes")
def _(folder):
    from woodstar.serve.ranking.repository import Repository

    with (folder / "config").open("wb") as file:
        file.truncate(1 << 32)
    yield partial(Repository, {}, folder / "config")


@refusal("serve ranking: warm-up requests", says="over 1,000 requests")
def _(folder):
    from woodstar.formats.checksums import masked_crc
    from woodstar.ranking.ranker import Ranker
    from woodstar.serve.ranking.schema import MESSAGES
    from woodstar.serve.ranking.warming import WARMUP_FILE, warm

    x = {"dtype": 1, "tensor_shape": {"dim": [{"size": 1}]}}
    log = MESSAGES["PredictionLog"](predict_log={"request": {"inputs": {"x": x}}}).SerializeToString()
    record = b"".join(part + masked_crc([part]).to_bytes(4, "little") for part in (len(log).to_bytes(8, "little"), log))
    (folder / WARMUP_FILE).parent.mkdir()
    (folder / WARMUP_FILE).write_bytes(record * 1001)
    yield partial(warm, Ranker(onnx(folder, "y = Neg(x)")), folder)


def with_bags(rows, length):
    import numpy as np

    from tests.ranking.onnx_text import EXAMPLE

    viewed = np.random.default_rng(0).integers(16, size=rows * length)
    request = {"item": viewed[:rows], "discount": np.zeros(rows, np.float32), "viewed": viewed}
    run = running(EXAMPLE / "model.onnx", request | {"viewed_offsets": np.arange(rows) * length})
    run()  # which takes the page faults
    return lambda: [run() and None for _ in range(10)]


@growth("run: rows of a batch", usual=25_600)
def _(folder, size):
    yield with_bags(size, 10)


@growth("run: length of a list", usual=500)
def _(folder, size):
    yield with_bags(256, size)


@growth("serve ranking: rows of a JSON request", usual=100_000)
def _(folder, size):
    with serving(onnx(folder, "y = Neg(x)")) as (post, _):
        yield partial(post, "/v1/models/m:predict", b'{"instances": [%s1]}' % (b"0.123, " * size))
