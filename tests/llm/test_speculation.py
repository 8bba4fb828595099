import numpy as np
import pytest

from tests.llm.helpers import Steps, random_ids, reciting
from tests.tiny_models import IM_END
from woodstar import LLM
from woodstar.llm.speculation import MAX_DRAFT, Drafter, StepCost

COSTS = [StepCost(), StepCost(routed=0.25, expert_bytes=0.7)]


def simulate(prompt, answer, cost):
    """The time that the answer takes with drafts, as a share of the time without."""
    tokens, text, time = list(prompt), prompt + answer, 0
    drafter = Drafter(tokens, cost)
    while len(tokens) < len(text):
        draft = drafter.draft(len(text) - len(tokens) - 1, 1)
        time += cost(len(draft) + 1)
        for guess in [*draft, None]:
            tokens.append(text[len(tokens)])
            if tokens[-1] != guess:
                break
    return time / len(answer)


@pytest.mark.parametrize("cost", COSTS)
def test_drafts_pay_on_a_copy_and_cost_little_on_chance_matches(cost):
    rng = np.random.default_rng(0)
    source = (rng.zipf(1.3, 400) % 5000).tolist()
    assert simulate(source, source[50:300], cost) < 1 / 1.5
    for symbols in 4, 12, 50:  # few symbols make many matches that lead nowhere
        assert simulate(source, rng.integers(0, symbols, 400).tolist(), cost) < 1.03


def test_a_longer_match_earns_a_longer_draft():
    text = list(range(100))
    drafts = [Drafter([*text, 999, *text[40 - length : 40]], StepCost()).draft(99, 1) for length in (1, 4, 30)]
    assert 0 == len(drafts[0]) < len(drafts[1]) < len(drafts[2]) <= MAX_DRAFT
    assert drafts[2] == text[40 : 40 + len(drafts[2])]


def test_a_repetition_is_drafted_beyond_the_end_of_the_text():
    assert Drafter([1, 2, 3] * 10, StepCost()).draft(7, 1) == [1, 2, 3, 1, 2, 3, 1]


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 0.03, "seed": 4}, {"top_k": 2, "seed": 1, "repetition_penalty": 0.3}]
)
def test_speculation_changes_no_answer(any_model, options):
    prompts = [random_ids(count, count) * 6 for count in (1, 3, 20)]
    options = {"max_tokens": 300, "ignore_eos": True, **options}
    expected = [answer.token_ids for answer in LLM(any_model).generate_batch(prompts, **options)]
    llm = LLM(any_model, speculate="ngram")
    steps = Steps(llm)
    assert [llm.generate(prompt, **options).token_ids for prompt in prompts] == expected
    assert any(rows > 1 for step in steps.seen for _, rows in step)
    assert [answer.token_ids for answer in llm.generate_batch(prompts, **options)] == expected


def test_an_accepted_draft_saves_steps_and_respects_every_end(tmp_path):
    script = [*range(40, 120), IM_END, *range(130, 150)]
    llm = LLM(reciting(script).write_folder(tmp_path), speculate="ngram")
    prompt, steps = script + script[:10], Steps(llm)
    assert llm.generate(prompt).token_ids == script[10:81]
    assert len(steps.seen) < 15
    for most in range(1, 30):
        assert llm.generate(prompt, max_tokens=most).token_ids == script[10 : 10 + most]
    stopped = llm.generate(prompt, stop="FG")
    assert (stopped.text, stopped.token_ids) == (bytes(range(50, 70)).decode(), list(range(50, 72)))
    short = LLM(tmp_path, speculate="ngram", context=len(prompt) + 5, batch_tokens=3)
    steps = Steps(short)
    assert short.generate(prompt).token_ids == script[10:15]
    assert (steps.tokens, max(step[0][0] for step in steps.seen)) == (len(prompt) + 4, 3)
