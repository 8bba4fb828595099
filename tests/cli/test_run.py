import os
import re
from dataclasses import fields
from inspect import signature
from typing import get_args

import pytest

from tests.tiny_models import tiny_model
from woodstar import LLM
from woodstar.cli import options, prompts
from woodstar.llm.options import KV_TYPES, SPECULATORS, GenerationOptions


def ask(llm, text, system=None, **settings):
    messages = [{"role": "system", "content": system}] * (system is not None) + [{"role": "user", "content": text}]
    return llm.chat(messages, **{"max_tokens": 12, **settings})


def test_the_answer_goes_to_stdout_and_its_speed_to_stderr(woodstar, model, llm):
    result = woodstar("run", model, "-p", "Hi 你好", "-n", 12, "-t", 1)
    expected = ask(llm, "Hi 你好")
    assert (result.status, result.out) == (0, expected.text + "\n")
    assert re.fullmatch(
        rf"Prompt: {expected.usage.prompt_tokens} tokens at [\d,.]+ tokens/s\. Decode: 12 tokens at [\d,.]+ tokens/s\. "
        r"1 thread, kernel level \w+\.\n",
        result.err,
    )


def test_raw_and_system(woodstar, model, llm):
    assert woodstar("run", model, "-p", "Hi", "-n", 12, "--raw").out == llm.generate("Hi", max_tokens=12).text + "\n"
    done, expected = (
        woodstar("run", model, "-p", "Hi", "-n", 12, "--system", "Be brief", "--json").json(),
        ask(llm, "Hi", "Be brief"),
    )
    assert (done["text"], done["usage"]["prompt_tokens"]) == (expected.text, expected.usage.prompt_tokens)


def test_json_and_sampling(woodstar, model, llm):
    settings = {"temperature": 1.5, "top_k": 20, "top_p": 0.9, "min_p": 0.01, "repetition_penalty": 1.3, "seed": 7}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    result = woodstar("run", model, "-p", "Hi", "-n", 12, "--json", *flags)
    done, expected = result.json(), ask(llm, "Hi", **settings)
    assert expected.text != ask(llm, "Hi").text
    assert (done["text"], done["token_ids"], done["finish_reason"]) == (expected.text, expected.token_ids, "length")
    assert done["decode_tokens_per_second"] == pytest.approx(11 / done["usage"]["decode_seconds"])
    assert (done["model"], result.err) == (str(model), "")


def test_stop_strings(woodstar, model, llm):
    text = ask(llm, "Hi").text
    result = woodstar("run", model, "-p", "Hi", "-n", 12, "--stop", "never!", "--stop", text[6:10])
    assert result.out.removesuffix("\n") == text[: text.index(text[6:10])]


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_tokens_for_a_decode_speed(woodstar, model, count):
    result = woodstar("run", model, "-p", "Hi", "-n", count)
    assert (result.status, len(result.out.strip())) == (0, count)
    assert re.search(rf"Decode: {count} tokens?\. ", result.err)


@pytest.mark.parametrize("data", ["é\n猫", "é\n猫\n", "\ufeffé\r\n猫\r\n", "é\r猫\r"])
def test_prompt_files_as_editors_save_them(woodstar, model, llm, tmp_path, data):
    (tmp_path / "提示 1.txt").write_bytes(data.encode())
    expected = llm.generate("é\n猫", max_tokens=12)
    for source in ((), ("--prompt-file", "-"), ("--prompt-file", tmp_path / "提示 1.txt")):
        done = woodstar("run", model, "-n", 12, "--raw", "--json", *source, stdin=data.encode()).json()
        assert (done["text"], done["usage"]["prompt_tokens"]) == (expected.text, 6)


def test_a_file_follows_the_prompt_and_standard_input_is_read_only_when_asked(woodstar, model, llm):
    def length(*source):
        return woodstar("run", model, "-n", 1, "--raw", "--json", "-p", "ab", *source, stdin=b"xyz").json()["usage"][
            "prompt_tokens"
        ]

    assert (length(), length("--prompt-file", "-")) == (len("ab"), len("ab\n\nxyz"))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("café".encode("cp1252"), "is not UTF-8 text: it has the byte 0xe9. Save it as UTF-8."),
        ("hi".encode("utf-16"), "is not UTF-8 text"),
        ("hi".encode("utf-16-le"), "is not UTF-8 text"),
        (b"", "is empty"),
        (b" \n\n", "is empty"),
        (b"x" * 101, "has over 100 characters"),
        (None, "can't be read: No such file"),
    ],
)
def test_bad_prompt_files(woodstar, model, tmp_path, monkeypatch, data, message):
    monkeypatch.setattr(prompts, "MAX_PROMPT_CHARACTERS", 100)
    if data is not None:
        (tmp_path / "p.txt").write_bytes(data)
    result = woodstar("run", model, "--prompt-file", tmp_path / "p.txt")
    assert (result.status, result.out) == (1, "")
    assert result.err.startswith(f"woodstar: {tmp_path / 'p.txt'} {message}")


