"""Turns TensorFlow's stored tensors into extents of their files, or into arrays where they can't be used in place."""

from math import prod
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.extent import Extent
from woodstar.formats.protobuf_wire import payload_of
from woodstar.formats.source_file import SourceFile, damaged, require_at_most, require_possible_shape
from woodstar.formats.tensorflow_schema import numpy_type, type_name

Stored: TypeAlias = Extent | NDArray[Any]

# These are read as float32, which holds all their values.
HALF_TYPES = ("float16", "bfloat16")
# One value can stand for a whole constant, so a tiny file could ask for any amount of memory.
MAX_REPEATED_ELEMENTS = 1 << 26
MAX_RANK = 32

VALUE_LISTS = {
    "float32": "float_val",
    "float64": "double_val",
    "int64": "int64_val",
    "string": "string_val",
    "bool": "bool_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    **dict.fromkeys(HALF_TYPES, "half_val"),
}


class HalfExtent(Extent):
    """Values of float16, or under the dtype uint16, of bfloat16."""

    @property
    def element(self) -> str:
        return "f16" if self.dtype == "float16" else "bf16"


def as_array(stored: Stored) -> NDArray[Any]:
    if isinstance(stored, HalfExtent):
        return _widened(stored.read(), "float16" if stored.element == "f16" else "bfloat16")
    return stored.read() if isinstance(stored, Extent) else stored


def declared_shape(shape: Any) -> tuple[int | None, ...] | None:
    """None stands for an unknown size, or for the whole of a shape whose rank is unknown."""
    return None if shape.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def static_shape(path: Path, shape: Any) -> tuple[int, ...]:
    require_at_most(path, len(shape.dim), MAX_RANK, "axes in one tensor")
    sizes = tuple(dim.size for dim in shape.dim)
    if min(sizes, default=0) < 0:
        raise damaged(path, f"a stored tensor has the shape {list(sizes)}")
    require_possible_shape(path, sizes)
    return sizes


def stored_at(file: SourceFile, offset: int, size: int, dtype: str, shape: tuple[int, ...]) -> Stored:
    file.require_size(offset + size)
    held = _raw_type(file.path, dtype, size, shape).name
    return (HalfExtent if dtype in HALF_TYPES else Extent)(
        file.path, offset, dtype if dtype == "float16" else held, shape
    )


def read_tensor(path: Path, tensor: Any) -> Stored:
    """The values of a Tensor message of the file at `path`."""
    dtype, shape = type_name(tensor.dtype), static_shape(path, tensor.tensor_shape)
    if payload := payload_of(tensor):
        return stored_at(SourceFile(path), payload.offset, payload.size, dtype, shape)
    if content := tensor.tensor_content:
        return _widened(np.frombuffer(content, _raw_type(path, dtype, len(content), shape)).reshape(shape), dtype)
    held, count = _held_type(dtype), prod(shape)
    listed = list(getattr(tensor, VALUE_LISTS.get(dtype, "int_val")))[:count]
    if dtype == "string":
        values = np.array(listed or [b""], object)
    else:  # narrow integers are listed as int32, and TensorFlow wraps them
        values = np.array(listed or [0], np.int32 if held.kind in "iu" and held.itemsize < 4 else held).astype(held)
    if len(values) < count:  # the last value repeats
        if count > MAX_REPEATED_ELEMENTS:
            raise WoodstarError(f"a constant repeats a value {count:,} times; the limit is {MAX_REPEATED_ELEMENTS:,}")
        values = values.repeat([1] * (len(values) - 1) + [count - len(values) + 1])
    return _widened(values[:count].reshape(shape), dtype)


def _held_type(dtype: str) -> np.dtype[Any]:
    held = np.dtype(np.uint16) if dtype in HALF_TYPES else numpy_type(dtype)
    if held is None:
        raise WoodstarError(f"tensors of {dtype} are not supported")
    return held


def _raw_type(path: Path, dtype: str, size: int, shape: tuple[int, ...]) -> np.dtype[Any]:
    held = _held_type(dtype)
    if dtype == "string" or size != prod(shape) * held.itemsize:
        raise damaged(path, f"a {dtype} tensor of shape {list(shape)} has {size:,} bytes")
    return held


def _widened(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    if dtype == "bfloat16":
        return np.asarray(values.astype(np.uint32) << 16).view(np.float32)
    return values.view(np.float16).astype(np.float32) if dtype == "float16" else values
