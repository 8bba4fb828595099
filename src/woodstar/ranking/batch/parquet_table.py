"""Parquet, a few rows and only the needed columns at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from woodstar.errors import WoodstarError
from woodstar.formats.signature import TensorSpec
from woodstar.ranking.batch.table import (
    TEXT,
    BadCell,
    Cells,
    Chunk,
    Table,
    blank_value,
    require_unpackable,
    row_size,
    rows_that_fit,
)
from woodstar.ranking.batch.typed_values import fit_values

_BUFFER_BYTES = 1 << 20  # without one, a whole row group is read at once
_VALUE_BYTES = 8


class ParquetTable(Table):
    def __init__(self, name: str, file: BinaryIO) -> None:
        self.name, self._bytes = name, os.fstat(file.fileno()).st_size
        with self._reading():
            self._file = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES)
            self._schema = self._file.schema_arrow
        self.columns, self.total = self._schema.names, self._file.metadata.num_rows
        self._found: dict[str, None] = {}
        self._batches: Iterator[Any] | None = None
        self._pending = self._schema.empty_table()
        self._done = 0

    @property
    def done(self) -> int:
        return self._done

    def find(self, name: str) -> str | None:
        """Only the columns that were looked for before the first `read` are read."""
        if (column := super().find(name)) is not None:
            self._found[column] = None
        return column

    def type_of(self, column: str) -> str:
        kind = self._schema.field(column).type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
            return str(np.dtype(kind.to_pandas_dtype()))
        return TEXT

    def read(self, count: int, step: int | None = None) -> Chunk:
        with self._reading():
            count = rows_that_fit(min(count, self.total), step, self._row_bytes)
            require_unpackable(self.name, count * self._row_bytes, self._bytes)
            if self._batches is None:
                at_once = max(count, rows_that_fit(1024, 1, self._row_bytes))
                self._batches = self._file.iter_batches(at_once, columns=list(self._found), use_threads=False)
                self._pending = self._pending.select(list(self._found))
            while self._pending.num_rows < count and (batch := next(self._batches, None)) is not None:
                self._pending = pa.concat_tables([self._pending, pa.Table.from_batches([batch])])
        rows, self._pending = self._pending.slice(0, count), self._pending.slice(min(count, self._pending.num_rows))
        self._done += rows.num_rows
        return _ParquetChunk(self, range(self._done - rows.num_rows + 1, self._done + 1), rows)

    @cached_property
    def _row_bytes(self) -> int:
        """The largest mean of a row group. A run of equal values takes next to no bytes until it is read."""
        metadata, wanted = self._file.metadata, tuple(f"{name}." for name in self._found)
        leaves = [at for at in range(metadata.num_columns) if f"{metadata.schema.column(at).path}.".startswith(wanted)]

        def mean(group: Any) -> int:
            sizes = (max(x.total_uncompressed_size, _VALUE_BYTES * x.num_values) for x in map(group.column, leaves))
            return int(sum(sizes) // max(group.num_rows, 1))

        return max((mean(metadata.row_group(at)) for at in range(metadata.num_row_groups)), default=0)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise WoodstarError(f"{self.name} can't be read as Parquet: {error}") from None


class _ParquetChunk(Chunk):
    def __init__(self, table: Table, numbers: range, rows: Any) -> None:
        super().__init__(table, numbers)
        self._rows = rows

    def _cells(self, column: str, spec: TensorSpec) -> Cells:
        array = self._rows.column(column).combine_chunks()
        if _is_list(array.type):
            counts = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
            array = array.flatten()
        elif row_size(spec) == 1:
            counts = np.ones(len(array), np.int64)
        else:  # a null is an empty list
            counts, array = array.is_valid().to_numpy(zero_copy_only=False).astype(np.int64), array.drop_null()
        inner_sizes = iter(spec.shape[2:])
        while _is_list(array.type):
            size = next(inner_sizes, 1)
            wrong = np.flatnonzero(pc.list_value_length(array).fill_null(-1).to_numpy() != size)
            if len(wrong):
                row = Cells(wrong, counts).row_of(wrong[0])
                raise BadCell(row, f"its lists do not have the shape of a row of {spec.show_shape()}.")
            array, counts = array.flatten(), counts * (size if isinstance(size, int) else 0)
        try:
            return Cells(_values(array, spec), counts)
        except BadCell as error:
            raise BadCell(Cells(counts, counts).row_of(error.row), error.problem) from None


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _values(array: Any, spec: TensorSpec) -> Any:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if spec.dtype == TEXT:
        return np.array(
            ["" if item is None else item if isinstance(item, bytes) else str(item) for item in array.to_pylist()],
            object,
        )
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.float64())
    present = array.is_valid().to_numpy(zero_copy_only=False)
    try:
        known = fit_values(array.drop_null().to_numpy(zero_copy_only=False), spec)
    except BadCell as error:
        raise BadCell(int(np.flatnonzero(present)[error.row]), error.problem) from None
    if present.all():
        return known
    values = np.empty(len(array), known.dtype)
    values[present], values[~present] = known, np.array(blank_value(spec, int(present.argmin())), known.dtype)
    return values
