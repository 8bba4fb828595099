"""Checked access to settings from a model file: a config.json or GGUF's metadata."""

import reprlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from woodstar.errors import WoodstarError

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

    def per_layer(self, key: str, layers: int, choices: tuple[T, ...]) -> list[T]:
        values = self.get(key)
        if not isinstance(values, list) or len(values) != layers:
            raise self.invalid(key, f"a list with an entry for each of the {layers} layers")
        named = {f"{self._prefix}{key}[{i}]": value for i, value in enumerate(values)}
        entries = Fields(named, self._path, self._prefix)
        return [entries.choice(f"{key}[{i}]", choices) for i in range(layers)]

    def section(self, key: str) -> "Fields":
        """The fields of a nested object."""
        values = self.get(key, {})
        if not isinstance(values, dict):
            raise self.invalid(key, "an object")
        prefix = f"{self._prefix}{key}."
        return Fields({prefix + name: value for name, value in values.items()}, self._path, prefix)

    def invalid(self, key: str, expected: str) -> WoodstarError:
        return WoodstarError(f"{self._found(key)}, but it must be {expected}. Correct it, or get the model again.")

    def unsupported(self, key: str, advice: str) -> WoodstarError:
        return WoodstarError(f"{self._found(key)}, which Woodstar does not support. {advice}")

    def _found(self, key: str) -> str:
        value = self.get(key)
        return f"{self._path}: {self._prefix}{key} is {'missing' if value is None else reprlib.repr(value)}"
