"""Partitioning: which calls run side by side, and that this changes no result and no message."""

import numpy as np
import pytest

from tests.compiler.running import assert_same_bits, at_guard_pages, load, prepare
from tests.compiler.test_general_kernels import entry_of, whole
from woodstar.compiler.builder import STRING
from woodstar.compiler.ir.numerals import FormatNumbers
from woodstar.errors import WoodstarError
from woodstar.runtime import _native
from woodstar.runtime.plan import Clusters

RANDOM = np.random.default_rng(0)
FIRST, *LAYERS = RANDOM.standard_normal((9, 96, 96), np.float32) / 9


def experts(g, x):
    shared = g.relu(x @ FIRST)
    return g.concat([g.softmax(g.relu(shared @ a) @ b) for a, b in zip(LAYERS[::2], LAYERS[1::2], strict=True)], 1)


EXPERTS = entry_of(experts, x=(np.float32, None, 96))


def kernels(entry):
    (lowered,) = prepare(entry, disabled=["generate-kernels"])[0].entries
    stages = (stage.tasks if isinstance(stage, Clusters) else stage for stage in lowered.stages)
    return [[" ".join(call.kernel for call in task) for task in stage] for stage in stages]


def test_a_cluster_ends_where_work_forks_or_joins():
    assert kernels(EXPERTS) == [["product"], ["product product softmax"] * 4, ["concat"]]


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_clusters_change_no_bit(runner, threads):
    plans = load(EXPERTS), load(EXPERTS, disabled=["partition"])
    for rows in 0, 1, 100:
        arrays = at_guard_pages([whole(rows, 96)])
        assert_same_bits(*(runner.outputs(*plan, arrays, threads) for plan in plans))


def test_the_first_failure_is_reported_whichever_thread_meets_its_own_first():
    def lookups(g, a, b):
        return [g.take(LAYERS[0], a) @ FIRST, g.take(LAYERS[1], b) @ FIRST]

    entry = entry_of(lookups, a=(np.int64, None), b=(np.int64, None))
    assert kernels(entry) == [["take product"] * 2]
    context, late, early = _native.Context(_native.Program(*load(entry)), 2), np.zeros(4000, int), np.zeros(4000, int)
    late[-1], early[0] = 100, 200
    for _ in range(20):
        with pytest.raises(WoodstarError, match=r"The id 100 .* the input 'a'"):
            context.call("main", [late, early])


def test_what_relies_on_a_check_comes_after_it():
    def checked(g, ids, x):
        g.check(g.sum(g.unique(ids)[0]) + ids < 96, "Too large.")
        return [g.take(FIRST, ids), g.concat([g.compress(x, x > 0)[:, None], x[:, None]], 1)]

    context = _native.Context(_native.Program(*load(entry_of(checked, ids=(np.int64, None), x=(np.float32, None)))), 2)
    with pytest.raises(WoodstarError, match="Too large"):
        context.call("main", [np.int64([96]), np.float32([1, 2])])
    with pytest.raises(WoodstarError, match="must be equal, but are 2 and 1"):
        context.call("main", [np.int64([0]), np.float32([1, -2])])


def test_calls_that_make_strings_run_alone():
    def spelled(g, a, b, _):
        return [g.emit(FormatNumbers, x, style="d")[0] for x in (a, b)]

    entry = entry_of(spelled, a=(np.int64, None), b=(np.int64, None), unused=(STRING, None))
    assert kernels(entry) == [["format_numbers"], ["format_numbers"]]
