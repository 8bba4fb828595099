"""Sparse fusion: that it happens, and that it changes no answer and no refusal."""

from itertools import product

import numpy as np
import pytest

from tests.compiler.bag_graphs import ROWS, Feature, model, request
from tests.compiler.running import assert_agree, at_guard_pages, execute, load
from woodstar.compiler import RANKING_PASS_NAMES, compile_entries
from woodstar.compiler.builder import STRING, EntryBuilder
from woodstar.compiler.explanation import Explanation
from woodstar.compiler.ir.core import nested_ops
from woodstar.compiler.ir.evaluator import evaluate
from woodstar.compiler.ir.hashes import Hash
from woodstar.errors import WoodstarError
from woodstar.formats.extent import Extent
from woodstar.runtime import _native

FEATURES = [
    *(
        Feature("sparse", width, pooling, weighted, default)
        for width, (pooling, weighted, default) in zip(
            [1, 3, 4, 8, 13, 16, 21, 32, 40, 2, 5, 150],
            product(["sum", "mean", "sqrtn"], [False, True], [None, 4]),
            strict=True,
        )
    ),
    Feature(shards=3, pooling="mean"),
    Feature(shards=2, weighted=True, default=20),
    Feature(shards=4, interleaved=True, pooling="sqrtn"),
    *(Feature(spelling, weighted=weighted) for spelling in ("for", "while") for weighted in (False, True)),
    Feature("single", 17),
]


def op_names(entry):
    return [op.name.removeprefix("ws.") for op in nested_ops(entry.block)]


@pytest.fixture(scope="module")
def whole():
    """All features in one model: with no pass, and with all."""
    entry, weights = model(FEATURES)
    return load(entry, weights, RANKING_PASS_NAMES), load(entry, weights)


@pytest.mark.parametrize("feature", FEATURES, ids=range(len(FEATURES)))
def test_each_spelling_becomes_one_op_that_means_the_same(feature):
    entry, weights = model([feature])
    (fused,) = compile_entries([entry.clone()]).entries
    names = op_names(fused)
    assert names.count("bags") == 1
    assert set(names) <= {"bags", "weight", "constant", "reshape", "require", "read_size", "map", "broadcast", "slice"}
    for batch in 0, 1, 9:
        inputs, answer = request([feature], np.random.default_rng(batch), batch)
        for each in entry, fused:
            assert_agree(evaluate(each, list(inputs.values()), weights.__getitem__), [answer])


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_kernel_agrees_whether_or_not_the_items_are_in_order(whole, runner, shuffled):
    for batch in 1, 70:
        inputs, answer = request(FEATURES, np.random.default_rng(batch), batch, shuffled=shuffled)
        for plan, weights in whole:
            assert_agree(runner.outputs(plan, weights, at_guard_pages(inputs.values()), 2), [answer])


def test_a_stream_of_new_sizes_runs_on_one_plan():
    features, random = [FEATURES[3], FEATURES[6], FEATURES[12], FEATURES[15]], np.random.default_rng(0)
    context = _native.Context(_native.Program(*load(*model(features))), 2)
    for batch, longest in [(0, 3), (4, 0), *zip(random.integers(1, 20, 198), random.integers(0, 30, 198), strict=True)]:
        inputs, answer = request(features, random, batch, longest)
        assert_agree(context.call("main", list(inputs.values())), [answer])


@pytest.mark.parametrize("feature", [0, 12, 14, 15, 17, 19])
@pytest.mark.parametrize("batch", [6, 70])
def test_an_id_out_of_range_fails_that_request_alone_and_names_its_input(whole, feature, batch):
    inputs, answer = request(FEATURES, np.random.default_rng(1), batch)
    wrong = inputs | {f"ids{feature}": np.append(inputs[f"ids{feature}"][:-1], ROWS + 40)}
    plain, fused = (_native.Context(_native.Program(*each), 2) for each in whole)
    with pytest.raises(WoodstarError, match=rf"out of range.*'ids{feature}'"):
        plain.call("main", list(wrong.values()))
    with pytest.raises(WoodstarError) as failure:
        fused.call("main", list(wrong.values()))
    assert str(failure.value) == f"The id 63 is out of range: there are 23 rows. Check the input 'ids{feature}'."
    assert_agree(fused.call("main", list(inputs.values())), [answer])


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("groups0", lambda x: x + 6, "out of range: there are 6 rows. Check the input 'groups0'"),
        ("groups0", lambda x: x - 9, "out of range: there are 6 rows. Check the input 'groups0'"),
        ("groups0", lambda x: x[:2], "differ in length. Check the inputs '(ids|groups)0' and '(ids|groups)0'"),
        ("weights2", lambda x: x[:2], "doesn't broadcast.*'weights2'"),
        ("shape0", lambda x: x + 1, "must be equal, but are 6 and 7. Check the inputs 'dense' and 'shape0'"),
        ("shape0", lambda x: -x, "must be equal, but are 6 and -6"),
        ("groups15", lambda x: x[1:], "Axis 0 of the input 'groups15' must have size 6 to match 'dense', not 5"),
    ],
)
def test_a_malformed_sparse_input_is_refused(whole, name, spoil, message):
    inputs, _ = request(FEATURES, np.random.default_rng(1), 6)
    arrays = at_guard_pages((inputs | {name: spoil(inputs[name])}).values())
    plain, fused = (_native.Context(_native.Program(*each), 1) for each in whole)
    with pytest.raises(WoodstarError):
        plain.call("main", arrays)
    with pytest.raises(WoodstarError, match=message):
        fused.call("main", arrays)


