import math
import mmap

import numpy as np
import pytest

from tests.runtime.harness import MapProgram, Packed, one_call_per_stage
from woodstar.errors import WoodstarError
from woodstar.runtime import _native
from woodstar.runtime.plan import Call, Entry, Opcode, Operand, Pairs, Plan, Port, Space, Weight
from woodstar.runtime.plan_file import encode_plan

SHAPES = [(1, 1), (3, 7), (2, 16), (5, 33), (0, 4), (2, 257), (300, 130)]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_close(found, expected, atol=1e-6):
    np.testing.assert_allclose(found, expected, rtol=2e-6, atol=atol)


@pytest.mark.parametrize("shape", SHAPES)
def test_norm_softmax_and_sum(runner, shape):
    x, gain = 3 * normal(*shape), normal(shape[1])
    exact = x.astype(np.float64)
    normed = exact / np.sqrt(np.mean(exact**2, axis=1, keepdims=True) + 0.1) * gain
    assert_close(runner.call("rms_norm", [x, gain], [shape], [0.1]), normed)
    assert_close(runner.call("softmax", [x], [shape]), np.exp(exact) / np.exp(exact).sum(1, keepdims=True), 1e-9)
    assert_close(runner.call("sum", [x], [(shape[0], 1)]), exact.sum(1, keepdims=True), 1e-6 * shape[1])


def test_a_norm_that_overflows_does_not_pass_for_zeros(runner):
    x = np.float32([[1e30, 1, 2]])
    assert np.isnan(runner.call("rms_norm", [x, np.ones(3, np.float32)], [x.shape], [1e-5])).all()


@pytest.mark.parametrize(("width", "k"), [(1, 1), (8, 8), (32, 8), (500, 3)])
def test_top_k_is_a_stable_sort(runner, width, k):
    x = np.round(normal(40, width) * 2)
    values, indices = runner.call("top_k", [x], [(40, k), np.zeros((40, k), np.int32)])
    np.testing.assert_array_equal(indices, np.argsort(-x, axis=1, kind="stable")[:, :k])
    np.testing.assert_array_equal(values, np.take_along_axis(x, indices, 1))


def test_top_k_cannot_hide_a_nan(runner):
    x = np.float32([[np.nan] * 5, [1, 2, 3, np.nan, 0], [np.nan, 2, 3, 4, 0]])
    _, indices = runner.call("top_k", [x], [(3, 2), np.full((3, 2), -1, np.int32)])
    assert indices.tolist() == [[0, 1], [3, 2], [0, 3]]


@pytest.mark.parametrize("shape", SHAPES)
def test_weighted_sum(runner, shape):
    x, weights = normal(shape[0], 3, shape[1]), normal(shape[0], 3)
    assert_close(runner.call("weighted_sum", [x, weights], [shape]), np.einsum("rkc,rk->rc", x.astype(float), weights))


@pytest.mark.parametrize("pairs", Pairs)
@pytest.mark.parametrize(("width", "turned"), [(2, 1), (20, 10), (64, 32), (70, 9)])
def test_rope_is_a_complex_product(runner, pairs, width, turned):
    x, angles = normal(5, 3, width), normal(5, turned)
    real = np.arange(turned) * (2 if pairs is Pairs.NEIGHBOURS else 1)
    imaginary = real + (1 if pairs is Pairs.NEIGHBOURS else turned)
    product = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * angles.astype(float))[:, None]
    expected = x.copy()
    expected[..., real], expected[..., imaginary] = product.real, product.imag
    assert_close(runner.call("rope", [x, np.cos(angles), np.sin(angles)], [x.shape], [pairs]), expected)


MEANINGS = {
    Opcode.ADD: np.add,
    Opcode.SUB: np.subtract,
    Opcode.MUL: np.multiply,
    Opcode.DIV: np.divide,
    Opcode.MIN: np.minimum,
    Opcode.MAX: np.maximum,
    Opcode.SILU: lambda x, _: x / (1 + np.exp(-x)),
    Opcode.SIGMOID: lambda x, _: 1 / (1 + np.exp(-x)),
    Opcode.TANH: lambda x, _: np.tanh(x),
    Opcode.ERF: lambda x, _: np.vectorize(math.erf)(x),
    Opcode.COS: lambda x, _: np.cos(x),
    Opcode.SIN: lambda x, _: np.sin(x),
    Opcode.EXP: lambda x, _: np.exp(x),
    Opcode.LOG1P: lambda x, _: np.log1p(x),
}


