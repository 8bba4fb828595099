"""Types, verifiers and the text form."""

import numpy as np
import pytest
from xdsl.utils.exceptions import ParseError, VerifyException

from tests.compiler.graphs import Model, decoder, random_graph
from tests.compiler.ir_text import entry, module
from woodstar.compiler import PASS_NAMES
from woodstar.compiler.ir.core import Constant, entries
from woodstar.compiler.ir.dialect import parse
from woodstar.compiler.lowering import lower

ARGUMENTS = """%x: f32[t, 64], %other: f32[u, 64], %gain: f32[64], %w: q8_0[8, 64], %stack: f16[5, 8, 64],
    %ids: i32[r], %chosen: i32[t, 2], %shares: f32[t, 2], %pair: f32[t, 2, 64], %column: f32[t, 1], %q: f32[t, 4, 8],
    %k: f32[t, 2, 8], %v: f32[t, 2, 6], %odd: f32[t, 3, 8], %angle: f32[t, 4], %wide: f32[t, 5],
    %cache: !ws.cache<2, 8, 6, 0>, %offsets: !ws.offsets"""
ATTENTION = "%y, %next = ws.attention(%cache, %offsets, "
FUSED = "%y = ws.fused_dot"


@pytest.mark.parametrize(
    ("line", "type"),
    [
        ("%y = ws.constant() {value = dense<[[1, 2]]> : tensor<1x2xi32>}", "i32[1, 2]"),
        ("%y = ws.map(%column, %gain) ({a b | c = mul(a, b)})", "f32[t, 64]"),
        ("%y = ws.map(%ids) ({^b(%a: i32): %c = ws.less(%a, %a) ws.yield(%c)})", "bool[r]"),
        ("%y = ws.map(%x, %other) ({a b | c = add(a, b)})", "f32[broadcast(t, u), 64]"),
        ('%y = ws.reduce(%pair) {kind = "sum"}', "f32[t, 2, 1]"),
        ("%best, %y = ws.top_k(%x) {k = 3}", "i32[t, 3]"),
        ("%y = ws.gather(%w, %ids)", "f32[r, 64]"),
        ("%y = ws.gather(%chosen, %ids)", "i32[r, 2]"),
        ("%y = ws.reshape(%pair) : f32[t * 2, 64]", "f32[2 * t, 64]"),
        ("%y = ws.dot(%pair, %w)", "f32[t, 2, 8]"),
        ("%y = ws.grouped_dot(%x, %stack, %chosen)", "f32[t, 2, 8]"),
        ("%y = ws.grouped_dot(%pair, %stack, %chosen)", "f32[t, 2, 8]"),
        (FUSED + "(%x, %w, %column) {matrices = [1]} ({p a | c = mul(p, a)})", "f32[t, 8]"),
        ("%y = ws.weighted_sum(%pair, %shares)", "f32[t, 64]"),
        (ATTENTION + "%q, %k, %v) {scale = 1.0}", "f32[t, 4, 6]"),
    ],
)
def test_result_types(line, type):
    assert str(entry(ARGUMENTS, f"{line}\nws.yield(%y)").returned[0].type) == f"!ws.tensor<{type}>"


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("weight y: f32[t, 4]", "fixed shape"),
        ("weight y: string[4]", "holds numbers"),
        ("weight y: q4_k[4, 96]", "whole blocks of 256"),
        ("weight y: q9_9[4, 96]", "not an element type"),
        ("weight y: f32[-4]", "negative"),
        ('%y = ws.weight() {tensor = "y"}', "type must be given"),
        ("%y = ws.constant() {value = 1.0}", "dense array"),
        ("%y = ws.map(%x, %shares) ({a b | c = add(a, b)})", "don't broadcast"),
        ("%y = ws.map(%x, %x) ({a | c = cos(a)})", "an element of each tensor"),
        ("%y = ws.map(%x) ({a | c = add(a)})", "number of operands"),
        ("%y = ws.map(%x) ({a | })", "a formula"),
        ("%y = ws.map(%x) ({^b(%a: f32): %c = ws.cos(%a) ws.yield(%a)})", "yields its last value"),
        ("%y = ws.map(%x) ({^b(%a: f32): %c = ws.softmax(%x) ws.yield(%c)})", "only its own values"),
        ("%y = ws.softmax(%y)", "before it is made"),
        ("%y = ws.cos(%x)", "scalars"),
        ('%y = ws.reduce(%x) {kind = "median"}', "kind can't be median"),
        ("%y, %i = ws.top_k(%x) {k = 65}", "from 1 to 64"),
        ("%y, %i = ws.top_k(%x) {k = 0}", "from 1 to 64"),
        ("%y, %i = ws.top_k(%x)", "needs the setting k"),
        ("%y = ws.gather(%x, %gain)", "must be i32"),
        ("%y = ws.gather(%x, %chosen)", "rank 1, not 2"),
        ("%y = ws.reshape(%x) : f32[u, 64]", "number of elements"),
        ("%y = ws.dot(%shares, %w)", "2 columns and the matrix has 64"),
        ("%y = ws.dot(%x, %stack)", "a matrix for each head"),
        ("%y = ws.dot(%x, %w) : f32[t, 9]", r"results are !ws.tensor<f32\[t, 8\]>"),
        ("%y = ws.grouped_dot(%other, %stack, %chosen)", "a row for each token"),
        (FUSED + "(%x, %w, %w) {matrices = [1]} ({p | })", "match its regions"),
        (FUSED + "(%x, %w) {matrices = [1, 1]} ({p | })", "a region for each output"),
        (FUSED + "(%x, %column) {matrices = [0]} ({p | })", "one or more products"),
        (FUSED + "(%x, %w, %wide) {matrices = [1]} ({p a | c = add(p, a)})", "don't broadcast"),
        (FUSED + "(%x, %shares, %w) {matrices = [1], epsilon = 0.5} ({p | })", "the gain"),
        ("%y = ws.rms_norm(%q, %gain) {epsilon = 0.5}", "the gain"),
        ("%y = ws.rms_norm(%x, %gain) {epsilon = -0.5}", "negative"),
        ("%y = ws.softmax(%chosen)", "f32, not i32"),
        ("%y = ws.softmax(%cache)", "expected a tensor"),
        ("%y = ws.softmax(%x) {axis = 0}", "no setting axis"),
        ("%y = ws.weighted_sum(%pair, %angle)", "a weight for each vector"),
        ('%y = ws.rope(%q, %wide, %wide) {pairs = "halves"}', "fit in a head"),
        ('%y = ws.rope(%q, %angle, %shares) {pairs = "halves"}', "alike"),
        ('%y = ws.rope(%q, %angle, %angle) {pairs = "thirds"}', "neighbours or halves"),
        (ATTENTION + "%odd, %k, %v) {scale = 1.0}", "3 heads don't divide into 2"),
        (ATTENTION + "%q, %q, %v) {scale = 1.0}", "k must match"),
        (ATTENTION + "%q, %k, %k) {scale = 1.0}", "v must match"),
        (ATTENTION + "%q, %k, %v, %angle) {scale = 1.0}", "a sink for each head"),
        (ATTENTION + "%q, %k, %v, %angle, %angle) {scale = 1.0}", "needs the setting pairs"),
        ("%y, %next = ws.attention(%x, %offsets, %q, %k, %v) {scale = 1.0}", "is a cache"),
        ("%y, %next = ws.attention(%cache, %ids, %q, %k, %v) {scale = 1.0}", "is the offsets"),
    ],
)
def test_verifiers_refuse(line, complaint):
    with pytest.raises((VerifyException, ParseError), match=complaint):
        module(ARGUMENTS, f"{line}\nws.yield(%y)")


