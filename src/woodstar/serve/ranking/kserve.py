"""The bodies of KServe's v2 protocol, with Triton's extension for binary tensors.

Such a body is JSON of the length that a header gives, and then each binary tensor's bytes, in order. Numbers are
little-endian, and each string follows its length, which has four bytes.
"""

import zlib
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from typing_extensions import NotRequired, TypedDict  # noqa: UP035 (pydantic needs them from here before 3.12)

from woodstar.errors import WoodstarError
from woodstar.formats.signature import Signature, TensorSpec
from woodstar.ranking.program import choose_outputs, choose_signature
from woodstar.serve import settings
from woodstar.serve.fields import Fields, JsonObject, ListOf, require_small
from woodstar.serve.ranking.calls import Allowance, Arrays, Call, input_spec
from woodstar.serve.ranking.json_tensors import dump, from_lists, to_lists
from woodstar.serve.ranking.tensor_protos import from_bytes
from woodstar.serve.ranking.tf_calls import Signatures
from woodstar.serve.ranking.tf_metadata import sizes_of

LENGTH_HEADER = "inference-header-content-length"

_DATATYPES = {
    "bool": "BOOL",
    "string": "BYTES",
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    **{f"{sign}int{bits}": f"{sign.upper()}INT{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_TYPES = {datatype: (name, np.dtype(object if name == "string" else name)) for name, datatype in _DATATYPES.items()}
_UNSUPPORTED = ("shared_memory_region", "classification", "sequence_id")


class _Input(TypedDict):
    name: str
    shape: ListOf[int]
    datatype: str
    parameters: NotRequired[JsonObject | None]
    data: NotRequired[Any]


class _Output(TypedDict):
    name: str
    parameters: NotRequired[JsonObject | None]


class _Fields(Fields):
    allow_nan: ClassVar[bool] = True

    id: str | None = None
    parameters: JsonObject | None = None
    inputs: ListOf[_Input]
    outputs: Annotated[ListOf[_Output], Field(max_length=10_000)] | None = None


def inflated(body: bytes, encoding: str) -> bytes:
    if encoding not in ("gzip", "deflate"):
        raise WoodstarError(f"The Content-Encoding {encoding!r:.40} is not gzip or deflate.")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with either's header
    try:
        data = inflater.decompress(body, settings.MAX_BODY_BYTES + 1)
    except zlib.error:
        data = b""
    require_small(len(data))
    if not inflater.eof:
        raise WoodstarError(f"The body is not whole {encoding} data.")
    return data


def infer(
    identity: JsonObject, signatures: Signatures, body: bytes, json_length: str | None
) -> Call[tuple[bytes, int | None]]:
    """Its reply is a body, and the length of its JSON if tensors follow that."""
    if json_length is not None and not (json_length.isascii() and json_length.isdecimal() and len(json_length) < 12):
        raise WoodstarError("Inference-Header-Content-Length is not a number of bytes.")
    start = int(json_length or 0) or len(body)
    fields = _Fields.parse(body[:start])
    parameters = _parameters(fields.parameters)
    signature = choose_signature(signatures, parameters.get("signature_name"))
    inputs = _read_inputs(signature, fields.inputs, body, start)
    all_binary = bool(parameters.get("binary_data_output"))
    binary = {x["name"]: _parameters(x.get("parameters")).get("binary_data", all_binary) for x in fields.outputs or ()}
    choose_outputs(signature, binary)

    def reply(results: Arrays) -> tuple[bytes, int | None]:
        outputs, tensors = list[JsonObject](), list[bytes]()
        for name in binary or results:
            array = results[name]
            datatype = "BYTES" if array.dtype == object else _DATATYPES[array.dtype.name]
            outputs.append({"name": name, "datatype": datatype, "shape": array.shape})
            if binary.get(name, all_binary):
                tensors.append(_to_binary(array))
                outputs[-1]["parameters"] = {"binary_data_size": len(tensors[-1])}
            else:
                outputs[-1]["data"] = _to_list(name, array)
        head = dump({**identity, **({} if fields.id is None else {"id": fields.id}), "outputs": outputs})
        return b"".join([head, *tensors]), len(head) if tensors else None

    timeout = parameters.get("timeout")  # Triton's, in microseconds
    if isinstance(timeout, int) and 0 < timeout < 1e6 * settings.QUEUE_SECONDS:
        return Call(signature, inputs, reply, timeout / 1e6)
    return Call(signature, inputs, reply)


def describe(signature: Signature) -> JsonObject:
    def tensor(spec: TensorSpec) -> JsonObject:
        return {"name": spec.name, "datatype": _DATATYPES[spec.dtype], "shape": sizes_of(spec)}

    return {"inputs": list(map(tensor, signature.inputs)), "outputs": list(map(tensor, signature.outputs))}


def _parameters(given: JsonObject | None) -> JsonObject:
    for name in _UNSUPPORTED if given else ():
        if given and given.get(name):
            raise WoodstarError(f"Woodstar has no {name}, and would answer differently without it. Leave it out.")
    return given or {}


def _read_inputs(signature: Signature, tensors: list[_Input], body: bytes, start: int) -> Arrays:
    specs, allowance = {spec.name: spec for spec in signature.inputs}, Allowance()
    inputs: dict[str, NDArray[Any]] = {}
    for tensor in tensors:
        name, datatype, shape = tensor["name"], tensor["datatype"], tensor["shape"]
        spec, count = input_spec(specs, name), allowance.take(name, shape)
        if name in inputs:
            raise WoodstarError(f"The input {name!r} is given twice.")
        if datatype not in _TYPES:
            raise WoodstarError(f"The datatype of {name!r} is {datatype!r:.40}, not one of {', '.join(_TYPES)}.")
        type, dtype = _TYPES[datatype]
        size = _parameters(tensor.get("parameters")).get("binary_data_size")
        if size is None:
            if tensor.get("data") is None:
                raise WoodstarError(f"The input {name!r} has neither data nor a binary_data_size.")
            values = from_lists(tensor["data"], replace(spec, dtype=type))
        elif not isinstance(size, int) or not 0 <= size <= len(body) - start:
            raise WoodstarError(f"The binary_data_size of {name!r} is not within the body.")
        else:
            values = _from_binary(name, body[start : start + size], dtype)  # a copy, which aligns it
            start += size
        if values.size != count:
            raise WoodstarError(f"The input {name!r} has {values.size:,} values, but the shape {shape}.")
        inputs[name] = values.reshape(shape)
    if start != len(body):
        raise WoodstarError(f"The body has {len(body):,} bytes, but its JSON and its tensors have {start:,}.")
    return inputs


def _from_binary(name: str, data: bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind != "O" and len(data) % dtype.itemsize == 0:
        return from_bytes(data, dtype)
    strings, end = [], 0
    while dtype.kind == "O" and end < len(data):
        start, end = end + 4, end + 4 + int.from_bytes(data[end : end + 4], "little")
        strings.append(data[start:end])
    if end != len(data):
        raise WoodstarError(f"The bytes of the input {name!r} end within a value.")
    return np.array(strings, object)


def _to_binary(array: NDArray[Any]) -> bytes:
    if array.dtype != object:
        return array.tobytes()
    return b"".join(len(item).to_bytes(4, "little") + item for item in array.flat)


def _to_list(name: str, array: NDArray[Any]) -> object:
    values = to_lists(array.ravel())
    if array.dtype == object and dict in map(type, values):
        raise WoodstarError(f"The output {name!r} has bytes that are not text. Ask for it as binary data.")
    return values
