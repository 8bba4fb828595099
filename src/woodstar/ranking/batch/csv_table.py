"""CSV, as programs and spreadsheets save it. Rows are numbered as a spreadsheet shows them."""

import csv
import json
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import BinaryIO

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.signature import TensorSpec
from woodstar.progress import note
from woodstar.ranking.batch.table import (
    TEXT,
    BadCell,
    Cells,
    Chunk,
    TextOptions,
    blank_value,
    even_cells,
    fold,
    row_size,
)
from woodstar.ranking.batch.text_file import MAX_LINE_CHARACTERS, TextTable
from woodstar.ranking.batch.text_values import parse_values

DELIMITERS = ",;\t|"
MAX_LINES_ABOVE_HEADER = 50
MAX_COLUMNS = 100_000

_NUMBER_SEPARATORS = re.compile(r"\s*\|\s*|\s+")
_INNER_COMMA = re.compile(r"[0-9],[0-9]")
_BRACKETED_SEPARATORS = re.compile(r"\s*,\s*|\s+")


class CsvTable(TextTable):
    """The header is the line that names most of the `wanted` columns, and that also tells the delimiter."""

    def __init__(self, name: str, file: BinaryIO, wanted: Collection[str], options: TextOptions) -> None:
        super().__init__(name, file)
        self.options = options
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
        lines = self._lines()
        top = self._take(lines, MAX_LINES_ABOVE_HEADER + 1, 1)
        if not any(line.strip() for line in top):
            raise WoodstarError(f"{name} is empty. Its first row should name the columns.")
        above, delimiter = _find_header(top, {fold(column) for column in wanted})
        is_spaced = top[above].count(delimiter) == top[above].count(f"{delimiter} ") > 0
        self._records = self._numbered(chain(top[above:], lines), above + 1, delimiter, is_spaced)
        self.columns = next(self._records)[1]
        while self.columns and not self.columns[-1]:
            self.columns.pop()
        if len(self.columns) > MAX_COLUMNS:
            raise WoodstarError(f"{name} has {len(self.columns):,} columns, and the limit is {MAX_COLUMNS:,}.")
        self._rows = self._data_rows()

    def read(self, count: int, step: int | None = None) -> Chunk:
        rows = self._take(self._rows, count, step)
        columns = list(zip(*(cells for _, cells in rows), strict=False)) or [()] * len(self.columns)
        return _CsvChunk(self, [number for number, _ in rows], dict(zip(self.columns, columns, strict=False)))

    def _numbered(
        self, lines: Iterator[str], number: int, delimiter: str, is_spaced: bool
    ) -> Iterator[tuple[int, list[str]]]:
        length = 0  # of the row at hand, which within quotes may go on for any number of lines

        def counted() -> Iterator[str]:
            nonlocal length
            for line in lines:
                length += len(line)
                if length > MAX_LINE_CHARACTERS:
                    raise csv.Error(f"the row has over {MAX_LINE_CHARACTERS:,} characters")
                yield line

        try:
            for cells in csv.reader(counted(), delimiter=delimiter, skipinitialspace=is_spaced, strict=True):
                yield number, cells
                number, length = number + 1, 0
        except csv.Error as error:
            raise WoodstarError(f"{self.name}, row {number}: its quotes do not pair up ({error}).") from None

    def _data_rows(self) -> Iterator[tuple[int, list[str]]]:
        header, width = list(self.columns), len(self.columns)
        empty = range(0)  # the rows since the last one of data
        has_blank_cells = False  # whether one of those is more than an empty line
        for number, cells in self._records:
            if not any(cell.strip() for cell in cells) and (width > 1 or not cells):
                empty = range(number - len(empty), number + 1)
                has_blank_cells |= len(cells) > 1
                continue
            if empty and width == 1:
                raise WoodstarError(f'{self.name}, row {empty[0]}, is empty. Remove it, or write "" for a blank value.')
            if empty:
                self._note_skipped(empty)
                empty, has_blank_cells = range(0), False
            if len(cells) != width and (len(cells) < width or any(cell.strip() for cell in cells[width:])):
                column = f"ends before the column {header[len(cells)]!r}" if len(cells) < width else "has more"
                raise WoodstarError(
                    f"{self.name}, row {number}: the header has {width} column{'s' * (width != 1)}, "
                    f"but this row {column}."
                )
            # Joined files repeat their header. In a file of one column, that may as well be a value.
            if cells[:width] == header and width > 1:
                note(f"{self.name}: skipped row {number}, which repeats the header.")
            else:
                yield number, cells
        if has_blank_cells:
            self._note_skipped(empty)

    def _note_skipped(self, empty: Sequence[int]) -> None:
        note(f"{self.name}: skipped {len(empty):,} empty row{'s' * (len(empty) > 1)} at row {empty[0]}.")


