import numpy as np
import pytest

from woodstar.errors import WoodstarError
from woodstar.runtime import _native

PLAIN = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0, "repetition_window": 0}


@pytest.fixture(autouse=True, params=_native.kernel_levels())
def level(request, monkeypatch):
    monkeypatch.setenv("WOODSTAR_ISA", request.param)


def sampler(choices, seed=0, **options):
    return _native.Sampler(choices=choices, seed=seed, **PLAIN | options)


def probabilities(logits, temperature, top_k, top_p, min_p, **_):
    """By sorting, as transformers does."""
    order = np.argsort(-logits)
    weights = np.exp((logits[order] - logits.max()).astype(float) / temperature)
    weights[top_k or len(logits) :] = 0
    weights[np.cumsum(weights) - weights >= top_p * weights.sum()] = 0
    weights[weights < min_p * weights[0]] = 0
    return (weights / weights.sum())[np.argsort(order)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.4},
        {"top_k": 7},
        {"top_k": 150, "temperature": 0.3},
        {"top_p": 0.8},
        {"min_p": 0.2},
        {"temperature": 1.5, "top_k": 40, "top_p": 0.9, "min_p": 0.05},
    ],
)
def test_tokens_are_drawn_with_the_right_probabilities(options):
    logits, draws = 2 * np.random.default_rng(0).standard_normal(203, np.float32), 20_000
    chooser, expected = sampler(203, **options), probabilities(logits, **PLAIN | options) * draws
    counts = np.bincount([chooser.sample(logits) for _ in range(draws)], minlength=203)
    assert not counts[expected == 0].any()
    assert np.all(np.abs(counts - expected) <= 5 * np.sqrt(expected) + 2)


@pytest.mark.parametrize(
    "options", [{"temperature": 0.0}, {"temperature": 1e-30}, {"top_k": 1}, {"top_p": 0.0}, {"min_p": 1.0}]
)
@pytest.mark.parametrize("choices", [1, 5, 1024, 3001])
def test_every_way_to_ask_for_the_best_token_gives_it(options, choices):
    rng = np.random.default_rng(choices)
    for _ in range(20):
        logits = rng.standard_normal(choices + 3, np.float32) - 50
        logits[choices:] = 100  # padding rows
        assert sampler(choices, **options).sample(logits) == logits[:choices].argmax()


def test_greedy_takes_the_first_of_equals():
    logits = np.zeros(3000, np.float32)
    logits[[1500, 1501, 2900]] = 1
    assert sampler(3000, temperature=0.0).sample(logits) == 1500


def test_a_seed_repeats_its_draws():
    logits = np.zeros(1000, np.float32)
    first, again, other = ([s.sample(logits) for _ in range(20)] for s in (sampler(1000, seed) for seed in (1, 1, 2)))
    assert first == again != other


@pytest.mark.parametrize("logits", [[4, 3, 2.5, 1], [-1, -1.5, -1.8, -9]])
@pytest.mark.parametrize(("window", "expected"), [(0, [1, 2, 0, 0]), (1, [1, 0, 1, 0]), (2, [1, 2, 0, 1])])
def test_the_penalty_covers_the_prompt_and_the_output_within_its_window(logits, window, expected):
    chooser = sampler(4, temperature=0.0, repetition_penalty=2.0, repetition_window=window)
    chooser.remember([0, 0])
    assert [chooser.sample(np.float32(logits)) for _ in expected] == expected


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("at", [0, 1030, 2002])
def test_logits_that_are_not_finite_are_an_error(bad, at):
    logits, chooser = np.zeros(2003, np.float32), sampler(2003, repetition_penalty=1.2)
    logits[at] = bad
    chooser.remember([0])
    with pytest.raises(WoodstarError, match="not finite"):
        chooser.sample(logits)