def test_a_model_with_no_template_continues_the_prompt(woodstar, tmp_path):
    folder = tiny_model("llama").write_folder(tmp_path / "base")
    (folder / "tokenizer_config.json").write_text("{}")
    result = woodstar("run", folder, "-p", "abc", "-n", 2, "--json")
    assert result.json()["usage"]["prompt_tokens"] == 3
    assert "no chat template" in result.err
    for command in (("run", folder, "-p", "abc", "--system", "x"), ("chat", folder)):
        result = woodstar(*command)
        assert (result.status, "chat template" in result.err) == (1, True)


def test_a_full_context_is_reported(woodstar, model):
    result = woodstar("run", model, "--raw", "-p", "abc", "--context", 8)
    assert (result.status, len(result.out)) == (0, 5 + 1)
    assert "the context of 8 tokens is full" in result.err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--context", 4], 1, "maximum context length is 4"),
        (["--experts-per-token", 99], 1, "99 experts per token"),
        (["--tokenizer", "nowhere.json"], 1, "nowhere.json does not exist"),
        (["--repetition-penalty", 0], 1, "repetition_penalty is 0"),
        (["-p", os.fsdecode(b"caf\xe9")], 2, "not UTF-8"),
        (["--affinity", "two"], 2, "a mask such as"),
        (["--affinity", "8000"], 2, "may use only"),
        (["-t", 0], 2, "--threads"),
        (["--quant", "q9"], 2, "q8_0"),
        (["--top-p", 2], 2, "--top-p"),
        (["--raw", "--system", "x"], 2, "--raw"),
        (["--colour"], 2, "--colour"),
    ],
)
def test_failures(woodstar, model, arguments, status, message):
    result = woodstar("run", model, "-p", "Hello", "-n", 2, *arguments)
    assert (result.status, result.out) == (status, "")
    assert message in result.err.splitlines()[-1]
    assert "fault in Woodstar" not in result.err


@pytest.mark.parametrize("command", ["run", "chat", "bench"])
def test_every_command_passes_the_model_options_on(woodstar, monkeypatch, command):
    calls = []

    def interrupt(*arguments, **keywords):
        calls.append((arguments, keywords))
        raise KeyboardInterrupt

    monkeypatch.setattr("woodstar.llm.LLM", interrupt)
    cpu = min(os.sched_getaffinity(0))
    flags = "-t 3 --quant Q4_0 --context 99 --kv-type f32 --batch-tokens 7 --experts-per-token 2 --tokenizer t"
    flags += f" --affinity {hex(1 << cpu)} --pin-memory --speculate ngram --chat-template c"
    flags += " --memory 2GB --routing-file r"
    result = woodstar(command, "m", *flags.split(), stdin=b"Hi")
    expected = {"threads": 3, "quant": "q4_0", "context": 99, "kv_type": "f32", "batch_tokens": 7, "chat_template": "c"}
    expected |= {"experts_per_token": 2, "tokenizer": "t", "affinity": (cpu,), "pin_memory": True, "speculate": "ngram"}
    expected |= {"memory": "2GB", "routing": "r"}
    assert (result.status, calls) == (130, [(("m",), expected)])


def test_the_flags_choices_and_defaults_are_the_librarys():
    flags = {field.name: field for field in fields(options.ModelOptions)}
    keywords = {name: keyword.default for name, keyword in signature(LLM).parameters.items() if name != "model"}
    assert {name: field.default for name, field in flags.items()} == keywords
    assert get_args(get_args(options.KvType)[0]) == KV_TYPES
    assert get_args(get_args(get_args(flags["speculate"].type)[0])[0]) == SPECULATORS
    assert {field.name for field in fields(options.SamplingOptions)} <= GenerationOptions.__annotations__.keys()


@pytest.mark.real_models
def test_the_default_model_answers(woodstar):
    result = woodstar("run", "-p", "What is the capital of France?", "--temperature", 0, "-n", 20)
    assert (result.status, "Paris" in result.out) == (0, True)
    listed = [entry["model"] for entry in woodstar("cache", "list", "--json").json()["models"]]
    assert [name for name in listed if "SmolLM2" in name] == [options.DEFAULT_MODEL]