@pytest.mark.parametrize("spelling", ["for", "while"])
def test_offsets_in_any_order_are_cut_as_the_loop_cuts_them(spelling):
    features = [Feature(spelling)]
    (entry, weights), (inputs, _) = model(features), request(features, np.random.default_rng(0), 7)
    arrays = list((inputs | {"groups0": np.int64([3, 1, -4, 100, -100, 2, 2])}).values())
    assert_agree(execute(entry, arrays, weights), evaluate(entry, arrays, weights.__getitem__))


def test_a_filter_on_strings_becomes_a_mask():
    """As a feature column over a dense input, in which "" is a missing value."""
    g, table = EntryBuilder("main"), Feature().table
    words = g.input("words", STRING, ["batch", 1])
    indices = g.nonzero(g.not_equal(words, b""))
    (ids,) = g.emit(Hash, g.gather_nd(words, indices), buckets=ROWS)
    indices, ids, empty, _ = g.fill_empty_rows(indices, ids, words.shape[0], 0)
    pooled = g.segment(g.take(g.weight("table", np.float32, table.shape), ids), indices[:, 0], words.shape[0], "mean")
    entry = g.finish({"y": g.where(empty[:, None], 0, pooled)})
    (fused,) = compile_entries([entry.clone()]).entries
    assert [name for name in op_names(fused) if name not in ("reshape", "constant", "weight")] == [
        "map",
        "hash",
        "bags",
    ]
    arrays = [np.array([[b"a"], [b""], [b"bc"], [b""]], object)]
    assert_agree(execute(entry, arrays, {"table": table}), evaluate(entry, arrays, lambda _: table))


@pytest.mark.parametrize("stored", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("disabled", [(), RANKING_PASS_NAMES])
def test_a_table_is_read_where_it_lies_at_any_address(tmp_path, stored, disabled):
    table = np.float32(np.random.default_rng(0).integers(-99, 99, (ROWS, 21)) / 4)
    table[0, :3] = np.inf, -0.0, 2**-20
    bits = {"f32": table, "f16": np.float16(table), "bf16": np.uint16(table.view(np.uint32) >> 16)}[stored]
    (tmp_path / "model").write_bytes(b"odd" + bits.tobytes())
    extent = Extent(tmp_path / "model", 3, bits.dtype.name, table.shape)
    g = EntryBuilder("main")
    ids, weight = (
        g.input("ids", np.int32, [None, 2]),
        g.weight("t", np.float32 if stored == "f32" else stored, table.shape),
    )
    first, second = (g.take(weight, ids[:, column]) for column in (0, 1))
    sums = g.segment(g.take(weight, g.reshape(ids, [-1])), g.arange(2 * ids.shape[0]) // 2, ids.shape[0])
    entry = g.finish({"y": g.concat([first, second, sums], 1)})
    assert compile_entries([entry.clone()], disabled_passes=disabled).bind({"t": extent}) == [extent]
    given = np.int32([[0, 22], [5, 5], [7, 1]])
    expected = np.concatenate([table[given[:, 0]], table[given[:, 1]], table[given].sum(1)], 1)
    np.testing.assert_array_equal(execute(entry, [given], {"t": extent}, disabled)[0], expected)


def test_what_nearly_fuses_is_explained():
    g, explanation = EntryBuilder("main"), Explanation()
    ids, table = g.input("ids", np.int64, ["n"]), g.weight("t", np.float32, [9, 4])
    rows = g.take(table, ids)
    entry = g.finish(
        {"a": g.segment(rows, ids, 9, "max"), "b": g.segment(g.tanh(rows), ids, 9), "c": g.segment(rows, ids, 9)}
    )
    compiled = compile_entries([entry], explanation=explanation)
    text = explanation.text(compiled.entries, compiled.plan)
    assert "A segment stays, since a bag has no such pooling as this max." in text
    assert "A segment stays, since its rows are not just looked up and weighted." in text
    assert "bags of 4 columns: 1 sum" in text
    assert "-1 segment" in next(line for line in text.splitlines() if "fuse-bags" in line)


def test_rows_that_are_added_into_zeros_are_a_bag():
    g, table = EntryBuilder("main"), Feature().table
    ids, rows = g.input("ids", np.int64, ["n"]), g.input("rows", np.int64, ["n", 1])
    entry = g.finish(
        {"y": g.scatter_nd(g.zeros([4, table.shape[1]], np.float32), rows, g.take(table, ids), combine="sum")}
    )
    assert {"bags", "scatter"} & {*op_names(*compile_entries([entry.clone()]).entries)} == {"bags"}
    arrays = [np.int64([5, 0, 22, 5]), np.int64([[3], [0], [3], [1]])]
    assert_agree(execute(entry, arrays), evaluate(entry, arrays, None))
