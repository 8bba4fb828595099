"""Each pass alone: IR in, IR out."""

import pytest

from tests.compiler.ir_text import canonical, module
from woodstar.compiler.passes import PASS_NAMES, optimize
from woodstar.errors import WoodstarError

ARGUMENTS = """%x: f32[t, 4], %z: f32[t, 4], %column: f32[t, 1], %gain: f32[4], %u: f32[4, 4], %v: f32[4, 4],
    %w: f32[4, 4], %narrow: f32[1, 4], %gates: f32[5, 4, 4], %ups: f32[5, 4, 4], %chosen: i32[t, 2],
    %others: i32[t, 2], %heads: f32[t, 2, 4], %keys: f32[t, 2, 4], %cos: f32[t, 2], %sin: f32[t, 2], %ids: i32[t],
    %rows: i32[r], %offsets: !ws.offsets, %cache: !ws.cache<2, 4, 4, 0>"""


def after(name, body):
    ir = module(ARGUMENTS, body)
    optimize(ir, disabled=set(PASS_NAMES) - {name})
    return ir


def check(name, before, expected):
    assert canonical(after(name, before)) == canonical(module(ARGUMENTS, expected))


def check_unchanged(name, body):
    check(name, body, body)


def test_an_unknown_pass_is_refused():
    with pytest.raises(WoodstarError, match=r"no pass named 'fuse'.*fuse-maps"):
        optimize(module(ARGUMENTS, "ws.yield(%x)"), disabled=["fuse"])


def test_constants_fold():
    check(
        "fold-constants",
        """%a = ws.constant() {value = dense<[1.0, 3.0]> : tensor<2xf32>}
           %b = ws.map(%a) ({a | two = 2.0; b = div(a, two)})
           %c, %i = ws.top_k(%b) {k = 1}
           ws.yield(%c, %i)""",
        """%a = ws.constant() {value = dense<[1.0, 3.0]> : tensor<2xf32>}
           %b = ws.constant() {value = dense<[0.5, 1.5]> : tensor<2xf32>}
           %c = ws.constant() {value = dense<[1.5]> : tensor<1xf32>}
           %i = ws.constant() {value = dense<[1]> : tensor<1xi32>}
           ws.yield(%c, %i)""",
    )


def test_weights_and_inexact_ops_do_not_fold():
    check_unchanged(
        "fold-constants",
        """%a = ws.constant() {value = dense<[1.0, 3.0]> : tensor<2xf32>}
           weight bias: f32[2]
           %b = ws.map(%a, %bias) ({a b | c = add(a, b)})
           %c = ws.map(%a) ({a | b = cos(a)})
           %d = ws.reduce(%a) {kind = "sum"}
           ws.yield(%b, %c, %d)""",
    )


def test_equal_ops_are_shared():
    check(
        "share-subexpressions",
        """%a = ws.map(%x) ({a | b = cos(a)})
           %b = ws.map(%x) ({a | b = cos(a)})
           %c = ws.dot(%a, %w)
           %d = ws.dot(%b, %w)
           ws.yield(%c, %d)""",
        """%a = ws.map(%x) ({a | b = cos(a)})
           %c = ws.dot(%a, %w)
           ws.yield(%c, %c)""",
    )


def test_ops_that_differ_in_a_region_a_setting_or_a_type_are_not_shared():
    check_unchanged(
        "share-subexpressions",
        """%a = ws.map(%x, %z) ({a b | c = div(a, b)})
           %b = ws.map(%x, %z) ({a b | c = div(b, a)})
           %c = ws.map(%x) ({a | zero = 0.0; b = div(a, zero)})
           %d = ws.map(%x) ({a | zero = -0.0; b = div(a, zero)})
           weight e: f32[2]
           weight f: f32[2]
           %g = ws.reshape(%x) : f32[t, 2, 2]
           %h = ws.reshape(%x) : f32[2 * t, 2]
           ws.yield(%a, %b, %c, %d, %e, %f, %g, %h)""",
    )


