"""The bodies of KServe's v2 protocol, with Triton's extension for binary tensors.

Such a body is JSON of the length that a header gives, and then each binary tensor's bytes, in order. Numbers are
little-endian, and each string follows its length, which has four bytes.
"""

import zlib
from dataclasses import replace
from functools import lru_cache, partial
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from typing_extensions import NotRequired, TypedDict  # noqa: UP035 (pydantic needs them from here before 3.12)

from woodstar.errors import WoodstarError
from woodstar.formats.signature import Signature, TensorSpec
from woodstar.ranking.requests import choose_outputs, choose_signature
from woodstar.serve import settings
from woodstar.serve.fields import Fields, JsonObject, ListOf, require_small
from woodstar.serve.ranking.calls import Allowance, Arrays, Call, input_spec
from woodstar.serve.ranking.json_tensors import dump, from_lists, to_lists
from woodstar.serve.ranking.tensor_protos import from_bytes
from woodstar.serve.ranking.tf_calls import Signatures
from woodstar.serve.ranking.tf_metadata import sizes_of

MAX_OUTPUTS = 10_000
LENGTH_HEADER = b"inference-header-content-length"

_DATATYPES = {
    "bool": "BOOL",
    "string": "BYTES",
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    **{f"{sign}int{bits}": f"{sign.upper()}INT{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_TYPES = {datatype: (name, np.dtype(object if name == "string" else name)) for name, datatype in _DATATYPES.items()}
_BY_DTYPE = {dtype: datatype for datatype, (_, dtype) in _TYPES.items()}
_KEPT_HEADS, _KEPT_HEAD_BYTES = 128, 50_000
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
    outputs: Annotated[ListOf[_Output], Field(max_length=MAX_OUTPUTS)] | None = None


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


class _Tensor(NamedTuple):
    """An input. It has its `values` from the JSON, or else its bytes are at `span`, counted from the JSON's end."""

    name: str
    dtype: np.dtype[Any]
    shape: list[int]
    elements: int
    values: NDArray[Any] | None
    span: slice


class _Head(NamedTuple):
    """All that a request's JSON says. `binary` has the outputs that are asked for, and the form of each."""

    signature: Signature
    tensors: list[_Tensor]
    binary_bytes: int
    binary: dict[str, bool]
    id: str | None
    patience: float


class Inference:
    """For one version. A client of binary tensors sends the same JSON whenever its shapes are the same."""

    def __init__(self, signatures: Signatures) -> None:
        self._read = partial(_read_head, signatures)
        self._recall = lru_cache(_KEPT_HEADS)(self._read)

    def call(self, identity: JsonObject, body: bytes, json_length: bytes | None) -> Call[tuple[bytes, int | None]]:
        """Its reply is a body, and the length of its JSON if tensors follow that."""
        if json_length is not None and not (json_length.isdigit() and len(json_length) < 12):
            raise WoodstarError("Inference-Header-Content-Length is not a number of bytes.")
        start = int(json_length or 0) or len(body)
        head = (self._recall if start < min(len(body), _KEPT_HEAD_BYTES) else self._read)(body[:start])
        if start + head.binary_bytes != len(body):
            raise WoodstarError(
                f"The body has {len(body):,} bytes, "
                f"but its JSON and its binary_data_sizes add up to {start + head.binary_bytes:,}."
            )
        data, inputs = body[start:], {}
        for name, dtype, shape, elements, values, span in head.tensors:
            array = _from_binary(name, data[span], dtype) if values is None else values  # a copy, which aligns it
            if array.size != elements:
                raise WoodstarError(f"The input {name!r} has {array.size:,} values, but the shape {shape}.")
            inputs[name] = array.reshape(shape)
        return Call(head.signature, inputs, partial(_reply, identity, head), head.patience)


def _read_head(signatures: Signatures, text: bytes) -> _Head:
    fields = _Fields.parse(text)
    parameters = _parameters(fields.parameters)
    signature = choose_signature(signatures, parameters.get("signature_name"))
    tensors, size = _read_inputs(signature, fields.inputs)
    asked = {output["name"]: _parameters(output.get("parameters")) for output in fields.outputs or ()}
    binary = {
        name: bool(asked.get(name, {}).get("binary_data", parameters.get("binary_data_output")))
        for name in choose_outputs(signature, asked) or [spec.name for spec in signature.outputs]
    }
    timeout = parameters.get("timeout")  # Triton's, in microseconds
    is_sooner = isinstance(timeout, int) and 0 < timeout < 1e6 * settings.QUEUE_SECONDS
    return _Head(
        signature,
        tensors,
        size,
        binary,
        fields.id,
        parameters["timeout"] / 1e6 if is_sooner else settings.QUEUE_SECONDS,
    )


def _reply(identity: JsonObject, head: _Head, results: Arrays) -> tuple[bytes, int | None]:
    outputs, tensors = list[JsonObject](), list[bytes]()
    for name, is_binary in head.binary.items():
        array = results[name]
        outputs.append({"name": name, "datatype": _BY_DTYPE[array.dtype], "shape": array.shape})
        if is_binary:
            tensors.append(_to_binary(array))
            outputs[-1]["parameters"] = {"binary_data_size": len(tensors[-1])}
        else:
            outputs[-1]["data"] = _to_list(name, array)
    text = dump({**identity, **({} if head.id is None else {"id": head.id}), "outputs": outputs})
    return b"".join([text, *tensors]), len(text) if tensors else None


def describe(signature: Signature) -> JsonObject:
    def tensor(spec: TensorSpec) -> JsonObject:
        return {"name": spec.name, "datatype": _DATATYPES[spec.dtype], "shape": sizes_of(spec)}

    return {"inputs": list(map(tensor, signature.inputs)), "outputs": list(map(tensor, signature.outputs))}


def _parameters(given: JsonObject | None) -> JsonObject:
    for name in _UNSUPPORTED if given else ():
        if given and given.get(name):
            raise WoodstarError(f"Woodstar has no {name}, and would answer differently without it. Leave it out.")
    return given or {}


def _read_inputs(signature: Signature, inputs: list[_Input]) -> tuple[list[_Tensor], int]:
    """Also how many bytes the binary ones have."""
    specs, allowance, end = {spec.name: spec for spec in signature.inputs}, Allowance(), 0
    tensors: dict[str, _Tensor] = {}
    for given in inputs:
        name, datatype, shape = given["name"], given["datatype"], given["shape"]
        spec, elements = input_spec(specs, name), allowance.take(name, shape)
        if name in tensors:
            raise WoodstarError(f"The input {name!r} is given twice.")
        if datatype not in _TYPES:
            raise WoodstarError(f"The datatype of {name!r} is {datatype!r:.40}, not one of {', '.join(_TYPES)}.")
        (type, dtype), values = _TYPES[datatype], None
        size = _parameters(given.get("parameters")).get("binary_data_size")
        if size is None and given.get("data") is not None:
            values, size = from_lists(given["data"], replace(spec, dtype=type)), 0
        elif not isinstance(size, int) or not 0 <= size <= settings.MAX_BODY_BYTES:
            raise WoodstarError(f"The input {name!r} has neither data nor a binary_data_size that a body could have.")
        tensors[name] = _Tensor(name, dtype, shape, elements, values, slice(end, end := end + size))
    return list(tensors.values()), end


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
