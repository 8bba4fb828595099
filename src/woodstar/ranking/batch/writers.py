"""Writes results as CSV, JSON Lines, NPZ or Parquet. A float gets the fewest digits that read back to the same bits."""

import base64
import csv
import io
import json
import shutil
import tempfile
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import TensorSpec
from woodstar.formats.whole_file import writing_whole
from woodstar.ranking.batch.files import FORMATS
from woodstar.ranking.batch.npz_table import BYTES, LENGTHS
from woodstar.ranking.batch.table import Cells, row_size
from woodstar.ranking.batch.text_values import guard_formula
from woodstar.ranking.extra import needing_extra

_JSON_WORDS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity", "True": "true", "False": "false"}


class Writer(ABC):
    """A row of a tensor is written as one value, or as a flat list."""

    def __init__(self, specs: Sequence[TensorSpec]) -> None:
        self.specs = specs

    @abstractmethod
    def write(self, results: Mapping[str, Cells]) -> None: ...

    def finish(self) -> None:  # noqa: B027 (text needs no end)
        pass


@contextmanager
def open_writer(name: str, specs: Sequence[TensorSpec]) -> Iterator[Writer]:
    """The file appears, or is replaced, only when it is whole."""
    path = Path(name)
    kind = FORMATS.get(path.suffix.lower())
    if kind is None:
        raise WoodstarError(
            f"{name} can't be the output. Name a file that ends in .csv, .tsv, .jsonl, .npz or .parquet."
        )
    with writing_whole(path) as file, ExitStack() as stack:
        writer: Writer
        if kind == "npz":
            writer = NpzWriter(specs, file, lambda: stack.enter_context(tempfile.TemporaryFile(dir=path.parent)))
        elif kind == "parquet":
            writer = _ParquetWriter(specs, file, stack)
        else:
            writer = text_writer(kind, specs, lambda text: file.write(text.encode(errors="backslashreplace")))
        yield writer
        writer.finish()


def text_writer(kind: str, specs: Sequence[TensorSpec], put: Callable[[str], object]) -> Writer:
    return _JsonWriter(specs, put) if kind == "jsonl" else _CsvWriter(specs, put, "\t" if kind == "tsv" else ",")


class _CsvWriter(Writer):
    def __init__(self, specs: Sequence[TensorSpec], put: Callable[[str], object], delimiter: str) -> None:
        super().__init__(specs)
        self._put, self._delimiter = put, delimiter
        self._header = [[_as_text(name, name) for spec in specs for name in _column_names(spec)]]

    def write(self, results: Mapping[str, Cells]) -> None:
        columns: list[Sequence[str]] = []
        for spec in self.specs:
            cells, size = results[spec.name], row_size(spec)
            if size is None:
                columns.append(_json_lists(cells))
                continue
            is_text = cells.values.dtype == object
            texts = [_as_text(item, spec.name) for item in cells.values] if is_text else _json_values(cells.values)
            columns += (texts[index::size] for index in range(size))
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=self._delimiter, lineterminator="\n").writerows(
            [*self._header, *zip(*columns, strict=True)]
        )
        self._header = []
        self._put(buffer.getvalue())

    def finish(self) -> None:
        if self._header:
            self.write({spec.name: Cells(np.empty(0), np.empty(0, np.int64)) for spec in self.specs})


def _column_names(spec: TensorSpec) -> list[str]:
    size = row_size(spec)
    return [spec.name] if size in (None, 1) else [f"{spec.name}[{index}]" for index in range(size or 0)]


def _as_text(item: str | bytes, name: str) -> str:
    try:
        text = item if isinstance(item, str) else item.decode()
    except UnicodeDecodeError:
        raise WoodstarError(f"{name!r} holds bytes that are not text. Write JSON Lines, NPZ or Parquet.") from None
    return guard_formula(text)


class _JsonWriter(Writer):
    def __init__(self, specs: Sequence[TensorSpec], put: Callable[[str], object]) -> None:
        super().__init__(specs)
        self._put = put

    def write(self, results: Mapping[str, Cells]) -> None:
        columns = []
        for spec in self.specs:
            cells, key = results[spec.name], json.dumps(spec.name, ensure_ascii=False)
            values = _json_values(cells.values) if row_size(spec) == 1 else _json_lists(cells)
            columns.append([f"{key}: {value}" for value in values])
        self._put("".join(f"{{{', '.join(row)}}}\n" for row in zip(*columns, strict=True)))


def _json_values(values: NDArray[Any]) -> list[str]:
    if values.dtype == object:
        return [_json_string(item) for item in values]
    return [_JSON_WORDS.get(text, text) for text in values.astype(str).tolist()]


