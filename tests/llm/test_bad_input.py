from itertools import count, repeat
from pathlib import Path

import numpy as np
import pytest

from tests.llm.helpers import random_ids, reciting, write_json
from tests.tiny_models import VOCAB_SIZE, tiny_model
from woodstar import LLM, WoodstarError
from woodstar.llm import internals


@pytest.mark.parametrize(
    ("option", "values"),
    {
        "quant": ["q9", None],
        "threads": [0, -1, 1.5, "2", True, 10**6],
        "context": [0, 2.0, 2**24 + 1, 10**5000],
        "kv_type": ["q4_0", None, []],
        "speculate": ["draft", True, ""],
        "batch_tokens": [0, None],
        "experts_per_token": [0, "2"],
        "tokenizer": [3, b"x", "a\0b", "\ud800"],
        "chat_template": [3, "a\0b"],
        "memory": [10**5000, float("nan")],
        "affinity": [[], [-1], [100_000], 3, [0.5]],
        "pin_memory": ["yes", None],
    }.items(),
)
def test_a_bad_option_for_loading_is_named_before_the_model_is_looked_for(option, values):
    for value in values:
        with pytest.raises(WoodstarError, match=option):
            LLM(Path("/no/such/model"), **{option: value})


@pytest.mark.parametrize(
    ("option", "values"),
    {
        "max_tokens": [-1, 1.0, "3", True],
        "temperature": [-0.1, float("nan"), float("inf"), "hot", 10**400],
        "top_k": [-1, 0.5, 2**31],
        "top_p": [-0.1, 1.1],
        "min_p": [-0.1, 2],
        "repetition_penalty": [0, -1, float("inf")],
        "seed": [-1, 2**64, 1.5, 10**5000],
        "stop": ["", [""], [3], 3, b"x", ["\ud800"], np.array(3), repeat("a"), ["a"] * 65, "a" * 1001],
        "ignore_eos": ["no", 1],
        "parse_special": [0],
    }.items(),
)
def test_a_bad_option_for_generating_is_named_at_the_call(llm, option, values):
    for value in values:
        for call in llm.generate, llm.stream:
            with pytest.raises(WoodstarError, match=option):
                call("a", **{option: value})


def test_an_unknown_option_lists_the_known(llm):
    with pytest.raises(TypeError, match=r"'max_new_tokens'.*max_tokens, temperature"):
        llm.generate("a", max_new_tokens=3)
    with pytest.raises(TypeError, match=r"'tool'.*max_tokens.*tools, tool_choice"):
        llm.chat([{"role": "user", "content": "a"}], tool=[])


def test_a_chat_option_with_a_plain_prompt_is_refused_unless_it_is_none(llm):
    with pytest.raises(TypeError, match="'tools' is for messages"):
        llm.stream("a", tools=[])
    (piece,) = llm.stream("a", max_tokens=1, tools=None)
    assert piece.token_ids == llm.generate("a", max_tokens=1).token_ids


def test_numpy_numbers_and_extreme_values_are_options_too(llm):
    greedy = llm.generate("a", max_tokens=np.int64(9), temperature=np.float32(0)).token_ids
    for options in {"temperature": 1e-300}, {"top_p": 0}, {"min_p": 1}, {"top_k": 1}:
        assert llm.generate("a", max_tokens=9, **options).token_ids == greedy


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ([], "empty"),
        ([1, VOCAB_SIZE], f"id {VOCAB_SIZE}, at position 1, is out of range.* 0 to {VOCAB_SIZE - 1}"),
        ([-1], "id -1, at position 0"),
        ([2**70], "out of range"),
        ([10**5000], "out of range"),
        (count(), "maximum context length"),
        (range(10**30), "maximum context length"),
        (np.array(3), "list of token ids"),
        ([1] * 1025, "1,025 tokens.*maximum context length is 1,024 tokens"),
        ([1.0], "list of token ids"),
        ([[1, 2]], "list of token ids"),
        (np.ones((2, 2), np.int32), "list of token ids"),
        (b"abc", "list of token ids"),
        ({1, 2}, "list of token ids"),
        (None, "list of token ids"),
        (5, "list of token ids"),
    ],
)
def test_a_bad_prompt_gets_one_message_from_every_method(llm, prompt, message):
    for call in llm.generate, llm.stream, llm.logits, lambda prompt: llm.generate_batch(["a", prompt]):
        with pytest.raises(WoodstarError, match=message):
            call(prompt)


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("generate", "", "empty"),
        ("generate", [{"role": "user", "content": "a"}], "messages go to chat"),
        ("generate_batch", "abc", "a list of prompts"),
        ("generate_batch", ["a", ""], r"prompts\[1\]: The prompt is empty"),
        ("generate_batch", np.array(3), "a list of prompts"),
        ("logits", "abc", "must be a list of token ids"),
        ("chat", "abc", "messages"),
    ],
)
def test_the_wrong_kind_of_prompt_is_explained(llm, method, argument, message):
    with pytest.raises(WoodstarError, match=message):
        getattr(llm, method)(argument)


