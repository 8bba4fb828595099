"""Where answers end, how they turn into text, and how tokens are chosen."""

from collections import deque

import numpy as np
import pytest

from tests.llm.helpers import ENDLESS, Steps, random_ids, reciting, write_json
from tests.tiny_models import END_OF_TEXT, IM_END, IM_START, VOCAB_SIZE, tiny_model
from woodstar import LLM, compile, progress
from woodstar.llm.options import Sampling

THE, IN = 261, 262  # " the" and "in"


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    scripts = [*"1ok 🦉_猫".encode(), IM_END, *b"uvw"], [*b"2f", IN, THE, *b"END.m", IM_END], [*b"3pA", IM_END]
    return LLM(reciting(*scripts, b"\nH", [*b"H", IM_END]).write_folder(tmp_path_factory.mktemp("reciter")))


def streamed(llm, prompt, **options):
    """The texts of the pieces, which must add up to the unstreamed answer."""
    pieces, whole = list(llm.stream(prompt, **options)), llm.generate(prompt, **options)
    assert "".join(piece.text for piece in pieces) == whole.text
    assert [id for piece in pieces for id in piece.token_ids] == whole.token_ids
    assert [piece.finish_reason for piece in pieces] == [None] * (len(pieces) - 1) + [whole.finish_reason]
    assert pieces[-1].usage.completion_tokens == whole.usage.completion_tokens == len(whole.token_ids)
    return [piece.text for piece in pieces], whole.finish_reason


def test_a_stream_comes_in_whole_characters(reciter):
    assert streamed(reciter, "1") == (["o", "k", " ", "🦉", "_", "猫", ""], "stop")
    assert streamed(reciter, "1", max_tokens=5) == (["o", "k", " ", "\ufffd"], "length")


def test_a_stop_string_across_tokens_is_never_sent(reciter):
    assert streamed(reciter, "2", stop=["END."]) == (["f", "in", " the", ""], "stop")
    assert streamed(reciter, "2", stop="heEN") == (["f", "in", " t", ""], "stop")
    assert reciter.generate("2", stop="heEN").token_ids == [*b"f", IN, THE, *b"EN"]


def test_text_held_back_for_a_stop_string_arrives_at_the_end(reciter):
    assert streamed(reciter, "3", stop=["AND"]) == (["p", "A"], "stop")
    assert streamed(reciter, "2", stop=["END."], max_tokens=5) == (["f", "in", " the", "EN"], "length")


def test_an_end_token_is_counted_but_has_no_text(reciter):
    answer = reciter.generate("3", max_tokens=3)
    assert (answer.text, answer.token_ids, answer.finish_reason) == ("pA", [*b"pA", IM_END], "stop")


def test_ignore_eos_goes_on(reciter):
    answer = reciter.generate("3", max_tokens=5, ignore_eos=True)
    assert (answer.text, answer.token_ids, answer.finish_reason) == ("pAuv", [*b"pA", IM_END, *b"uv"], "length")


def test_a_prompt_may_end_with_an_end_token(reciter):
    assert reciter.generate([IM_END], max_tokens=2).text == "uv"


def test_no_tokens_may_be_asked_for(reciter):
    assert streamed(reciter, "1", max_tokens=0) == ([""], "length")


def test_control_tokens_are_parsed_unless_asked_not_to(reciter):
    assert reciter.generate("<|im_end|>", max_tokens=1).usage.prompt_tokens == 1
    assert reciter.generate("<|im_end|>", max_tokens=1, parse_special=False).usage.prompt_tokens == 10


def test_every_end_token_stops(tmp_path):
    scripts = [[ord("a"), 2], [ord("b"), 7], [ord("c"), IM_END], [ord("d"), END_OF_TEXT], [ord("e"), IM_START]]
    model = reciting(*scripts, eos_token_id=2)
    folder = model.write_folder(tmp_path / "folder")
    write_json(folder / "generation_config.json", eos_token_id=[7, 9])
    file = model.write_gguf(
        tmp_path / "m.gguf", edit=lambda writer, _: (writer.add_eot_token_id(2), writer.add_eom_token_id(7))
    )
    for path in folder, file:
        answers = LLM(path).generate_batch(list("abcde"), max_tokens=1)
        assert [(answer.text, answer.finish_reason) for answer in answers] == [("", "stop")] * 4 + [("", "length")]