def _json_string(item: str | bytes) -> str:
    try:
        return json.dumps(item if isinstance(item, str) else item.decode(), ensure_ascii=False)
    except UnicodeDecodeError as error:
        return json.dumps({"b64": base64.b64encode(error.object).decode()})


def _json_lists(cells: Cells) -> list[str]:
    texts = _json_values(cells.values)
    spans = zip(cells.starts.tolist(), cells.counts.tolist(), strict=True)
    return [f"[{', '.join(texts[start : start + count])}]" for start, count in spans]


def _as_bytes(values: NDArray[Any]) -> list[bytes]:
    return [item.encode(errors="backslashreplace") if isinstance(item, str) else item for item in values.flat]


def _empty(spec: TensorSpec) -> NDArray[Any]:
    shape = (0, *(size if isinstance(size, int) else 0 for size in spec.shape[1:]))
    return np.empty(shape, object if spec.dtype in ("string", "text") else spec.dtype)


class NpzWriter(Writer):
    """An array's header has its length, so its rows wait in a temporary file until the end."""

    def __init__(self, specs: Sequence[TensorSpec], file: BinaryIO, new_spool: Callable[[], IO[bytes]]) -> None:
        super().__init__(specs)
        self._file, self._new_spool = file, new_spool
        self._arrays: dict[str, tuple[IO[bytes], np.dtype[Any], tuple[int, ...]]] = {}

    def write(self, results: Mapping[str, Cells]) -> None:
        for spec in self.specs:
            cells = results[spec.name]
            if (cells.counts != cells.counts[0]).any():
                raise self._uneven(spec.name)
            sizes = [size if isinstance(size, int) else -1 for size in spec.shape[1:]]
            shape = sizes if sizes.count(-1) < 2 else [-1]
            self.append(spec.name, cells.values.reshape(len(cells.counts), *shape))

    def append(self, name: str, array: NDArray[Any]) -> None:
        if array.dtype == object:
            strings = _as_bytes(array)
            self.append(name + BYTES, np.frombuffer(b"".join(strings), np.uint8))
            self.append(name + LENGTHS, np.array(list(map(len, strings)), np.int64).reshape(array.shape))
            return
        if name in self._arrays:
            spool, dtype, shape = self._arrays[name]
            if shape[1:] != array.shape[1:]:
                raise self._uneven(name)
            self._arrays[name] = spool, dtype, (shape[0] + len(array), *shape[1:])
        else:
            self._arrays[name] = self._new_spool(), array.dtype, array.shape
        self._arrays[name][0].write(array.tobytes())

    def finish(self) -> None:
        if not self._arrays:
            for spec in self.specs:
                self.append(spec.name, _empty(spec))
        with zipfile.ZipFile(self._file, "w") as archive:
            for name, (spool, dtype, shape) in self._arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array_header_1_0(member, {"descr": dtype.str, "fortran_order": False, "shape": shape})
                    spool.seek(0)
                    shutil.copyfileobj(spool, member)

    @staticmethod
    def _uneven(name: str) -> WoodstarError:
        return WoodstarError(f"The rows of {name!r} differ in length, which NPZ can't hold. Write another format.")


class _ParquetWriter(Writer):
    """A model's strings may be any bytes, so they are binary. A kept column is text."""

    def __init__(self, specs: Sequence[TensorSpec], file: BinaryIO, stack: ExitStack) -> None:
        super().__init__(specs)
        with needing_extra("Writing Parquet"):
            import pyarrow as pa
            import pyarrow.parquet as pq
        strings = {"string": pa.binary(), "text": pa.string()}
        self._pa = pa
        self._types = [strings.get(spec.dtype) or pa.from_numpy_dtype(np.dtype(spec.dtype)) for spec in specs]
        fields = [
            (spec.name, kind if row_size(spec) == 1 else pa.list_(kind))
            for spec, kind in zip(specs, self._types, strict=True)
        ]
        self._writer = stack.enter_context(pq.ParquetWriter(file, pa.schema(fields)))

    def write(self, results: Mapping[str, Cells]) -> None:
        pa, columns = self._pa, []
        for spec, kind in zip(self.specs, self._types, strict=True):
            cells = results[spec.name]
            values = pa.array(_as_bytes(cells.values) if cells.values.dtype == object else cells.values, kind)
            offsets = np.append(cells.starts, len(cells.values))
            columns.append(values if row_size(spec) == 1 else pa.ListArray.from_arrays(offsets, values))
        self._writer.write_table(pa.Table.from_arrays(columns, schema=self._writer.schema))