def test_a_prompt_that_fills_the_context_has_logits_but_no_answer(dense):
    llm = LLM(dense, context=64)
    assert len(llm.logits(random_ids(64))) == 64
    with pytest.raises(WoodstarError, match=r"has 64 tokens.* 64 tokens, the answer included"):
        llm.generate(random_ids(64))


def test_a_context_beyond_the_models_own_comes_with_a_note(dense, capsys):
    assert len(LLM(dense, context=1100).logits(random_ids(1100))) == 1100
    assert "made for 1,024 tokens" in capsys.readouterr().err


@pytest.mark.parametrize("quant", ["original", "q8_0"])
def test_logits_that_are_not_finite_fail_that_request_alone(tmp_path, quant):
    model = reciting(b"abcd", b"uvwxyzu", hidden_size=96)
    # Only the token d overflows: it alone has a first component, which the MLP multiplies beyond f32.
    weights = model.weights
    weights["model.embed_tokens.weight"][:, 0] = np.arange(VOCAB_SIZE) == ord("d")
    for name in "gate_proj", "up_proj", "down_proj":
        weights[f"model.layers.0.mlp.{name}.weight"][:] = 0
        weights[f"model.layers.0.mlp.{name}.weight"][0, 0] = 1e6
    weights["model.layers.0.post_attention_layernorm.weight"][0] = 1e14
    llm = LLM(model.write_folder(tmp_path), quant=quant)
    healthy = llm.stream("u", max_tokens=12)
    text, failing = next(healthy).text, llm.stream("a")
    assert next(failing).text == "b"
    text += "".join(piece.text for piece in healthy)
    assert text == "vwxyzu" * 2
    assert next(failing).text == "cd"
    for call in lambda: next(failing), lambda: llm.generate("a"), lambda: llm.logits(list(b"abcdu")):
        with pytest.raises(WoodstarError, match="not finite at position 3"):
            call()
    internals.forget_prefix(llm)
    assert internals.kv_bytes(llm) == 0
    assert llm.generate("u", max_tokens=2).text == "vw"


def test_a_residual_beyond_f16_gives_finite_logits(tmp_path):
    model = tiny_model()
    model.weights["model.embed_tokens.weight"] *= 250_000
    assert np.isfinite(LLM(model.write_folder(tmp_path)).logits(random_ids(20))).all()


@pytest.mark.parametrize(
    "stated",
    [{"temperature": "warm"}, {"top_p": 7}, {"do_sample": "yes"}, {"eos_token_id": "x"}, {"suppress_tokens": 5}],
)
def test_a_bad_generation_config_is_named(tmp_path, stated):
    write_json(tiny_model().write_folder(tmp_path) / "generation_config.json", **stated)
    with pytest.raises(WoodstarError, match=r"generation_config\.json: .* must be"):
        LLM(tmp_path)


def test_a_file_that_is_cut_short_after_a_good_load_is_refused(tmp_path):
    path = tiny_model().write_gguf(tmp_path / "m.gguf")
    LLM(path)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(WoodstarError, match=r"m\.gguf is cut short"):
        LLM(path)


def test_a_closed_llm_says_so(dense):
    with LLM(dense) as llm:
        started, unstarted = llm.stream("a", ignore_eos=True), llm.stream("a")
        next(started)
    llm.close()
    for call in lambda: llm.generate("a"), lambda: llm.logits([1]), lambda: next(started), lambda: next(unstarted):
        with pytest.raises(WoodstarError, match="closed"):
            call()


def test_a_huge_prompt_is_refused_by_its_length_alone(llm):
    with pytest.raises(WoodstarError, match="has 1,000,000,000,000 tokens, but the maximum context length"):
        llm.generate(range(10**12))


def test_a_huge_text_is_refused_before_it_is_encoded(llm):
    text = "a" * 2**23
    for call in lambda: llm.generate(text * 3), lambda: llm.chat([{"role": "user", "content": text}] * 10**4):
        with pytest.raises(WoodstarError, match="characters, far more than fit"):
            call()


def test_logits_that_would_not_fit_in_memory_are_refused(dense, monkeypatch):
    monkeypatch.setattr("woodstar.llm.requests.available_memory", lambda: 10**7)
    with pytest.raises(WoodstarError, match="20,000 tokens take 21 MB, but 10 MB"):
        LLM(dense, context=20_000).logits([1] * 20_000)


def test_an_absurd_choice_of_tool(llm):
    with pytest.raises(WoodstarError, match="only what JSON can"):
        llm.chat([{"role": "user", "content": "a"}], tool_choice=np.zeros(2))


def test_a_missing_tokenizer_is_named_before_the_model_is_looked_for():
    with pytest.raises(WoodstarError, match="/no/such/tokenizer does not exist"):
        LLM(Path("/no/such/model"), tokenizer=Path("/no/such/tokenizer"))


@pytest.mark.parametrize("file", ["model.safetensors", "config.json"])
def test_one_of_a_folders_files_is_answered_with_the_folder(dense, file):
    with pytest.raises(WoodstarError, match=f"{file} is only a part of a model.* folder, {dense}"):
        LLM(dense / file)
