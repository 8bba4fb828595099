"""Random graphs and every family, through the evaluator and the executor, with passes on and off."""

import numpy as np
import pytest

from tests.compiler.graphs import Model, random_graph
from tests.families.marks import every_family
from tests.tiny_models import FAMILIES, tiny_model
from woodstar.compiler import PASS_NAMES
from woodstar.compiler.frontends.llm import import_llm
from woodstar.compiler.ir.core import entries
from woodstar.compiler.ir.evaluator import Stepper, weight_reader
from woodstar.compiler.lowering import lower
from woodstar.compiler.passes import optimize
from woodstar.convert import open_checkpoint
from woodstar.families import describe
from woodstar.llm import weights
from woodstar.runtime import _native
from woodstar.runtime.plan_file import encode_plan

# Each step's work: a sequence, its new tokens, and how many of them need logits.
STEPS = [
    [(0, [3, 1, 4, 1, 5], 0)],
    [(1, [9, 2, 6], 2), (0, [35, 8], 1)],
    [(0, [9], 1)],
    [(0, [7, 9, 32], 3), (1, [3], 1)],
]


def variants(build, checkpoint, seed):
    """The graph with no passes, with all, and with a random half."""
    for disabled in PASS_NAMES, (), np.random.default_rng(seed).choice(PASS_NAMES, 4, replace=False):
        module = import_llm(build, checkpoint)
        optimize(module, disabled=list(disabled))
        yield module


def evaluated(module, checkpoint):
    stepper = Stepper(entries(module)[0], weight_reader(checkpoint), np.float64)
    states = [stepper.new_sequence() for _ in range(2)]
    return np.concatenate([stepper.step([(states[i], *rest) for i, *rest in work]) for work in STEPS])


def executed(module, checkpoint):
    plan = lower(module)
    layout = weights.lay_out(plan.weights, ())
    program = _native.Program(encode_plan(plan), layout.views(weights.fill_memory(layout, checkpoint, layout.size)))
    context, store = _native.Context(program, 1), _native.KvStore(program, "f32")
    states, logits = [store.new_sequence() for _ in range(2)], []
    for work in STEPS:
        logits.append(np.empty((sum(rows for *_, rows in work), plan.entries[0].outputs[0].shape[1]), np.float32))
        context.step([(states[i], *rest) for i, *rest in work], logits[-1])
    return np.concatenate(logits)


def check(build, checkpoint, seed, tolerance):
    """`tolerance` is a share of the largest logit."""
    plain, *optimized = variants(build, checkpoint, seed)
    expected, actual = evaluated(plain, checkpoint), executed(plain, checkpoint)
    largest = np.abs(expected).max()
    assert 0 < largest < np.inf
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)
    for module in optimized:
        # Constants fold in f32, so even float64 sees that much of a difference.
        np.testing.assert_allclose(evaluated(module, checkpoint), expected, rtol=0, atol=1e-5 * largest)
        np.testing.assert_array_equal(executed(module, checkpoint).view(np.uint32), actual.view(np.uint32))


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    model = Model(random_graph(seed), "f16" if seed % 4 == 0 else "f32")
    check(model.build, model.checkpoint, seed, 1e-4)


@every_family("gpt_oss", "deepseek_v3", "qwen3_5_moe")
def test_families(family, tmp_path):
    checkpoint = open_checkpoint(tiny_model(family).write_gguf(tmp_path / "model.gguf"), "auto")
    check(describe(checkpoint).build, checkpoint, FAMILIES.index(family), 1e-4)


@pytest.mark.parametrize("seed", range(100, 115))
def test_passes_change_no_bit_where_activations_are_quantized(seed):
    model = Model(random_graph(seed, widths=(32, 64, 96)), "q8_0")
    plain, *optimized = (executed(module, model.checkpoint) for module in variants(model.build, model.checkpoint, seed))
    assert np.isfinite(plain).all() and plain.any()
    for logits in optimized:
        np.testing.assert_array_equal(logits.view(np.uint32), plain.view(np.uint32))
