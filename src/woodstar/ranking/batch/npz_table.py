"""NPZ: an array for each name. Nothing is unpickled.

NumPy's string types drop trailing zero bytes. So a tensor of any bytes may also be two arrays: NAME.bytes has them
all, and NAME.lengths, of the tensor's shape, says how many belong to each element.
"""

import io
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from math import prod
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import TensorSpec
from woodstar.ranking.batch.table import BadCell, Cells, Chunk, Table, even_cells, require_unpackable, rows_that_fit
from woodstar.ranking.batch.typed_values import fit_values

BYTES, LENGTHS = ".bytes", ".lengths"
_MOST_HEADER_BYTES = 1 << 14  # NumPy refuses a longer one, but only after reading it


class _Member:
    """One array, read from its start onwards."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        entry = archive.getinfo(f"{name}.npy")
        if entry.compress_type not in (
            zipfile.ZIP_STORED,
            zipfile.ZIP_DEFLATED,
        ):  # zipfile unpacks others without bound
            raise ValueError(f"{name} is not compressed in the way that NumPy does")
        self._file = archive.open(entry)
        start = io.BytesIO(self._file.read(_MOST_HEADER_BYTES))
        header = npy.read_array_header_1_0 if npy.read_magic(start) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._by_column, self.dtype = header(start)
        self._file.seek(start.tell())
        self.bytes, self._done = prod(self.shape) * self.dtype.itemsize, 0
        if self.dtype.hasobject:
            raise ValueError(f"{name} holds pickled objects; save strings with .astype(str)")
        if min(self.shape, default=0) < 0 or self.bytes > entry.file_size:
            raise ValueError(f"{name} is cut short")

    def bytes_for(self, count: int) -> int:
        """What so many rows keep in memory."""
        return self.bytes if self._by_column else count * prod(self.shape[1:]) * self.dtype.itemsize

    def rows(self, count: int) -> NDArray[Any]:
        if not self._by_column:
            return self._next(count * prod(self.shape[1:])).reshape(count, *self.shape[1:])
        self._done += count
        return self._whole[self._done - count : self._done]

    @cached_property
    def _whole(self) -> NDArray[Any]:
        return np.atleast_1d(self._next(prod(self.shape)).reshape(self.shape[::-1]).T)

    def _next(self, count: int) -> NDArray[Any]:
        return np.frombuffer(self._file.read(count * self.dtype.itemsize), self.dtype, count)


class NpzTable(Table):
    has_blanks = False

    def __init__(self, name: str, file: BinaryIO) -> None:
        self.name, self._bytes = name, os.fstat(file.fileno()).st_size
        self._unpacked = 0  # for the chunk at hand
        with self._reading():
            self._archive = zipfile.ZipFile(file)
        self._stored = [each.removesuffix(".npy") for each in self._archive.namelist() if each.endswith(".npy")]
        self._joined = {each.removesuffix(BYTES) for each in self._stored if each.endswith(BYTES)}
        self._joined &= {each.removesuffix(LENGTHS) for each in self._stored if each.endswith(LENGTHS)}
        parts = {column + part for column in self._joined for part in (BYTES, LENGTHS)}
        self.columns = [each for each in self._stored if each not in parts] + sorted(self._joined)
        self._members: dict[str, _Member] = {}
        self._found: dict[str, None] = {}
        self._done = 0

    @property
    def done(self) -> int:
        return self._done

    def find(self, name: str) -> str | None:
        """Only the arrays that were looked for before the first `read` are read."""
        if (column := super().find(name)) is not None:
            self._found[column] = None
            self.total = max((self.total, *self.shape_of(column)[:1]))
        return column

    def shape_of(self, column: str) -> tuple[int, ...]:
        return self._member(column + LENGTHS if column in self._joined else column).shape

    def type_of(self, column: str) -> str:
        return (
            "string"
            if column in self._joined or self._member(column).dtype.kind in "SU"
            else self._member(column).dtype.name
        )

    def whole(self, columns: Mapping[str, str | None]) -> dict[str, NDArray[Any]]:
        """By each name that has a column."""
        shapes = {column: self.shape_of(column) for column in columns.values() if column}
        arrays = {x: self._rows(x, shape[0] if shape else 1).reshape(shape) for x, shape in shapes.items()}
        return {name: arrays[column] for name, column in columns.items() if column}

    def read(self, count: int, step: int | None = None) -> Chunk:
        for column in self._found:
            if self.shape_of(column)[:1] != (self.total,):
                raise WoodstarError(
                    f"{self.name} can't be read by rows: {column!r} has the shape {list(self.shape_of(column))}, "
                    f"and others have {self.total:,} rows."
                )
        stored = [x + part for x in self._found for part in ((BYTES, LENGTHS) if x in self._joined else ("",))]
        row_bytes = sum(self._member(name).bytes for name in stored) // max(self.total, 1)
        count = min(rows_that_fit(count, step, row_bytes), self.total - self._done)
        self._done, self._unpacked = self._done + count, 0
        arrays = {column: self._rows(column, count) for column in self._found}
        return ArrayChunk(self, range(self._done - count + 1, self._done + 1), arrays)

    def _rows(self, column: str, count: int) -> NDArray[Any]:
        with self._reading():
            if column not in self._joined:
                return self._unpack(column, count)
            lengths = self._unpack(column + LENGTHS, count)
            if lengths.dtype.kind not in "iu" or (lengths < 0).any():
                raise ValueError(f"{column}{LENGTHS} does not hold lengths")
            data = self._unpack(column + BYTES, sum(lengths.ravel().tolist())).tobytes()
        strings = np.empty(lengths.size, object)
        strings[:] = [data[end - length : end] for end, length in zip(lengths.cumsum(), lengths.flat, strict=True)]
        return strings.reshape(lengths.shape)

    def _unpack(self, name: str, count: int) -> NDArray[Any]:
        self._unpacked += self._member(name).bytes_for(count)
        require_unpackable(self.name, self._unpacked, self._bytes)
        return self._member(name).rows(count)

    def _member(self, name: str) -> _Member:
        if name not in self._members:
            with self._reading():
                self._members[name] = _Member(self._archive, name)
        return self._members[name]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError, OSError, TokenError) as error:
            raise WoodstarError(f"{self.name} can't be read as NPZ: {error}.") from None


class ArrayChunk(Chunk):
    def __init__(self, table: Table, numbers: range, arrays: dict[str, NDArray[Any]]) -> None:
        super().__init__(table, numbers)
        self.arrays = arrays

    def _cells(self, column: str, spec: TensorSpec) -> Cells:
        array = self.arrays[column]
        # A row may come flat, but with axes of its own it must not be read as another shape of as many values.
        if len(array) and array.ndim > 2 and len(spec.shape) > 2 and array.shape[2:] != spec.shape[2:]:
            raise BadCell(0, f"its shape is {list(array.shape[1:])}, which is not a row of {spec.show_shape()}.")
        cells = even_cells(array)
        try:
            return Cells(fit_values(cells.values, spec), cells.counts)
        except BadCell as error:
            raise BadCell(cells.row_of(error.row), error.problem) from None
