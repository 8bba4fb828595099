from itertools import product

import numpy as np
import pytest

from woodstar.formats.blocks import BLOCK_TYPES
from woodstar.formats.checkpoint import Tensor
from woodstar.quantize.divergence import probe_divergence
from woodstar.quantize.sizing import best_types, bytes_as

TYPES = ("q2_k", "iq4_xs", "q4_0", "q4_k", "q8_0")


def test_a_probe_ignores_the_first_tokens_of_each_chunk():
    base, chunks = np.zeros((32, 2), np.float32), np.zeros((2, 16), np.int32)
    other = np.tile(np.log([1, 3], dtype=np.float32), (32, 1))
    other[[0, 1, 16, 17], 1] = 50
    assert probe_divergence(base, other, chunks) == pytest.approx(np.log(4 / 3) / 2)


@pytest.mark.parametrize("seed", range(12))
def test_no_other_choice_that_fits_is_better(seed):
    rng = np.random.default_rng(seed)
    tensors = {name: Tensor((int(rng.integers(1, 200)), 256), BLOCK_TYPES["f16"], None) for name in "abcd"}
    costs = {name: dict(zip(TYPES, np.sort(rng.lognormal(0, 2, 5))[::-1], strict=True)) for name in tensors}

    def totals(types):
        chosen = dict(zip(tensors, types, strict=True))
        size = sum(bytes_as(tensors[name], BLOCK_TYPES[x]) for name, x in chosen.items())
        return size, sum(costs[name][x] for name, x in chosen.items())

    every = [totals(types) for types in product(TYPES, repeat=4)]
    smallest, largest = min(every)[0], max(every)[0]
    for room in smallest, int(rng.integers(smallest, largest)), largest, 10 * largest:
        choices = best_types(tensors, costs, room)
        size, cost = totals([choices[name].type.name for name in tensors])
        assert size <= room
        assert cost == pytest.approx(min(cost for size, cost in every if size <= room))
