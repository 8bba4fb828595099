"""Joining, cutting and converting strings."""

from typing import Any

import numpy as np

from woodstar.compiler.builder import STRING, Builder, EntryBuilder, Tensor
from woodstar.compiler.frontends.onnx.table import op
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.compiler.ir.numerals import FormatNumbers, ParseNumbers
from woodstar.compiler.ir.strings import JoinStrings, SplitStrings
from woodstar.compiler.ir.types import ELEMENTS


def convert(g: EntryBuilder, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """A cast, which may be to or from decimal text."""
    if (x.dtype == STRING) == (dtype == STRING):
        return g.cast(x, dtype)
    if x.dtype == STRING and dtype.kind in "fiu":
        wide = dtype if dtype.kind == "f" else np.dtype(f"{dtype.kind}8")
        return g.cast(g.emit(ParseNumbers, x, element=ELEMENTS[wide])[0], dtype)
    if x.dtype.kind in "iu":
        return g.emit(FormatNumbers, g.cast(x, f"{x.dtype.kind}8"), style="d")[0]
    raise Unsupported("only integers can become strings, and strings only numbers")


def _as_vector(g: Builder, text: str) -> Tensor:
    return g.constant(np.frombuffer(text.encode(), np.uint8))


@op("StringConcat")
def concatenate(g: EntryBuilder, x: Tensor, y: Tensor) -> Tensor:
    shape = g.broadcast_shapes(x.shape, y.shape)
    x, y = g.broadcast_to(x, shape), g.broadcast_to(y, shape)
    pairs = g.reshape(g.stack([x, y], -1), (2 * x.size,))
    return g.reshape(g.emit(JoinStrings, pairs, g.full((x.size,), 2), _as_vector(g, ""))[0], shape)


@op("StringSplit")
def split(g: EntryBuilder, x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> list[Tensor]:
    at = "separator" if delimiter else "whitespace"
    flat = g.reshape(x, (x.size,))
    places, outline, pieces = g.emit(SplitStrings, flat, _as_vector(g, delimiter), fresh=2, at=at, most=maxsplit)
    padded = g.scatter_nd(g.zeros(outline.shape[:2], STRING), places, pieces)
    # Between white space there are no empty pieces, not even after the last cut that is allowed.
    counted = g.full(pieces.shape, 1) if delimiter else g.cast(g.not_equal(pieces, b""), np.int64)
    counts = g.segment(counted, places[:, 0], x.size)
    padded = g.narrow(padded, 1, 0, g.maximum(g.max(counts), 0))
    return [g.reshape(padded, (*x.shape, padded.shape[1])), g.reshape(counts, x.shape)]