def test_dead_chains_go_and_state_stays():
    attention = "%y, %next = ws.attention(%cache, %offsets, %heads, %keys, %keys) {scale = 1.0}\nws.yield(%x, %next)"
    check("remove-dead-code", f"%a = ws.softmax(%x)\n%b = ws.dot(%a, %w)\n{attention}", attention)


def test_rows_sink_to_the_attention_and_to_the_residual():
    start = """%h = ws.softmax(%heads)
               %mixed, %next = ws.attention(%cache, %offsets, %h, %keys, %keys) {scale = 1.0}"""
    check(
        "sink-rows",
        f"""{start}
            %a = ws.map(%mixed, %h, %gain) ({{a b c | d = add(a, b); e = mul(d, c)}})
            %b = ws.reshape(%a) : f32[t, 8]
            %shares, %picks = ws.top_k(%b) {{k = 2}}
            %c = ws.rms_norm(%a, %gain) {{epsilon = 0.5}}
            %d = ws.grouped_dot(%c, %ups, %picks)
            %e = ws.weighted_sum(%d, %shares)
            %f = ws.dot(%e, %w)
            %y = ws.gather(%f, %rows)
            ws.yield(%y, %next)""",
        f"""{start}
            %few = ws.gather(%mixed, %rows)
            %residual = ws.gather(%h, %rows)
            %a = ws.map(%few, %residual, %gain) ({{a b c | d = add(a, b); e = mul(d, c)}})
            %b = ws.reshape(%a) : f32[r, 8]
            %shares, %picks = ws.top_k(%b) {{k = 2}}
            %c = ws.rms_norm(%a, %gain) {{epsilon = 0.5}}
            %d = ws.grouped_dot(%c, %ups, %picks)
            %e = ws.weighted_sum(%d, %shares)
            %f = ws.dot(%e, %w)
            ws.yield(%f, %next)""",
    )


def test_rows_sink_into_the_ids_of_a_lookup():
    check(
        "sink-rows",
        "%a = ws.gather(%w, %ids)\n%y = ws.gather(%a, %rows)\nws.yield(%y)",
        "%few = ws.gather(%ids, %rows)\n%y = ws.gather(%w, %few)\nws.yield(%y)",
    )


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("%a = ws.softmax(%x)\n%y = ws.gather(%a, %ids)\nws.yield(%y)", id="other ids"),
        pytest.param("%a = ws.softmax(%x)\n%y = ws.gather(%a, %rows)\nws.yield(%y, %a)", id="all rows are needed"),
        pytest.param("%a = ws.softmax(%gain)\n%y = ws.gather(%a, %rows)\nws.yield(%y)", id="along the rows"),
        pytest.param("%a = ws.reshape(%x) : f32[2 * t, 2]\n%y = ws.gather(%a, %rows)\nws.yield(%y)", id="other rows"),
    ],
)
def test_rows_do_not_sink(body):
    check_unchanged("sink-rows", body)


def test_maps_fuse_through_a_diamond_in_their_own_order():
    check(
        "fuse-maps",
        """%a = ws.map(%x, %gain) ({a b | c = add(a, b)})
           %b = ws.map(%a) ({a | b = tanh(a)})
           %c = ws.map(%a, %b) ({a b | c = sub(a, b)})
           %y = ws.map(%z, %c) ({a b | c = div(a, b)})
           ws.yield(%y)""",
        """%y = ws.map(%z, %x, %gain) ({z x g | a = add(x, g); b = tanh(a); c = sub(a, b); d = div(z, c)})
           ws.yield(%y)""",
    )


def test_a_shared_or_smaller_map_does_not_fuse():
    check_unchanged(
        "fuse-maps",
        """%shared = ws.map(%x) ({a | b = tanh(a)})
           %small = ws.map(%column) ({a | b = tanh(a)})
           %y = ws.map(%shared, %small) ({a b | c = mul(a, b)})
           ws.yield(%y, %shared)""",
    )


def test_maps_do_not_fuse_into_a_broadcast_that_no_kernel_does():
    check_unchanged(
        "fuse-maps",
        """%per_token = ws.reshape(%column) : f32[t, 1, 1]
           %a = ws.map(%heads, %per_token) ({a b | c = mul(a, b)})
           %y = ws.map(%a, %gain) ({a b | c = mul(a, b)})
           ws.yield(%y)""",
    )


