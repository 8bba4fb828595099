"""Whatever a caller passes, as JSON values of bounded size, or quoted in a message."""

import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.vocab.spelling import utf8

MAX_DEPTH = 64
MAX_VALUES = 500_000
MAX_NUMBER_BITS = 1024


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        """Python refuses to write out a number of thousands of digits."""
        return super().repr_int(x, level) if x.bit_length() <= MAX_NUMBER_BITS else f"<{x.bit_length():,} bits>"


brief = _Brief().repr


def map_strings(whole: object, change: Callable[[str], str]) -> Any:
    """A copy of JSON-like data with every string changed, keys too. No other object ever reaches a template."""
    count = 0

    def copy(value: object, depth: int) -> Any:
        nonlocal count
        if depth > MAX_DEPTH:
            raise WoodstarError(f"The messages, tools or schema are nested more than {MAX_DEPTH} deep.")
        if isinstance(value, str):
            utf8(value, "A message")
            return change(value)
        is_number = type(value) is float or (type(value) is int and value.bit_length() <= MAX_NUMBER_BITS)
        if is_number or value is None or type(value) is bool:
            return value
        if isinstance(value, list | tuple | Mapping) and (count := count + len(value)) > MAX_VALUES:
            raise WoodstarError(f"The messages, tools or schema hold more than {MAX_VALUES:,} values.")
        if isinstance(value, list | tuple):
            return [copy(item, depth + 1) for item in value]
        if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
            return {copy(key, depth): copy(item, depth + 1) for key, item in value.items()}
        raise WoodstarError(f"Messages and tools hold only what JSON can, and {brief(value)} is not of that kind.")

    return copy(whole, 0)


def plain(value: object) -> Any:
    """A checked copy, in which every value has a built-in type."""
    return map_strings(value, str.__str__)
