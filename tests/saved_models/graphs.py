"""The golden models, and small frozen graphs written without TensorFlow."""

import tarfile
from pathlib import Path

import numpy as np

from woodstar.formats.tensorflow_schema import MESSAGES

ARCHIVE = Path(__file__).with_name("golden.tar.xz")
TYPES = {"float32": 1, "int32": 3, "object": 7, "int64": 9, "bool": 10}


def golden_cases():
    """Those that have TensorFlow's answers."""
    with tarfile.open(ARCHIVE) as archive:
        return sorted({name.split("/")[0] for name in archive.getnames() if "/outputs_" in name})


def model_in(folder):
    return next(path for name in ("saved_model", "model.pb", "model.onnx") if (path := folder / name).exists())


def shape(sizes):
    return {"dim": [{"size": -1 if size is None else size} for size in sizes]}


def node(name, op, *inputs, **attributes):
    return {"name": name, "op": op, "input": inputs, "attr": attributes}


def placeholder(name, dtype, sizes):
    return node(name, "Placeholder", dtype={"type": TYPES[dtype]}, shape={"shape": shape(sizes)})


def constant(name, value):
    array = np.asarray(value)
    content = {"string_val": list(array.flat)} if array.dtype == object else {"tensor_content": array.tobytes()}
    tensor = {"dtype": TYPES[array.dtype.name], "tensor_shape": shape(array.shape), **content}
    return node(name, "Const", value={"tensor": tensor})


def freeze(folder, *nodes, **others):
    (folder / "model.pb").write_bytes(MESSAGES["Graph"](node=nodes, **others).SerializeToString())
    return folder / "model.pb"
