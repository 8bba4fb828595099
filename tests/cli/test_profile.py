import re

import pytest

from woodstar.llm import profiling


@pytest.fixture(autouse=True)
def a_short_memory_test(monkeypatch):
    monkeypatch.setattr(profiling, "LIMIT_TEST_BYTES", 1 << 20)


def test_the_profile_counts_each_phase_and_changes_no_answer(woodstar, model, llm):
    done = woodstar("run", model, "--raw", "-p", "Hello", "-n", 9, "--profile", "--json").json()
    assert done["text"] == llm.generate("Hello", max_tokens=9).text
    prompt, decode = done["profile"]["prompt"], done["profile"]["decode"]
    assert (prompt["tokens"], decode["tokens"]) == (done["usage"]["prompt_tokens"], 8)
    assert decode["stages"]["attention"]["calls"] == 8 * prompt["stages"]["attention"]["calls"]
    # One f32 row through the output layer takes two operations for every four bytes, but for the last panel's padding.
    head, outputs = decode["stages"]["output"], llm.logits([1]).size
    assert head["operations"] / outputs == head["bytes_read"] / 2 / (-(-outputs // 32) * 32)
    assert all(limit > 0 for limit in done["limits"].values())


def test_the_table_goes_to_stderr(woodstar, model, llm):
    result = woodstar("run", model, "--raw", "-p", "Hello", "-n", 9, "--profile")
    assert result.out == llm.generate("Hello", max_tokens=9).text + "\n"
    assert re.search(r"Decode, 8 tokens +calls +ms +share +waiting +GB/s +GOP/s\n", result.err)
    assert len(re.findall(r"\nPython and sampling .*\nall .* 100\.0%", result.err)) == 2
    assert "This machine's limits:" in result.err
