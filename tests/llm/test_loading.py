"""Cold and warm starts, and a cache that is damaged, full or missing."""

import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import woodstar
from tests.llm.helpers import random_ids, run_python
from tests.tiny_models import tiny_model
from woodstar import LLM, WoodstarError
from woodstar.compiler import PASS_NAMES
from woodstar.llm import internals, loading, weights
from woodstar.store import cache, cache_folder, places

IDS = random_ids(12)


def entries(folder, kind):
    return [entry.path for entry in cache_folder.list_entries(folder) if entry.record.kind == kind]


def test_every_public_name_exists():
    assert [getattr(woodstar, name).__name__ for name in woodstar.__all__] == woodstar.__all__
    assert not hasattr(woodstar, "Scheduler")


@pytest.mark.parametrize("form", ["folder", "gguf"])
def test_a_warm_start_imports_nothing_heavy_and_parses_no_model_file(tmp_path, form):
    path = tiny_model().write_folder(tmp_path) if form == "folder" else tiny_model().write_gguf(tmp_path / "m.gguf")
    code = """
import json, sys, woodstar
from woodstar.formats.source_file import SourceFile
del SourceFile.read  # every parser reads through it
ids = woodstar.LLM(sys.argv[1], quant="original").generate("a", max_tokens=5).token_ids
print(json.dumps([ids, list(sys.modules)]))
"""
    expected = LLM(path, quant="original").generate("a", max_tokens=5).token_ids
    done = run_python(code, path)
    ids, modules = json.loads(done.stdout)
    assert (ids, done.stderr) == (expected, "")
    ours = [f"woodstar.{name}" for name in ("compiler", "families", "convert", "vocab.importers")]
    assert not {"xdsl", "rich", "huggingface_hub", "jinja2", *ours} & set(modules)


def test_a_cold_start_says_what_it_needs(dense, empty_cache, capsys):
    LLM(dense)
    assert " kB of disk, and as much memory" in capsys.readouterr().err


def test_other_experts_or_another_tokenizer_reuse_the_packed_weights(moe, dense, empty_cache):
    usual = LLM(moe).logits(IDS)
    (file,) = entries(empty_cache, "weights")
    made = file.stat().st_mtime_ns
    assert not np.array_equal(LLM(moe, experts_per_token=1).logits(IDS), usual)
    assert_array_equal(LLM(moe, tokenizer=dense / "tokenizer.json").logits(IDS), usual)
    assert (entries(empty_cache, "weights"), file.stat().st_mtime_ns) == ([file], made)
    assert not np.array_equal(LLM(moe, quant="original").logits(IDS), usual)


def test_auto_and_the_quant_that_it_stands_for_share_their_entries(dense, tmp_path, empty_cache):
    gguf = tiny_model().write_gguf(tmp_path / "m.gguf")
    for count, (path, quant) in enumerate([(dense, "q8_0"), (gguf, "original")], 1):
        LLM(path)
        LLM(path, quant=quant)
        assert [len(entries(empty_cache, kind)) for kind in ("plan", "weights")] == [count, count]


def test_an_edited_model_is_prepared_again(tmp_path):
    before = LLM(tiny_model(seed=1).write_folder(tmp_path)).logits(IDS)
    after = LLM(tiny_model(seed=2).write_folder(tmp_path)).logits(IDS)
    assert not np.array_equal(before, after)


def test_the_size_of_the_pieces_changes_no_byte(tmp_path, empty_cache, monkeypatch):
    folder = tiny_model("qwen3_moe", moe_intermediate_size=40).write_folder(tmp_path / "model")
    LLM(folder)
    (file,) = entries(empty_cache, "weights")
    whole = file.read_bytes()
    file.unlink()
    monkeypatch.setattr(weights, "PIECE_BYTES", 1)
    LLM(folder)
    assert file.read_bytes() == whole