@pytest.mark.parametrize("opcode", [opcode for opcode in Opcode if opcode is not Opcode.CONSTANT])
def test_each_opcode_over_a_wide_range(runner, opcode):
    x, y = normal(7, 300) * np.float32([[1e-3], [1], [3], [10], [30], [60], [100]]), normal(7, 300, seed=1)
    x[0, 0] = y[0, 1] = np.nan
    x = {Opcode.EXP: x.clip(-80, 80), Opcode.LOG1P: np.abs(x)}.get(opcode, x)
    found = runner.call("map", [MapProgram([(opcode, 0, 1)]), x, y], [x.shape])
    assert_close(found, MEANINGS[opcode](x.astype(float), y.astype(float)), 1e-30)


@pytest.mark.parametrize("shape", SHAPES)
def test_map_broadcasts_and_reads_integers(runner, shape):
    column, row, one = np.arange(shape[0], dtype=np.int32)[:, None] - 2, normal(1, shape[1]), normal(1, 1)
    steps = [(Opcode.MUL, 0, 1), (Opcode.CONSTANT, 0.25), (Opcode.ADD, 4, 5), (Opcode.SUB, 6, 2), (Opcode.MUL, 7, 3)]
    found = runner.call("map", [MapProgram(steps), column, row, one, normal(*shape)], [shape])
    np.testing.assert_array_equal(found, (column.astype(np.float32) * row + 0.25 - one) * normal(*shape))


@pytest.mark.parametrize("instruction", [(Opcode.ADD, 0, 1), (Opcode.SILU, -1), (99, 0, 0)])
def test_a_wrong_program_is_refused(runner, instruction):
    with pytest.raises(WoodstarError, match="call of map"):
        runner.call("map", [MapProgram([instruction]), normal(2, 2)], [(2, 2)])


def test_every_half_is_widened_exactly(runner):
    halves = np.arange(65536, dtype=np.uint16).view(np.float16).reshape(64, 1024)
    table = Packed("f16", halves.view(np.uint8), 1024)
    found = runner.call("gather", [table, np.arange(64, dtype=np.int32)], [halves.shape])
    np.testing.assert_array_equal(found, halves.astype(np.float32))


@pytest.mark.parametrize("id", [-1, 10])
def test_an_id_out_of_range_is_named(runner, id):
    with pytest.raises(WoodstarError, match=f"id {id} is out of range: the table has 10 rows"):
        runner.call("gather", [normal(10, 4), np.int32([3, id])], [(2, 4)])


@pytest.mark.parametrize("packed", [False, True])
def test_a_row_beyond_4_gib_is_found(tmp_path, packed):
    shape, last_rows = (17_000_000, 64), normal(32, 64)
    with (tmp_path / "sparse").open("w+b") as file:
        file.truncate(shape[0] * 256)
        table = np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)
    stored = last_rows.view(np.uint8)
    table[-stored.size :] = Packed("f32", stored, 64).panels() if packed else stored.ravel()
    operands = Operand(Space.WEIGHT, 0, "f32", shape), Operand(Space.INPUT, 0, "i32", (1,))
    stages = one_call_per_stage(Call("gather", operands, (Operand(Space.OUTPUT, 0, "f32", (1, 64)),)))
    entry = Entry("main", (Port("id", "i32", (1,)),), (Port("row", "f32", (1, 64)),), stages)
    program = _native.Program(encode_plan(Plan((entry,), (Weight("table", "f32", shape, packed),))), [table])
    row = np.empty((1, 64), np.float32)
    _native.Context(program, 1).run("main", [np.int32([shape[0] - 1])], [row])
    np.testing.assert_array_equal(row, last_rows[-1:])


@pytest.mark.parametrize(("groups", "size", "used", "k"), [(1, 7, 1, 3), (8, 32, 4, 8), (4, 2, 1, 2), (5, 1, 3, 2)])
def test_grouped_top_k(runner, groups, size, used, k):
    x, bias = normal(40, groups * size), normal(groups * size)
    outputs = [(40, k), np.zeros((40, k), np.int32)]
    values, indices = runner.call("grouped_top_k", [x, bias], outputs, [groups, used])
    for row, found in zip(x + bias, indices, strict=True):
        best = sorted(range(groups), key=lambda group: -np.sort(row[group * size :][:size])[-2:].sum())[:used]
        assert found.tolist() == [i for i in np.argsort(-row) if i // size in best][:k]
    np.testing.assert_array_equal(values, np.take_along_axis(x, indices, axis=1))
    x[0, -1] = np.nan
    assert np.isnan(runner.call("grouped_top_k", [x, bias], outputs, [groups, used])[0][0, 0])
    with pytest.raises(WoodstarError, match="breaks the rule"):
        runner.call("grouped_top_k", [x, bias], outputs, [groups, groups + 1])
