"""Tensors as TensorFlow's clients send and read them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.tensorflow_schema import numpy_type, type_name, type_number
from woodstar.formats.tensorflow_tensors import VALUE_LISTS
from woodstar.serve.ranking.calls import Allowance


def from_proto(name: str, tensor: Any, allowance: Allowance) -> NDArray[Any]:
    type, shape = type_name(tensor.dtype), [dim.size for dim in tensor.tensor_shape.dim]
    dtype, count = numpy_type(type), allowance.take(name, shape)
    if dtype is None:
        raise WoodstarError(f"The input {name!r:.80} is {type}, which no model here takes.")
    if content := tensor.tensor_content:
        if type == "string" or len(content) != count * dtype.itemsize:
            raise WoodstarError(f"The input {name!r:.80} has {len(content):,} bytes, which is not {type} {shape}.")
        return from_bytes(content, dtype).reshape(shape)
    listed = list(getattr(tensor, VALUE_LISTS.get(type, "int_val")))
    if len(listed) > count:
        raise WoodstarError(f"The input {name!r:.80} has {len(listed):,} values, too many for the shape {shape}.")
    try:
        values = np.array(listed or [b"" if type == "string" else 0], np.uint16 if type == "float16" else dtype)
    except OverflowError:
        raise WoodstarError(f"The input {name!r:.80} has a value that does not fit its type, {type}.") from None
    if len(values) < count:  # the last value repeats
        if type == "string":
            allowance.take(name, [count - len(values), len(values[-1])])
        values = np.concatenate([values, values[-1:].repeat(count - len(values))])
    return (values.view(dtype) if type == "float16" else values)[:count].reshape(shape)


def from_bytes(data: bytes | memoryview, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Kernels count on a bool's being 0 or 1."""
    return np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)


def fill_proto(tensor: Any, array: NDArray[Any]) -> None:
    """In the typed list, as TensorFlow Serving does: clients read `float_val` and its like."""
    type = "string" if array.dtype == object else array.dtype.name
    tensor.dtype = type_number(type)
    tensor.tensor_shape.SetInParent()
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    values = array.view(np.uint16) if type == "float16" else array
    getattr(tensor, VALUE_LISTS.get(type, "int_val")).extend(values.ravel().tolist())
