"""Tensors as JSON has them: nested lists, with bare NaN and Infinity, and {"b64": ...} for any bytes."""

import base64
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import TensorSpec
from woodstar.ranking.requests import convert
from woodstar.serve.bodies import to_bytes

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)
_TAKES: dict[str, set[type]] = {"string": {str, dict}, "bool": {bool}}
_NAMES = {str: "a string", dict: "an object", bool: "true or false", type(None): "null", int: "a number"}


def dump(value: object) -> bytes:
    return to_bytes(_ENCODER.encode(value))


def from_lists(value: Any, spec: TensorSpec) -> NDArray[Any]:
    """By way of objects, since NumPy would read true as 1, and pad every string to the longest."""
    try:
        objects = np.array(value, object)
        items = objects.ravel().tolist()
    except ValueError:
        items = [[]]
    kinds = set(map(type, items))
    if list in kinds:
        raise WoodstarError(f"The input {spec.name!r} is not an array: its rows must all have one length.")
    strays = kinds - _TAKES.get(spec.dtype, {int, float})
    if strays:
        raise WoodstarError(
            f"The input {spec.name!r} must be {spec.dtype}, not {_NAMES.get(strays.pop(), 'a number')}."
        )
    if spec.dtype != "string" or not items:
        return convert(value, spec)
    return np.array([as_bytes(item, spec.name) for item in items], object).reshape(objects.shape)


def is_base64(value: object) -> bool:
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get("b64"), str)


def as_bytes(item: Any, name: str) -> bytes:
    if isinstance(item, str):
        return item.encode()
    try:
        if is_base64(item):
            text = "".join(item["b64"].split())
            return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        pass
    raise WoodstarError(f'{name!r:.80} has an object that is not {{"b64": "..."}} with valid Base64.')


def to_lists(array: NDArray[Any], *, as_base64: bool = False) -> Any:
    """A float gets the fewest digits that read back to the same bits. Bytes that are not UTF-8 go as Base64."""
    if array.dtype == object:
        texts = np.empty(array.size, object)
        texts[:] = [_text(item, as_base64) for item in array.flat]
        return texts.reshape(array.shape).tolist()
    if array.dtype.kind == "f" and array.itemsize < 8:
        return array.astype(bytes).astype(np.float64).tolist()
    return array.tolist()


def _text(item: bytes, as_base64: bool) -> object:
    try:
        if not as_base64:
            return item.decode()
    except UnicodeDecodeError:
        pass
    return {"b64": base64.b64encode(item).decode()}
