"""Generated kernels give the bits of the precompiled ones, on every level: under qemu too, with `make test-all`."""

import os

import numpy as np
import pytest

from tests.compiler import bag_graphs, random_entries
from tests.compiler.running import assert_agree, assert_same_bits, at_guard_pages, generate, prepare
from tests.compiler.test_bags import FEATURES
from tests.compiler.test_general_kernels import entry_of
from woodstar.compiler.ir.evaluator import evaluate
from woodstar.errors import WoodstarError
from woodstar.runtime import _native
from woodstar.runtime.assembler import assemble
from woodstar.runtime.plan import calls_in
from woodstar.runtime.plan_file import encode_plan

RANDOM = np.random.default_rng(0)
SEEDS = range(*map(int, os.environ.get("WOODSTAR_SEEDS", "6").split(":")))


def compare(runner, entry, requests, weights=None, **options):
    """Returns the results for each request, or None where both ways refuse it alike."""
    plan, mapped = prepare(entry, weights, **options)
    code, encoded, results = generate(plan, runner.level), encode_plan(plan), []
    for arrays in map(at_guard_pages, requests):
        try:
            results.append(runner.outputs(encoded, mapped, arrays, 2))
        except WoodstarError as error:
            with pytest.raises(WoodstarError) as failure:
                runner.outputs(encoded, mapped, arrays, 2, code)
            assert str(failure.value) == str(error)
            results.append(None)
        else:
            assert_same_bits(runner.outputs(encoded, mapped, arrays, 2, code), results[-1])
    return results


def shortcuts(entry):
    """How many calls each generated region stands for, and how many calls are left over."""
    calls = list(calls_in(prepare(entry)[0].entries[0].stages))
    counts = [call.stands_for for call in calls if call.stands_for]
    return counts, len(calls) - len(counts) - sum(counts)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def test_functions_of_floats(runner):
    def functions(g, x, y):
        singles = [g.exp, g.tanh, g.sigmoid, g.sign, g.abs, g.sqrt, g.floor, g.ceil, g.round, g.negative]
        pairs = [g.add, g.subtract, g.multiply, g.divide, g.minimum, g.maximum, g.less, g.less_equal, g.not_equal]
        results = [*(f(x) for f in singles), *(f(x, y) for f in pairs), g.where(g.equal(x, y), x, 0.1)]
        casts = [x.astype(dtype).astype(np.float64) for dtype in (np.int64, np.uint8, np.int16, np.uint64, bool)]
        return [g.stack([each.astype(np.float32) for each in results], 1), g.stack(casts, 1)]

    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 301), np.linspace(0, 90, 1801), [88.72, 88.73, np.inf, np.nan]])
    x = np.float32([*sizes, *-sizes])
    entry = entry_of(functions, x=(np.float32, "n"), y=(np.float32, "n"))
    assert shortcuts(entry)[1] == 0
    assert all(compare(runner, entry, [[x, RANDOM.permutation(x)], [x, -x], [x, x]]))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int8])
