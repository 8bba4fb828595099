"""The cases of the benchmark of limits, which also times them."""

import tracemalloc

import pytest

from benchmarks.limits import vocabularies
from benchmarks.limits.cases import REFUSALS
from woodstar import Vocab, VocabSlot, WoodstarError

LARGE = {"tokens", "merges", "tokenizer.model's pieces", "list's lines", "text to explain", "text for vocab encode"}
NAMES = [name.removeprefix("vocabulary: ") for name in REFUSALS if name.startswith("vocabulary: ")]


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in LARGE)) for name in NAMES])
def test_input_past_a_limit_is_refused(name, tmp_path):
    case = REFUSALS[f"vocabulary: {name}"]
    with case.prepare(tmp_path) as attempt, pytest.raises(WoodstarError, match=case.says):
        attempt()


@pytest.mark.parametrize("parts", [vocabularies.long_tokens(5), vocabularies.splits("|".join("." * 400))])
def test_a_small_file_takes_little_memory(parts, tmp_path):
    """Neither a copy of each of a token's prefixes, 8 MB for each token here, nor a set of 150 kB for each dot."""
    Vocab.load(vocabularies.tokenizer(tmp_path))  # imports
    path = vocabularies.tokenizer(tmp_path, **parts)
    tracemalloc.start()
    try:
        Vocab.load(path)
        assert tracemalloc.get_traced_memory()[1] < 25_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("call", [lambda: Vocab("my.vocab"), lambda: Vocab.load(None), lambda: VocabSlot(3)])
def test_a_wrong_argument_is_named(call):
    with pytest.raises(WoodstarError, match=r"Vocab\.load|by its path"):
        call()


def test_saving_and_loading_agree_on_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Vocab.load(vocabularies.tokenizer(tmp_path)).save("~/a.vocab")
    assert Vocab.load("~/a.vocab").encode("a a") == [0, 2, 0]
