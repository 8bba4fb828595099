"""The recipe `mixed`: 8 bits at both ends, Q4_K between, and ternary for the matrices that are closest to it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from woodstar.convert.recipes import Choice, count_layers, fitted, is_matrix, not_widened, stored_types
from woodstar.convert.rounding import naming_overflow, row_pieces
from woodstar.formats.blocks import BLOCK_TYPES
from woodstar.formats.checkpoint import Checkpoint, layer_of
from woodstar.formats.encoding import round_rows
from woodstar.progress import Bar

TERNARY = BLOCK_TYPES["tq2_0"]


@dataclass(frozen=True)
class Ternary:
    """At most `count` matrices become ternary, each with a cosine of at least `gate` to its original."""

    count: int = 8
    gate: float = 0.897


def mixed_types(
    checkpoint: Checkpoint,
    ternary: Ternary,
    each: Callable[[Callable[[str], float], list[str]], Iterable[float]] = map,
) -> dict[str, Choice]:
    """`each` may be a `map` that uses threads."""
    tensors = checkpoint.tensors
    choices, ends = stored_types(tensors), (None, 0, count_layers(tensors) - 1)
    matrices = [name for name, tensor in tensors.items() if is_matrix(name, tensor)]
    body = [name for name in matrices if layer_of(name) not in ends]
    candidates = [name for name in body if ternary.count and tensors[name].shape[-1] % TERNARY.block_values == 0]

    cosines = {}
    with Bar("Comparing with ternary", sum(tensors[name].nbytes for name in candidates)) as bar:
        for name, cosine in zip(candidates, each(lambda name: _cosine(checkpoint, name), candidates), strict=True):
            cosines[name] = cosine
            bar.advance(tensors[name].nbytes)
    passing = sorted((name for name in cosines if cosines[name] >= ternary.gate), key=lambda name: -cosines[name])

    for name in matrices:
        if name in passing[: ternary.count]:
            choice = Choice(TERNARY, f"ternary cosine {cosines[name]:.4f}")
        elif name in cosines:
            why = f"not among the best {ternary.count}" if name in passing else f"under {ternary.gate:g}"
            choice = fitted(tensors[name], "q4_k", f"ternary cosine {cosines[name]:.4f}, {why}")
        else:
            choice = fitted(tensors[name], *(("q4_k", "the body") if name in body else ("q8_0", "an end of the model")))
        choices[name] = not_widened(tensors[name], choice)
    return choices


def _cosine(checkpoint: Checkpoint, name: str) -> float:
    """Least-squares scales leave an error at right angles to the result, so its size alone gives the angle."""
    tensor, error, energy = checkpoint.tensors[name], 0.0, 0.0
    for piece in row_pieces(tensor):
        rows = tensor.read_rows(*piece)
        with naming_overflow(checkpoint.path, name, tensor.type, rows, TERNARY):
            rounded = round_rows(TERNARY, tensor.type, rows)
        error, energy = error + rounded.error, energy + rounded.energy
    return math.sqrt(max(0, 1 - error / energy)) if energy else 1.0
