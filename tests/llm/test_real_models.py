"""The Python API on published models."""

import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.llm.helpers import Steps, random_ids
from tests.llm.published import GOLDEN, MODELS, TEXT
from woodstar import LLM
from woodstar.llm import internals

pytestmark = pytest.mark.real_models


@pytest.fixture(params=MODELS)
def key(request):
    return request.param


@pytest.fixture
def name(key):
    return MODELS[key]


def test_ids_and_logits_match_transformers(key, name):
    with np.load(GOLDEN) as golden:
        ids, best, expected = (golden[f"{key}_{part}"] for part in ("ids", "best", "logits"))
    with LLM(name, quant="original", kv_type="f32") as llm:
        assert llm.vocab.encode(TEXT, add_special=True) == ids.tolist()
        logits = llm.logits(ids)
    tolerance = 1e-4 * np.abs(expected).max()
    assert_allclose(np.take_along_axis(logits, best, axis=1), expected, rtol=0, atol=tolerance)
    assert_allclose(logits.max(axis=1), expected[:, 0], rtol=0, atol=tolerance)


def test_a_chat_answers_ends_its_turn_and_keeps_its_state(name):
    llm, messages = LLM(name), [{"role": "user", "content": "What is the capital of France?"}]
    first = llm.chat(messages, temperature=0, max_tokens=200)
    assert ("Paris" in first.text, first.finish_reason) == (True, "stop")
    # In full: whether the small model's first answer goes on is a near tie, and after that it misreads "And of Italy?"
    question = {"role": "user", "content": "What is the capital of Italy?"}
    messages += [{"role": "assistant", "content": first.text}, question]
    second = llm.chat(messages, temperature=0, max_tokens=30)
    assert "Rome" in second.text
    assert second.usage.cached_tokens >= first.usage.prompt_tokens + first.usage.completion_tokens - 1


def test_logits_do_not_depend_on_threads_or_chunks(name):
    one, two = LLM(name, threads=1), LLM(name, threads=2)
    ids = one.vocab.encode(TEXT)
    assert_array_equal(internals.batched_logits(two, [ids[9:], ids], 3)[1], one.logits(ids))


def test_speculation_copies_in_few_steps(name):
    prompt, llm = f"{TEXT}\n{TEXT}\nThe lighthouse", LLM(name, speculate="ngram")
    steps = Steps(llm)
    answer = llm.generate(prompt, temperature=0, max_tokens=40).token_ids
    assert answer == LLM(name).generate(prompt, temperature=0, max_tokens=40).token_ids
    assert len(steps.seen) < len(answer) / 3


def test_ctrl_c_gets_out_of_a_long_step(name):
    llm = LLM(name, batch_tokens=8000)
    expected = llm.generate(TEXT, temperature=0, max_tokens=4).token_ids
    steps = Steps(llm, before=lambda number: number or signal.setitimer(signal.ITIMER_REAL, 0.2))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            llm.generate(random_ids(8000))
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert (len(steps.seen), steps.logits) == (1, [])
    assert llm.generate(TEXT, temperature=0, max_tokens=4).token_ids == expected
