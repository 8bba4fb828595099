"""Models that can't go back to any token: recurrent layers, windows, and LongRoPE's two sets of frequencies."""

import re

import pytest
from numpy.testing import assert_array_equal

from tests.families.cases import PHI3_LONG
from tests.llm.helpers import ENDLESS, Steps, random_ids
from tests.llm.test_sharing import Host
from tests.tiny_models import tiny_model
from woodstar import LLM, WoodstarError
from woodstar.llm import internals
from woodstar.llm.saved_prompts import saved_in
from woodstar.llm.speculation import MAX_DRAFT
from woodstar.runtime import _native

ASK = {"max_tokens": 70, "seed": 1, **ENDLESS}
SYSTEM = random_ids(200)


@pytest.fixture(scope="module", params=["qwen3_5_moe", pytest.param("lfm2", marks=pytest.mark.slow), "gemma4"])
def model(request, tmp_path_factory):
    return tiny_model(request.param).write_folder(tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def long_rope(tmp_path_factory):
    """Sequences are long from 101 tokens on."""
    return tiny_model("phi3", **PHI3_LONG).write_folder(tmp_path_factory.mktemp("phi3"))


def cold(model, prompt, **options):
    return LLM(model, threads=1).generate(prompt, **ASK | options).token_ids


def reused(llm, model, prompt):
    done = llm.generate(prompt, **ASK)
    assert done.token_ids == cold(model, prompt)
    return done.usage.cached_tokens


def test_logits_have_the_same_bits_in_any_batch(model):
    texts = [random_ids(count, count) for count in (150, 1, 64)]
    alone, together = LLM(model, threads=1), LLM(model, threads=2, batch_tokens=50)
    for found, text in zip(internals.batched_logits(together, texts, 21), texts, strict=True):
        assert_array_equal(found, alone.logits(text))


def test_the_next_turn_starts_from_the_end_of_the_last_prompt(model):
    """Its template has rewritten the answer, and the few tokens before it."""
    llm = LLM(model, threads=1)
    assert reused(llm, model, [*SYSTEM, 256, 257, 258]) == 0
    assert reused(llm, model, SYSTEM + random_ids(300, 1)) >= len(SYSTEM) - 12
    assert reused(llm, model, SYSTEM + random_ids(300, 1)) >= len(SYSTEM) + 300 - 12


def test_where_two_prompts_have_parted_a_third_can_start(model):
    llm = LLM(model, threads=1)
    assert [reused(llm, model, [*SYSTEM, id, *random_ids(300, id)]) for id in range(4)] == [0, 0, 200, 200]


def test_a_shared_beginning_outlives_the_chats_that_go_on_from_it(model):
    host = Host(model, 100_000, batch_tokens=50)
    first, second, third, fourth = ([*SYSTEM, id, *random_ids(300, id)] for id in range(4))
    assert [host.cached(first), host.cached(second)] == [0, 0]
    for chat, newcomer in (second, third), (third, fourth):
        for turn in range(3):
            chat += random_ids(100, turn)
            assert host.cached(chat) == len(chat) - 100
        assert host.cached(newcomer) == len(SYSTEM)
    assert len(host.scheduler._prefix._kept) == 4  # three chats' latest turns, and one state for the beginning


def test_prompts_that_arrive_together_compute_their_prefix_once(model):
    host = Host(model, 100_000, batch_tokens=130)
    prompts, steps = [[*SYSTEM, id, *random_ids(200, id)] for id in range(3)], Steps(host.llm)
    answers = host.finish(*(host.submit(prompt, **ASK) for prompt in prompts))
    assert steps.tokens == 200 + 3 * (201 + 69)
    assert [done.token_ids for done in answers] == [cold(model, prompt) for prompt in prompts]


def test_refused_drafts_leave_nothing_in_the_state(model):
    assert MAX_DRAFT < _native.MOST_REWOUND
    llm, prompt = LLM(model, threads=1, speculate="ngram"), random_ids(3) * 9
    llm._scheduler.forget_prefix()
    steps, options = Steps(llm), {"max_tokens": 300, "top_k": 2, "repetition_penalty": 0.3, "temperature": 1}
    assert llm.generate(prompt, **ASK | options).token_ids == cold(model, prompt, **options)
    assert steps.tokens > len(prompt) + 300  # some drafts were refused


def test_an_interrupted_step_is_taken_back(model):
    llm = LLM(model, threads=1, batch_tokens=90)
    other = llm.stream(SYSTEM, **ASK)
    first = next(other)

    def interrupt(number):
        if number == 1:
            raise KeyboardInterrupt

    Steps(llm, after=interrupt)
    with pytest.raises(KeyboardInterrupt):
        llm.logits(random_ids(300, 5))
    assert [token for piece in (first, *other) for token in piece.token_ids] == cold(model, SYSTEM)


def test_a_crowd_stays_within_its_memory_and_gets_the_same_answers(model):
    llm, sizes = LLM(model, threads=1, speculate="ngram", batch_tokens=70), []
    store = llm._scheduler.store
    limit = 8 * store.page_bytes + 7 * store.chunk_bytes
    assert llm._scheduler.limit(limit) >= 6 * 64
    Steps(llm, after=lambda _: sizes.append(store.bytes_in_use))
    prompts = [SYSTEM[:90] + random_ids(40 * id, id) for id in range(6)]
    assert [done.token_ids for done in llm.generate_batch(prompts, **ASK)] == [cold(model, one) for one in prompts]
    assert limit / 2 < max(sizes) <= limit


def test_what_a_long_prompt_already_holds_is_not_asked_for_again(model):
    """The limit is what both prompts can take together, so the first's state has no reason to go."""
    host, first = Host(model, 100_000, batch_tokens=64), random_ids(200, 1)
    host.cached(first)
    store = host.scheduler.store
    host.scheduler.limit(store.bytes_in_use + store.most_bytes(900, 64))
    host.finish(host.submit(random_ids(800, 2), max_tokens=70, ignore_eos=True))
    assert host.cached([*first, 5]) == len(first)


@pytest.mark.parametrize("batch_tokens", [40, 200])
def test_windows_and_states_need_no_memory_for_each_token(model, batch_tokens):
    llm, sizes = LLM(model, threads=1, batch_tokens=batch_tokens, context=1500, speculate="ngram"), []
    store = llm._scheduler.store
    limit = store.most_bytes(1500, batch_tokens)
    assert llm._scheduler.limit(limit) >= 1500
    assert store.most_bytes(10_000, batch_tokens) < 10_000 / 64 * (store.chunk_bytes or store.page_bytes)
    Steps(llm, after=lambda _: sizes.append(store.bytes_in_use))
    for id in range(3):
        llm.generate([*SYSTEM, id, *random_ids(1100, id)], max_tokens=199, ignore_eos=True)
    assert 0.7 * limit < max(sizes) <= limit


def test_the_least_budget_counts_the_state(tmp_path, monkeypatch):
    monkeypatch.setattr(_native, "resident_bytes", lambda: 100_000_000)
    sizes = dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 512)
    folder = tiny_model("qwen3_5", **sizes, num_hidden_layers=2).write_folder(tmp_path)
    with pytest.raises(WoodstarError, match="too small") as refusal:
        LLM(folder, memory="1MB")
    llm, used = LLM(folder, memory=re.search(r"would do is (\d+ MB)", str(refusal.value))[1]), []
    Steps(llm, after=lambda _: used.append(internals.kv_bytes(llm)))
    for id in range(3):
        llm.generate([*SYSTEM, id, *random_ids(200, id)], max_tokens=40, ignore_eos=True)
    assert 3 * 4 * 512 * 512 * 4 < max(used) <= internals.budget(llm).kv_bytes


