"""Users' patterns: what matches, what wins, and what is refused."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from tests.compiler.running import assert_agree, load
from tests.compiler.test_general_kernels import entry_of
from woodstar import Pattern, WoodstarError
from woodstar.compiler import compile_entries
from woodstar.compiler.explanation import Explanation
from woodstar.compiler.ir.evaluator import evaluate
from woodstar.runtime import _native

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((3, 20, 8), np.float32) / 4


def all_pairs(g, x):
    return g.sum(x[:, :, None] * x[:, None], (1, 2))


def square_of_sum(g, x):
    return g.sum(x, 1) * g.sum(x, 1)


PAIRS = Pattern(all_pairs, replace=square_of_sum, inputs=[("float32", [None, 3, 4])])


def explained(function, *patterns, weights=None):
    """What --explain says, once the result is known to be the graph's own."""
    entry, explanation = entry_of(function, x=(np.float32, None, 20, 8)), Explanation()
    compiled = compile_entries([entry.clone()], patterns=patterns, explanation=explanation)
    found = _native.Context(_native.Program(*load(entry, weights, patterns=patterns)), 1).call("main", [X])
    assert_agree(found, evaluate(entry, [X], (weights or {}).get))
    return explanation.text(compiled.entries, compiled.plan)


def test_each_match_is_replaced_whatever_its_sizes_and_gets_a_generated_kernel():
    text = explained(lambda g, x: [all_pairs(g, x), all_pairs(g, g.reshape(g.tanh(x), [-1, 10, 16]))], PAIRS)
    assert text.count("pattern all_pairs: an estimated") == 2
    assert "sum,mul, for 2 calls" in text


def test_operands_that_commute_may_be_swapped_and_axes_counted_from_the_end():
    assert "pattern all_pairs: an" in explained(lambda g, x: g.sum(x[:, None] * x[:, :, None], (-3, -2)), PAIRS)


@pytest.mark.parametrize(
    ("function", "pattern", "reason"),
    [
        (lambda g, x: g.max(x[:, :, None] * x[:, None], (1, 2)), PAIRS, "its shapes, axes or constants differ"),
        (lambda g, x: g.sum(x[:, :, None] * x[:, None], (2, 3)), PAIRS, "its shapes, axes or constants differ"),
        (lambda g, x: g.sum(x[:, :, None] * (-x)[:, None], (1, 2)), PAIRS, "Nothing in main has the ops"),
        (lambda g, x: [all_pairs(g, x), x[:, :, None] * x[:, None]], PAIRS, "a value inside it has other users"),
        (all_pairs, replace(PAIRS, when=lambda x: x.shape[1] > 20), "its condition does not hold"),
        (square_of_sum, Pattern(square_of_sum, replace=all_pairs, inputs=PAIRS.inputs), "as long as the built-in way"),
    ],
)
def test_a_near_miss_is_explained(function, pattern, reason):
    text = explained(function, pattern)
    assert reason in text
    assert "of the time" not in text


def test_a_constant_must_be_equal_unless_it_is_an_input():
    def bounded(g, x, limit=1e6):
        return g.minimum(g.minimum(x, limit), limit * 1.0)

    fixed = Pattern(bounded, replace=lambda g, x: g.minimum(x, 1e6), inputs=[("float32", [2, 2, 2])])
    assert "constants differ" in explained(lambda g, x: bounded(g, x, 1e7), fixed)
    free = Pattern(
        lambda g, x, limit: g.minimum(g.minimum(x, limit), limit),
        replace=lambda g, x, limit: g.minimum(x, limit),
        inputs=[("float32", [2, 2, 2]), ("float32", [])],
        when=lambda x, limit: limit.value > 0,
    )
    assert "of the time" in explained(lambda g, x: bounded(g, x, 0.1), free)
    assert "does not hold" in explained(lambda g, x: bounded(g, x, -0.1), free)


