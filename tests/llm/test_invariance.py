"""A token's logits never depend on its company, so neither does any answer."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.llm.helpers import ENDLESS, Steps, random_ids
from tests.tiny_models import K_SIZES, tiny_model
from woodstar import LLM
from woodstar.llm import internals
from woodstar.runtime._native import kernel_levels

KINDS = {"dense": ("llama", {}), "moe": ("qwen3_moe", {}), "windowed": ("mistral", {"sliding_window": 21})}


def bits(logits):
    return logits.view(np.uint32)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("weights", "kv_type"), [("f32", "f32"), ("bf16", "f16"), ("q8_0", "q8_0"), ("q4_0", "f16"), ("q4_k", "f16")]
)
def test_logits_are_bit_identical_for_any_threads_chunking_and_batch(tmp_path, kind, weights, kv_type):
    family, config = KINDS[kind]
    # Wide enough that the kernels find it worth a second thread.
    path = tiny_model(family, **K_SIZES, **config).write_gguf(tmp_path / "model.gguf", weights)
    ids, others = random_ids(140), [random_ids(count, count) for count in (1, 5, 70)]
    for level in kernel_levels():
        alone, paired = (internals.load(path, level=level, threads=threads, kv_type=kv_type) for threads in (1, 2))
        expected = bits(alone.logits(ids))
        assert len(np.unique(expected)) > expected.size / 2
        assert_array_equal(bits(paired.logits(ids)), expected)
        for chunk in 1, 3, 17:
            assert_array_equal(bits(internals.chunked_logits(paired, ids, chunk)), expected)
        for chunk in 2, None:
            batch = internals.batched_logits(paired, [*others[:2], ids, others[2]], chunk)
            assert_array_equal(bits(batch[2]), expected)


def test_batched_logits_do_share_steps(llm):
    steps = Steps(llm)
    internals.batched_logits(llm, [[1, 2, 3], [4, 5]], 2)
    assert steps.seen == [[(2, 2), (2, 2)], [(1, 1)]]


def test_greedy_tokens_are_the_largest_logits(any_model):
    llm, prompt = LLM(any_model), random_ids(30)
    answer = llm.generate(prompt, max_tokens=100, temperature=0, ignore_eos=True).token_ids
    assert answer == llm.logits(prompt + answer)[29:-1].argmax(axis=1).tolist()


@pytest.mark.parametrize("batch_tokens", [1, 7, 512])
def test_a_batch_gives_each_prompt_its_own_answer(any_model, batch_tokens):
    prompts = [random_ids(count, count) for count in (1, 40, 3, 90, 3)]
    options = {"max_tokens": 20, "seed": 3, **ENDLESS}
    expected = [LLM(any_model).generate(prompt, **options).token_ids for prompt in prompts]
    answers = LLM(any_model, batch_tokens=batch_tokens).generate_batch(prompts, **options)
    assert [answer.token_ids for answer in answers] == expected


def test_a_prefix_hit_gives_the_same_logits(llm):
    prompt, steps = random_ids(70), Steps(llm)
    cached = [
        llm.generate(ids, max_tokens=1).usage.cached_tokens for ids in (prompt, prompt, [*prompt[:33], 260], prompt)
    ]
    assert cached == [0, 69, 33, 33]
    assert steps.seen == [[(70, 1)], [(1, 1)], [(1, 1)], [(37, 1)]]
    for again in steps.logits[1], steps.logits[3]:
        assert_array_equal(bits(again), bits(steps.logits[0]))


def test_any_history_of_prompts_gives_cold_answers(any_model):
    llm, cold, rng = LLM(any_model, batch_tokens=50), LLM(any_model), np.random.default_rng(5)
    text, reused = random_ids(200), 0
    for seed in range(25):
        text = text[: max(0, len(text) - rng.choice([0, 1, 5, 30, 150]))] + random_ids(rng.integers(1, 60), seed)
        prompts = [text, text[:-9] or text][: 1 + seed % 2]
        answer = llm.generate_batch(prompts, max_tokens=6, seed=seed, **ENDLESS)[0]
        internals.forget_prefix(cold)
        assert answer.token_ids == cold.generate(text, max_tokens=6, seed=seed, **ENDLESS).token_ids
        text, reused = text + answer.token_ids, reused + answer.usage.cached_tokens
    assert reused > 500


def test_logits_neither_use_nor_replace_the_kept_prefix(llm):
    prompt = random_ids(20)
    llm.generate(prompt, max_tokens=1)
    steps = Steps(llm)
    assert llm.logits(prompt[:10]).shape == (10, len(llm.vocab))
    assert steps.seen == [[(10, 10)]]
    assert llm.generate(prompt, max_tokens=1).usage.cached_tokens == 19
