import inspect
import sys
from dataclasses import replace

import pytest

from tests.compiler.graphs import VOCABULARY, Model, decoder
from tests.compiler.ir_text import module
from tests.tiny_models import tiny_model
from woodstar.compiler import compile_llm
from woodstar.compiler.lowering import lower
from woodstar.compiler.lowering.limits import LoweringError
from woodstar.convert import open_checkpoint
from woodstar.families import describe
from woodstar.runtime.plan import Cache, Opcode, Operand, Port, Space, Weight, encode_program


def calls(plan):
    return [call for ((call,),) in plan.entries[0].stages]


def slots(plan):
    return {output.index for call in calls(plan) for output in call.outputs if output.space is Space.SLOT}


def test_a_dense_layer_is_five_calls_and_the_last_sees_only_the_wanted_rows():
    plan = lower(Model(decoder(2), "q8_0").module())
    attend, feed = ["attn_q+attn_k+attn_v", "attention"], ["attn_output", "ffn_gate+ffn_up", "ffn_down"]
    assert [(call.label, call.outputs[0].shape[0]) for call in calls(plan)] == [
        *(
            (label, "tokens")
            for label in ["map mul", "map cos", "map sin", "gather token_embd", *attend, *feed, *attend]
        ),
        *((label, "rows") for label in ["gather", "gather", *feed, "token_embd"]),
    ]
    (step,) = plan.entries
    assert step.name == "step"
    assert step.inputs == tuple(
        Port(name, "i32", (size,)) for name, size in (("tokens", "tokens"), ("positions", "tokens"), ("rows", "rows"))
    )
    assert step.outputs == (Port("logits", "f32", ("rows", VOCABULARY)),)
    assert plan.caches == (Cache(2, 8, 8),) * 2
    assert [call.parameters[0] for call in calls(plan) if call.kernel == "attention"] == [0, 1]


def test_an_expert_layers_calls():
    labels = [call.label for call in calls(lower(Model(decoder(2, experts=4)).module()))]
    assert labels[4:17] == [
        *("attn_q+attn_k+attn_v", "attention", "attn_output"),
        *("ffn_norm", "ffn_gate_inp", "softmax", "top_k"),
        *("ffn_gate_exps+ffn_up_exps", "ffn_down_exps", "sum", "map div", "weighted_sum", "map add"),
    ]


def test_weights_are_in_order_of_use_and_a_tied_table_is_one():
    weights = lower(Model(decoder(1), "q8_0").module()).weights
    assert weights[:3] == (
        Weight("token_embd.weight", "q8_0", (VOCABULARY, 32), packed=True),
        Weight("blk.0.attn_norm.weight", "f32", (32,), packed=False),
        Weight("blk.0.attn_q.weight", "q8_0", (32, 32), packed=True),
    )
    assert len({weight.name for weight in weights}) == len(weights) == 11


def test_a_vector_is_plain_f32_however_it_is_stored():
    body = "weight gain: f16[4]\n%y = ws.rms_norm(%x, %gain) {epsilon = 0.5}\nws.yield(%y)"
    assert lower(module("%x: f32[t, 4]", body)).weights == (Weight("gain", "f32", (4,), packed=False),)


def test_reshapes_are_views_even_of_inputs_and_outputs():
    plan = lower(
        module(
            "%x: f32[t, 6]",
            """%a = ws.reshape(%x) : f32[t, 2, 3]
               %b = ws.map(%a) ({a | half = 0.5; b = mul(a, half)})
               %c = ws.reshape(%b) : f32[t, 6]
               ws.yield(%c)""",
        )
    )
    (call,) = calls(plan)
    shape = (("*", 2, "t"), 3)
    assert call.inputs == (Operand(Space.CONSTANT, 0, "i32", (2, 3)), Operand(Space.INPUT, 0, "f32", shape))
    assert call.outputs == (Operand(Space.OUTPUT, 0, "f32", shape),)
    assert plan.constants == (encode_program([(Opcode.CONSTANT, 0.5), (Opcode.MUL, 0, 1)]),)


