"""Log probabilities, biases, penalties and schemas, against what the logits say."""

import json
from collections import Counter
from itertools import count

import jsonschema
import numpy as np
import pytest

from tests.llm.helpers import random_ids
from tests.llm.test_scheduler import interrupted
from woodstar import LLM, WoodstarError
from woodstar.llm.results import join_pieces

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 6},
        "tags": {"type": "array", "items": {"enum": ["猫", 3, None]}, "maxItems": 3},
    },
    "required": ["name", "tags"],
    "additionalProperties": False,
}


def log_softmax(logits):
    logits = logits.astype(np.float64)
    return logits - np.log(np.exp(logits).sum(axis=-1, keepdims=True))


def test_logprobs_are_the_models_own_whatever_the_sampling(llm):
    prompt = random_ids(9)
    done = llm.generate(prompt, max_tokens=12, logprobs=3, temperature=2, top_k=20, seed=1, ignore_eos=True)
    rows = log_softmax(llm.logits(prompt + done.token_ids)[8:-1])
    assert [one.token_id for one in done.logprobs] == done.token_ids
    for one, row in zip(done.logprobs, rows, strict=True):
        assert list(one.top) == np.argsort(-row)[:3].tolist()
        assert [one.logprob, *one.top.values()] == pytest.approx(row[[one.token_id, *one.top]], abs=1e-5)


def test_biases_and_penalties_follow_openais_formula(llm):
    prompt, biases = random_ids(30), {7: 3.5, 9: -100}
    options = {"presence_penalty": 0.7, "frequency_penalty": 0.4, "logit_bias": biases}
    answer = llm.generate(prompt, max_tokens=80, ignore_eos=True, **options).token_ids
    for position, logits in enumerate(llm.logits(prompt + answer)[29:-1]):
        for id, times in Counter(answer[:position]).items():
            logits[id] -= 0.7 + 0.4 * times
        logits[list(biases)] += list(biases.values())
        assert logits.argmax() == answer[position]
    assert 1 < answer.count(7) < 20


@pytest.mark.parametrize("speculate", [None, "ngram"])
def test_random_weights_write_to_the_schema_alone_and_in_a_batch(dense, speculate):
    llm, prompts = LLM(dense, speculate=speculate), [f'{{"name": "{id}", "tags": [3, 3, 3]}}' for id in range(8)]
    options = {"json_schema": SCHEMA, "temperature": 1.5, "seed": 4}
    for prompt, done in zip(prompts, llm.generate_batch(prompts, **options), strict=True):
        jsonschema.validate(json.loads(done.text), SCHEMA)
        assert (done.finish_reason, done.token_ids) == ("stop", LLM(dense).generate(prompt, **options).token_ids)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_moment_leaves_a_guided_answer_right(llm):
    options = {"json_schema": SCHEMA, "logprobs": 1, "temperature": 1, "seed": 2, "max_tokens": 12}
    expected = llm.generate("a", **options)
    for moment in count():
        bystander = llm.stream("a", **options)
        first = next(bystander)
        if not interrupted(lambda: llm.generate("b", max_tokens=2), moment):
            break
        done = join_pieces([first, *bystander])
        assert (done.token_ids, done.logprobs) == (expected.token_ids, expected.logprobs)
    assert moment > 100


@pytest.mark.parametrize(
    "options",
    [
        {"logprobs": 21},
        {"logit_bias": {9999: 1}},
        {"logit_bias": {1: 101}},
        {"presence_penalty": 3},
        {"json_schema": "{}"},
    ],
)
def test_values_out_of_range_are_refused(llm, options):
    with pytest.raises(WoodstarError, match=next(iter(options))):
        llm.generate("a", **options)
