"""Turns what a caller gives into the arrays that a plan takes. Every refusal names its input."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import DEFAULT_SIGNATURE, Signature, TensorSpec

MOST_NAMES = 8  # in a message
_LONGEST_NAME = 200  # to find a like one for; a client may send megabytes

# By the kind of an input's type: the kinds of arrays that it takes.
_TAKES = {"f": "fiu", "i": "iu", "u": "iu", "b": "b", "O": "OSUT"}


def dtype_of(spec: TensorSpec) -> np.dtype[Any]:
    return np.dtype(object if spec.dtype == "string" else spec.dtype)


def takes(wanted: np.dtype[Any], given: np.dtype[Any]) -> bool:
    return given.kind in _TAKES[wanted.kind]


def show_names(names: Iterable[object]) -> str:
    shown = [f"{name!r:.80}" for name in names]
    more = f" and {len(shown) - MOST_NAMES:,} more" if len(shown) > MOST_NAMES else ""
    return ", ".join(shown[:MOST_NAMES]) + more or "none"


def unknown(what: str, name: object, names: Collection[str]) -> WoodstarError:
    from difflib import get_close_matches

    close = get_close_matches(str(name)[:_LONGEST_NAME], names, 1, 0.7)
    hint = f"Did you mean {close[0]!r}?" if close else f"It has {show_names(names)}."
    return WoodstarError(f"The model has no {what} {name!r:.80}. {hint}")


def choose_signature(signatures: Mapping[str, Signature], name: str | None) -> Signature:
    if name is None:
        return signatures.get(DEFAULT_SIGNATURE) or next(iter(signatures.values()))
    if not isinstance(name, str) or name not in signatures:
        raise unknown("signature", name, signatures)
    return signatures[name]


def choose_outputs(signature: Signature, wanted: Iterable[str]) -> list[str]:
    names = [spec.name for spec in signature.outputs]
    chosen = [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else list(wanted)
    for name in chosen:
        if name not in names:
            raise unknown("output", name, names)
    return list(dict.fromkeys(chosen))


class Intake:
    """The inputs of one signature. Their shapes are left to the executor, which knows how sizes relate."""

    def __init__(self, signature: Signature) -> None:
        self._specs = {spec.name: spec for spec in signature.inputs}
        self._defaults = {
            spec.name: for_plan(spec.default, spec) for spec in signature.inputs if spec.default is not None
        }

    def ordered(self, inputs: Mapping[str, Any]) -> list[Any]:
        if not isinstance(inputs, Mapping):
            raise WoodstarError(f"The inputs must be a mapping of names to arrays, not a {type(inputs).__name__}.")
        if inputs.keys() != self._specs.keys():
            inputs = self._completed(inputs)
        return [inputs[name] for name in self._specs]

    def converted(self, values: Iterable[Any]) -> list[NDArray[Any]]:
        return list(map(for_plan, values, self._specs.values()))

    def _completed(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        for name in inputs:
            if name not in self._specs:
                raise unknown("input", name, self._specs)
        given = {**self._defaults, **inputs}
        if missing := [name for name in self._specs if name not in given]:
            raise WoodstarError(f"The request lacks the input{'s' * (len(missing) > 1)} {show_names(missing)}.")
        return given


def for_plan(value: Any, spec: TensorSpec) -> NDArray[Any]:
    """A plan computes float16 as float32."""
    return np.require(convert(value, spec), np.float32 if spec.dtype == "float16" else None, ("C", "A", "E"))


def convert(value: Any, spec: TensorSpec) -> NDArray[Any]:
    """Numbers may be rounded to a float type. Any other change of value is refused."""
    dtype, subject = dtype_of(spec), f"The input {spec.name!r}"
    if np.ma.is_masked(value):
        raise WoodstarError(f"{subject} has masked elements. Fill them first.")
    try:
        # NumPy's own string types would drop trailing zero bytes.
        array = np.asarray(
            value, object if spec.dtype == "string" and isinstance(value, list | tuple | bytes | str) else None
        )
        if array.dtype == object and spec.dtype != "string":
            array = np.asarray(array.tolist())
    except (TypeError, ValueError, RuntimeError):
        raise WoodstarError(f"{subject} is not an array: its rows must all have one length.") from None
    if array.size == 0:
        if array.shape == (0,) and spec.shape:  # an empty list has no way to show its other sizes
            return np.empty((0, *(size if isinstance(size, int) else 0 for size in spec.shape[1:])), dtype)
        return np.empty(array.shape, dtype)
    if dtype.kind == "u" and array.dtype.kind == "f" and isinstance(value, list | tuple):
        array = _unsigned(value, array)
    if not takes(dtype, array.dtype):
        found = {"O": "other objects, or integers beyond 64 bits", "S": "strings", "U": "strings"}.get(array.dtype.kind)
        raise WoodstarError(f"{subject} must be {spec.dtype}, not {found or array.dtype.name}.")
    if (place := first_misfit(array, dtype)) is not None:
        raise WoodstarError(f"{subject} has the value {array.flat[place]}, which does not fit its type, {spec.dtype}.")
    return array.astype(dtype, copy=False)


def _unsigned(value: Any, as_floats: NDArray[Any]) -> NDArray[Any]:
    """NumPy makes floats of a list whose integers lie on both sides of 2 ** 63."""
    exact = np.asarray(value, object)
    return exact.astype(np.uint64) if all(type(item) is int and item >= 0 for item in exact.flat) else as_floats


def first_misfit(array: NDArray[Any], dtype: np.dtype[Any]) -> int | None:
    """The flat index of the first number that is beyond the range of `dtype`."""
    if dtype.kind not in "fiu" or np.can_cast(array.dtype, dtype):
        return None
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            beyond = np.isfinite(array) & np.isinf(array.astype(dtype))
    else:
        beyond = (array < np.iinfo(dtype).min) | (array > np.iinfo(dtype).max)
    return int(beyond.argmax()) if beyond.any() else None
