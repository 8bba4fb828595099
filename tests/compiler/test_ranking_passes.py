"""What each pass leaves of a small graph, and that this still means the same."""

import numpy as np
import pytest

from tests.compiler.running import assert_agree, execute
from woodstar.compiler import compile_entries
from woodstar.compiler.builder import EntryBuilder
from woodstar.compiler.ir.core import nested_ops
from woodstar.compiler.ir.evaluator import evaluate
from woodstar.compiler.ir.types import shape_of
from woodstar.errors import WoodstarError
from woodstar.runtime.plan_file import encode_plan

RANDOM = np.random.default_rng(0)
X, IDS = RANDOM.standard_normal((5, 8), np.float32), np.int64([4, 0, 4, 2, 1])
SHAPES = {"w": (8, 40), "turned": (40, 8), "bias": (40,), "mean": (40,), "gain": (1, 40), "table": (5, 8)}
WEIGHTS = {name: RANDOM.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}


def entry_of(function, name="main"):
    g = EntryBuilder(name)
    x, ids = g.input("x", np.float32, [None, 8]), g.input("ids", np.int64, [None])
    return g.finish({"y": function(g, x, ids, lambda name: g.weight(name, np.float32, SHAPES[name]))})


def work(entry):
    names = (op.name.removeprefix("ws.") for op in nested_ops(entry.block))
    return " ".join(name for name in names if name not in ("weight", "constant", "reshape"))


def batch_norm(g, x, ids, w):
    return g.relu((x @ w("w") + w("bias") - w("mean")) / g.sqrt(w("mean") ** 2 + 0.5) * w("gain") + w("bias"))


def distinct_rows(g, x, ids, w):
    distinct, places = g.unique(ids)
    return g.take(g.take(x, distinct), places.astype(np.int32))


def two_partitions(g, x, ids, w):
    first, second = (g.partition(data, ids % 2, 2)[0] for data in (ids, -ids))
    return g.stack([first, second])


@pytest.mark.parametrize(
    ("name", "function", "left"),
    [
        ("remove-redundant", lambda g, x, ids, w: (x * g.full(x.shape, 1.0) - 0) / 1, ""),
        ("remove-redundant", lambda g, x, ids, w: g.transpose(g.transpose(x)), ""),
        ("remove-redundant", lambda g, x, ids, w: g.take(x, g.arange(x.shape[0])), ""),
        ("remove-redundant", lambda g, x, ids, w: g.concat([x, -x], 1)[:, 8:], "map"),
        ("remove-redundant", lambda g, x, ids, w: x + g.broadcast_to(x[:, :1], x.shape), "slice map"),
        ("remove-redundant", lambda g, x, ids, w: g.compress(x, g.arange(x.shape[0]) >= 0), ""),
        ("remove-redundant", lambda g, x, ids, w: g.transpose(g.take(g.transpose(x), ids)), "gather"),
        ("remove-redundant", distinct_rows, "gather"),
        ("unify-sizes", lambda g, x, ids, w: g.concat([x, ids[:, None]], 1), "map concat"),
        ("fold-batch-norms", batch_norm, "linear"),
        (
            "fuse-biases",
            lambda g, x, ids, w: g.relu(g.reshape(x @ g.transpose(w("turned")), [-1, 1, 40]) - w("bias")),
            "linear",
        ),
        ("prepare-weights", lambda g, x, ids, w: g.take(g.tanh(w("table")), ids), "gather"),
        (
            "merge-bags",
            lambda g, x, ids, w: g.concat([g.take(w("table"), ids), x, g.take(w("turned"), ids)], 1),
            "bags",
        ),
        ("fuse-maps", lambda g, x, ids, w: g.where(x > 0, x, g.expm1(x)).astype(np.float64), "map"),
    ],
)
def test_a_pass_leaves_less(name, function, left):
    entry = entry_of(function)
    assert work(*compile_entries([entry.clone()]).entries) == left
    undone = [name, "fuse-bags"] if name == "remove-redundant" else [name]  # which applies the same rules
    assert work(*compile_entries([entry.clone()], disabled_passes=undone).entries) != left
    assert_agree(execute(entry, [X, IDS], WEIGHTS), evaluate(entry, [X, IDS], WEIGHTS.__getitem__))


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda g, x, ids, w: x + 0.0, "map"),  # -0.0 + 0.0 is 0.0
        (lambda g, x, ids, w: 1 / x, "map"),
        (lambda g, x, ids, w: ids.astype(np.int32).astype(np.int64), "map"),
        (lambda g, x, ids, w: g.relu(x @ w("w")) + w("bias"), "linear map"),
        (lambda g, x, ids, w: w("bias") - x @ w("w"), "linear map"),
        (lambda g, x, ids, w: x @ w("w") + x[:, :1], "linear slice map"),
        (lambda g, x, ids, w: g.concat([y := x @ w("w"), y * 2]), "linear map concat"),
        (lambda g, x, ids, w: g.concat([y := g.take(w("table"), ids), -y], 1), "gather map concat"),
        (two_partitions, "map map partition partition concat"),
    ],
)
def test_what_only_looks_redundant_stays(function, left):
    entry = entry_of(function)
    assert work(*compile_entries([entry.clone()]).entries) == left
    assert_agree(execute(entry, [X, IDS], WEIGHTS), evaluate(entry, [X, IDS], WEIGHTS.__getitem__))


def test_a_shape_that_is_read_becomes_the_dimension_that_it_must_equal():
    entry = entry_of(lambda g, x, ids, w: g.concat([x, g.full([ids[0], 2], 1.0)], 1))
    (compiled,) = compile_entries([entry.clone()]).entries
    rows = shape_of(compiled.block.args[0])[0]
    assert {shape_of(op.result)[0] for op in compiled.ops if op.name in ("ws.broadcast", "ws.concat")} == {rows}
    assert execute(entry, [X[:4], IDS])[0].shape == (4, 10)
    with pytest.raises(WoodstarError, match="must be equal, but are 5 and 4"):
        execute(entry, [X, IDS])


def test_a_weight_in_a_loop_is_packed_once():
    def recur(g, x, ids, w):
        first, second = w("w"), w("turned")
        return g.loop(lambda _, carried: (True, [g.tanh(carried[0] @ first @ second)], []), [x], trips=ids[0])[0][0]

    (entry,) = compile_entries([entry_of(recur)]).entries
    assert [op.layout for op in nested_ops(entry.block) if op.name == "ws.linear"] == ["panels"] * 2
    assert "transpose" not in work(entry)


def test_signatures_share_what_is_prepared_and_a_plan_knows_no_weights_values():
    compiled = compile_entries([entry_of(batch_norm, name) for name in ("first", "second")])
    assert [weight.shape for weight in compiled.plan.weights] == [(2, 8, 32), (40,)]
    assert WEIGHTS["bias"].tobytes() not in encode_plan(compiled.plan) + encode_plan(compiled.prepare)


def test_an_unknown_pass_is_refused_with_the_choices():
    with pytest.raises(WoodstarError, match=r"no pass named 'fuse'\. Choose from: .*fuse-bags"):
        compile_entries([], disabled_passes=["fuse"])