def test_a_long_chain_is_cut_at_the_limit_of_a_program():
    chain = "\n".join(f"%m{i + 1} = ws.map(%m{i}) ({{a | b = cos(a)}})" for i in range(40))
    _, *maps = after("fuse-maps", f"%m0 = ws.softmax(%x)\n{chain}\nws.yield(%m40)").ops.first.ops
    assert [len(op.formula.steps) for op in maps] == [31, 9]


def test_bias_and_residual_become_an_epilogue_after_their_arguments():
    check(
        "fuse-epilogues",
        """%a = ws.dot(%x, %w)
           %b = ws.map(%a, %gain) ({a b | c = add(a, b)})
           %late = ws.softmax(%z)
           %y = ws.map(%late, %b) ({a b | c = sub(a, b)})
           ws.yield(%y)""",
        """%late = ws.softmax(%z)
           %y = ws.fused_dot(%x, %w, %late, %gain) {matrices = [1]} ({p l g | b = add(p, g); c = sub(l, b)})
           ws.yield(%y)""",
    )


def test_gate_and_up_become_one_output():
    check(
        "fuse-epilogues",
        """%gate = ws.grouped_dot(%x, %gates, %chosen)
           %up = ws.grouped_dot(%x, %ups, %chosen)
           %y = ws.map(%gate, %up) ({g u | s = silu(g); m = mul(s, u)})
           ws.yield(%y)""",
        """%y = ws.fused_dot(%x, %chosen, %gates, %ups) {grouped = 1, matrices = [2]}
             ({g u | s = silu(g); m = mul(s, u)})
           ws.yield(%y)""",
    )


def test_a_dot_with_other_choices_stays_an_argument():
    check(
        "fuse-epilogues",
        """%gate = ws.grouped_dot(%x, %gates, %chosen)
           %up = ws.grouped_dot(%x, %ups, %others)
           %y = ws.map(%gate, %up) ({g u | m = mul(g, u)})
           ws.yield(%y)""",
        """%up = ws.grouped_dot(%x, %ups, %others)
           %y = ws.fused_dot(%x, %chosen, %gates, %up) {grouped = 1, matrices = [1]} ({g u | m = mul(g, u)})
           ws.yield(%y)""",
    )


def test_a_third_dot_stays_an_argument():
    check(
        "fuse-epilogues",
        """%a = ws.dot(%x, %u)
           %b = ws.dot(%x, %v)
           %c = ws.dot(%x, %w)
           %y = ws.map(%a, %b, %c) ({a b c | d = sub(a, b); e = sub(d, c)})
           ws.yield(%y)""",
        """%c = ws.dot(%x, %w)
           %y = ws.fused_dot(%x, %u, %v, %c) {matrices = [2]} ({a b c | d = sub(a, b); e = sub(d, c)})
           ws.yield(%y)""",
    )


def test_a_shared_or_smaller_dot_gets_no_epilogue():
    check_unchanged(
        "fuse-epilogues",
        """%shared = ws.dot(%x, %w)
           %small = ws.dot(%x, %narrow)
           %y = ws.map(%shared, %small) ({a b | c = mul(a, b)})
           ws.yield(%y, %shared)""",
    )


def test_dots_of_one_input_merge_after_what_they_need():
    check(
        "merge-dots",
        """%q = ws.dot(%x, %u)
           %early = ws.softmax(%q)
           %late = ws.softmax(%z)
           %k = ws.fused_dot(%x, %v, %late) {matrices = [1]} ({p a | c = add(p, a)})
           %s = ws.dot(%x, %narrow)
           ws.yield(%early, %k, %s)""",
        """%late = ws.softmax(%z)
           %q, %k, %s = ws.fused_dot(%x, %u, %v, %late, %narrow) {matrices = [1, 1, 1]}
             ({p | }, {p a | c = add(p, a)}, {p | })
           %early = ws.softmax(%q)
           ws.yield(%early, %k, %s)""",
    )