DAMAGE = {
    "cut": lambda data: data[:-100],
    "zeroed": lambda data: bytes(len(data)),
    "garbled": lambda data: data[: len(data) // 2] + data[len(data) // 2 :][::-1],
    "gone": None,
}


@pytest.mark.parametrize("kind", ["plan", "weights", "vocabulary"])
def test_a_damaged_entry_is_made_again(dense, empty_cache, kind):
    expected = LLM(dense).generate("the inn", max_tokens=8)
    (file,) = entries(empty_cache, kind)
    whole = file.read_bytes()
    for damage in DAMAGE.values():
        file.write_bytes(damage(whole)) if damage else file.unlink()
        assert LLM(dense).generate("the inn", max_tokens=8).text == expected.text
        assert file.read_bytes() == whole


@pytest.mark.parametrize("hardship", ["unwritable", "no home", "disk short"])
def test_without_a_cache_the_weights_fill_memory(llm, dense, empty_cache, monkeypatch, capsys, hardship):
    if hardship == "unwritable":
        empty_cache.write_text("A file is in the way, which stops root too.")
    elif hardship == "no home":
        monkeypatch.setattr(places, "cache_folder", lambda: None)
    else:
        monkeypatch.setattr(cache, "free_disk", lambda _: 100_000)
    assert LLM(dense).generate("the", max_tokens=9).text == llm.generate("the", max_tokens=9).text
    assert "of memory instead" in capsys.readouterr().err
    assert not entries(empty_cache, "weights")


def test_a_damaged_entry_that_cannot_be_removed_is_passed_by(llm, dense, empty_cache, monkeypatch):
    LLM(dense)
    for file in empty_cache.glob("*.woodstar"):
        file.write_bytes(DAMAGE["zeroed"](file.read_bytes()))
    monkeypatch.setattr(cache_folder.Stored, "remove", lambda _: None)
    assert_array_equal(LLM(dense).logits(IDS), llm.logits(IDS))


def test_a_model_that_fits_neither_disk_nor_memory_is_refused_before_converting(dense, empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "free_disk", lambda _: 100_000)
    monkeypatch.setattr(loading, "_WORKING_BYTES", 1000)
    monkeypatch.setattr(loading, "available_memory", lambda: 150_000)
    with pytest.raises(WoodstarError, match=r"needs \d+ kB of disk.*100 kB free.*memory, but 150 kB is free"):
        LLM(dense)
    monkeypatch.setattr(loading, "available_memory", lambda: 500)
    with pytest.raises(WoodstarError, match="needs 1 kB of memory, but 500 B is free"):
        LLM(dense)


def test_paths_with_spaces_and_chinese_work(llm, dense, tmp_path, monkeypatch):
    monkeypatch.setenv("WOODSTAR_CACHE", str(tmp_path / "缓存 here"))
    folder = shutil.copytree(dense, tmp_path / "我的 model")
    for _ in "cold", "warm":
        assert_array_equal(LLM(str(folder)).logits(IDS), llm.logits(IDS))


def test_loads_that_race_on_a_cold_cache_agree(llm, dense, empty_cache):
    with ThreadPoolExecutor(3) as pool:
        for logits in pool.map(lambda _: LLM(dense).logits(IDS), range(3)):
            assert_array_equal(logits, llm.logits(IDS))
    assert len(entries(empty_cache, "weights")) == 1


def test_ctrl_c_while_packing_leaves_no_file(llm, dense, empty_cache, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(weights, "dequantize", interrupt)
        LLM(dense)
    (vocabulary,) = entries(empty_cache, "vocabulary")
    assert {file.name for file in empty_cache.glob("*.woodstar*")} == {vocabulary.name, f"{vocabulary.name}.json"}
    assert_array_equal(LLM(dense).logits(IDS), llm.logits(IDS))


def test_a_model_with_no_tokenizer_works_on_ids_or_borrows_one(llm, dense, tmp_path):
    folder = shutil.copytree(dense, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    bare, options = LLM(folder), {"max_tokens": 5, "ignore_eos": True}
    expected = llm.generate(IDS, **options).token_ids
    assert bare.generate(IDS, **options).token_ids == expected
    assert [piece.token_ids for piece in bare.stream(IDS, **options)] == [[id] for id in expected]
    for call in lambda: bare.generate("a"), lambda: bare.vocab, lambda: bare.generate(IDS, stop="a"):
        with pytest.raises(WoodstarError, match="has no tokenizer"):
            call()
    messages = [{"role": "user", "content": "Hi"}]
    assert LLM(folder, tokenizer=dense).chat(messages, **options).text == llm.chat(messages, **options).text
    llm.vocab.save(tmp_path / "saved.vocab")
    borrower = LLM(folder, tokenizer=tmp_path / "saved.vocab")
    assert borrower.generate("the", **options).text == llm.generate("the", **options).text
    assert internals.has_chat_template(llm) and not internals.has_chat_template(borrower)


def test_a_tokenizer_that_is_far_too_small_gets_a_warning(dense, tmp_path, capsys):
    folder = tiny_model(vocab_size=2048).write_folder(tmp_path / "large")
    for model, tokenizer, warns in (folder, dense, True), (folder, None, False), (dense, folder, False):
        LLM(model, tokenizer=tokenizer).close()
        assert ("the model has 2,048. With a tokenizer" in capsys.readouterr().err) == warns


def test_disabled_passes_get_a_plan_of_their_own(dense):
    usual, plain = LLM(dense, quant="original"), internals.load(dense, quant="original", disabled_passes=PASS_NAMES)
    assert usual._manifest.plan != plain._manifest.plan
    assert np.abs(usual.logits(IDS) - plain.logits(IDS)).max() < 1e-2


def test_closing_unmaps_the_weights(dense, empty_cache):
    with LLM(dense) as llm:
        llm.generate("a", max_tokens=2)
        (file,) = entries(empty_cache, "weights")
        assert str(file) in Path("/proc/self/maps").read_text()
    assert str(file) not in Path("/proc/self/maps").read_text()


def test_the_weights_come_in_at_load_if_they_fit(tmp_path, empty_cache, monkeypatch):
    def resident_kilobytes():
        with LLM(path, quant="original"):
            (file,) = entries(empty_cache, "weights")
            mapping = Path("/proc/self/smaps").read_text().partition(str(file))[2]
            return int(re.search(r"Rss: *(\d+)", mapping)[1]), file.stat().st_size // 1024

    path = tiny_model(vocab_size=20_000).write_folder(tmp_path / "model")
    resident, whole = resident_kilobytes()
    assert resident >= whole
    monkeypatch.setattr(weights, "available_memory", lambda: 1000)
    assert resident_kilobytes()[0] < whole


def test_affinity_sets_the_default_threads_and_leaves_the_caller_free(llm, dense):
    allowed = os.sched_getaffinity(0)
    placed = LLM(dense, affinity=[min(allowed)])
    assert_array_equal(placed.logits(IDS), llm.logits(IDS))
    assert (internals.threads(placed), os.sched_getaffinity(0)) == (1, allowed)


def test_pin_memory_locks_the_weights_or_says_why_not(dense):
    code = """
import os, re, resource, sys, numpy, woodstar
from woodstar.llm import weights
llm = woodstar.LLM(sys.argv[1], pin_memory=True)
print(re.search(r"VmLck:\\s*(\\d+)", open("/proc/self/status").read())[1])
memory = numpy.zeros(100_000, numpy.uint8)
resource.setrlimit(resource.RLIMIT_MEMLOCK, (4096, 4096))
if os.getuid() == 0:  # the limit doesn't bind root
    os.setuid(65534)
try:
    weights.pin(memory)
except woodstar.WoodstarError as error:
    print(error)
"""
    size = LLM(dense)._manifest.layout.size
    locked, message = run_python(code, dense).stdout.splitlines()
    assert int(locked) * 1024 >= size
    assert "the limit on locked memory is 4.1 kB" in message