def test_a_saved_prompt_keeps_its_snapshots(model, tmp_path):
    def reused_from_file(prompt):
        with saved_in(llm := LLM(model, threads=1, batch_tokens=100), tmp_path / "prompt"):
            return reused(llm, model, prompt)

    prompts = [[*SYSTEM, id, *random_ids(300, id)] for id in (0, 0, 1, 2)]
    assert list(map(reused_from_file, prompts)) == [0, 500, 0, 200]


@pytest.mark.parametrize("speculate", [None, "ngram"])
def test_a_sequence_that_becomes_long_is_read_again(long_rope, speculate):
    """As transformers does it: each token follows from a whole pass over those before it."""
    llm, prompt = LLM(long_rope, threads=1, speculate=speculate), random_ids(4) * 22
    for answer in (
        llm.generate(prompt, max_tokens=25, ignore_eos=True),
        *llm.generate_batch([prompt] * 2, max_tokens=25, ignore_eos=True),
    ):
        tokens = prompt + answer.token_ids
        assert [llm.logits(tokens[:end])[-1].argmax() for end in range(88, 113)] == answer.token_ids
    assert abs(llm.logits(tokens[:101])[:100] - llm.logits(tokens[:100])).max() > 0.1


def test_short_and_long_sequences_lend_each_other_nothing(long_rope, tmp_path):
    llm, lengths = LLM(long_rope, threads=1), (20, 25, 150, 160, 30)
    assert [reused(llm, long_rope, SYSTEM[:length]) for length in lengths] == [0, 20, 0, 150, 0]
    for length, expected in (150, 0), (160, 150), (90, 0):
        with saved_in(llm := LLM(long_rope, threads=1), tmp_path / "prompt"):
            assert reused(llm, long_rope, SYSTEM[:length]) == expected
