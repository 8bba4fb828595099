import numpy as np
import pytest
from onnx import helper

from tests.ranking.cases import assert_matches
from tests.ranking.onnx_forms import FORMS
from tests.ranking.onnx_text import parse, reference, save
from woodstar import Program, WoodstarError
from woodstar.compiler import RANKING_PASS_NAMES
from woodstar.ranking.ranker import Ranker
from woodstar.ranking.recipe import Recipe


def random_requests(form):
    rng = np.random.default_rng(1)
    for n, m in (0, 3), (3, 0), (1, 1), (2, 5), (7, 2), (33, 4):
        sizes, request = {"n": max(n, form.least), "m": max(m, form.least)}, {}
        for port in parse(form.text).graph.input:
            declared = port.type.tensor_type
            shape = [sizes.get(size.dim_param, size.dim_value) for size in declared.shape.dim]
            dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type)
            request[port.name] = (rng.normal(size=shape) if dtype.kind == "f" else rng.integers(1, 5, shape)).astype(
                dtype
            )
        yield request


@pytest.mark.parametrize("disabled", [(), RANKING_PASS_NAMES], ids=["passes", "no passes"])
@pytest.mark.parametrize("name", FORMS)
def test_one_plan_agrees_with_onnx_runtime_at_every_size(name, disabled, tmp_path, no_cache):
    form = FORMS[name]
    path = save(tmp_path, form.text, form.opset, **form.weights)
    program, expected = Ranker(path, Recipe(disabled_passes=disabled)), reference(path)
    for request in form.requests or random_requests(form):
        assert_matches(program.run(request), expected(request))


def test_a_loop_with_no_iterations_keeps_its_shapes_and_its_carried_value(tmp_path):
    text = """(int64 trips, float[4] x) => (float kept, float[?, 4] rows) <float seven = {7}, bool go = {1}> {
        kept, rows = Loop(trips, go, seven) <body = b
            (int64 i, bool c, float old) => (bool more, float new, float[4] row)
            { new = Add(old, old)  row = Mul(x, old)  more = Identity(c) }> }"""
    program, x = Program(save(tmp_path, text)), np.float32([1, 2, 3, 4])
    assert_matches(program.run({"trips": 0, "x": x}), {"kept": np.float32(7), "rows": np.empty((0, 4), np.float32)})
    assert_matches(program.run({"trips": 2, "x": x}), {"kept": np.float32(28), "rows": np.stack([x * 7, x * 14])})


def test_an_empty_bag_has_a_mean_of_zero(tmp_path):
    """The loop is the one that PyTorch's TorchScript exporter makes of an EmbeddingBag."""
    text = """(int64[n] ids, int64[m] starts, int64[m] ends) => (float[m, 2] y) <bool go = {1}, int64[1] first = {0}> {
        count = Size(starts)
        y = Loop(count, go) <body = b (int64 i, bool c) => (bool more, float[2] row) {
            at = Unsqueeze(i, first)  start = Gather(starts, at)  end = Gather(ends, at)  bag = Slice(ids, start, end)
            rows = Gather(table, bag)  row = ReduceMean<keepdims = 0>(rows, first)  more = Identity(c) }> }"""
    program = Program(save(tmp_path, text, table=np.arange(20, dtype=np.float32).reshape(10, 2)))
    found = program.run({"ids": [4, 2, 9], "starts": [0, 1, 1, 3], "ends": [1, 1, 3, 3]})
    assert found["y"].tolist() == [[8, 9], [0, 0], [11, 12], [0, 0]]


@pytest.mark.parametrize("size", ["n", "3"])
def test_expand_refuses_sizes_that_do_not_broadcast(tmp_path, size):
    program = Program(
        save(tmp_path, f"(float[{size}] x, float[m] z) => (float[?] y) {{ s = Shape(z) y = Expand(x, s) }}")
    )
    for length in 1, 3:
        assert program.run({"x": [1, 2, 3], "z": np.ones(length)})["y"].tolist() == [1, 2, 3]
    for length in 0, 2, 5:
        with pytest.raises(WoodstarError, match=r"broadcast.*'z'"):
            program.run({"x": [1, 2, 3], "z": np.ones(length)})


def test_integers_keep_all_their_bits(tmp_path):
    path = save(tmp_path, "(int64[n] x) => (int64[n] y) <int64 rows = {1000}> { y = Mod(x, rows) }")
    assert Program(path).run({"x": [1099511627783, 16777217, 2**63 - 1]})["y"].tolist() == [783, 217, 807]


@pytest.mark.parametrize(("axes", "words"), [([0, 3], "no axis 3"), ([1, -2], "named twice")])
def test_a_request_with_impossible_axes_is_refused(axes, words, tmp_path):
    program = Program(
        save(tmp_path, "(float[2, 3, 4] x, int64[2] axes) => (float[?, ?, ?] y) { y = ReduceSum(x, axes) }")
    )
    with pytest.raises(WoodstarError, match=f"{words}.*'axes'"):
        program.run({"x": np.ones((2, 3, 4)), "axes": axes})
