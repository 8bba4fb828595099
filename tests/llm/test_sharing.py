"""The scheduler as a server drives it: many prefixes, a budget of KV memory, and chunks sized by the clock."""

import pytest

from tests.llm.helpers import ENDLESS, Steps, random_ids
from woodstar import LLM
from woodstar.llm import internals, sharing
from woodstar.llm.requests import PAGE, Caller
from woodstar.llm.results import join_pieces

PAGE_BYTES = 2 * 2 * 2 * 32 * PAGE * 2  # layers, K and V, heads, padded width, positions, f16


class Host:
    def __init__(self, model, pages=1000, **options):
        self.llm = LLM(model, threads=1, **options)
        self.scheduler, self.questions = internals.share(self.llm, pages * PAGE_BYTES)
        self.pieces = {}

    def submit(self, prompt, **options):
        answer = self.questions.answer(self.questions.of_text(prompt, options), Caller(streaming=True))
        self.scheduler.submit(answer.request)
        self.pieces[answer] = []
        return answer

    def finish(self, *answers):
        """It reads only these, so others pause."""
        while unfinished := [answer for answer in answers if not answer.finish_reason]:
            self.scheduler.serve(1e-4)
            for answer in unfinished:
                self.pieces[answer] += filter(None, [answer.next_piece()])
        return [join_pieces(self.pieces[answer]) for answer in answers]

    def cached(self, prompt):
        return self.finish(self.submit(prompt, max_tokens=1))[0].usage.cached_tokens


def test_many_conversations_keep_their_prefixes_and_the_least_used_goes(dense):
    host, prompts = Host(dense), [[id, *random_ids(99, id)] for id in range(sharing.KEPT_PREFIXES + 1)]
    assert {host.cached(prompt) for prompt in prompts[:-1]} == {0}
    assert host.cached([*prompts[0][:90], 260]) == 90
    assert host.cached(prompts[-1]) == 0
    assert [host.cached(prompts[id]) for id in (0, 5, 1)] == [99, 99, 0]


def test_prompts_that_arrive_together_compute_their_prefix_once(dense):
    host, options = Host(dense, batch_tokens=100), {"max_tokens": 5, "seed": 1, **ENDLESS}
    prompts, steps = [[*random_ids(700), id] for id in range(4)], Steps(host.llm)
    answers = host.finish(*(host.submit(prompt, **options) for prompt in prompts))
    assert steps.tokens < 700 + 4 * (PAGE + 5)
    assert [done.token_ids for done in answers] == [LLM(dense).generate(one, **options).token_ids for one in prompts]


@pytest.mark.parametrize("speculate", [None, "ngram"])
def test_a_crowd_stays_within_its_memory_and_gets_the_same_answers(any_model, speculate):
    host, sizes = Host(any_model, pages=12, speculate=speculate, batch_tokens=70), []
    Steps(host.llm, after=lambda _: sizes.append(internals.kv_bytes(host.llm)))
    asks = [(random_ids(40) + random_ids(25 * id, id), {"max_tokens": 200, "seed": id, **ENDLESS}) for id in range(8)]
    answers = host.finish(*(host.submit(prompt, **options) for prompt, options in asks))
    cold = LLM(any_model)
    assert [done.token_ids for done in answers] == [cold.generate(ids, **options).token_ids for ids, options in asks]
    assert 6 * PAGE_BYTES < max(sizes) <= 12 * PAGE_BYTES
    assert host.llm.context == (1024 if "windowed" in any_model.name else 10 * PAGE)


def test_a_stream_that_nobody_reads_gives_up_its_memory_and_goes_on_later(dense):
    host, options = Host(dense, pages=12), {"max_tokens": 60, "seed": 1, **ENDLESS}
    unread = host.submit(random_ids(500), **options)
    host.finish(host.submit(random_ids(500, 1), **options))
    assert unread.request.sequence is None
    assert host.finish(unread)[0].token_ids == LLM(dense).generate(random_ids(500), **options).token_ids


def test_a_prompts_chunks_follow_the_clock_while_another_decodes(dense, monkeypatch):
    host, now, lengths = Host(dense), [0.0], []

    def spend(number):
        """A token costs more as it goes deeper."""
        lengths.append(0.004 + sum(tokens for tokens, _ in steps.seen[number]) * 0.0004 * (1 + steps.tokens / 300))
        now[0] += lengths[-1]

    steps = Steps(host.llm, after=spend)
    monkeypatch.setattr("woodstar.llm.scheduler.perf_counter", lambda: now[0])
    streaming = host.submit("a", max_tokens=40, **ENDLESS)
    host.scheduler.serve(1)
    host.finish(streaming, host.submit(random_ids(1000), max_tokens=1))
    assert 0.8 * sharing.STEP_SECONDS < max(lengths) < 1.3 * sharing.STEP_SECONDS


def test_a_short_prompt_does_not_wait_for_a_long_one(dense):
    host = Host(dense, batch_tokens=50)
    long = host.submit(random_ids(1000), max_tokens=1)
    host.finish(host.submit(random_ids(60, 1), max_tokens=1))
    assert 0 < long.request.computed < 500
