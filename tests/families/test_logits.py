"""Every family against transformers, through the whole engine."""

import numpy as np
import pytest

from tests.families.cases import (
    ACTIVATION_CASES,
    CASES,
    FOLDER_CASES,
    GOLDEN,
    LONG_TOKENS,
    MODEL_CASES,
    TOKENS,
    case_model,
    kept,
    kept_of_long,
    long_model,
)
from tests.families.marks import slow_but
from tests.tiny_models import FAMILIES, sizes_for, tiny_model
from woodstar import LLM
from woodstar.compiler import PASS_NAMES
from woodstar.families.activations import ACTIVATIONS
from woodstar.formats.blocks import BLOCK_TYPES
from woodstar.llm.internals import chunked_logits, load

EXACT = {"quant": "original", "kv_type": "f32", "threads": 1}
GGUF_CASES = [name for name in MODEL_CASES if name not in FOLDER_CASES]
# For each family, the case with the most in its graph.
RICHEST_CASES = [
    *("llama-biases", "mistral-layer-types", "mixtral-window", "granite-biases", "granitemoe-tied", "qwen2-yarn"),
    *("qwen2_moe-window", "qwen3-window", "qwen3_moe-window", "olmoe-clip"),
    *("smollm3-window", "phi3-long", "gemma3-fields", "gemma4", "gemma4_unified", "gpt_oss", "deepseek_v3", "lfm2"),
    *("qwen3_5-odd-sizes", "qwen3_5_moe"),
]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    """Adding to the cache looks over all its entries, and no model here is loaded twice."""
    monkeypatch.setenv("WOODSTAR_CACHE", str(tmp_path_factory.mktemp("cache")))


def assert_matches_transformers(name, logits, keep=kept):
    with np.load(GOLDEN) as golden:
        expected = golden[name]
    assert np.abs(keep(logits) - expected).max() <= 1e-4 * np.abs(expected).max()


def logits_of(path, **options):
    with LLM(path, **EXACT | options) as llm:
        return llm.logits(TOKENS)


@pytest.mark.parametrize("name", MODEL_CASES)
def test_a_folder_in_one_step_and_token_by_token(tmp_path, name):
    with LLM(case_model(name).write_folder(tmp_path), **EXACT) as llm:
        assert_matches_transformers(name, llm.logits(TOKENS))
        assert_matches_transformers(name, chunked_logits(llm, TOKENS))


@pytest.mark.parametrize("name", GGUF_CASES)
def test_a_gguf_file(tmp_path, name):
    assert_matches_transformers(name, logits_of(case_model(name).write_gguf(tmp_path / "m.gguf")))


@pytest.mark.parametrize("name", slow_but(RICHEST_CASES, "qwen2_moe-window", "gemma4", "deepseek_v3", "qwen3_5_moe"))
def test_without_passes(tmp_path, name):
    with load(case_model(name).write_gguf(tmp_path / "m.gguf"), disabled_passes=PASS_NAMES, **EXACT) as llm:
        assert_matches_transformers(name, llm.logits(TOKENS))
        assert_matches_transformers(name, chunked_logits(llm, TOKENS))


@pytest.mark.parametrize("name", ACTIVATION_CASES)
def test_an_activation(tmp_path, name):
    assert_matches_transformers(name, logits_of(case_model(name).write_folder(tmp_path)))


def test_32768_positions(tmp_path):
    with LLM(long_model().write_folder(tmp_path), **EXACT | {"threads": 2}) as llm:
        assert_matches_transformers("long", llm.logits(LONG_TOKENS), kept_of_long)


def test_every_family_and_activation_has_a_case():
    assert tuple(CASES[name][0] for name in RICHEST_CASES) == FAMILIES
    assert {config.get("hidden_act", "silu") for _, config in CASES.values()} == ACTIVATIONS.keys()


def test_split_and_sharded_models_give_the_same_logits(tmp_path):
    model = tiny_model("mixtral")
    whole = logits_of(model.write_gguf(tmp_path / "whole.gguf"))
    assert np.array_equal(logits_of(model.write_gguf(tmp_path / "m.gguf", parts=2)), whole)
    assert np.array_equal(logits_of(model.write_folder(tmp_path / "sharded", shards=3)), whole)


def test_experts_per_token_is_the_same_as_editing_the_config(tmp_path):
    path = tiny_model("granitemoe", num_experts_per_tok=1).write_folder(tmp_path)
    assert_matches_transformers("granitemoe", logits_of(path, experts_per_token=3))


def test_a_residual_beyond_the_range_of_f16(tmp_path):
    """RMSNorm undoes a common scale on everything that adds to the residual."""
    model, scale = case_model("llama"), 2.0**17
    model.config["rms_norm_eps"] *= scale**2
    for name, weight in model.weights.items():
        if name.endswith(("embed_tokens.weight", "o_proj.weight", "down_proj.weight")):
            weight *= scale
    assert np.abs(model.weights["model.embed_tokens.weight"]).max() > 100_000
    assert_matches_transformers("llama", logits_of(model.write_folder(tmp_path)))


@pytest.mark.parametrize("type_name", slow_but(sorted(BLOCK_TYPES.keys() - {"f32"}), "bf16", "q4_k", "iq2_s"))
def test_each_type_agrees_with_its_own_values_in_f32(tmp_path, type_name):
    """Every expert is chosen, so that rounding the activations to 8 bits cannot change which ones are."""
    sizes = sizes_for(type_name)
    model = tiny_model("qwen2_moe", **sizes, num_hidden_layers=1, num_experts=3)
    expected = logits_of(model.rounded(type_name).write_folder(tmp_path / "f32"))
    logits = logits_of(model.write_gguf(tmp_path / "m.gguf", type_name))
    error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
    assert error < (1e-5 if type_name in ("f16", "bf16") else 0.03)
