"""The table of ops. An entry takes the builder, the node's inputs, and by keyword the attributes that it names.

Its defaults are TensorFlow's, since exports leave default attributes out. It returns a tensor or a list; an op with
several named outputs returns a dict of those, in TensorFlow's order.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from woodstar.compiler.builder import Tensor
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.formats.tensorflow_schema import numpy_type, type_name
from woodstar.formats.tensorflow_tensors import HALF_TYPES, as_array, declared_shape, read_tensor

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

DType: TypeAlias = np.dtype[Any]
Declared: TypeAlias = tuple[int | None, ...] | None
Outputs: TypeAlias = dict[str, Any]

INT32, INT64, FLOAT32 = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float32)
VARIANT = np.dtype("V1")  # only a list of a ragged tensor's rows has it


class Entry(NamedTuple):
    function: Callable[..., Any]
    attributes: tuple[str, ...]


ENTRIES: dict[str, Entry] = {}


def op(*types: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        parameters = inspect.signature(function).parameters.values()
        entry = Entry(function, tuple(x.name for x in parameters if x.kind is x.KEYWORD_ONLY))
        ENTRIES.update(dict.fromkeys(types, entry))
        return function

    return register


def define(functions: Mapping[str, Any]) -> None:
    """Entries without attributes. A key is one or more op types."""
    for types, function in functions.items():
        op(*types.split())(function)


def attribute_value(path: Path, attribute: Any) -> Any:
    kind = attribute.WhichOneof("kind")
    if kind != "list":
        return kind and _decode(path, kind, getattr(attribute, kind))
    return [_decode(path, field.name, item) for field, items in attribute.list.ListFields() for item in items]


def _decode(path: Path, kind: str, value: Any) -> Any:
    match kind:
        case "type":
            return VARIANT if type_name(value) == "variant" else dtype_named(type_name(value))
        case "shape":
            return declared_shape(value)
        case "tensor":
            return as_array(read_tensor(path, value))
        case "func":
            return value.name
    return value


def dtype_named(name: str) -> DType:
    dtype = numpy_type(name)
    if dtype is None or name in HALF_TYPES:
        raise Unsupported(f"computing in {name} is not supported")
    return dtype


def known(tensor: Tensor, what: str) -> Any:
    """A constant's value, as Python's numbers, bytes and lists."""
    if tensor.value is None:
        raise Unsupported(f"its {what} must be constant")
    return tensor.value.tolist()


def known_axes(tensor: Tensor) -> list[int]:
    return [int(axis) for axis in np.ravel(known(tensor, "axes"))]


def known_axis(tensor: Tensor) -> int:
    (axis,) = known_axes(tensor)
    return axis


def runs(items: Sequence[T], *lengths: int) -> Iterator[list[T]]:
    """Splits the inputs of an op that takes several lists. The last run is whatever is left."""
    rest = iter(items)
    yield from (list(islice(rest, length)) for length in lengths)
    yield list(rest)
