"""ONNX's element types, and where a tensor's values are: in its message, elsewhere in the file, or beside it."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from woodstar.compiler.builder import STRING, EntryBuilder, Tensor
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.errors import WoodstarError
from woodstar.formats.extent import Extent
from woodstar.formats.inside import inside
from woodstar.formats.protobuf_wire import LARGE_BYTES, payload_of

PAYLOADS = {f"onnx.TensorProto.{field}" for field in ("raw_data", "float_data", "double_data")}
# Integers up to this size are constants, as they may be axes, shapes or patterns that the compiler has to see.
LARGE_INTEGER_BYTES = 1 << 16

_PLAIN = ("FLOAT", "DOUBLE", "BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64")
_DTYPES: dict[int, np.dtype[Any]] = {
    **{code: helper.tensor_dtype_to_np_dtype(code) for code in map(TensorProto.DataType.Value, _PLAIN)},
    TensorProto.STRING: STRING,
    TensorProto.FLOAT16: np.dtype(np.float32),
    TensorProto.BFLOAT16: np.dtype(np.float32),
}
_HALVES: dict[int, str] = {TensorProto.FLOAT16: "f16", TensorProto.BFLOAT16: "bf16"}
_PAYLOAD_TYPES = {"float_data": TensorProto.FLOAT, "double_data": TensorProto.DOUBLE}


class MissingData(Exception):
    """No node is at fault, so this ends the import instead of joining the list of what is unsupported."""


def dtype_of(code: int) -> np.dtype[Any]:
    """The type that values are computed in."""
    if code not in _DTYPES:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise Unsupported(f"the type {name} is not supported")
    return _DTYPES[code]


def code_of(dtype: np.dtype[Any]) -> int:
    return next(code for code, computed in _DTYPES.items() if computed == dtype)


class Tensors:
    """Turns a model's tensors into constants and weights."""

    def __init__(self, path: Path, builder: EntryBuilder) -> None:
        self._path, self._builder = path, builder
        self._made: dict[Extent, Tensor] = {}
        self.weights: dict[str, Extent | NDArray[Any]] = {}
        self.files: dict[Path, None] = {}

    def tensor(self, proto: TensorProto, name: str) -> Tensor:
        dtype, extent = dtype_of(proto.data_type), self._extent(proto)
        if extent is None or extent.nbytes <= (LARGE_BYTES if dtype.kind == "f" else LARGE_INTEGER_BYTES):
            return self._builder.constant(self.array(proto))
        if extent not in self._made:
            # Subgraphs may use one name for different tensors.
            name = f"{name}#{len(self.weights)}" if name in self.weights else name
            self.weights[name] = extent
            self._made[extent] = self._builder.weight(name, _HALVES.get(proto.data_type, dtype), extent.shape)
        return self._made[extent]

    def array(self, proto: TensorProto) -> NDArray[Any]:
        dtype = dtype_of(proto.data_type)
        if dtype == STRING:
            return np.array(list(proto.string_data), STRING).reshape(proto.dims)
        extent = self._extent(proto)
        return np.array(numpy_helper.to_array(proto) if extent is None else extent.read(), dtype)

    def _extent(self, proto: TensorProto) -> Extent | None:
        size: int | None
        if proto.data_location == TensorProto.EXTERNAL:
            path, offset, size = self._external(proto)
        elif payload := payload_of(proto):
            path, offset, size = self._path, payload.offset, payload.size
            if _PAYLOAD_TYPES.get(payload.field, proto.data_type) != proto.data_type:
                raise Unsupported(f"the tensor {proto.name!r} keeps its values in the field of another type")
        else:
            return None
        extent = Extent(path, offset, helper.tensor_dtype_to_np_dtype(proto.data_type).name, tuple(proto.dims))
        if proto.data_type == TensorProto.STRING or min(proto.dims, default=0) < 0 or size not in (None, extent.nbytes):
            raise Unsupported(f"the bytes of the tensor {proto.name!r} do not fit its type and shape")
        try:
            extent.require_within(path.stat().st_size)
        except WoodstarError as error:
            raise MissingData(error) from None
        self.files[path] = None
        return extent

    def _external(self, proto: TensorProto) -> tuple[Path, int, int | None]:
        fields = {entry.key: entry.value for entry in proto.external_data}
        try:
            path = inside(self._path, location := fields.get("location", ""))
        except WoodstarError as error:
            raise MissingData(error) from None
        if not path.is_file():
            raise MissingData(f"{path} is missing. It has the weights of {self._path.name}, so copy the two together.")
        offset, length = fields.get("offset") or "0", fields.get("length")
        if not offset.isdecimal() or not (length or "0").isdecimal():
            raise Unsupported(f"the tensor {proto.name!r} has no valid place in {location}")
        return path, int(offset), int(length) if length else None