def _find_header(lines: Sequence[str], wanted: set[str]) -> tuple[int, str]:
    def merit(candidate: tuple[int, str]) -> tuple[int, int, int]:
        index, delimiter = candidate
        cells = next(csv.reader([lines[index]], delimiter=delimiter, skipinitialspace=True))
        return len(wanted.intersection(map(fold, cells[:MAX_COLUMNS]))), -index, len(cells)

    return max(((index, mark) for index, line in enumerate(lines) if line.strip() for mark in DELIMITERS), key=merit)


class _CsvChunk(Chunk):
    def __init__(self, table: CsvTable, numbers: Sequence[int], columns: dict[str, Sequence[str]]) -> None:
        super().__init__(table, numbers)
        self._columns, self._options = columns, table.options

    def _cells(self, column: str, spec: TensorSpec) -> Cells:
        texts = self._columns[column]
        if spec.dtype == TEXT:
            return even_cells(np.array(texts, object))
        if row_size(spec) == 1:
            cells = even_cells(np.array(texts, object))
        else:
            lists = [_split(text, spec, row, self._options) for row, text in enumerate(texts)]
            texts = list(chain.from_iterable(lists))
            cells = Cells(np.array(texts, object), np.array([len(items) for items in lists], np.int64))
        try:
            if spec.dtype == "string":
                return Cells(np.array(self._strings(texts, spec), object), cells.counts)
            return Cells(parse_values(texts, spec, decimal_comma=self._options.decimal_comma), cells.counts)
        except BadCell as error:
            raise BadCell(cells.row_of(error.row), error.problem) from None

    def _strings(self, texts: Sequence[str], spec: TensorSpec) -> Sequence[str | bytes]:
        """A stray space would change a hash without a trace, and so would trimming one that the model learned."""
        if self._options.spaces != "keep" and (trimmed := list(map(str.strip, texts))) != list(texts):
            if self._options.spaces is None:
                index = next(index for index, text in enumerate(texts) if text != trimmed[index])
                raise BadCell(index, f"{texts[index]!r:.80} has spaces around it. Add --spaces trim or --spaces keep.")
            texts = trimmed
        blank = blank_value(spec, 0)
        return [text or blank for text in texts] if blank else texts


def _split(text: str, spec: TensorSpec, row: int, options: TextOptions) -> list[str]:
    """A list is `a|b`, or in brackets. Numbers may also be parted by spaces."""
    inner = text.strip()
    is_bracketed = inner.startswith("[") and inner.endswith("]")
    if spec.dtype != "string":
        if is_bracketed and options.decimal_comma and spec.dtype.startswith("float") and _INNER_COMMA.search(inner):
            raise BadCell(row, f"a comma in {text!r:.80} may be a decimal mark or part two numbers. Write 1,5|2,5.")
        inner = inner[1:-1].strip() if is_bracketed else inner
        return (_BRACKETED_SEPARATORS if is_bracketed else _NUMBER_SEPARATORS).split(inner) if inner else []
    if not is_bracketed:
        return text.split("|") if text else []
    try:
        items = json.loads(inner, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        items = [None]
    if not all(isinstance(item, str) for item in items):
        raise BadCell(row, f'{text!r:.80} is not a list of strings. Write one as ["a", "b"] or as a|b.')
    return list(items)
