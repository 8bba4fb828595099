"""Random general graphs through the evaluator and the executor, with passes on and off."""

import contextlib
import os

import numpy as np
import pytest

from tests.compiler.random_entries import random_entry, request
from tests.compiler.running import assert_agree, at_guard_pages, load
from woodstar.compiler import RANKING_PASS_NAMES, compile_entries
from woodstar.compiler.ir.core import entries
from woodstar.compiler.ir.dialect import parse
from woodstar.compiler.ir.evaluator import evaluate
from woodstar.errors import WoodstarError
from woodstar.runtime import _native

SEEDS = range(*map(int, os.environ.get("WOODSTAR_SEEDS", "40").split(":")))
SIZES = [(5, 3, 7), (1, 1, 1), (0, 2, 0), (19, 2, 3), (2, 0, 4), (5, 3, 7)]
LEVELS = _native.kernel_levels()


@pytest.mark.parametrize("seed", SEEDS)
def test_one_plan_agrees_with_the_evaluator_at_every_size(seed):
    (entry, weights), random = random_entry(seed), np.random.default_rng(seed)
    some = list(random.choice(RANKING_PASS_NAMES, 4, replace=False))
    plain, *optimized = (
        _native.Context(_native.Program(*load(entry, weights, disabled), LEVELS[seed % len(LEVELS)]), 1 + seed % 2)
        for disabled in (RANKING_PASS_NAMES, (), some)
    )
    for sizes in SIZES:
        arrays = request(random, *sizes)
        try:
            expected = evaluate(entry, arrays, weights.__getitem__)
        except WoodstarError:
            with pytest.raises(WoodstarError, match=r"^(?!The plan)"):
                plain.call("main", arrays)
            # A pass may have removed the op that fails.
            for context in optimized:
                try:
                    context.call("main", arrays)
                except WoodstarError as error:
                    assert not str(error).startswith("The plan")
            continue
        for context in plain, *optimized:
            assert_agree(context.call("main", at_guard_pages(arrays)), expected)


def test_most_random_requests_succeed():
    """Or the test above would show little."""
    succeeded = 0
    for seed in range(20):
        entry, weights = random_entry(seed)
        with contextlib.suppress(WoodstarError):
            succeeded += bool(evaluate(entry, request(np.random.default_rng(0), *SIZES[0]), weights.__getitem__))
    assert succeeded >= 14


@pytest.mark.parametrize("seed", range(0, 40, 5))
def test_the_ir_after_the_passes_prints_parses_and_means_the_same(seed):
    (entry, weights), arrays = random_entry(seed), request(np.random.default_rng(seed), *SIZES[0])
    text = compile_entries([entry.clone()], disabled_passes=["prepare-weights"]).ir()
    (parsed,) = entries(parse(text))
    assert str(parsed) == text
    with contextlib.suppress(WoodstarError):
        expected = evaluate(entry, arrays, weights.__getitem__)
        assert_agree(evaluate(parsed, arrays, weights.__getitem__), expected)
