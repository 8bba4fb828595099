"""Chooses the types with the least predicted divergence that fit in some bytes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from woodstar.convert.recipes import Choice
from woodstar.formats.blocks import BLOCK_TYPES, BlockType
from woodstar.formats.checkpoint import Tensor
from woodstar.formats.gguf_writer import ALIGNMENT, padded
from woodstar.store.sizes import show_size

_STEPS = 1 << 16  # in which the bytes are counted


def bytes_as(tensor: Tensor, block_type: BlockType) -> int:
    return padded(replace(tensor, type=block_type).nbytes)


def best_types(tensors: Mapping[str, Tensor], costs: Mapping[str, Mapping[str, float]], room: int) -> dict[str, Choice]:
    """A knapsack, solved by dynamic programming. `room` is at least what the tensors' smallest types take."""
    sizes = {name: {x: bytes_as(tensors[name], BLOCK_TYPES[x]) for x in each} for name, each in costs.items()}
    spare = min(room, sum(max(x.values()) for x in sizes.values())) - sum(min(x.values()) for x in sizes.values())
    unit = max(ALIGNMENT, -(-spare // _STEPS))
    # Sizes round up, so the result fits; and where everything fits, rounding must not say otherwise.
    steps = {name: [-((min(x.values()) - size) // unit) for size in x.values()] for name, x in sizes.items()}
    everything = room >= sum(max(x.values()) for x in sizes.values())
    left = sum(map(max, steps.values())) if everything else spare // unit

    least = np.zeros(left + 1)  # the least divergence of the tensors so far, within each number of steps
    picks = {}
    for name, each in costs.items():
        totals = np.full((len(each), left + 1), np.inf)
        for total, cost, step in zip(totals, each.values(), steps[name], strict=True):
            total[step:] = least[: max(0, left + 1 - step)] + cost
        least, picks[name] = totals.min(axis=0), totals.argmin(axis=0).astype(np.uint8)

    choices = {}
    for name in reversed(picks):
        pick = picks[name][left]
        left -= steps[name][pick]
        chosen = list(costs[name])[pick]
        choices[name] = Choice(BLOCK_TYPES[chosen], _reason(chosen, costs[name], sizes[name]))
    return choices


def _reason(chosen: str, costs: Mapping[str, float], sizes: Mapping[str, int]) -> str:
    """Its cost, and the best offer on each side, which the other tensors outbid."""

    def price(other: str) -> float:
        return (costs[other] - costs[chosen]) / abs(sizes[other] - sizes[chosen])

    parts = [f"KL {costs[chosen]:.2g}"]
    if smaller := [x for x in costs if sizes[x] < sizes[chosen]]:
        other = min(smaller, key=price)
        parts.append(f"{other} saves {show_size(sizes[chosen] - sizes[other])} for {costs[other]:.2g}")
    if larger := [x for x in costs if sizes[x] > sizes[chosen]]:
        other = min(larger, key=price)
        parts.append(f"{other} adds {show_size(sizes[other] - sizes[chosen])} for {costs[other]:.2g}")
    return "; ".join(parts)
