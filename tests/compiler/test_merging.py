"""The proof that requests may be merged: what it must find, what it must refuse, and that it never errs."""

import os

import numpy as np
import pytest

from tests.compiler.random_entries import _Graph, request
from woodstar.compiler.builder import EntryBuilder
from woodstar.compiler.ir.evaluator import evaluate
from woodstar.compiler.merging import prove_merging
from woodstar.compiler.passes.remove_dead_code import remove_dead_code
from woodstar.errors import WoodstarError

SEEDS = range(*map(int, os.environ.get("WOODSTAR_SEEDS", "100").split(":")))
MATRIX = np.ones((4, 3), np.float32)


def proved(function):
    g = EntryBuilder("main")
    entry = g.finish({"y": function(g, g.input("x", np.float32, ("n", "m", 4)), g.input("ids", np.int64, (None,)))})
    remove_dead_code(entry)
    return prove_merging(entry) is not None


@pytest.mark.parametrize(
    "function",
    [
        lambda g, x, ids: g.softmax(g.reshape(x, [-1, 4]) @ MATRIX),
        lambda g, x, ids: g.sum(x, 1) @ MATRIX + g.take(MATRIX, ids),
        lambda g, x, ids: x[: 10**9],
        lambda g, x, ids: x @ g.moveaxis(x, 1, 2),
        lambda g, x, ids: g.transpose(g.cumsum(g.transpose(x), 0)),
        lambda g, x, ids: g.concat([x[:, 1:], g.full(x.shape, 1, np.float32)], 1),
        lambda g, x, ids: g.where(g.arange(x.shape[1]) < ids[:, None], x[..., 0], 0.0),
    ],
)
def test_work_within_rows_is_proved(function):
    assert proved(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda g, x, ids: x - g.mean(x, 0),
        lambda g, x, ids: x / g.cast(g.shape(x)[0], np.float32),
        lambda g, x, ids: ids + g.arange(ids.shape[0]),
        lambda g, x, ids: g.cumsum(ids, 0),
        lambda g, x, ids: g.sort(ids),
        lambda g, x, ids: x[::-1],
        lambda g, x, ids: x[:5],
        lambda g, x, ids: g.take(x, ids),
        lambda g, x, ids: g.concat([ids, ids]),
        lambda g, x, ids: g.reshape(g.transpose(x), x.shape),
        lambda g, x, ids: g.sum(ids[:, None] < ids, 1),
        lambda g, x, ids: g.sum(x, 1) @ (g.transpose(g.sum(x, 1)) @ g.sum(x, 1)),
        lambda g, x, ids: g.unique(ids)[1],
        lambda g, x, ids: g.transpose(x),
        lambda g, x, ids: g.constant(MATRIX),
    ],
)
def test_work_across_rows_is_not(function):
    assert not proved(function)


def test_a_proved_random_graph_gives_each_request_its_own_answer():
    checked = 0
    for seed in SEEDS:
        graph = _Graph(random := np.random.default_rng(seed))
        graph.grow(int(random.integers(2, 7)))
        entry = graph.g.finish({"y": graph.pool[-1]})
        remove_dead_code(entry)
        if prove_merging(entry) is None:
            continue
        requests = [request(random, rows, 3, rows) for rows in (2, 1, 3)]
        try:
            merged = list(map(np.concatenate, zip(*requests, strict=True)))
            (found,) = evaluate(entry, merged, graph.weights.__getitem__)
        except WoodstarError:  # and so the server would run them alone
            continue
        alone = [evaluate(entry, arrays, graph.weights.__getitem__)[0] for arrays in requests]
        np.testing.assert_array_equal(found, np.concatenate(alone), f"seed {seed}", strict=True)
        checked += 1
    assert checked > len(SEEDS) // 8