def test_a_map_splits_its_shape_where_its_arguments_broadcast():
    body = "%y = ws.map(%x, %s) ({a b | c = mul(a, b)})\nws.yield(%y)"
    (call,) = calls(lower(module("%x: f32[t, 2, 3], %s: f32[t, 1, 1]", body)))
    assert [operand.shape for operand in (*call.inputs[1:], *call.outputs)] == [("t", 6), ("t", 1), ("t", 6)]


def test_a_view_keeps_its_slot_alive():
    body = """%a = ws.softmax(%x)
              %view = ws.reshape(%a) : f32[t, 1, 4]
              %b = ws.softmax(%a)
              %c = ws.softmax(%b)
              %d = ws.softmax(%c)
              %y = ws.weighted_sum(%view, %s)
              ws.yield(%y)"""
    lowered = calls(lower(module("%x: f32[t, 4], %s: f32[t, 1]", body)))
    assert [call.outputs[0].index for call in lowered[:4]] == [0, 1, 2, 1]
    assert lowered[4].inputs[0] == Operand(Space.SLOT, 0, "f32", ("t", 1, 4))


def test_a_value_takes_the_free_slot_of_its_own_size():
    body = """%big = ws.softmax(%x)
              %small = ws.softmax(%s)
              %both = ws.map(%big, %small) ({a b | c = mul(a, b)})
              %big2 = ws.softmax(%x)
              %small2 = ws.softmax(%s)
              %y = ws.map(%both, %big2, %small2) ({a b c | d = mul(a, b); e = mul(d, c)})
              ws.yield(%y)"""
    lowered = calls(lower(module("%x: f32[t, 64], %s: f32[t, 1]", body)))
    assert [call.outputs[0].index for call in lowered[:5]] == [0, 1, 2, 0, 1]


def test_the_experts_large_results_enlarge_only_one_slot():
    large = [call for call in calls(lower(Model(decoder(4, experts=4)).module())) if "gate_exps" in call.label]
    assert len(large) == 4
    assert len({call.outputs[0].index for call in large}) == 1


def test_depth_needs_no_more_slots_labels_or_stack():
    shallow, deep = (Model(decoder(layers, experts=4)) for layers in (3, 48))
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 45)
    try:
        plan = lower(deep.module())
    finally:
        sys.setrecursionlimit(limit)
    expected = lower(shallow.module())
    assert slots(plan) == slots(expected)
    assert {call.label for call in calls(plan)} == {call.label for call in calls(expected)}


ATTEND = "ws.attention(%cache, %offsets, %x, %x, %x) {scale = 1.0}"


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("%y = ws.map(%x, %middle) ({a b | c = mul(a, b)})\nws.yield(%y)", "broadcasts"),
        ("%y = ws.dot(%x, %w)\nws.yield(%y)", "must be a weight"),
        (f"%y, %next = {ATTEND}\n%z, %next2 = {ATTEND}\nws.yield(%y, %z, %next)", "cache of its own"),
    ],
)
def test_what_no_kernel_runs_is_refused(body, complaint):
    arguments = """%x: f32[t, 2, 3], %middle: f32[t, 1, 3], %w: f32[3, 3],
                   %offsets: !ws.offsets, %cache: !ws.cache<2, 3, 3, 0>"""
    with pytest.raises(LoweringError, match=complaint):
        lower(module(arguments, body))


def test_compiling_reads_no_weights(tmp_path):
    checkpoint = open_checkpoint(tiny_model("qwen2_moe").write_gguf(tmp_path / "model.gguf"), "auto")
    architecture = describe(checkpoint)
    unreadable = {name: replace(tensor, read_rows=None) for name, tensor in checkpoint.tensors.items()}
    plan = compile_llm(architecture, replace(checkpoint, tensors=unreadable))
    assert {weight.name for weight in plan.weights} == set(checkpoint.tensors)
