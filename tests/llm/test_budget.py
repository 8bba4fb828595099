"""How a memory budget is divided and held to. benchmarks/budget.py measures the resident size itself."""

import re
import weakref

import pytest
from numpy.testing import assert_array_equal

from tests.llm.helpers import ENDLESS, Steps, random_ids
from tests.llm.pools import with_pool
from tests.tiny_models import tiny_model
from woodstar import LLM, WoodstarError
from woodstar.llm import budget, internals
from woodstar.llm.scheduler import MAX_SEQUENCES
from woodstar.runtime import _native

MB = 1_000_000
IDS = random_ids(20)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """18 MB of experts, and 512 bytes of KV state for a token."""
    model = tiny_model("mixtral", num_local_experts=32, intermediate_size=256, max_position_embeddings=1 << 17)
    return model.write_gguf(tmp_path_factory.mktemp("large") / "model.gguf")


@pytest.fixture(autouse=True)
def steady_process(monkeypatch):
    monkeypatch.setattr(_native, "resident_bytes", lambda: 100 * MB)


def least_for(model, **options):
    with pytest.raises(WoodstarError, match="budget of 1 MB is too small") as refusal:
        LLM(model, memory="1MB", **options)
    return int(re.search(r"least that would do is (\d+) MB", str(refusal.value))[1]) * MB


def test_a_size_without_its_unit_is_shown_in_bytes(dense):
    with pytest.raises(WoodstarError, match="budget of 520 B is too small"):
        LLM(dense, memory="520")


def test_the_least_budget_that_is_named_will_do_and_little_less(large):
    least = least_for(large)
    assert_array_equal(LLM(large, memory=least).logits(IDS), LLM(large).logits(IDS))
    with pytest.raises(WoodstarError, match="too small"):
        LLM(large, memory=least - 6 * MB)
    assert least_for(large, context=100_000) > least + 55 * MB
    assert least_for(large, context=100_000, kv_type="q8_0") < least + 55 * MB


def test_more_memory_goes_to_the_pool_and_then_to_the_context(large, capsys):
    least = least_for(large)
    budgets = [internals.budget(LLM(large, memory=least + more * MB)) for more in (0, 4, 8, 12, 30, 60, 400)]
    contexts, pools = [each.context for each in budgets], [each.pool_bytes for each in budgets]
    assert contexts == sorted(contexts) and contexts[0] >= 512 and contexts[-1] == 1 << 17
    assert 0 < pools[0] < pools[1] < pools[2] < pools[3] and pools[-3:] == [0, 0, 0]
    assert all(each.kv_bytes + each.pool_bytes < each.memory - 130 * MB for each in budgets)
    assert f"and a context of {contexts[0]:,} tokens." in capsys.readouterr().err


def test_a_prompt_beyond_the_context_that_fits_is_refused(large):
    llm = LLM(large, memory=least_for(large))
    with pytest.raises(WoodstarError, match=f"maximum context length is {llm.context:,} tokens"):
        llm.generate([1] * llm.context)


def test_a_huge_text_is_refused_before_it_is_encoded(large):
    llm = LLM(large, memory=least_for(large))
    for ask in llm.generate, lambda text: llm.chat([{"role": "user", "content": text}]):
        with pytest.raises(WoodstarError, match="characters, far more than fit"):
            ask("a" * 2 * MB)


def test_only_requests_that_are_under_way_have_a_sampler(dense, monkeypatch):
    alive, peaks = weakref.WeakSet(), []

    class Counted(_native.Sampler):
        def __init__(self, **options):
            super().__init__(**options)
            alive.add(self)
            peaks.append(len(alive))

    monkeypatch.setattr(_native, "Sampler", Counted)
    LLM(dense).generate_batch([[1, 2]] * 100, max_tokens=3, **ENDLESS)
    assert (len(peaks), max(peaks)) == (100, MAX_SEQUENCES)


def test_a_model_larger_than_the_free_memory_gets_a_budget_by_itself(large, monkeypatch, capsys):
    assert internals.budget(LLM(large)) is None
    monkeypatch.setattr(budget, "_PYTHON_BYTES", 0)
    monkeypatch.setattr(budget, "available_memory", lambda: 18 * MB)
    chosen = internals.budget(LLM(large, threads=1))
    assert 100 * MB < chosen.memory < 118 * MB and chosen.pool_bytes
    assert "is larger than the free memory" in capsys.readouterr().err
    monkeypatch.setattr(budget, "available_memory", lambda: MB)
    assert internals.budget(LLM(large)) is None  # it is left to the system's paging


def test_kv_state_and_kept_prefixes_stay_within_their_share(moe):
    page = LLM(moe)._scheduler.store.page_bytes
    llm, peaks = with_pool(moe, MB, kv_bytes=6 * page, context=256), []
    Steps(llm, after=lambda _: peaks.append(internals.kv_bytes(llm)))
    prompts = [random_ids(count, count) for count in (100, 200, 30, 150, 5)]
    found, expected = (
        each.generate_batch(prompts, max_tokens=200, seed=1, **ENDLESS) for each in (llm, LLM(moe, context=256))
    )
    assert [done.token_ids for done in found] == [done.token_ids for done in expected]
    assert 4 * page < max(peaks) <= 6 * page


def test_a_budget_bounds_the_rows_of_logits_in_a_step(moe):
    llm, ids = with_pool(moe, MB), random_ids(130)
    steps = Steps(llm)
    assert_array_equal(llm.logits(ids), LLM(moe).logits(ids))
    assert max(len(logits) for logits in steps.logits) == 48


@pytest.mark.parametrize("memory", [0, -1, True, 1.5, float("inf"), "lots", "0", [1], 2**70])
def test_what_is_no_size_is_refused(dense, memory):
    with pytest.raises(WoodstarError, match=r"^memory is "):
        LLM(dense, memory=memory)


@pytest.mark.parametrize(
    ("memory", "size"), [("1.5GB", 1500 * MB), ("1 GiB", 1 << 30), (4e9, 4000 * MB), ("600M", 600 * MB)]
)
def test_sizes_are_typed_as_people_type_them(dense, memory, size):
    assert internals.budget(LLM(dense, memory=memory)).memory == size
