"""The builder against NumPy, through the evaluator and through the executor."""

from functools import cache

import numpy as np
import pytest

from tests.compiler.builder_cases import CASES
from tests.compiler.running import at_guard_pages, load
from woodstar.compiler import RANKING_PASS_NAMES
from woodstar.compiler.builder import EntryBuilder
from woodstar.compiler.ir.evaluator import evaluate


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def build(case, given_as):
    """The entry, and its inputs."""
    b = EntryBuilder("main")
    if given_as == "constants":
        tensors, arrays = map(b.constant, case.arrays), []
    else:
        fixed, arrays = given_as == "fixed" or case.fixed_shapes, case.arrays
        tensors = [b.input(f"x{i}", x.dtype, x.shape if fixed else [None] * x.ndim) for i, x in enumerate(arrays)]
    return b.finish({f"y{i}": y for i, y in enumerate(listed(case.build(b, *tensors)))}), list(arrays)


def check(case, results):
    with np.errstate(all="ignore"):
        expected = listed(case.answer(*case.arrays) if case.answer else case.build(np, *case.arrays))
    for found, wanted in zip(results, expected, strict=True):
        if wanted.dtype.kind == "f":
            tolerance = 30 * np.finfo(wanted.dtype).eps
            np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_a_call_means_what_numpy_says(name):
    for given_as in "constants", "fixed", "symbolic":
        check(CASES[name], evaluate(*build(CASES[name], given_as), None))


@cache
def plans(name):
    """With fixed sizes and no pass, and with symbols and all passes."""
    plain, arrays = build(CASES[name], "fixed")
    return [load(plain, disabled=RANKING_PASS_NAMES), load(build(CASES[name], "symbolic")[0])], arrays


@pytest.mark.parametrize("name", CASES)
def test_the_executor_agrees(runner, name):
    compiled, arrays = plans(name)
    for plan, weights in compiled:
        check(CASES[name], runner.outputs(plan, weights, at_guard_pages(arrays), 2))
