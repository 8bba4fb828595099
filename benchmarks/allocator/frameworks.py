"""Loads a zoo's models in TensorFlow or ONNX Runtime, and checks every stored case. Then, for each line on standard
input, it prints each model's requests per second, and the process's peak memory.

Usage: frameworks.py tensorflow|onnxruntime ZOO THREADS SECONDS, with a Python that has the framework.
"""

import json
import os
import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]
Predict = Callable[[Arrays], Callable[[], Arrays]]


def read_arrays(path: Path) -> Arrays:
    """A string tensor is stored as NAME.bytes and NAME.lengths."""
    with np.load(path) as file:
        arrays = {name: file[name] for name in file if not name.endswith((".bytes", ".lengths"))}
        for name in (name.removesuffix(".lengths") for name in file if name.endswith(".lengths")):
            lengths = file[f"{name}.lengths"]
            pieces = np.split(file[f"{name}.bytes"], lengths.cumsum())[:-1]
            arrays[name] = np.array([piece.tobytes() for piece in pieces], object).reshape(lengths.shape)
    return arrays


def load_tensorflow(path: Path) -> Predict:
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")
    model = tf.saved_model.load(str(path))

    def prepare(inputs: Arrays) -> Callable[[], Arrays]:
        tensors = {name: tf.constant(array) for name, array in inputs.items()}
        return lambda: {name: out.numpy() for name, out in model.signatures["serving_default"](**tensors).items()}

    return prepare


def load_onnxruntime(path: Path) -> Predict:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1  # the requests run side by side
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: lambda: dict(zip(names, session.run(None, inputs), strict=True))


def check_cases(folder: Path, prepare: Predict) -> None:
    for case in ("b1", "mid", "edge"):
        outputs = prepare(read_arrays(folder / f"inputs_{case}.npz"))()
        for name, expected in read_arrays(folder / f"outputs_{case}.npz").items():
            np.testing.assert_allclose(outputs[name], expected, rtol=1e-4, atol=1e-5, err_msg=f"{folder}, {case}")


def requests_per_second(request: Callable[[], Arrays], threads: int, seconds: float) -> float:
    def client(_: int) -> int:
        count = 0
        while time.perf_counter() < began + seconds:
            request()
            count += 1
        return count

    request()
    began = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(client, range(threads))) / (time.perf_counter() - began)


if __name__ == "__main__":
    os.environ.update(ORT_DISABLE_TELEMETRY="1", TF_CPP_MIN_LOG_LEVEL="2")
    framework, zoo, threads, seconds = sys.argv[1:]
    load, file = (load_tensorflow, "saved_model") if framework == "tensorflow" else (load_onnxruntime, "model.onnx")
    requests = {}
    for path in sorted(Path(zoo).glob(f"*/{file}")):
        prepare = load(path)
        check_cases(path.parent, prepare)
        requests[path.parent.name] = prepare(read_arrays(path.parent / "inputs_mid.npz"))
    if not requests:
        sys.exit(f"{zoo} has no model for {framework}.")
    print("ready", flush=True)
    for _ in sys.stdin:
        rates = {name: requests_per_second(each, int(threads), float(seconds)) for name, each in requests.items()}
        [peak_kb] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        print(json.dumps(rates | {"Peak MB": int(peak_kb) * 1024 / 1e6}), flush=True)
