"""JSON Lines: an object for each row. Numbers stay text until the model says what type they have."""

import base64
import json
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.signature import TensorSpec
from woodstar.ranking.batch.table import TEXT, BadCell, Cells, Chunk, blank_value, fold, row_size
from woodstar.ranking.batch.text_file import TextTable
from woodstar.ranking.batch.text_values import parse_values

ROWS_FOR_COLUMNS = 1000  # a key that first appears later is no column
CHARACTERS_FOR_COLUMNS = 1 << 25  # unless those rows have more


class _Number(str):
    __slots__ = ()


class JsonTable(TextTable):
    unit = "line"

    def __init__(self, name: str, file: BinaryIO) -> None:
        super().__init__(name, file)
        rows = self._objects()
        self._top = self._take(rows, ROWS_FOR_COLUMNS, 1, CHARACTERS_FOR_COLUMNS)
        self._rows = chain(self._top, rows)
        self.columns = list(dict.fromkeys(key for _, row in self._top for key in row))
        self._absent: set[str] = set()  # the names that were looked for in vain, folded

    def read(self, count: int, step: int | None = None) -> Chunk:
        rows = self._take(self._rows, count, step)
        if self._absent:
            self._refuse_late_keys(rows)
        return JsonChunk(self, [number for number, _ in rows], [row for _, row in rows])

    def find(self, name: str) -> str | None:
        """A file with no rows shows no keys, but lacks none."""
        column = super().find(name) if self._top else name
        if column is None:
            self._absent.add(fold(name))
        return column

    def type_of(self, column: str) -> str:
        values = [row.get(column) for _, row in self._top]
        if all(isinstance(value, _Number) and len(value) < 19 and value.lstrip("-").isdigit() for value in values):
            return "int64"
        if all(isinstance(value, _Number) for value in values) and any("." in str(value) for value in values):
            return "float64"
        return "bool" if all(isinstance(value, bool) for value in values) else TEXT

    def _refuse_late_keys(self, rows: Sequence[tuple[int, dict[str, Any]]]) -> None:
        """Writers such as Spark leave nulls out, so a rare feature may first show far down. It must not be ignored."""
        late = {key for key in set().union(*(row for _, row in rows)) if fold(key) in self._absent}
        for number, row in rows if late else ():
            if key := next((key for key in row if key in late and row[key] is not None), None):
                raise WoodstarError(
                    f"{self.name}, line {number}, has the key {key!r:.80}, but none of the first {len(self._top):,} "
                    "objects does, and those give the columns. Add it to the first object, with the value null."
                )

    def _objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        decode = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_Number).decode
        for number, line in enumerate(self._lines(), 1):
            if not line.strip():
                continue
            try:
                row = decode(line)
            except json.JSONDecodeError as error:
                problem = f"is not JSON: {error.msg} at character {error.pos + 1}"
            except RecursionError:
                problem = "nests too deeply"
            else:
                if isinstance(row, dict):
                    yield number, row
                    continue
                problem = "is not an object"
            raise WoodstarError(f"{self.name}, line {number}, {problem}. JSON Lines has one whole object on each line.")


class JsonChunk(Chunk):
    def __init__(self, table: JsonTable, numbers: Sequence[int], rows: list[dict[str, Any]]) -> None:
        super().__init__(table, numbers)
        self._rows = rows

    def plain_rows(self) -> list[dict[str, Any]]:
        """With numbers as `json.loads` gives them."""
        try:
            return list(map(_plain, self._rows))
        except RecursionError:
            raise WoodstarError(f"{self.table.name} nests too deeply, at or after {self.place(0)}.") from None

    def _cells(self, column: str, spec: TensorSpec) -> Cells:
        missing = [None] if row_size(spec) == 1 else []
        lists = [_flatten(row.get(column), missing, spec, index) for index, row in enumerate(self._rows)]
        items = list(chain.from_iterable(lists))
        cells = Cells(np.empty(len(items), object), np.array([len(each) for each in lists], np.int64))
        try:
            if spec.dtype in ("string", TEXT):
                cells.values[:] = [_string(item, spec, index) for index, item in enumerate(items)]
                return cells
            if set(map(type, items)) != {_Number}:
                items = [_number_text(item, spec, index) for index, item in enumerate(items)]
            return Cells(parse_values(items, spec), cells.counts)
        except BadCell as error:
            raise BadCell(cells.row_of(error.row), error.problem) from None


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return json.loads(value) if isinstance(value, _Number) and len(value) < 100 else value


def _flatten(value: Any, missing: list[Any], spec: TensorSpec, row: int) -> list[Any]:
    if not isinstance(value, list):
        return missing if value is None else [value]
    inner_sizes = iter(spec.shape[2:])
    while value and isinstance(value[0], list):
        size = next(inner_sizes, 1)
        if not all(isinstance(inner, list) and len(inner) == size for inner in value):
            raise BadCell(row, f"its lists do not have the shape of a row of {spec.show_shape()}.")
        value = list(chain.from_iterable(value))
    return list(value)


def _string(item: Any, spec: TensorSpec, index: int) -> Any:
    if type(item) is str or (spec.dtype == TEXT and isinstance(item, _Number)):
        return str(item)
    if item is None:
        return "" if spec.dtype == TEXT else blank_value(spec, index)
    if isinstance(item, dict) and item.keys() == {"b64"}:
        try:
            return base64.b64decode(item["b64"], validate=True)
        except (TypeError, ValueError):
            raise BadCell(index, "its b64 is not valid base64.") from None
    raise BadCell(index, f"{_show(item)} is not a string. Put it in quotes.")


def _number_text(item: Any, spec: TensorSpec, index: int) -> str:
    """A number may be in quotes, as protobuf's JSON has its int64 values."""
    if item is None or isinstance(item, str) or (isinstance(item, bool) and spec.dtype == "bool"):
        return "" if item is None else str(item)
    raise BadCell(index, f"{_show(item)} is not of the type {spec.dtype}.")


def _show(item: Any) -> str:
    return {dict: "an object", list: "a list", bool: str(item).lower()}.get(type(item)) or f"{item:.80}"
