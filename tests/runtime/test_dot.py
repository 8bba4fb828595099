import zlib

import gguf
import numpy as np
import pytest

from tests.runtime.harness import MapProgram, Packed
from tests.runtime.matrices import (
    FLOAT_TYPES,
    SCALE_OFFSETS,
    TYPES,
    block_values,
    ggml_type,
    quantized_exactly,
    random_matrix,
    uniform_rows,
    values_of,
)
from woodstar.errors import WoodstarError
from woodstar.runtime import _native
from woodstar.runtime.plan import Opcode


def dot(runner, x, matrix, threads=2, chosen=None, gain=None):
    rows = len(x) if chosen is None else chosen.size
    return runner.call("dot", [x, gain, chosen, None, matrix], [(rows, matrix.data.shape[-2])], [1e-5, 1, 0], threads)


def assert_product(found, x, weights):
    x, weights = x.astype(np.float64), weights.astype(np.float64)
    excess = np.abs(found - x @ weights.T) - 1e-5 * (np.abs(x) @ np.abs(weights).T)
    assert excess.max(initial=0) <= 0


def activations(rng, type, rows, columns):
    return (
        rng.standard_normal((rows, columns), np.float32)
        if type in FLOAT_TYPES
        else quantized_exactly(rng, rows, columns)
    )


@pytest.mark.parametrize("type", TYPES)
def test_products_agree_with_float64_around_every_tile_size(runner, type):
    rng = np.random.default_rng(1)
    shapes = [
        (1, 1, 1),
        (2, 31, 3),
        (3, 32, 2),
        (4, 33, 5),
        (5, 70, 17),
        (7, 16, 1),
        (9, 40, 33),
        (13, 65, 7),
        (50, 33, 9),
    ]
    for tokens, rows, blocks in shapes:
        columns = blocks * (11 if type in FLOAT_TYPES else block_values(type))
        matrix, x = random_matrix(rng, type, rows, columns), activations(rng, type, tokens, columns)
        assert_product(dot(runner, x, matrix), x, values_of(matrix))


@pytest.mark.parametrize("type", TYPES)
def test_a_row_has_the_same_bits_in_any_batch_and_on_any_threads(runner, type):
    rng = np.random.default_rng(2)
    matrix, x = random_matrix(rng, type, 70, 1280), rng.standard_normal((300, 1280), np.float32)
    together = dot(runner, x, matrix, threads=3)
    for count in (1, 2, 3, 4, 5, 6, 8, 11, 17):
        np.testing.assert_array_equal(dot(runner, x[-count:], matrix, threads=1), together[-count:])


@pytest.mark.parametrize("type", SCALE_OFFSETS)
def test_extreme_codes_do_not_overflow_narrow_sums(runner, type):
    matrix = uniform_rows(np.random.default_rng(3), type)
    patterns = [[127] * 4, [-127] * 4, [127, 127, -127, -127], [-127, -127, 127, 127], [127, -127] * 2]
    x = np.tile(np.float32(patterns), (3, 64))
    weights = values_of(matrix)
    assert_product(dot(runner, x, matrix), x, weights)
    assert_product(dot(runner, x[:2], matrix), x[:2], weights)


def test_the_largest_8_bit_products_are_exact(runner):
    block = np.concatenate([np.float16([1]).view(np.uint8), np.full(32, -128, np.int8).view(np.uint8)])
    x = np.float32([[127] * 64, [-127] * 64])
    assert dot(runner, x, Packed("q8_0", np.tile(block, (1, 2)), 64)).tolist() == [[-1040384], [1040384]]


def test_activations_round_to_the_nearest_of_255_steps(runner):
    x = np.random.default_rng(4).standard_normal((9, 64), np.float32) * np.float32([[1e-20], [1e20], [0], *[[1]] * 6])
    identity = Packed("q8_0", gguf.quantize(np.eye(64, dtype=np.float32) * 127, gguf.GGMLQuantizationType.Q8_0), 64)
    steps = np.abs(x).reshape(9, 2, 32).max(axis=2).repeat(32, axis=1) / 127
    assert np.all(np.abs(dot(runner, x, identity) / 127 - x) <= 0.5001 * steps)


