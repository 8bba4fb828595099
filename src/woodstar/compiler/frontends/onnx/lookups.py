"""The ops of the domain ai.onnx.ml that look values up in a list. tf2onnx makes hash tables into these."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.compiler.builder import STRING, EntryBuilder, Tensor
from woodstar.compiler.frontends.onnx.table import op
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.compiler.ir.tables import FindKeys, IndexKeys, ReadStrings, pack_strings
from woodstar.compiler.ir.types import as_bytes

Array = NDArray[Any]


def _column(strings: Sequence[str], integers: Sequence[int], floats: Sequence[float] = ()) -> Array:
    """The one list that a node has, of those that it may have."""
    if strings:
        return as_bytes(np.array(strings, STRING))
    return np.array(floats, np.float32) if floats else np.array(integers, np.int64)


def _as_key(g: EntryBuilder, x: Tensor) -> Tensor:
    """A float is looked up by its bits, once all NaNs are alike, and both zeros."""
    if x.dtype.kind != "f":
        return g.cast(x, np.int64)
    x = g.cast(x, np.float64)
    return g.where(g.isnan(x), -1, g.where(g.equal(x, 0), 0, g.bitcast(x, np.int64)))


def _positions(g: EntryBuilder, x: Tensor, keys: Array) -> Tensor:
    """Where each element is among the keys, or -1."""
    if not keys.size or keys.dtype.kind != x.dtype.kind:
        raise Unsupported("it has no keys of its input's type")
    if x.dtype == STRING:
        listed = [g.constant(part) for part in pack_strings(keys.tolist())]
    else:
        x, listed = _as_key(g, x), [_as_key(g, g.constant(keys))]
    return g.emit(FindKeys, x, *g.emit(IndexKeys, *listed), *listed)[0]


def _look_up(g: EntryBuilder, x: Tensor, keys: Array, values: Array, default: Any) -> Tensor:
    if keys.shape != values.shape or keys.ndim != 1:
        raise Unsupported(f"it has {keys.size:,} keys and {values.size:,} values")
    rows = _positions(g, x, keys) + 1
    values = np.concatenate([np.array(default, values.dtype).reshape(1), values])
    if values.dtype == STRING:
        return g.emit(ReadStrings, rows, *pack_strings(as_bytes(values).tolist()))[0]
    return g.take(values, rows)


@op("ai.onnx.ml.LabelEncoder")
def encode_labels(
    g: EntryBuilder,
    x: Tensor,
    *,
    keys_strings: Sequence[str] = (),
    keys_int64s: Sequence[int] = (),
    keys_floats: Sequence[float] = (),
    keys_tensor: Array | None = None,
    values_strings: Sequence[str] = (),
    values_int64s: Sequence[int] = (),
    values_floats: Sequence[float] = (),
    values_tensor: Array | None = None,
    default_string: str = "_Unused",
    default_int64: int = -1,
    default_float: float = -0.0,
    default_tensor: Array | None = None,
) -> Tensor:
    keys = _column(keys_strings, keys_int64s, keys_floats) if keys_tensor is None else keys_tensor
    values = _column(values_strings, values_int64s, values_floats) if values_tensor is None else values_tensor
    default = {"O": default_string, "f": default_float}.get(values.dtype.kind, default_int64)
    return _look_up(g, x, keys, values, default if default_tensor is None else default_tensor)


@op("ai.onnx.ml.CategoryMapper")
def map_categories(
    g: EntryBuilder,
    x: Tensor,
    *,
    cats_strings: Sequence[str],
    cats_int64s: Sequence[int],
    default_string: str = "_Unused",
    default_int64: int = -1,
) -> Tensor:
    strings, integers = _column(cats_strings, ()), _column((), cats_int64s)
    if x.dtype == STRING:
        return _look_up(g, x, strings, integers, default_int64)
    return _look_up(g, x, integers, strings, default_string)


@op("ai.onnx.ml.OneHotEncoder")
def encode_one_hot(
    g: EntryBuilder, x: Tensor, *, cats_strings: Sequence[str] = (), cats_int64s: Sequence[int] = (), zeros: int = 1
) -> Tensor:
    keys = _column(cats_strings, cats_int64s)
    positions = _positions(g, x if x.dtype == STRING else g.cast(x, np.int64), keys)
    if not zeros:
        g.check(positions >= 0, "A value is not among the categories that the model knows.")
    return g.cast(g.one_hot(positions, keys.size), np.float32)
