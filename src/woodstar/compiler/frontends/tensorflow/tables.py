"""Hash tables: their contents come from the ops that fill them at load, and never change afterwards."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from woodstar.compiler.builder import STRING, EntryBuilder, Tensor
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.compiler.frontends.tensorflow.graph import Node
from woodstar.compiler.frontends.tensorflow.registry import DType, op
from woodstar.compiler.frontends.tensorflow.weights import Weights
from woodstar.compiler.ir.tables import FindKeys, IndexKeys, ReadStrings, pack_strings
from woodstar.formats.inside import inside
from woodstar.formats.source_file import SourceFile
from woodstar.formats.tensorflow_tensors import Stored, as_array

if TYPE_CHECKING:
    from woodstar.compiler.frontends.tensorflow.importer import Importer

_FROM_FILE = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
TABLE_INITIALIZERS = ("InitializeTable", "InitializeTableV2", "LookupTableImportV2", *_FROM_FILE)

_LINE_NUMBER, _WHOLE_LINE = -1, -2


@dataclass(frozen=True)
class Table:
    """`keys` and `values` are each one tensor, or for strings, the text and where each string ends in it.

    `values` is empty if they count up from `first`, as a vocabulary's ids do.
    """

    stored_keys: Stored
    index: Tensor
    keys: list[Tensor]
    values: list[Tensor]
    first: int


def load_table(
    importer: "Importer", g: EntryBuilder, weights: Weights, folder: Path | None, table: Node, initializers: list[Node]
) -> Table:
    settings = importer.attributes(table, ["key_dtype", "value_dtype", "value_shape"])
    key_type, value_type = settings["key_dtype"], settings["value_dtype"]
    if not initializers and not table.op.startswith("Mutable"):
        raise Unsupported("nothing fills this table; export the model with its tables' initializer as its main op")
    keys: Stored = np.empty(0, key_type)
    values: Stored = np.empty((0, *(settings.get("value_shape") or ())), value_type)
    for node in initializers:
        if node.op in _FROM_FILE:
            options = importer.attributes(node, ["key_index", "value_index", "vocab_size", "delimiter", "offset"])
            path = _asset(folder, as_array(importer.stored(node.inputs[1])).item())
            keys, values = _read_vocabulary(path, key_type, value_type, **options)
        elif node.op in TABLE_INITIALIZERS:
            keys, values = map(importer.stored, node.inputs[1:])
        else:
            raise Unsupported(f"it is filled by {node.op}")
    if table.op == "MutableDenseHashTableV2" and initializers:  # it saves its buckets, the free ones too
        free = [as_array(importer.stored(edge)).item() for edge in table.inputs]
        buckets = as_array(keys).reshape(-1)
        used = np.array([key not in free for key in buckets.tolist()], bool)
        keys, values = buckets[used], as_array(values)[used].reshape(-1, *(settings.get("value_shape") or ()))
    if len(keys.shape) != 1 or keys.shape != values.shape[:1] or key_type.kind not in "iO":
        raise Unsupported("its keys must be a list of strings or integers, with a value for each")

    def tensors(part: str, column: Stored) -> list[Tensor]:
        arrays = pack_strings(as_array(column).tolist()) if np.dtype(column.dtype) == STRING else [column]
        return [weights.tensor(g, f"{table.name}:{part}{i}", array) for i, array in enumerate(arrays)]

    key_tensors = tensors("keys", as_array(keys).astype(np.int64) if key_type == np.int32 else keys)
    first = _first_of_range(values)
    value_tensors = tensors("values", values) if first is None else []
    return Table(keys, g.emit(IndexKeys, *key_tensors)[0], key_tensors, value_tensors, first or 0)


def _first_of_range(values: Stored) -> int | None:
    if np.dtype(values.dtype).kind != "i" or len(values.shape) != 1 or not values.shape[0]:
        return None
    array = as_array(values)
    first, last = int(array[0]), int(array[-1])
    return first if last - first == len(array) - 1 and (np.diff(array) == 1).all() else None


def _asset(folder: Path | None, recorded: bytes) -> Path:
    """Only the model's own folder is read, whatever path the graph recorded."""
    name = PurePosixPath(recorded.decode(errors="replace").replace("\\", "/")).name
    if folder is None:
        raise Unsupported(f"it reads the file {name!r:.120}, so the model must be a SavedModel with that asset")
    if not (path := inside(folder, f"assets/{name}")).is_file():
        raise Unsupported(f"its file {name!r:.120} is not in {folder / 'assets'}; copy it there")
    return path


def _read_vocabulary(
    path: Path,
    key_type: DType,
    value_type: DType,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: bytes = b"\t",
    offset: int = 0,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """TensorFlow reads bytes: it drops every carriage return, and keeps a byte-order mark as part of the first key."""
    file = SourceFile(path)
    lines = file.read(0, file.size).tobytes().replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    if len(lines) < vocab_size:
        raise Unsupported(f"{path} has {len(lines):,} lines, and the table needs {vocab_size:,}")
    lines = lines[:vocab_size] if vocab_size >= 0 else lines
    if b"" in lines:
        raise Unsupported(f"line {lines.index(b'') + 1} of {path} is empty")

    def column(index: int, dtype: DType) -> NDArray[Any]:
        if index == _LINE_NUMBER:
            return np.arange(offset, offset + len(lines), dtype=dtype)
        cells = []
        for number, line in enumerate(lines, 1):
            try:
                cell = line if index == _WHOLE_LINE else line.split(delimiter)[index]
                cells.append(cell if dtype == STRING else int(cell) + offset if dtype.kind == "i" else float(cell))
            except (IndexError, ValueError):
                raise Unsupported(f"line {number} of {path} has no {dtype} in column {max(index, 0) + 1}") from None
        return np.array(cells, dtype)

    keys, values = column(key_index, key_type), column(value_index, value_type)
    first: dict[Any, Any] = {}
    for key, value in zip(keys.tolist(), values.tolist(), strict=True):
        if first.setdefault(key, value) != value:
            name = key.decode(errors="replace") if isinstance(key, bytes) else key
            raise Unsupported(f"{path} gives the key {name!r:.80} two values")
    return keys, values


@op("LookupTableFind", "LookupTableFindV2")
def _find(g: EntryBuilder, table: Table, x: Tensor, default: Tensor) -> Tensor:
    if table.stored_keys.shape == (0,):
        return g.broadcast_to(default, x.shape + (table.values[0].shape[1:] if table.values else ()))
    (position,) = g.emit(FindKeys, x if x.dtype == STRING else g.cast(x, np.int64), table.index, *table.keys)
    if len(table.values) == 2:
        (found,) = g.emit(ReadStrings, g.maximum(position, 0), *table.values)
    elif table.values:
        found = g.take(table.values[0], g.maximum(position, 0))
    else:
        found = g.cast(position + table.first, default.dtype)
    return g.where(g.reshape(position >= 0, x.shape + (1,) * (found.ndim - x.ndim)), found, default)


@op("LookupTableSize", "LookupTableSizeV2")
def _size(g: EntryBuilder, table: Table) -> Tensor:
    return g.constant(len(set(as_array(table.stored_keys).tolist())), np.int64)
