"""What a ranking model takes and gives, as its caller sees it."""

from dataclasses import dataclass
from typing import Any, TypeAlias

DEFAULT_SIGNATURE = "serving_default"
MAX_MERGED_ROWS = 256

# How requests may be run as one. Each input has a role, and a count: 0 for rows, or a number for a sparse feature.
# "values" are joined, and have that count. "indices" have it too, and name rows. "offsets" are one for each row, and
# say where its items start. A "shape" is a sparse feature's rows and its longest list.
Merging: TypeAlias = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class TensorSpec:
    """`dtype` is a NumPy name, or "string". A size is a number, a name that is equal wherever it appears, or None.

    `default` is the whole value of an input that may be left out, as nested lists. An input of serialized tf.Examples
    has the `features` that the model reads from them, each with a first axis for the examples.
    """

    name: str
    dtype: str
    shape: tuple[int | str | None, ...]
    default: Any = None
    features: tuple["TensorSpec", ...] = ()

    def show_shape(self) -> str:
        return f"[{', '.join('?' if size is None else str(size) for size in self.shape)}]"


@dataclass(frozen=True)
class Bag:
    """A feature that has a list for each row, and the names of the inputs that carry it.

    `values` holds all rows' items. A sparse tensor adds `indices` [items, 2] and `shape` [2]. A ragged one adds
    `splits` [rows + 1], `offsets` [rows] or `lengths` [rows]. `weights` has a number for each item.
    """

    name: str
    values: str
    indices: str | None = None
    shape: str | None = None
    splits: str | None = None
    offsets: str | None = None
    lengths: str | None = None
    weights: str | None = None


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    bags: tuple[Bag, ...] = ()
    merging: Merging | None = None  # None unless its rows are proved independent
