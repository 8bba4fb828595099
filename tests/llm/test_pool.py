"""Experts and table rows that come through a pool: the same bits, and no more reads than needed."""

import gc
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import woodstar
from tests.families.cases import case_model
from tests.llm.helpers import ENDLESS, random_ids
from tests.llm.pools import LEAST, with_pool
from tests.tiny_models import K_SIZES, tiny_model
from woodstar import LLM, WoodstarError
from woodstar.compiler import PASS_NAMES
from woodstar.llm import api, internals
from woodstar.llm.watching import count_routes, trace_routes
from woodstar.store import cache, cache_folder

IDS = random_ids(70)
WHOLE = 1 << 30


def expert_bytes(llm):
    """Of one expert's three matrices."""
    return sum(x.size // x.shape[0] for x in llm._manifest.layout.pageable if x.name.startswith("blk.0."))


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    """Only its experts are paged. Its layers add little, so a layer's router chooses much the same a layer early."""
    model = tiny_model(
        "granitemoe", tie_word_embeddings=True, num_local_experts=16, num_hidden_layers=4, residual_multiplier=0.05
    )
    return model.write_gguf(tmp_path_factory.mktemp("tied") / "model.gguf", "q8_0")


@pytest.mark.parametrize(
    ("family", "type", "config"),
    [
        ("mixtral", "q4_0", {"vocab_size": 3001}),  # a table of several units, and a last panel that is not full
        ("qwen2_moe", "q8_0", {"moe_intermediate_size": 96}),
        ("qwen3_moe", "f16", {"moe_intermediate_size": 40, "mlp_only_layers": [0], "num_hidden_layers": 3}),
        ("olmoe", "q6_k", K_SIZES | {"num_key_value_heads": 8}),
        ("mixtral", "iq2_xxs", K_SIZES | {"vocab_size": 3001, "num_hidden_layers": 1}),  # wider than in its file
        ("qwen3_moe", "mxfp4", {"moe_intermediate_size": 96}),  # panels that are not whole cache lines
        ("llama", "f32", {}),
    ],
)
@pytest.mark.parametrize("form", ["rows", "split", "panels", "bundle"])
def test_a_pool_changes_no_bit(tmp_path, empty_cache, family, type, config, form):
    path = tiny_model(family, **config).write_gguf(tmp_path / "m.gguf", type, parts=3 if form == "split" else 1)
    ids = [*IDS, config.get("vocab_size", 256) - 1]
    expected = LLM(path).logits(ids)
    if form == "bundle":
        woodstar.compile(path, output=(path := tmp_path / "m.wsb"))
    if form != "panels":
        shutil.rmtree(empty_cache)
    for size, threads, direct, chunk in (
        (LEAST, 2, True, 33),
        (LEAST, 1, False, 1),
        (400_000, 2, False, 1),
        (WHOLE, 2, True, 5),
    ):
        with with_pool(path, size, threads=threads, reads_directly=direct) as llm:
            assert_array_equal(internals.chunked_logits(llm, ids, chunk), expected)
            assert internals.pool_counts(llm).bytes_read > 0
    packed = [entry for entry in cache_folder.list_entries(empty_cache) if entry.record.kind == "weights"]
    assert len(packed) == (form == "panels")


def test_a_plan_without_passes_is_paged_too(moe):
    expected = internals.load(moe, disabled_passes=PASS_NAMES).logits(IDS)
    llm = with_pool(moe, 100_000, disabled_passes=PASS_NAMES)
    assert_array_equal(internals.chunked_logits(llm, IDS, 2), expected)


@pytest.mark.parametrize("size", [LEAST, 300_000, WHOLE])
@pytest.mark.parametrize("count", [1, 3, 48])
def test_a_first_step_reads_each_chosen_expert_once_and_no_other(tied, size, count):
    llm = with_pool(tied, size)
    chosen = sum(len(np.unique(routes)) for routes in trace_routes(llm, IDS[:count]).values())
    counts = internals.pool_counts(llm)
    assert (counts.bytes_read, counts.misses, counts.hits) == (chosen * expert_bytes(llm), 3 * chosen, 0)


def test_a_pool_that_holds_all_reads_nothing_twice(tied):
    llm = with_pool(tied, WHOLE)
    llm.logits(IDS)
    before = internals.pool_counts(llm)
    llm.logits(IDS)
    again = internals.pool_counts(llm).since(before)
    assert (again.bytes_read, again.misses, again.hits) == (0, 0, before.uses)


def test_the_next_layers_experts_are_read_ahead_only_while_guesses_are_good(tied, tmp_path):
    def foreseen_share(path, **options):
        llm = with_pool(path, 600_000, **options)
        internals.chunked_logits(llm, IDS)
        counts = internals.pool_counts(llm)
        return counts.foreseen / (counts.foreseen + counts.misses)

    assert foreseen_share(tied) > 0.3
    assert foreseen_share(tied, guesses=False) == 0
    wild = tiny_model("granitemoe", num_local_experts=32, num_hidden_layers=6, residual_multiplier=30.0)
    assert foreseen_share(wild.write_gguf(tmp_path / "m.gguf", "q8_0")) < 0.15


def test_favourites_outlast_a_run_of_other_experts(tied):
    """LRU would lose them all."""
    llm = with_pool(tied, 1_200_000, guesses=False)
    internals.chunked_logits(llm, [7] * 60)
    llm.logits(IDS[:12])
    before = internals.pool_counts(llm)
    llm.logits([7])
    assert internals.pool_counts(llm).since(before).misses == 0


def test_a_saved_routing_warms_the_pool(tied, tmp_path, moe):
    routing = count_routes(LLM(tied), "aaaa")
    routing.write(file := tmp_path / "routing.json")
    woodstar.compile(tied, output=tmp_path / "m.wsb", routing=file)
    for llm in with_pool(tied, 1_200_000, routing=file), with_pool(tmp_path / "m.wsb", 1_200_000):
        llm.logits([ord("a")] * 4)
        counts = internals.pool_counts(llm)
        assert (counts.hits > 0, counts.misses) == (True, 0)
    with pytest.raises(WoodstarError, match="other layers or experts"):
        LLM(moe, routing=file)
    for fields in {"version": 2}, {"tokens": 0}, {"layers": {"0": [99]}}, {"layers": {"0": None}}, {"layers": []}:
        file.write_text(json.dumps(routing.as_json() | fields))
        with pytest.raises(WoodstarError, match="is no routing file"):
            LLM(tied, routing=file)


def test_a_routing_file_of_version_1_opens(moe):
    llm = with_pool(moe, WHOLE, routing=Path(__file__).with_name("routing_v1.json"))
    assert internals.pool_counts(llm).bytes_read == 7 * expert_bytes(llm)


def test_the_routing_is_what_the_routers_choose(tmp_path):
    model = tiny_model("mixtral", num_hidden_layers=1)
    weights = model.weights
    weights["model.layers.0.self_attn.o_proj.weight"][:] = 0
    x = weights["model.embed_tokens.weight"][IDS] * weights["model.layers.0.post_attention_layernorm.weight"]
    expected = np.argsort(-x @ weights["model.layers.0.block_sparse_moe.gate.weight"].T)[:, :2]
    llm = LLM(model.write_folder(tmp_path), quant="original", context=32, batch_tokens=20)
    assert_array_equal(trace_routes(llm, IDS)["0"], expected)


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("change", ["cut", "rewritten", "replaced"])
def test_a_file_that_changes_gives_an_error_and_never_another_answer(tied, tmp_path, empty_cache, change, direct):
    path = shutil.copy(tied, tmp_path)
    llm = with_pool(path, LEAST, reads_directly=direct)
    expected = llm.logits(IDS)
    if change == "replaced":  # the old file lives on while it is open
        Path(shutil.copy(__file__, tmp_path)).replace(path)
        assert_array_equal(llm.logits(IDS), expected)
        return
    os.truncate(path, 200_000) if change == "cut" else os.utime(path, ns=(1, 1))
    with pytest.raises(WoodstarError, match=r"model\.gguf has changed since it was loaded"):
        llm.logits(IDS)


def test_a_file_that_is_replaced_while_it_loads_is_refused(tied, tmp_path, empty_cache, monkeypatch):
    path, start_pool = shutil.copy(tied, tmp_path), api.start_pool

    def replace_first(*arguments, **options):
        Path(shutil.copy(tied, tmp_path / "new")).replace(path)
        start_pool(*arguments, **options)

    monkeypatch.setattr(api, "start_pool", replace_first)
    with pytest.raises(WoodstarError, match="changed while it was being loaded"):
        with_pool(path, LEAST)


def test_a_read_that_fails_within_a_step_fails_that_step_alone(tied, tmp_path, empty_cache):
    path = Path(shutil.copy(tied, tmp_path))
    whole, status, llm = path.read_bytes(), path.stat(), with_pool(path, LEAST)
    expected = llm.logits(IDS)
    internals.native_context(llm).watch(lambda *_: os.truncate(path, 5000))
    with pytest.raises(WoodstarError, match=r"Cannot read .*model\.gguf: It is cut short"):
        llm.logits(IDS)
    internals.native_context(llm).watch(None)
    path.write_bytes(whole)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_array_equal(llm.logits(IDS), expected)


def test_a_step_that_is_interrupted_anywhere_leaves_the_pool_usable(tied):
    llm, expected = with_pool(tied, 200_000), LLM(tied).logits(IDS[:9])
    for calls in range(0, 60, 3):
        left = iter(range(calls))

        def interrupt(*_, left=left):
            if next(left, None) is None:
                raise KeyboardInterrupt

        internals.native_context(llm).watch(interrupt)
        with pytest.raises(KeyboardInterrupt):
            internals.chunked_logits(llm, IDS)
        internals.native_context(llm).watch(None)
        assert_array_equal(internals.chunked_logits(llm, IDS[:9]), expected)


def test_threads_and_a_forked_child_share_a_paged_model(tied):
    def answer(llm, seed):
        return llm.generate(IDS[seed : seed + 9], max_tokens=20, seed=seed, **ENDLESS).token_ids

    llm, expected = with_pool(tied, 300_000), [answer(LLM(tied), seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, [llm] * 4, range(4))) == expected
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(answer(llm, 0) != expected[0])
    assert os.waitpid(child, 0)[1] == 0


def test_closing_ends_the_readers_and_closes_the_file(tied, empty_cache):
    def held():
        return sum(link.resolve() == tied for link in Path("/proc/self/fd").iterdir())

    gc.collect()
    with with_pool(tied, LEAST) as llm:
        llm.logits(IDS)
        assert held() == 1
    assert held() == 0


def test_converted_experts_need_the_cache(moe, empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "free_disk", lambda _: 100_000)
    with pytest.raises(WoodstarError, match=r"of disk in the cache.*or else more memory than its budget"):
        with_pool(moe, LEAST)


@pytest.mark.parametrize(
    ("case", "paged"),
    [("gpt_oss", 2 * 3 + 1), ("deepseek_v3-halves", 2 * 3 + 1), ("gemma4", 2), ("gemma4-experts", 4 * 3)],
)
def test_only_experts_and_tables_are_paged_and_routed(tmp_path, case, paged):
    """Not the experts' biases, nor latent attention's stacks of a matrix for each head."""
    path = case_model(case).write_gguf(tmp_path / "m.gguf", "q8_0")
    llm, layout = with_pool(path, LEAST), (whole := LLM(path))._manifest.layout
    assert_array_equal(llm.logits(IDS), whole.logits(IDS))
    assert len(layout.pageable) == paged
    if layout.expert_stacks:
        assert b"guess" in llm._manifest.plan
        assert [len(routes) for routes in trace_routes(llm, IDS).values()] == [len(IDS)] * (paged // 3)
