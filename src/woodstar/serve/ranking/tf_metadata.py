"""A model's signatures, as TensorFlow Serving reports them."""

from pathlib import Path
from typing import Any

from woodstar.formats.protobuf_wire import read_message
from woodstar.formats.signature import TensorSpec
from woodstar.formats.tensorflow_schema import PAYLOADS, type_name, type_number
from woodstar.serve.fields import JsonObject
from woodstar.serve.ranking.schema import MESSAGES
from woodstar.serve.ranking.tf_calls import Signatures

_TYPE_WORDS = {"float16": "half", "float32": "float", "float64": "double"}


def signature_map(path: Path, signatures: Signatures) -> bytes:
    """A SavedModel's own definitions, of the signatures that run. Any other model's are made up alike."""
    result = MESSAGES["SignatureMap"]()
    if path.is_dir():
        saved = read_message(path / "saved_model.pb", MESSAGES["SavedModel"], payloads=PAYLOADS, kind="SavedModel")
        served = [graph for graph in saved.meta_graphs if "serve" in graph.meta_info_def.tags]
        definitions = min(served, key=lambda graph: len(graph.meta_info_def.tags)).signature_def
        for name in signatures:
            result.signature_def[name].CopyFrom(definitions[name])
    else:
        for name, signature in signatures.items():
            inputs, outputs = ({x.name: _info(x) for x in specs} for specs in (signature.inputs, signature.outputs))
            made = MESSAGES["Signature"](inputs=inputs, outputs=outputs, method_name="tensorflow/serving/predict")
            result.signature_def[name].CopyFrom(made)
    return bytes(result.SerializeToString())


def sizes_of(spec: TensorSpec) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in spec.shape]


def _info(spec: TensorSpec) -> Any:
    shape = {"dim": [{"size": size} for size in sizes_of(spec)]}
    return MESSAGES["TensorInfo"](name=spec.name, dtype=type_number(spec.dtype), tensor_shape=shape)


def as_json(serialized: bytes) -> JsonObject:
    """Protobuf's JSON, with the fields that have their default values."""
    return {
        name: {
            "inputs": {key: _info_json(info) for key, info in sorted(signature.inputs.items())},
            "outputs": {key: _info_json(info) for key, info in sorted(signature.outputs.items())},
            "method_name": signature.method_name,
        }
        for name, signature in sorted(MESSAGES["SignatureMap"].FromString(serialized).signature_def.items())
    }


def _info_json(info: Any) -> JsonObject:
    type, shape = type_name(info.dtype), info.tensor_shape
    dims = [{"size": str(dim.size), "name": ""} for dim in shape.dim]
    fields: JsonObject = {
        "dtype": "DT_" + (_TYPE_WORDS.get(type, type).upper() if info.dtype else "INVALID"),
        "tensor_shape": {"dim": dims, "unknown_rank": shape.unknown_rank},
    }
    if info.HasField("coo_sparse"):
        return fields | {"coo_sparse": {field.name: value for field, value in info.coo_sparse.ListFields()}}
    if info.HasField("composite_tensor"):
        return fields | {"composite_tensor": {"components": list(map(_info_json, info.composite_tensor.components))}}
    return fields | {"name": info.name}
