"""The general kernels at the edges of their tiles and blocks, and the executor's side of a request."""

import contextlib
import resource
import signal
import struct

import numpy as np
import pytest

from tests.compiler import bag_graphs, random_entries
from tests.compiler.running import assert_agree, at_guard_pages, execute, load
from woodstar.compiler import RANKING_PASS_NAMES
from woodstar.compiler.builder import STRING, EntryBuilder
from woodstar.errors import WoodstarError
from woodstar.runtime import _native


def entry_of(function, **inputs):
    """An input is a dtype and then its sizes."""
    g = EntryBuilder("main")
    results = function(g, *(g.input(name, dtype, shape) for name, (dtype, *shape) in inputs.items()))
    return g.finish({f"y{i}": y for i, y in enumerate(results if isinstance(results, list) else [results])})


def context_of(function, threads=1, **inputs):
    return _native.Context(_native.Program(*load(entry_of(function, **inputs))), threads)


def whole(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize(("depth", "columns"), [(0, 5), (1, 1), (37, 1), (5, 7), (16, 32), (9, 49), (300, 300)])
def test_a_product_with_a_weight(runner, depth, columns):
    weights = {"w": whole(depth, columns), "b": whole(columns)}

    def layer(g, x):
        return g.relu(x @ g.weight("w", np.float32, (depth, columns)) + g.weight("b", np.float32, (columns,)))

    plan = load(entry_of(layer, x=(np.float32, None, depth)), weights)
    for rows in 0, 1, 2, 3, 7, 15, 33, 270:
        (found,) = runner.outputs(*plan, at_guard_pages([x := whole(rows, depth)]), 2)
        np.testing.assert_array_equal(found, np.maximum(x @ weights["w"] + weights["b"], 0), strict=True)


def test_products_of_stacks(runner):
    def products(g, a, b, turned):
        return [a @ b, a @ g.transpose(turned, [0, 2, 1])]

    shapes = {"a": (np.float32, "s", "m", "k"), "b": (np.float32, "s", "k", "n"), "turned": (np.float32, "s", "n", "k")}
    plan = load(entry_of(products, **shapes))
    for s, m, k, n in (1, 40, 3, 33), (3, 1, 50, 48), (90, 27, 32, 27), (2, 5, 17, 1), (2, 1, 4, 160), (0, 1, 1, 1):
        a, b = whole(s, m, k), whole(s, k, n)
        for found in runner.outputs(*plan, at_guard_pages([a, b, b.swapaxes(1, 2)]), 3):
            np.testing.assert_array_equal(found, a @ b, strict=True)


def test_a_rows_scores_do_not_depend_on_its_batch():
    random = np.random.default_rng(0)
    w, x = (random.standard_normal(shape, np.float32) for shape in ((70, 200), (45, 70)))
    context = context_of(lambda g, x: g.tanh(x @ w) @ w[0][:, None], 2, x=(np.float32, None, 70))
    alone = [context.call("main", [row[None]])[0] for row in x]
    np.testing.assert_array_equal(np.concatenate(alone), context.call("main", [x])[0])


def test_activations_keep_their_precision_over_the_whole_range(runner):
    sizes = np.concatenate([np.geomspace(1e-30, 86, 3000), np.linspace(0.2, 0.6, 500), [0, 1e9, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes, [88.5, 88.72, 88.73]]).astype(np.float32)
    plan = load(entry_of(lambda g, x: [g.exp(x), g.tanh(x), g.sigmoid(x)], x=(np.float32, None)))
    with np.errstate(over="ignore"):
        wide = x.astype(np.float64)
        expected = np.float32([np.exp(wide), np.tanh(wide), 1 / (1 + np.exp(-wide))])
    np.testing.assert_allclose(runner.outputs(*plan, at_guard_pages([x]), 2), expected, rtol=1e-6, atol=0)


def test_large_tensors_are_shared_out_between_threads(runner):
    def moves(g, x, ids):
        joined = g.concat([g.take(x, ids, 1), x[::-1, ::2]], 1)
        return [g.transpose(x, [2, 0, 1]), joined, x * x[:, :1] - x[0, :, :1], g.sum(x, 1), g.max(x, 2), g.argmax(x, 1)]

    x, ids = whole(61, 37, 43), np.random.default_rng(0).integers(37, size=50)
    plan = load(entry_of(moves, x=(np.float32, None, None, None), ids=(np.int64, None)))
    assert_agree(runner.outputs(*plan, at_guard_pages([x, ids]), 3), moves(np, x, ids))


def test_an_output_may_be_an_input_a_constant_or_another_output():
    entry = entry_of(lambda g, x: [x, x + 1, x + 1, g.constant([b"k\0", b""]), g.shape(x)], x=(np.int16, None))
    x = np.int16([3, 4])
    assert_agree(execute(entry, [x]), [x, x + 1, x + 1, np.array([b"k\0", b""], object), np.int64([2])])


def test_a_loop_may_carry_more_sizes_than_one_call_binds():
    def rotate(g, x):
        return g.loop(lambda _, carried: (True, [*carried[1:], carried[0]], []), [x[:i] for i in range(40)], trips=3)[0]

    x = np.arange(50)
    assert_agree(execute(entry_of(rotate, x=(np.int64, None)), [x]), [x[: (i + 3) % 40] for i in range(40)])


def test_strings_come_as_bytes_or_str_and_leave_as_bytes():
    context = context_of(lambda g, x: g.where(g.equal(x, "é".encode()), b"found", x), x=(STRING, None))
    for _ in range(2):
        (found,) = context.call("main", [np.array(["é", b"k\0z", "", "é".encode(), "long" * 9000], object)])
        assert found.tolist() == [b"found", b"k\0z", b"", b"found", b"long" * 9000]
    with pytest.raises(WoodstarError, match="The input 'x' must hold bytes or str, but its element 1 is of type int"):
        context.call("main", [np.array([b"a", 7], object)])
    with pytest.raises(WoodstarError, match="Element 0 of the input 'x' is not valid Unicode"):
        context.call("main", [np.array(["\ud800"], object)])


@pytest.mark.parametrize(
    "given",
    [
        [[1.0, 2.0]],
        np.ones((2, 2)),
        np.ones((2, 2), np.int32),
        np.ones((2, 2), ">f4"),
        np.ones((2, 4), np.float32)[:, ::2],
        np.ones((2, 2), np.float32).T,
        np.ones(17, np.uint8)[1:].view(np.float32).reshape(2, 2),
        np.ma.masked_array(np.ones((2, 2), np.float32), True),
        np.ones((2, 2), "M8[s]"),
    ],
)
def test_an_array_that_needs_converting_is_a_type_error(given):
    context = context_of(lambda g, x: x + 1, x=(np.float32, None, 2))
    with pytest.raises(TypeError, match="The input 'x' must be a contiguous array of f32"):
        context.call("main", [given])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda g, x, ids: g.take(x, ids), "The id 10 is out of range: there are 3 rows. Check the input 'ids'."),
        (
            lambda g, x, ids: g.take(x, -ids, wrap=True),
            "The id -10 is out of range: there are 3 rows. Check the input 'ids'.",
        ),
        (
            lambda g, x, ids: g.segment(x[:2], ids, 4),
            "The id 10 is out of range: there are 4 rows. Check the input 'ids'.",
        ),
        (lambda g, x, ids: 5 // ids, "An integer is divided by zero. Check the input 'ids'."),
        (lambda g, x, ids: x + ids, "The shape [2] doesn't broadcast to [3]. Check the inputs 'x' and 'ids'."),
        (
            lambda g, x, ids: g.reshape(x, [2]),
            "A tensor of the shape [3] can't be reshaped to [2]. Check the input 'x'.",
        ),
        (lambda g, x, ids: g.check(ids < 9, "No {} please.", ids) or x, "No 10 please. Check the input 'ids'."),
        (lambda g, x, ids: g.full([ids[1] - 11], 0), "but one is -1. Check the input 'ids'."),
        (
            lambda g, x, ids: g.full([ids[1] ** 8] * 2, 0),
            "A tensor's size is negative or too large. Check the input 'ids'.",
        ),
        (
            lambda g, x, ids: g.loop(lambda i, _: (True, [], [g.take(x, g.take(ids, i))]), [], trips=2)[1],
            "The id 10 is out of range: there are 3 rows. Check the input 'ids'.",
        ),
    ],
)
@pytest.mark.parametrize("disabled", [(), RANKING_PASS_NAMES])
def test_a_failure_names_the_inputs_at_fault(function, message, disabled):
    entry = entry_of(function, x=(np.float32, None), ids=(np.int64, None))
    with pytest.raises(WoodstarError) as failure:
        execute(entry, [whole(3), np.int64([0, 10])], disabled=disabled)
    assert str(failure.value).endswith(message)