def test_functions_of_integers(runner, dtype):
    def functions(g, x, y):
        results = [x + y, x - y, x * y, -x, abs(x), g.sign(x), g.minimum(x, y), g.maximum(x, y), x & y, x | y, x ^ y]
        results += [~x, x // 7, x % 7, g.trunc_divide(x, 3), x << 3, x >> 5, g.where(x < y, x, 1), (x <= y) | ~(x > 3)]
        return [g.stack([each.astype(dtype) for each in results], 1), x.astype(np.float32), x.astype(np.uint16)]

    limits = np.iinfo(dtype)
    x = np.concatenate([RANDOM.integers(limits.min, limits.max, 200, dtype), np.arange(-9, 9).astype(dtype)])
    x, entry = (
        np.append(x, np.array([limits.min, limits.max], dtype)),
        entry_of(functions, x=(dtype, "n"), y=(dtype, "n")),
    )
    assert shortcuts(entry)[1] == 0
    (found,) = compare(runner, entry, [arrays := [x, RANDOM.permutation(x)]])
    assert_agree(found, evaluate(entry, arrays, None))


def layer_norm(g, x, z):
    centred = x - g.mean(x, -1, keepdims=True)
    return centred / g.sqrt(g.mean(centred * centred, -1, keepdims=True) + 1e-5)


REGIONS = {
    "layer norm": (layer_norm, 1),
    "mixture": (lambda g, x, z: g.sum(x * x[:, :, 3:4], 1), 1),
    "long sum": (lambda g, x, z: g.sum(g.tanh(z), 2), 1),
    "free middle": (lambda g, x, z: g.max(z * 2, 1), 1),
    "views": (lambda g, x, z: g.concat([g.transpose(x, [0, 2, 1])[:, ::-3], g.reshape(-x, [-1, 40, 5])], 1), 1),
    "free concat": (lambda g, x, z: g.concat([z, g.sigmoid(z), g.broadcast_to(x[:, :1, :1], z.shape)], 2), 1),
    "bools": (lambda g, x, z: g.any(x > 2, 2) & g.all(x < 3, 2), 1),
    "too free to store": (lambda g, x, z: z - g.sum(z, 2, keepdims=True), 2),
}


@pytest.mark.parametrize("name", REGIONS)
def test_a_region_is_one_function(runner, name):
    function, regions = REGIONS[name]
    entry = entry_of(function, x=(np.float32, "n", 5, 40), z=(np.float32, "n", "m", "k"))
    counts, others = shortcuts(entry)
    assert (len(counts), others) == (regions, 0)
    requests = [
        [floats(n, 5, 40), floats(n, m, k)] for n, m, k in [(3, 4, 77), (0, 1, 1), (2, 50, 1), (2, 3, 0), (150, 9, 33)]
    ]
    for arrays, found in zip(requests, compare(runner, entry, requests), strict=True):
        assert_agree(found, evaluate(entry, arrays, None))


def test_a_region_leaves_sizes_that_it_did_not_expect_to_the_precompiled_kernels():
    entry = entry_of(lambda g, x, y: x * y + 1, x=(np.float32, None, None), y=(np.float32, None, None))
    plan, weights = prepare(entry)
    program = _native.Program(encode_plan(plan), weights)
    context, x = _native.Context(program, 1), floats(3, 4)

    def ran(y):
        context.start_profile()
        assert_agree(context.call("main", [x, y]), [x * y + 1])
        return [label for label, *_ in context.stop_profile()]

    assert ran(x) == ["map mul,add"]
    program.install(*generate(plan, program.level))
    assert ran(x) == ["generated mul,add"]
    assert ran(x[:1]) == ran(x[:, :1].copy()) == ["map mul,add"]
    with pytest.raises(WoodstarError, match=r"\[2, 4\] doesn't broadcast to \[3, 4\]. Check the inputs 'x' and 'y'"):
        ran(x[:2])
    with pytest.raises(WoodstarError, match="does not fit the plan"):
        program.install(b"again", [0])


@pytest.mark.parametrize("table_type", ["auto", "f16", "int8"])
def test_rows_of_exact_widths(runner, table_type):
    features = FEATURES[::2]
    entry, weights = bag_graphs.model(features)
    assert any("@drain" in source for source in prepare(entry, weights, table_type=table_type)[0].sources)
    requests, answers = zip(*(bag_graphs.request(features, RANDOM, batch) for batch in (1, 70)), strict=True)
    results = compare(runner, entry, [each.values() for each in requests], weights, table_type=table_type)
    for (found,), answer in zip(results, answers, strict=True):
        np.testing.assert_allclose(found, answer, atol={"auto": 1e-5, "f16": 0.02, "int8": 0.15}[table_type])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs(runner, seed):
    (entry, weights), random = random_entries.random_entry(seed), np.random.default_rng(seed)
    sizes = (5, 3, 7), (1, 1, 1), (0, 2, 0), (41, 35, 3)
    compare(runner, entry, [random_entries.request(random, *each) for each in sizes], weights)


def test_a_source_that_fails_costs_only_itself(capsys):
    outside = "declare void @elsewhere()\ndefine void @f() {\ncall void @elsewhere()\nret void\n}"
    _, offsets = assemble(["no LLVM", outside, "define void @f() {\nret void\n}"], "avx2")
    assert [offset >= 0 for offset in offsets] == [False, False, True]
    assert "refers to a symbol outside itself" in capsys.readouterr().err
