"""Small ONNX models, written in ONNX's own text syntax."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

EXAMPLE = Path(__file__).parents[2] / "examples" / "ranking"


def parse(text, opset=20, **weights):
    """`text` is a graph without its name, and then any functions."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 4, "shop": 1]>'
    model = onnx.parser.parse_model(f"{header} model {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def save(folder, text, opset=20, **weights):
    onnx.save(parse(text, opset, **weights), folder / "model.onnx")
    return folder / "model.onnx"


def reference(path):
    """ONNX Runtime, as a function like `Program.run`."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    names = [port.name for port in session.get_outputs()]
    return lambda inputs: dict(zip(names, map(encoded, session.run(names, inputs)), strict=True))


def encoded(array):
    """Woodstar's strings are bytes."""
    if array.dtype.kind not in "OU":
        return array
    return np.array([text.encode() if isinstance(text, str) else text for text in array.flat], object).reshape(
        array.shape
    )