def test_padding_ids_are_never_chosen(tmp_path):
    model = reciting(b"ab", vocab_size=320)
    model.weights["lm_head.weight"][310] = 5 * model.weights["lm_head.weight"][ord("b")]
    for path in model.write_folder(tmp_path / "folder"), model.write_gguf(tmp_path / "m.gguf"):
        llm = LLM(path)
        assert llm.logits([ord("a")]).argmax() == 310
        assert llm.generate("a", max_tokens=1).text == "b"
        assert max(llm.generate("a", max_tokens=300, temperature=1000, ignore_eos=True).token_ids) < VOCAB_SIZE


def test_suppressed_tokens_are_never_chosen_but_keep_their_logits(tmp_path):
    model, banned = reciting(b"ab"), [*range(ord("c"), 200), 9999, -1]
    model.weights["lm_head.weight"][ord("c")] = 1e4 * model.weights["lm_head.weight"][ord("b")]
    folder = model.write_folder(tmp_path / "folder")
    write_json(folder / "generation_config.json", suppress_tokens=banned)
    file = model.write_gguf(
        tmp_path / "m.gguf", edit=lambda w, _: w.add_array("tokenizer.ggml.suppress_tokens", banned)
    )
    compile(folder, output=tmp_path / "bundle")
    for path in folder, file, tmp_path / "bundle":
        llm = LLM(path, threads=1)
        assert llm.logits([ord("a")]).argmax() == ord("c")
        assert llm.generate("a", max_tokens=1, logit_bias={ord("c"): 100}).text == "b"
        drawn = llm.generate("a", max_tokens=200, temperature=1e6, seed=1, ignore_eos=True).token_ids
        assert set(drawn).isdisjoint(banned)


def test_settings_that_are_not_read_get_a_note(tmp_path, capsys):
    folder = tiny_model().write_folder(tmp_path)
    write_json(folder / "generation_config.json", typical_p=0.9, num_beams=1, bad_words_ids=[[5]], min_length=0)
    for _ in "cold", "warm":
        LLM(folder)
        assert "sets bad_words_ids, typical_p. Woodstar ignores that" in capsys.readouterr().err


def test_a_full_context_ends_the_answer(dense):
    answer = LLM(dense, context=20).generate(random_ids(15), ignore_eos=True)
    assert (len(answer.token_ids), answer.finish_reason) == (5, "length")


def test_chat_applies_the_template_and_keeps_its_state(reciter):
    messages = [{"role": "user", "content": "Hello"}]
    first = reciter.chat(messages)
    text = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
    assert (first.text, first.usage.prompt_tokens) == ("H", len(reciter.vocab.encode(text, parse_special=True)))
    messages += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "Again"}]
    *pieces, last = reciter.stream(messages)
    assert [piece.text for piece in pieces] == ["H"]
    assert last.usage.cached_tokens == first.usage.prompt_tokens + 1


def test_usage_divides_the_time_at_the_first_token(llm, monkeypatch):
    steps = Steps(llm)
    monkeypatch.setattr("woodstar.llm.scheduler.perf_counter", lambda: len(steps.seen))
    usage = llm.generate(random_ids(600), max_tokens=6, ignore_eos=True).usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.prompt_seconds, usage.decode_seconds) == (600, 6, 2, 5)


def test_long_prompts_show_progress(dense, monkeypatch, capsys):
    llm = LLM(dense, batch_tokens=25)
    capsys.readouterr()
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "LOG_LINE_SECONDS", 0)
    llm.generate(random_ids(25, 1), max_tokens=2)
    assert capsys.readouterr().err == ""
    for call in llm.logits, lambda ids: llm.generate(ids, max_tokens=2):
        call(random_ids(100))
        assert capsys.readouterr().err.splitlines() == [f"Reading the prompt: {done}%" for done in (25, 50, 75)]


def test_a_seed_repeats_and_no_seed_varies(llm):
    def answer(seed):
        return tuple(llm.generate("a", max_tokens=30, seed=seed, **ENDLESS).token_ids)

    assert answer(1) == answer(1)
    assert len({answer(seed) for seed in (0, 1, 2**64 - 1, None, None)}) == 5


