"""Typed access to parsed JSON and GGUF metadata, which may hold anything."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from woodstar.errors import WoodstarError

T = TypeVar("T")
_NAMES: dict[type, str] = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


def field(record: Mapping[str, Any], name: str, kind: type[T], default: T | None = None) -> T:
    """A null counts as missing, and a field with no default is required."""
    value = record.get(name)
    if value is None:
        value = default
    if value is None:
        raise WoodstarError(f"{name!r:.80} is missing")
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if type(value) is not kind:
        raise WoodstarError(f"{name!r:.80} is {value!r:.80}, and should be {_NAMES[kind]}")
    return value


def items(record: Mapping[str, Any], name: str, kind: type[T], default: list[T] | None = None) -> list[T]:
    values = field(record, name, list, default)
    if set(map(type, values)) - {kind}:
        raise WoodstarError(f"each entry of {name!r} should be {_NAMES[kind]}")
    return values


def unsupported(construct: str) -> WoodstarError:
    return WoodstarError(f"it uses {construct}, which Woodstar does not support")