def test_the_cheapest_of_several_wins_and_its_work_on_weights_is_done_once():
    weights = {
        name: RANDOM.standard_normal(shape, np.float32) / 9 for name, shape in {"a": (8, 90), "b": (90, 8)}.items()
    }
    inputs = [("float32", [None, 2, 3]), ("float32", [3, 4]), ("float32", [4, 5])]

    def same(g, x, a, b):
        return x @ a @ b

    def joined(g, x, a, b):
        return x @ a @ b

    patterns = (
        Pattern(same, replace=same, inputs=inputs),
        Pattern(joined, replace=lambda g, x, a, b: x @ (a @ b), inputs=inputs),
    )
    text = explained(
        lambda g, x: same(g, x, *(g.weight(name, np.float32, w.shape) for name, w in weights.items())),
        *patterns,
        weights=weights,
    )
    assert "pattern joined: an" in text
    assert "main: 1 product" in text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"replace": lambda g, x: g.sum(x * x, 1)}, "all_pairs is wrong: on random inputs, `replace` gives"),
        ({"replace": lambda g, x: square_of_sum(g, x) * 1.001}, "all_pairs is wrong"),
        (
            {"replace": lambda g, x: square_of_sum(g, x)[:1]},
            r"gives float64\[1, 8\] where `find` gives float64\[3, 8\]",
        ),
        ({"replace": lambda g, x: 1 / 0}, "`replace` of the pattern all_pairs raised ZeroDivisionError"),
        ({"replace": lambda g, x: 3}, "returned 3, which is not a tensor"),
        ({"replace": lambda g, x: g.compress(x, x[:, 0, 0] > 0)}, "a size that data decides"),
        ({"when": lambda: True}, "`when` of the pattern all_pairs raised TypeError"),
        ({"inputs": ["float32"]}, "must list dtypes and shapes"),
        ({"find": lambda g, x: x}, "must compute something from each of its inputs"),
    ],
)
def test_a_faulty_pattern_is_refused(change, message):
    with pytest.raises(WoodstarError, match=message):
        explained(all_pairs, replace(PAIRS, **change))


def compile_with(find, replacement, dtype, **options):
    pattern = Pattern(find, replace=replacement, inputs=[(dtype, [None, 32])], **options)
    compile_entries([entry_of(find, x=(np.dtype(dtype).type, None, 32))], patterns=[pattern])


@pytest.mark.parametrize(
    ("find", "dtype"),
    [
        (lambda g, x: x % 1000, "int64"),
        (lambda g, x: g.maximum(x, 0), "int64"),
        (lambda g, x: g.minimum(x, 50.0), "float32"),
    ],
)
def test_a_pattern_that_is_right_only_for_small_numbers_is_refused(find, dtype):
    with pytest.raises(WoodstarError, match="is wrong"):
        compile_with(find, lambda g, x: x, dtype)


def test_a_pattern_with_roots_is_checked_on_positive_numbers():
    def roots(g, x):
        return g.sum(g.sqrt(x) * 3.0, 1)

    compile_with(roots, lambda g, x: g.sum(g.sqrt(x), 1) * 3.0, "float32")
    with pytest.raises(WoodstarError, match="is wrong"):
        compile_with(roots, lambda g, x: g.sum(g.sqrt(x), 1) * 2.0, "float32")
    with pytest.raises(WoodstarError, match="`when` of the pattern roots raised ValueError"):
        compile_with(roots, roots, "float32", when=lambda x: np.ones(2))


def test_a_pattern_over_a_large_table_is_checked_in_a_part_of_its_memory():
    def doubled(g, table, ids):
        return g.take(table, ids) + g.take(table, ids)

    def compile_as(replacement):
        pattern = Pattern(doubled, replace=replacement, inputs=[("float32", [9, 4]), ("int64", [None])])
        entry = entry_of(lambda g, x: doubled(g, g.weight("t", np.float32, (100_000, 256)), x), x=(np.int64, None))
        compile_entries([entry], patterns=[pattern])

    tracemalloc.start()
    try:
        compile_as(lambda g, table, ids: g.take(table, ids) * 2)
        assert tracemalloc.get_traced_memory()[1] < 100_000 * 256 * 4 / 10
    finally:
        tracemalloc.stop()
    with pytest.raises(WoodstarError, match="is wrong"):
        compile_as(lambda g, table, ids: g.take(table, ids // 2 * 2) * 2)
