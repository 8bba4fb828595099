"""The same mutations each time, without the coverage that guides `python -m tests.fuzz`."""

import copy
import random
from collections import Counter
from itertools import islice

import pytest

from tests.fuzz import targets
from tests.fuzz.mutation import mutated


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("name", "count"), [("gguf", 120), ("safetensors", 80), ("tables", 400), ("others", 80)])
def test_a_mutated_file_is_used_or_refused(tmp_path, name, count):
    target, rng, folder = targets.load(name), random.Random(0), tmp_path / "case"
    seeds = list(islice(target.seeds(tmp_path), 9))
    cases = [{"tree": tree, "edits": []} for tree in seeds]
    assert {targets.attempt(target, case, folder) for case in cases} == {"accepted"}
    changed = (mutated(copy.deepcopy(rng.choice(cases)), seeds, rng) for _ in range(count))
    outcomes = Counter(targets.attempt(target, case, folder) for case in changed)
    assert min(outcomes["accepted"], outcomes["refused"]) >= count // 20, outcomes
