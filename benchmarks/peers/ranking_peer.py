"""Times one framework on one ranking model. It imports nothing of Woodstar's, as it runs in the frameworks' Python.

Usage: ranking_peer.py FRAMEWORK MODEL_FOLDER THREADS MAKE_MODELS_PY. It reads pickled (requests, seconds) from standard
input, and answers each with the pickled median time of a request and the first one's outputs.
"""

import os
import pickle
import runpy
import statistics
import sys
from pathlib import Path
from time import perf_counter


def median_seconds(run, requests, seconds):
    """After one round that is not counted."""
    for request in requests:
        run(request)
    times, end = [], perf_counter() + seconds
    while perf_counter() < end:
        for request in requests:
            began = perf_counter()
            run(request)
            times.append(perf_counter() - began)
    return statistics.median(times)


def tensorflow(folder, threads, inter_op):
    import tensorflow as tf
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=inter_op)
    session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
    with session.graph.as_default():
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(folder / "saved_model")).signature_def
    inputs, outputs = signature["serving_default"].inputs, signature["serving_default"].outputs
    names = list(inputs)
    # The quickest way into a session: it skips the checks of feeds and fetches that `run` makes each time.
    ends = CallableOptions(feed=[inputs[name].name for name in names], fetch=[y.name for y in outputs.values()])
    call = session._make_callable_from_options(ends)
    return lambda request, session=session: call(*(request[name] for name in names))


def onnx_runtime(folder, threads):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    return lambda request: session.run(None, request)


def pytorch(folder, threads, script):
    """The script's own module, caught on its way to the exporter. Its seeds make the exported weights again."""
    import torch

    torch.set_num_threads(threads)
    zoo, models = runpy.run_path(script), []
    build = zoo["BUILDERS"][folder.name]
    build.__globals__["export_torch"] = lambda _torch, _folder, model, *_, **__: models.append(model)
    build(folder.parent, zoo["TABLE_ROWS"][folder.name][1])
    torch.set_grad_enabled(False)
    return lambda request: [y.numpy() for y in models[0](*map(torch.from_numpy, request.values()))]


def main():
    framework, folder, threads, script = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    run = {
        "TensorFlow": lambda: tensorflow(folder, threads, threads),
        "TensorFlow, inline": lambda: tensorflow(folder, threads, -1),
        "ONNX Runtime": lambda: onnx_runtime(folder, threads),
        "PyTorch": lambda: pytorch(folder, threads, script),
    }[framework]()
    while sys.stdin.buffer.peek():
        requests, seconds = pickle.load(sys.stdin.buffer)
        pickle.dump((median_seconds(run, requests, seconds), run(requests[0])), answers)
        answers.flush()


if __name__ == "__main__":
    main()
