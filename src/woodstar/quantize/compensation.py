"""Rounding that makes up for each column's error in the columns after it: the idea of GPTQ (Frantar et al., 2022).

For a row with errors e, the squared error of its output over the calibration inputs is e H e', where H is the inputs'
Gram matrix. Factor H as R D R', with R upper triangular and 1 on its diagonal. The error is then the sum over columns
k of D[k] (t[k] - q[k])², where q is the result and the target t[k] = w[k] + sum(e[j] R[j, k] for j < k) depends only
on earlier columns. So each column is rounded from its target, and D weighs the search for scales. That form is QuIP's
(Chee et al., 2023), and needs no inverse.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from woodstar.formats.blocks import BlockType, Bytes, Floats, dequantize
from woodstar.formats.encoding import Rounded, empty_blocks, round_rows
from woodstar.runtime import _native

Order = NDArray[np.intp]

_SPAN = _native.FEEDBACK_SPAN


@dataclass(frozen=True)
class Guide:
    """What is known of a matrix's inputs: nothing, each column's importance, or that and how they vary together.

    With `feedback`, which is R, all is in the `order` of rounding.
    """

    importance: Floats | None = None
    feedback: Floats | None = None
    order: Order | None = None

    @classmethod
    def weighing(cls, squares: Floats) -> "Guide":
        """From each input's mean square. A column that the text left silent may not be so on other text."""
        typical = np.median(squares[squares > 0]) if squares.any() else None
        return cls() if typical is None else cls(np.minimum(squares / typical + np.float32(0.01), np.float32(1e8)))

    @classmethod
    def compensating(cls, gram: Floats) -> "Guide":
        """`gram` must be positive definite."""
        order = _largest_first(gram.diagonal())
        backwards = order[::-1]  # which turns Cholesky's lower triangle into an upper one
        upper = np.linalg.cholesky(gram.take(backwards, 0).take(backwards, 1))[::-1, ::-1]
        diagonal = upper.diagonal()
        return cls(np.square(diagonal / np.median(diagonal)), upper / diagonal, order)

    def round(self, target: BlockType, source: BlockType, rows: Bytes) -> Rounded:
        """As `round_rows`."""
        if self.importance is None or self.feedback is None or self.order is None or target.block_values == 1:
            return round_rows(target, source, rows, self.importance)
        values = dequantize(source, rows).take(self.order, axis=1)
        places = (self.order % target.block_values).astype(np.uint8)
        rests, spans, sums = np.empty_like(values), [], np.zeros(2)
        for start in range(0, values.shape[1], _SPAN):
            span = np.s_[start : start + _SPAN]
            carried = rests[:, :start] @ self.feedback[:start, span]
            spans.append(empty_blocks(target, *carried.shape))
            found = _native.encode(
                target.name,
                np.ascontiguousarray(values[:, span]).view(np.uint8),
                "f32",
                spans[-1],
                importance=self.importance[span],
                feedback=np.ascontiguousarray(self.feedback[span, span]),
                places=places[span],
                carried=carried,
            )
            if found is None:
                raise OverflowError
            rests[:, span] = carried
            sums += found
        blocks = np.concatenate(spans, axis=1).reshape(len(rows), -1, target.block_bytes)
        return Rounded(
            blocks.take(np.argsort(self.order[:: target.block_values]), axis=1).reshape(len(rows), -1), *sums
        )


def _largest_first(squares: Floats) -> Order:
    """Large inputs go first, while many columns are left to make up for them.

    Runs of 16, 32 and 256 columns stay together, so a group's scale can be fitted to its targets as its turn comes.
    """
    order = np.arange(len(squares))
    sizes = [1, 16, 32, *[256] * (len(order) % 256 == 0), len(order)]
    for part, whole in pairwise(sizes):
        parts = order.reshape(-1, whole // part, part)
        ranks = np.argsort(-squares[parts].sum(axis=2), axis=1, kind="stable")
        order = np.take_along_axis(parts, ranks[..., None], axis=1).ravel()
    return order
