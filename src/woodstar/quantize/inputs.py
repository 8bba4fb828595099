"""The inputs that calibration saw at a site, and the guide for rounding that follows from them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from woodstar.formats.blocks import Floats
from woodstar.quantize.compensation import Guide
from woodstar.quantize.layers import Indices
from woodstar.quantize.workers import Each

Seen = tuple[Floats, Indices | None]  # a batch's rows, and for a stack the matrices that each row goes to

# A Gram matrix from few tokens shows correlations that are chance, and other kinds of text have others. So it is
# blended with its own diagonal, the more the fewer tokens each column had, and no column counts as silent. On one
# of granite's layers, a tenth of these values did no better on the same kind of text, and up to 35% worse on another.
_OWN_DIAGONAL, _PER_COLUMN, _FLOOR = 0.25, 1.2, 0.25
_POOLED_TOKENS = 0.5  # for each column: how many tokens' worth of all the layer's inputs an expert's own are joined by
# A text's first token may be thousands of times larger than the rest, and the next norm takes that away again.
_MOST_ENERGY = 100  # times the median token's
_GRAM_ROWS = 256


class Inputs:
    """`extra` batches come from soft routing, and only fill up the experts that have fewer than `enough` tokens."""

    def __init__(self, seen: Sequence[Seen], experts: int, each: Each) -> None:
        self._seen, self._each = list(seen), each
        self.extra: list[Seen] = []
        self.columns = seen[0][0].shape[-1]
        self.counts = _count(seen, experts)
        self.enough = max(1, min(self.columns, int(self.counts.mean()) // 2))
        self._pooled: Floats | None = None
        if seen[0][1] is not None and seen[0][0].ndim == 2:  # the experts share their input
            rows = np.concatenate([x for x, _ in seen])
            self._pooled = _gram(rows, each) * np.float32(_POOLED_TOKENS * self.columns / len(rows))

    def unreached(self) -> list[int]:
        return np.flatnonzero(_count(self._seen + self.extra, len(self.counts)) == 0).tolist()

    def guide(self, expert: int) -> Guide:
        """Plain rounding, if it got nothing. A plain matrix's uses all threads, and an expert's only its caller's."""
        if self._seen[0][1] is None:
            rows = np.concatenate([x.reshape(-1, self.columns) for x, _ in self._seen])
            return _guide(_gram(rows, self._each), len(rows))
        wanted = max(self.counts[expert], self.enough)
        batches = self._seen + self.extra if self.counts[expert] < wanted else self._seen
        rows = np.concatenate([_rows_of(expert, *batch) for batch in batches])[:wanted]
        if not len(rows):
            return Guide()
        if self._pooled is None:
            return _guide(_gram(rows, map), len(rows))
        return _guide(_gram(rows, map) + self._pooled, len(rows) + 2 * _POOLED_TOKENS * self.columns)


def _count(batches: Sequence[Seen], experts: int) -> NDArray[np.intp]:
    """The rows that each matrix got."""
    counts = np.zeros(experts, np.intp)
    for x, chosen in batches:
        counts += len(x) if chosen is None else np.bincount(chosen.ravel(), minlength=experts)
    return counts


def _rows_of(expert: int, x: Floats, chosen: Indices | None) -> Floats:
    assert chosen is not None
    tokens, ranks = np.nonzero(chosen == expert)
    rows: Floats = x[tokens] if x.ndim == 2 else x[tokens, ranks]
    return rows


def _gram(rows: Floats, each: Each) -> Floats:
    """It scales down the largest of `rows` in place."""
    energies = np.einsum("ij,ij->i", rows, rows)
    most = _MOST_ENERGY * np.median(energies)
    if most > 0 and (large := np.flatnonzero(energies > most)).size:
        rows[large] *= np.sqrt(most / energies[large])[:, None]
    if each is map:
        return rows.T @ rows
    gram = np.empty((rows.shape[1],) * 2, np.float32)

    def fill(start: int) -> None:
        stop = start + _GRAM_ROWS
        gram[start:stop, :stop] = strip = rows[:, start:stop].T @ rows[:, :stop]
        gram[:start, start:stop] = strip[:, :start].T

    list(each(fill, reversed(range(0, len(gram), _GRAM_ROWS))))  # the widest first
    return gram


def _guide(gram: Floats, tokens: float) -> Guide:
    diagonal = gram.diagonal()
    if not diagonal.any():
        return Guide()
    typical = np.median(diagonal[diagonal > 0])
    np.fill_diagonal(gram, diagonal * (1 + _OWN_DIAGONAL + _PER_COLUMN * len(gram) / tokens) + _FLOOR * typical)
    return Guide.compensating(gram)