@pytest.mark.parametrize("type", ["f16", "q8_0", "q4_k", "q2_k", "iq2_s"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_spoils_its_own_row_only(runner, type, bad):
    rng = np.random.default_rng(5)
    x = rng.standard_normal((3, 256), np.float32)
    x[1, 77] = bad
    finite = np.isfinite(dot(runner, x, random_matrix(rng, type, 40, 256)))
    assert finite[0].all() and not finite[1].any() and finite[2].all()


@pytest.mark.parametrize("type", ["f32", "q4_0", "q6_k", "mxfp4", "iq2_xxs"])
@pytest.mark.parametrize("row_for_each_choice", [False, True])
def test_each_row_meets_its_chosen_experts(runner, type, row_for_each_choice):
    rng = np.random.default_rng(6)
    experts = random_matrix(rng, type, 7, 37, 256)
    for tokens, k in [(1, 3), (40, 2), (150, 5)]:
        chosen = rng.choice([0, 1, 1, 1, 1, 1, 4, 6], (tokens, k)).astype(np.int32)
        x = activations(rng, type, tokens * k if row_for_each_choice else tokens, 256)
        found, inputs = dot(runner, x, experts, chosen=chosen), x if row_for_each_choice else x.repeat(k, axis=0)
        for expert, weights in enumerate(values_of(experts)):
            assert_product(found[chosen.ravel() == expert], inputs[chosen.ravel() == expert], weights)


def test_a_fused_call_has_the_bits_of_its_parts(runner):
    rng = np.random.default_rng(7)
    x, gain = rng.standard_normal((19, 256), np.float32), rng.standard_normal(256, np.float32)
    gate, up, other = (random_matrix(rng, t, n, 256) for t, n in [("q4_k", 45), ("f16", 45), ("q5_0", 3)])
    bias, residual, factor = (rng.standard_normal(shape, np.float32) for shape in [(1, 3), (19, 3), (19, 1)])
    gated = MapProgram([(Opcode.SILU, 0), (Opcode.MUL, 2, 1)])
    added = MapProgram([(Opcode.ADD, 0, 1), (Opcode.MUL, 4, 3), (Opcode.ADD, 5, 2)])
    inputs = [x, gain, None, gated, gate, up, added, other, bias, residual, factor]
    first, second = runner.call("dot", inputs, [(19, 45), (19, 3)], [1e-5, 2, 0, 1, 3])

    normed = runner.call("rms_norm", [x, gain], [x.shape], [1e-5])
    products = [dot(runner, normed, matrix) for matrix in (gate, up, other)]
    np.testing.assert_array_equal(first, runner.call("map", [gated, *products[:2]], [(19, 45)]))
    np.testing.assert_array_equal(second, (products[2] + bias) * factor + residual)


@pytest.mark.parametrize("types", [("q4_0", "q4_0"), ("q4_k", "q6_k"), ("f32", "q8_0"), ("iq2_xs", "iq2_s")])
@pytest.mark.parametrize("tokens", [1, 4, 30])
def test_two_matrices_of_one_output_keep_their_order(runner, types, tokens):
    rng = np.random.default_rng(11)
    x, matrices = rng.standard_normal((tokens, 256), np.float32), [random_matrix(rng, t, 300, 256) for t in types]
    found = runner.call(
        "dot", [x, None, None, MapProgram([(Opcode.SUB, 0, 1)]), *matrices], [(tokens, 300)], [0.0, 2, 0]
    )
    np.testing.assert_array_equal(
        found, dot(runner, x, matrices[0], threads=1) - dot(runner, x, matrices[1], threads=9)
    )


def test_no_rows_is_no_work(runner):
    matrix = random_matrix(np.random.default_rng(8), "q8_0", 5, 32)
    assert dot(runner, np.empty((0, 32), np.float32), matrix).shape == (0, 5)


def test_operands_that_do_not_fit_are_refused(runner):
    rng = np.random.default_rng(9)
    x = np.ones((2, 32), np.float32)
    with pytest.raises(WoodstarError, match="call of dot"):
        dot(runner, x, random_matrix(rng, "q8_0", 5, 64))
    for expert in (-1, 3):
        with pytest.raises(WoodstarError, match="call of dot"):
            dot(runner, x, random_matrix(rng, "q8_0", 3, 5, 32), chosen=np.int32([[0], [expert]]))


@pytest.mark.parametrize("type", TYPES)
def test_rows_gathered_from_panels_are_the_files_values(runner, type):
    rng = np.random.default_rng(10)
    table, ids = random_matrix(rng, type, 67, 512), rng.permutation(67).astype(np.int32)
    np.testing.assert_array_equal(runner.call("gather", [table, ids], [(67, 512)]), values_of(table)[ids])


def test_every_exponent_of_mxfp4_is_gathered(runner):
    table = random_matrix(np.random.default_rng(12), "mxfp4", 256, 32)
    table.data[:, 0] = np.arange(256)
    with np.errstate(over="ignore"):
        expected = values_of(table)
    np.testing.assert_array_equal(runner.call("gather", [table, np.arange(256, dtype=np.int32)], [(256, 32)]), expected)


@pytest.mark.parametrize("type", TYPES)
def test_only_the_types_with_a_grid_are_widened(type):
    growth = _native.packed_size(type, 64, 512) / random_matrix(np.random.default_rng(0), type, 64, 512).data.nbytes
    assert 1 <= growth <= {"iq2": 1.61, "iq3": 1.41}.get(type[:3], 1.05)


@pytest.mark.parametrize("type", ["f32", "q8_0"])
@pytest.mark.parametrize(("tokens", "heads"), [(1, 1), (1, 5), (30, 3)])
def test_without_a_choice_rows_take_a_stacks_matrices_in_turn(runner, type, tokens, heads):
    rng = np.random.default_rng(7)
    matrices = [random_matrix(rng, type, 37, 64) for _ in range(heads)]
    x = activations(rng, type, tokens * heads, 64)
    found = dot(runner, x, Packed(type, np.stack([matrix.data for matrix in matrices]), 64))
    for head, matrix in enumerate(matrices):
        assert_product(found[head::heads], x[head::heads], values_of(matrix))


# fmt: off
PANEL_CHECKSUMS = {
    "q8_0": 0x1355C5B0, "q4_0": 0xBDFFB82C, "q4_1": 0xC0DB2259, "q5_0": 0x47ABE7FF, "q5_1": 0x69E4C539,
    "q4_k": 0x4F993653, "q5_k": 0xC92ECBCB, "q6_k": 0x19FEE9EF, "q2_k": 0x06AA9DD0, "q3_k": 0xCB47712A,
    "iq4_nl": 0xBDFFB82C, "iq4_xs": 0x4385FAA1, "tq2_0": 0x0EF9519F, "mxfp4": 0x6736E738, "iq3_s": 0x60CF0189,
    "iq3_xxs": 0x3E96C638, "iq2_s": 0x729ED97F, "iq2_xs": 0x74EA4EAB, "iq2_xxs": 0xB87B8B01,
}
# fmt: on


@pytest.mark.parametrize("type", SCALE_OFFSETS)
def test_the_layout_that_bundles_store_is_unchanged(type):
    """Another layout needs another version of the bundle format. RandomState's streams are frozen."""
    values, size = gguf.GGML_QUANT_SIZES[ggml_type(type)]
    rows = np.random.RandomState(0).randint(0, 256, (33, 512 // values * size)).astype(np.uint8)
    assert zlib.crc32(Packed(type, rows, 512).panels()) == PANEL_CHECKSUMS[type]