@pytest.mark.parametrize(
    "second",
    [
        pytest.param("ws.fused_dot(%x, %v, %a) {matrices = [1]} ({p a | c = add(p, a)})", id="a cycle"),
        pytest.param("ws.fused_dot(%x, %v, %b) {matrices = [1]} ({p a | c = add(p, a)})", id="a longer cycle"),
        pytest.param("ws.fused_dot(%z, %v, %x) {matrices = [1]} ({p a | c = add(p, a)})", id="another input"),
        pytest.param("ws.fused_dot(%x, %gain, %v) {matrices = [1], epsilon = 0.5} ({p | })", id="a norm"),
        pytest.param("ws.grouped_dot(%x, %ups, %chosen)", id="grouped"),
    ],
)
def test_dots_do_not_merge(second):
    check_unchanged("merge-dots", f"%a = ws.dot(%x, %u)\n%b = ws.softmax(%a)\n%y = {second}\nws.yield(%b, %y)")


def test_stacks_of_unequal_height_do_not_merge():
    check_unchanged(
        "merge-dots",
        """weight taller: f32[6, 4, 4]
           %a = ws.grouped_dot(%x, %ups, %chosen)
           %b = ws.grouped_dot(%x, %taller, %chosen)
           ws.yield(%a, %b)""",
    )


def test_merging_stops_at_the_limits_of_a_call():
    def outputs(lines):
        body = "\n".join(f"%y{i} = {line}" for i, line in enumerate(lines))
        return [len(op.results) for op in after("merge-dots", f"{body}\nws.yield(%y0)").ops.first.ops]

    assert outputs(["ws.dot(%x, %w)"] * 6) == [4, 2]
    arguments = " ".join("abcdefghij")
    many = f"ws.fused_dot(%x, %w{', %z' * 10}) {{matrices = [1]}} ({{p {arguments} | q = add(p, j)}})"
    assert outputs([many] * 3) == [2, 1]


def test_a_norm_moves_into_its_only_dot():
    check(
        "fuse-norms",
        "%h = ws.rms_norm(%x, %gain) {epsilon = 0.5}\n%y = ws.dot(%h, %w)\nws.yield(%y)",
        "%y = ws.fused_dot(%x, %gain, %w) {matrices = [1], epsilon = 0.5} ({p | })\nws.yield(%y)",
    )


@pytest.mark.parametrize(
    "rest",
    [
        pytest.param("%y = ws.dot(%h, %w)\nws.yield(%y, %h)", id="another user"),
        pytest.param(
            "%y = ws.fused_dot(%h, %w, %h) {matrices = [1]} ({p a | c = add(p, a)})\nws.yield(%y)", id="twice"
        ),
        pytest.param(
            "%y = ws.fused_dot(%h, %gain, %w) {matrices = [1], epsilon = 0.5} ({p | })\nws.yield(%y)", id="two norms"
        ),
    ],
)
def test_a_norm_stays(rest):
    check_unchanged("fuse-norms", f"%h = ws.rms_norm(%x, %gain) {{epsilon = 0.5}}\n{rest}")


def rotating(k_rope='%cos, %sin) {pairs = "halves"}', v="%keys"):
    return f"""%q = ws.rope(%heads, %cos, %sin) {{pairs = "halves"}}
               %k = ws.rope(%keys, {k_rope}
               %y, %next = ws.attention(%cache, %offsets, %q, %k, {v}) {{scale = 0.5}}
               ws.yield(%y, %next)"""


def test_rope_moves_into_attention():
    check(
        "fuse-rope",
        rotating(),
        """%y, %next = ws.attention(%cache, %offsets, %heads, %keys, %keys, %cos, %sin) {scale = 0.5, pairs = "halves"}
           ws.yield(%y, %next)""",
    )


@pytest.mark.parametrize(
    "change",
    [{"k_rope": '%cos, %sin) {pairs = "neighbours"}'}, {"k_rope": '%sin, %cos) {pairs = "halves"}'}, {"v": "%k"}],
)
def test_unlike_or_shared_ropes_stay(change):
    check_unchanged("fuse-rope", rotating(**change))
