"""Joins requests into one, and parts its results, in the way that the compiler has proved to change no answer."""

from collections.abc import Hashable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from woodstar.formats.signature import Signature
from woodstar.ranking.requests import dtype_of
from woodstar.serve.ranking.calls import Arrays

# About what NumPy takes to check and shift an input that points at rows, and for one array of one request.
_SHIFT_SECONDS, _ARRAY_SECONDS = 20e-6, 1.5e-6


class Misfit(Exception):
    """A request points beyond its own rows or items, so merged it would reach into another's."""


class Part(NamedTuple):
    """Parts of one `form` can be merged. `counts` are its rows, and then the items of each sparse feature."""

    arrays: list[NDArray[Any]]
    counts: dict[int, int]
    form: Hashable

    @property
    def rows(self) -> int:
        return self.counts[0]


class Merger:
    def __init__(self, signature: Signature) -> None:
        assert signature.merging is not None
        self._names, self._roles = [spec.name for spec in signature.inputs], signature.merging
        self._types = [(dtype_of(spec), len(spec.shape)) for spec in signature.inputs]

    def pays(self, requests: int, run_seconds: float) -> bool:
        """Whether joining so many takes less time than the runs that it saves. A model may have hundreds of inputs."""
        shifted = sum(role != "values" for role, _ in self._roles)
        return (requests - 1) * run_seconds > shifted * _SHIFT_SECONDS + requests * len(self._roles) * _ARRAY_SECONDS

    def part(self, inputs: Arrays) -> Part | None:
        """None if it must run alone. The model may, for one, broadcast an input that has a single row."""
        if len(inputs) != len(self._names) or not all(map(inputs.__contains__, self._names)):
            return None
        arrays, counts = [inputs[name] for name in self._names], dict[int, int]()
        if [(array.dtype, array.ndim) for array in arrays] != self._types:
            return None
        for array, (role, count) in zip(arrays, self._roles, strict=True):
            if role == "shape" and len(array) != 2:
                return None
            length = int(array[0]) if role == "shape" else len(array)
            if counts.setdefault(0 if role == "offsets" else count, length) != length:
                return None
        return Part(arrays, counts, tuple(array.shape[1:] for array in arrays)) if counts[0] > 0 else None

    def join(self, parts: Sequence[Part]) -> Arrays:
        rows = np.array([part.rows for part in parts])
        first_rows, merged = rows.cumsum() - rows, {}
        columns = zip(*(part.arrays for part in parts), strict=True)
        for name, (role, count), arrays in zip(self._names, self._roles, columns, strict=True):
            joined = merged[name] = np.concatenate(arrays)
            if role == "shape":
                merged[name] = np.array([rows.sum(), joined[1::2].max()], joined.dtype)
            elif role == "indices":
                items, own = [part.counts[count] for part in parts], joined if joined.ndim == 1 else joined[:, :1].T
                _require(((own >= 0) & (own < rows.repeat(items))).all())
                own += first_rows.repeat(items).astype(own.dtype)
            elif role == "offsets":
                sizes = np.array([part.counts[count] for part in parts])
                _require(not joined[first_rows].any() and ((joined >= 0) & (joined <= sizes.repeat(rows))).all())
                joined += (sizes.cumsum() - sizes).repeat(rows).astype(joined.dtype)
        return merged


def split(results: Arrays, parts: Sequence[Part]) -> list[Arrays]:
    """An output may have several places along its first axis for each row."""
    ends = list(accumulate((part.rows for part in parts), initial=0))
    each = {name: len(array) // ends[-1] for name, array in results.items()}
    return [
        {name: array[start * each[name] : end * each[name]] for name, array in results.items()}
        for start, end in pairwise(ends)
    ]


def _require(condition: object) -> None:
    if not condition:
        raise Misfit
