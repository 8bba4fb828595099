"""Checked access to settings from a model file: a config.json or GGUF's metadata."""

import reprlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.families.activations import ACTIVATIONS

T = TypeVar("T")

MAX_SIZE = 2**31 - 1
MAX_LAYERS = 1024
MAX_EXPERTS = 1 << 16
MAX_HEAD_WIDTH = 4096

_F32 = np.finfo(np.float32)


class Fields:
    """A field that is missing or null takes the default; without a default, that is an error."""

    def __init__(self, values: Mapping[str, Any], path: Path, prefix: str = "") -> None:
        self._values = values
        self._path = path
        self._prefix = prefix

    def __contains__(self, key: str) -> bool:
        """Whether it is there, if only as null."""
        return self._prefix + key in self._values

    def get(self, key: str, default: Any = None) -> Any:
        value = self._values.get(self._prefix + key)
        if isinstance(value, np.ndarray):
            return value.tolist()
        return default if value is None else value

    def integer(self, key: str, default: int | None = None, *, least: int = 1, most: int = MAX_SIZE) -> int:
        value = self.get(key, default)
        if type(value) is not int or not least <= value <= most:
            raise self.invalid(key, f"a whole number from {least} to {most:,}")
        return value

    def integers(self, key: str, layers: int, default: int | None = None, *, least: int = 1) -> tuple[int, ...]:
        """One for each layer, from a list or from one for all."""
        if not isinstance(self.get(key), list):
            return (self.integer(key, default, least=least),) * layers
        entries = self._entries(key, layers)
        return tuple(entries.integer(f"{key}[{i}]", least=least) for i in range(layers))

    def numbers(self, key: str, count: int) -> tuple[float, ...]:
        if not isinstance(values := self.get(key), list) or len(values) != count:
            raise self.invalid(key, f"a list of {count} numbers")
        entries = self._entries(key, count)
        return tuple(entries.number(f"{key}[{i}]") for i in range(count))

    def layer_numbers(self, key: str, default: list[int]) -> list[int]:
        listed = self.get(key, default)
        if not isinstance(listed, list) or any(type(layer) is not int for layer in listed):
            raise self.invalid(key, "a list of layer numbers")
        return listed

    def number(self, key: str, default: float | None = None, *, allow_zero: bool = False) -> float:
        """One that is positive and finite as f32."""
        value = self.get(key, default)
        if type(value) in (int, float) and (float(_F32.tiny) <= value <= float(_F32.max) or (allow_zero and not value)):
            return float(value)
        raise self.invalid(key, "0 or a positive number" if allow_zero else "a positive number")

    def number_or(self, key: str, default: float) -> float:
        """For fields where 0 also means that they are not set."""
        return self.number(key, 0, allow_zero=True) or default

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.get(key, default)
        if type(value) not in (bool, int) or value not in (0, 1):
            raise self.invalid(key, "true or false")
        return bool(value)

    def choice(self, key: str, choices: Collection[T], default: T | None = None) -> T:
        value = self.get(key, default)
        for choice in choices:
            if value == choice:
                return choice
        supported = ", ".join(str(choice) for choice in choices)
        if value is None:
            raise self.invalid(key, f"one of {supported}")
        raise self.unsupported(key, f"It supports: {supported}.")

    def activation(self, key: str, default: str) -> str:
        return self.choice(key, ACTIVATIONS, default)

    def per_layer(self, key: str, layers: int, choices: tuple[T, ...], *, allow_more: bool = False) -> list[T]:
        entries = self._entries(key, layers, allow_more=allow_more)
        return [entries.choice(f"{key}[{i}]", choices) for i in range(layers)]

    def _entries(self, key: str, layers: int, *, allow_more: bool = False) -> "Fields":
        values = self.get(key)
        if not isinstance(values, list) or len(values[:layers] if allow_more else values) != layers:
            raise self.invalid(key, f"a list with an entry for each of the {layers} layers")
        return Fields({f"{self._prefix}{key}[{i}]": values[i] for i in range(layers)}, self._path, self._prefix)

    def mapping(self, key: str) -> dict[str, Any]:
        values = self.get(key, {})
        if not isinstance(values, dict):
            raise self.invalid(key, "an object")
        return values

    def section(self, key: str) -> "Fields":
        """The fields of a nested object."""
        prefix = f"{self._prefix}{key}."
        return Fields({prefix + name: value for name, value in self.mapping(key).items()}, self._path, prefix)

    def under(self, prefix: str) -> "Fields":
        return Fields(self._values, self._path, self._prefix + prefix)

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Fields":
        return self.updated({key: value for key, value in defaults.items() if self.get(key) is None})

    def updated(self, changes: Mapping[str, Any]) -> "Fields":
        """None removes a field."""
        named = {self._prefix + key: value for key, value in changes.items()}
        values = {
            key: value for key, value in {**self._values, **named}.items() if value is not None or key not in named
        }
        return Fields(values, self._path, self._prefix)

    def invalid(self, key: str, expected: str) -> WoodstarError:
        return WoodstarError(f"{self._found(key)}, but it must be {expected}. Correct it, or get the model again.")

    def unsupported(self, key: str, advice: str) -> WoodstarError:
        return WoodstarError(f"{self._found(key)}, which Woodstar does not support. {advice}")

    def _found(self, key: str) -> str:
        value = self.get(key)
        return f"{self._path}: {self._prefix}{key} is {'missing' if value is None else reprlib.repr(value)}"