@pytest.mark.parametrize("options", [{"temperature": 0.5}, {"top_k": 4}, {"top_p": 0.2}, {"min_p": 0.5}])
def test_samples_follow_the_distribution_asked_for(llm, options):
    logits = llm.logits([7])[0].astype(np.float64) / options.get("temperature", 1)
    order = np.argsort(-logits)
    chances = np.exp(logits[order]) / np.exp(logits).sum()
    kept = np.arange(len(order)) < options.get("top_k", len(order))
    kept &= (np.cumsum(chances) - chances < options.get("top_p", 2)) & (chances >= options.get("min_p", 0) * chances[0])
    chances = kept * chances / chances[kept].sum()
    draws = [llm.generate([7], max_tokens=1, seed=seed, **options).token_ids[0] for seed in range(600)]
    shares = np.bincount(draws, minlength=len(order))[order] / len(draws)
    assert not shares[~kept].any()
    assert np.abs(np.cumsum(shares - chances)).max() < 0.08


def test_the_repetition_penalty_includes_the_prompt(llm):
    prompt = random_ids(150)
    answer = llm.generate(prompt, max_tokens=40, repetition_penalty=3, ignore_eos=True).token_ids
    text = prompt + answer
    for position, logits in enumerate(llm.logits(text)[149:-1], 150):
        seen = text[:position]
        logits[seen] = np.where(logits[seen] > 0, logits[seen] / 3, logits[seen] * 3)
        assert logits.argmax() == text[position]
    assert answer != llm.generate(prompt, max_tokens=40, ignore_eos=True).token_ids


@pytest.mark.parametrize(
    ("stated", "given", "meant"),
    [
        ({}, {}, {"temperature": 0}),
        ({"temperature": 2, "top_k": 9}, {}, {"temperature": 0}),
        ({"do_sample": False, "repetition_penalty": 2}, {}, {"temperature": 0, "repetition_penalty": 2}),
        ({"do_sample": False, "top_k": 9}, {"temperature": 2}, {"temperature": 2, "top_k": 9}),
        ({"do_sample": True}, {}, {"temperature": 1, "top_k": 50}),
        ({"do_sample": True, "top_k": None, "top_p": 0.7}, {"top_p": None}, {"top_p": 0.7}),
        ({"do_sample": True, "top_k": -1, "min_p": 0.2, "temperature": 2}, {}, {"min_p": 0.2, "temperature": 2}),
        ({"do_sample": True, "temperature": 2}, {"temperature": 0}, {"temperature": 0}),
    ],
)
def test_defaults_come_from_the_generation_config(llm, tmp_path, stated, given, meant):
    folder = tiny_model().write_folder(tmp_path)
    write_json(folder / "generation_config.json", **stated)
    options = {"max_tokens": 30, "seed": 1, "ignore_eos": True}
    assert LLM(folder).generate("a", **given, **options).token_ids == llm.generate("a", **meant, **options).token_ids


def test_defaults_come_from_gguf_keys(tmp_path):
    def add_keys(writer, _):
        writer.add_sampling_temp(0.5)
        writer.add_sampling_top_k(7)
        writer.add_sampling_top_p(0.75)
        writer.add_sampling_min_p(0.125)
        writer.add_sampling_penalty_repeat(1.25)
        writer.add_sampling_penalty_last_n(64)

    llm = LLM(tiny_model().write_gguf(tmp_path / "m.gguf", edit=add_keys))
    assert llm._manifest.sampling == Sampling(True, 0.5, 7, 0.75, 0.125, 1.25, 64)


def test_the_callers_prompt_is_left_alone(llm):
    prompt, steps = [1, 2, 3], Steps(llm)
    answers = llm.generate_batch([prompt, np.array(prompt, np.uint8), tuple(prompt)], max_tokens=3)
    assert prompt == [1, 2, 3]
    assert answers[0].token_ids == answers[1].token_ids == answers[2].token_ids
    assert steps.seen[0] == [(3, 1)] * 3
    assert llm.generate_batch([]) == []


def test_a_stream_takes_any_sequence_of_ids(llm):
    pieces = llm.stream(deque([5, 6, 7]), max_tokens=4)
    assert [id for piece in pieces for id in piece.token_ids] == llm.generate([5, 6, 7], max_tokens=4).token_ids