def test_a_use_before_its_definition_is_refused():
    main = entry("%x: f32[t]", "%a = ws.softmax(%x)\n%b = ws.softmax(%a)\nws.yield(%b)")
    first, second = main.ops
    main.block.insert_op_before(main.block.detach_op(second), first)
    with pytest.raises(VerifyException, match="before it is made"):
        main.verify()


@pytest.mark.parametrize("disabled", [(), PASS_NAMES], ids=["optimized", "plain"])
@pytest.mark.parametrize("describe", [decoder(2), decoder(1, experts=4), *map(random_graph, range(4))])
def test_printed_ir_parses_to_the_same_text_and_plan(describe, disabled):
    original = Model(describe).module(disabled)
    parsed = parse(str(original))
    assert str(parsed) == str(original)
    assert lower(parsed) == lower(original)


def test_floats_keep_every_bit_in_print():
    values = np.array([0.1, 1e-45, -0.0, np.inf, -np.inf, 16777215, 3.4028235e38, 1 + 2**-23], np.float32)
    model = Model(lambda g, _: g.clip(g.positions * g.constant(values), -np.inf, 1 + 2**-23))
    ops = entries(parse(str(model.module())))[0].ops
    assert [op.value.tobytes() for op in ops if isinstance(op, Constant)] == [values.tobytes()]
    assert [step for step in ops[-1].formula.steps if isinstance(step, float)] == [-np.inf, 1 + 2**-23]
