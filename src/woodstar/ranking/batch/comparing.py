"""Compares results with saved ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import TensorSpec
from woodstar.progress import note
from woodstar.ranking.batch.fields import find_field
from woodstar.ranking.batch.table import Cells, Chunk, Indices, Table
from woodstar.ranking.batch.text_values import guard_formula
from woodstar.ranking.requests import show_names

WORST_ROWS = 5


@dataclass(frozen=True)
class Miss:
    """A row's largest difference. That is infinite where it is no matter of degree: integers, strings, NaN, lengths."""

    place: str
    output: str
    found: str
    expected: str
    difference: float


@dataclass
class Report:
    tolerance: float
    outputs: list[str]
    rows: int = 0
    rows_beyond: int = 0
    worst: list[Miss] = field(default_factory=list)


class Comparison:
    """A difference is absolute up to an expected value of 1, and relative beyond."""

    def __init__(self, table: Table, specs: Sequence[TensorSpec], tolerance: float) -> None:
        self._table = table
        fields = {spec.name: find_field(table, _widened(spec)) for spec in specs}
        self._fields = {name: found for name, found in fields.items() if found}
        if not self._fields:
            raise WoodstarError(
                f"{table.name} has no column for any output: {show_names(fields)}. It has {show_names(table.columns)}."
            )
        if absent := [name for name in fields if name not in self._fields]:
            note(f"{table.name} has no column for {show_names(absent)}, so only the other outputs are compared.")
        self.report = Report(tolerance, list(self._fields))

    def add(self, results: Mapping[str, Cells], place: Callable[[int], str]) -> None:
        """The next rows. `place` names one as the input does."""
        rows = np.arange(len(results[self.report.outputs[0]].counts))
        while len(rows):
            chunk = self._table.read(len(rows), 1)
            if not len(chunk):
                raise WoodstarError(f"{self._table.name} ends after {self.report.rows:,} rows, but the input has more.")
            own, rows = np.split(rows, [len(chunk)])
            self._compare({name: results[name].take(own) for name in self._fields}, chunk, own, place)

    def _compare(self, results: Mapping[str, Cells], chunk: Chunk, rows: Indices, place: Callable[[int], str]) -> None:
        report = self.report
        expected = {name: each.read(chunk) for name, each in self._fields.items()}
        differences = np.stack([_by_row(results[name], cells) for name, cells in expected.items()])
        largest = differences.max(axis=0)
        report.rows += len(rows)
        report.rows_beyond += int((largest > report.tolerance).sum())
        for row in np.argsort(-largest, kind="stable")[:WORST_ROWS]:
            if largest[row] > 0:
                name = report.outputs[differences[:, row].argmax()]
                shown = _show(*(cells.take(np.array([row])).values for cells in (results[name], expected[name])))
                report.worst.append(Miss(place(int(rows[row])), name, *shown, float(largest[row])))
        report.worst = sorted(report.worst, key=lambda miss: -miss.difference)[:WORST_ROWS]

    def finish(self) -> Report:
        if len(self._table.read(1)):
            raise WoodstarError(f"{self._table.name} has more rows than the input's {self.report.rows:,}.")
        return self.report


def _widened(spec: TensorSpec) -> TensorSpec:
    is_even = all(isinstance(size, int) for size in spec.shape[1:])
    return spec if is_even else replace(spec, shape=(None, None))


def _by_row(found: Cells, expected: Cells) -> NDArray[np.float64]:
    alike = np.flatnonzero(found.counts == expected.counts)
    largest = np.full(len(found.counts), np.inf)
    largest[alike] = 0
    found, expected = found.take(alike), expected.take(alike)
    np.maximum.at(largest, np.repeat(alike, found.counts), _differences(found.values, expected.values))
    return largest


def _differences(found: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
    if found.dtype == object:
        return np.where(list(map(_is_same_string, found, expected)), 0.0, np.inf)
    if found.dtype.kind != "f":
        return np.where(found == expected, 0.0, np.inf)
    with np.errstate(invalid="ignore"):
        distance = abs(found.astype(np.float64) - expected) / np.maximum(abs(expected), 1)
    is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    return np.where(is_same, 0, np.nan_to_num(distance, nan=np.inf, posinf=np.inf))


def _is_same_string(found: bytes, expected: bytes | str) -> bool:
    if isinstance(expected, bytes):
        return found == expected
    text = found.decode(errors="surrogateescape")
    return expected in (text, guard_formula(text))


def _show(found: NDArray[Any], expected: NDArray[Any]) -> tuple[str, str]:
    if len(found) != len(expected):
        return f"{len(found)} values", f"{len(expected)} values"
    index = _differences(found, expected).argmax()
    return f"{found[index]!s:.40}", f"{expected[index]!s:.40}"