def test_a_branch_that_is_not_taken_fails_nothing():
    def guarded_division(g, x):
        return g.cond(g.less(0, x.shape[0]), lambda: [g.arange(12 // x.shape[0])], lambda: [g.constant([-1])])

    context = context_of(guarded_division, x=(np.float32, None))
    assert [context.call("main", [whole(n)])[0].tolist() for n in (4, 0, 6)] == [[0, 1, 2], [-1], [0, 1]]


def test_a_signal_stops_a_long_loop():
    def nested(g, n):
        def inner(_, carried):
            return True, g.loop(lambda _, c: (True, [c[0] + 1], []), carried, trips=n)[0], []

        return g.loop(inner, [0], trips=n)[0]

    context, before = context_of(nested, n=(np.int64,)), signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    with pytest.raises(KeyboardInterrupt):
        context.call("main", [np.array(10**7)])
    signal.signal(signal.SIGALRM, before)
    assert context.call("main", [np.array(3)]) == [9]


def test_a_request_no_larger_than_an_earlier_one_maps_no_memory():
    """A new buffer is a new mapping, and touching that is a page fault."""
    features = [bag_graphs.Feature(shards=2, weighted=True), bag_graphs.Feature("while")]
    context = _native.Context(_native.Program(*load(*bag_graphs.model(features), RANKING_PASS_NAMES)), 1)
    requests = [list(bag_graphs.request(features, np.random.default_rng(n), n)[0].values()) for n in range(40)]

    def faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for arrays in requests:
            context.call("main", arrays)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    assert faults() > 20
    assert min(faults(), faults()) == 0


def damageable(seed):
    if seed is None:
        features = [bag_graphs.Feature(shards=2, weighted=True, pooling="mean", default=1), bag_graphs.Feature("for")]
        inputs, _ = bag_graphs.request(features, np.random.default_rng(0), 4)
        return *load(*bag_graphs.model(features)), list(inputs.values())
    return *load(*random_entries.random_entry(seed)), random_entries.request(np.random.default_rng(0), 3, 2, 4)


@pytest.mark.parametrize("seed", [None, *range(6)])
def test_a_damaged_plan_never_crashes(seed):
    plan, weights, arrays = damageable(seed)
    arrays, random, outcomes = at_guard_pages(arrays), np.random.default_rng(seed or 0), set()
    for _ in range(1200):
        at, value = 4 * random.integers(len(plan) // 4), random.choice([-1, 0, 1, 2, 3, 4, 5, 6, 9, 11, 40])
        outcome = "refused"
        with contextlib.suppress(WoodstarError, TypeError):
            damaged = plan[:at] + struct.pack("<i", value) + plan[at + 4 :]
            context = _native.Context(_native.Program(damaged, weights), 1)
            outcome = "failed"
            context.call("main", arrays)
            outcome = "ran"
        outcomes.add(outcome)
    assert outcomes >= {"refused", "failed"}
