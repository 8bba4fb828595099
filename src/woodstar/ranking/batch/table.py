"""What every kind of file of rows looks like to the code that scores it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import TensorSpec

Indices = NDArray[np.int64]

# The type of a column that is only copied to the output: whatever it holds is read as it is written.
TEXT = "text"

# In characters of text, or bytes of a binary file once it is unpacked. A chunk ends as soon as it can beyond this.
CHUNK_SIZE = 1 << 23
# How much more than a binary file's own size may be unpacked from it at once.
MAX_UNPACKED_BYTES = 1 << 30


@dataclass(frozen=True)
class Cells:
    """A column's values for some rows, one row's after another's. `counts` says how many each row has."""

    values: NDArray[Any]
    counts: Indices

    @cached_property
    def starts(self) -> Indices:
        return starts_of(self.counts)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without `starts`, so that a job's part hashes alike before and after it is scored."""
        return Cells, (self.values, self.counts)

    def take(self, rows: Indices) -> "Cells":
        counts = self.counts[rows]
        return Cells(self.values[np.repeat(self.starts[rows], counts) + positions(counts)], counts)

    def row_of(self, value: int) -> int:
        return int(np.searchsorted(self.counts.cumsum(), value, "right"))


def even_cells(array: NDArray[Any]) -> Cells:
    return Cells(array.reshape(-1), np.full(len(array), prod(array.shape[1:]), np.int64))


def starts_of(counts: Indices) -> Indices:
    starts: Indices = counts.cumsum() - counts
    return starts


def positions(counts: Indices) -> Indices:
    """Each value's place within its row."""
    return np.arange(int(counts.sum())) - np.repeat(starts_of(counts), counts)


def row_size(spec: TensorSpec) -> int | None:
    """How many values one row has; None if that may vary."""
    sizes = [size for size in spec.shape[1:] if isinstance(size, int)]
    return prod(sizes) if len(sizes) == len(spec.shape[1:]) else None


@dataclass(frozen=True)
class TextOptions:
    """What a CSV file cannot say for itself."""

    decimal_comma: bool = False
    spaces: Literal["keep", "trim"] | None = None


class BadCell(Exception):
    """`problem` is what follows the cell's place in a message."""

    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


@dataclass(frozen=True)
class Places:
    """What messages call a chunk's rows, for a process that does not have the table."""

    table: str
    unit: str
    numbers: Sequence[int]

    def of(self, row: int) -> str:
        return f"{self.unit} {self.numbers[row]}"


class Chunk(ABC):
    """Some rows of a table. `numbers` are what a person would call them: lines, or rows of a spreadsheet."""

    def __init__(self, table: "Table", numbers: Sequence[int]) -> None:
        self.table, self.numbers = table, numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def cells(self, column: str, spec: TensorSpec) -> Cells:
        """In the type of `spec`. Its shape tells only whether a cell is one value or a list."""
        try:
            return self._cells(column, spec)
        except BadCell as error:
            raise self.refusal(error.row, column, error.problem) from None

    def place(self, row: int) -> str:
        return self.places().of(row)

    def places(self) -> Places:
        return Places(self.table.name, self.table.unit, self.numbers)

    def refusal(self, row: int, column: str, problem: str) -> WoodstarError:
        return WoodstarError(f"{self.table.name}, {self.place(row)}, column {column!r}: {problem}")

    @abstractmethod
    def _cells(self, column: str, spec: TensorSpec) -> Cells: ...


class Table(ABC):
    """`done` of `total` measures progress, in `progress_unit`. A total of 0 is unknown."""

    unit = "row"
    progress_unit = "rows"
    total = 0
    has_blanks = True  # so it can say that an example lacks a feature

    name: str
    columns: Sequence[str]

    @property
    @abstractmethod
    def done(self) -> int: ...

    @abstractmethod
    def read(self, count: int, step: int | None = None) -> Chunk:
        """The next `count` rows, or all that are left. If they are large, a smaller multiple of `step` will do."""

    def type_of(self, column: str) -> str:
        """The type to copy a column to the output in."""
        return TEXT

    def find(self, name: str) -> str | None:
        """The column of this name. Failing that, one that differs only in case and in the spaces around it."""
        found = self._by_folded_name.get(fold(name), [])
        found = [column for column in found if column == name] or found
        if len(found) > 1:
            raise WoodstarError(f"{self.name} has {len(found)} columns called {name!r}. Rename all but one.")
        return found[0] if found else None

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for column in self.columns:
            index.setdefault(fold(column), []).append(column)
        return index


def rows_that_fit(count: int, step: int | None, row_bytes: int) -> int:
    """For `Table.read`, where the size of a row is known beforehand."""
    return min(count, max(CHUNK_SIZE // max(row_bytes * step, 1), 1) * step) if step else count


def require_unpackable(name: str, unpacked: int, file_bytes: int) -> None:
    if unpacked > file_bytes + MAX_UNPACKED_BYTES:
        raise WoodstarError(
            f"{name} would unpack to {unpacked:,} bytes at once, and the limit is {MAX_UNPACKED_BYTES:,} more than "
            "its size. Give a smaller --batch-size, or save it without compression."
        )


def fold(name: str) -> str:
    return name.strip().casefold()


def blank_value(spec: TensorSpec, row: int) -> Any:
    """What stands for a value that is missing."""
    if spec.default is not None and np.size(default := np.asarray(spec.default, object)) == 1:
        return default.item()
    if spec.dtype == "string":
        return ""
    raise BadCell(row, "it is blank, and the model has no default for it. Fill it in.")
