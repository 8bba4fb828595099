"""What all commands have in common: the same mistakes end alike, and no option is ignored in silence."""

import json

import pytest

from tests.llm.scripted import write_model
from tests.ranking.onnx_text import EXAMPLE
from woodstar import LLM

MISTAKES = {
    "run LANGUAGE -p x --memory lots": "'--memory': it is 'lots'",
    "serve LANGUAGE --kv-memory lots": "'--kv-memory': it is 'lots'",
    "quantize LANGUAGE -o OUT --size lots": "'--size': it is 'lots'",
    "serve LANGUAGE --workers 2 --affinity some": "'--affinity'",
    "run LANGUAGE -p x --temperature nan": "'--temperature': it is not a number",
    "run LANGUAGE -p x --stop \udcff": "'--stop': it is not UTF-8",
    "run LANGUAGE -p x --stop=": "'--stop': it is empty",
    "predict RANKING --input ROWS -o OUT --json": "'--json': the ending of -o's file",
    "chat LANGUAGE --chat-template-kwargs DEEP": "must be a JSON object",
    "run LANGUAGE -p x --raw --no-think": "'--think' or '--no-think': --raw has no chat template",
    "predict LANGUAGE --input ROWS --raw --system x": "'--system': --raw has no chat template",
    "predict LANGUAGE --input ROWS --expect ROWS": "'--expect': it does not apply to a language model",
    "predict RANKING --input ROWS --temperature 0": "'--temperature': it does not apply to a ranking model",
    "predict RANKING --input ROWS --routing-file x": "'--routing-file': it does not apply to a ranking model",
    "predict RANKING --input ROWS --tolerance 1": "'--tolerance': it goes with --expect",
    "bench LANGUAGE --profile": "'--profile': it does not apply to a language model",
    "bench RANKING -n 128": "'--max-tokens': it does not apply to a ranking model",
    "compile RANKING -o OUT --quant q4_0": "'--quant': it does not apply to a ranking model",
    "compile LANGUAGE -o OUT --table-type f16": "'--table-type': it does not apply to a language model",
    "compile RANKING -o OUT --explain": "'--explain': it does not go with -o",
    "inspect RANKING --context 9": "'--context': it does not apply to a ranking model",
    "inspect LANGUAGE --ops x": "'--ops': it does not apply to a language model",
    "inspect LANGUAGE --tokenizer x": "'--tokenizer': it goes with --routing",
    "inspect LANGUAGE --routing x --tensors": "'--tensors': it does not go with --routing",
}


@pytest.mark.parametrize("line", MISTAKES, ids=ascii)
def test_a_mistake_is_named(line, woodstar, model, tmp_path):
    words = {"LANGUAGE": model, "RANKING": EXAMPLE / "model.onnx", "ROWS": EXAMPLE / "rows.csv"}
    words |= {"OUT": tmp_path / "out", "DEEP": "[" * 100_000}
    result = woodstar(*(words.get(word, word) for word in line.split()))
    assert (result.status, result.out) == (2, "")
    assert MISTAKES[line] in result.err


@pytest.mark.parametrize("line", ["bench nope.onnx --batch-size 8", "inspect nope.onnx --ops x.py"])
def test_a_missing_file_is_not_taken_for_a_language_model(line, woodstar):
    result = woodstar(*line.split())
    assert (result.status, "nope.onnx" in result.err, "does not apply" in result.err) == (1, True, False)


def test_a_gguf_file_needs_no_ending(woodstar, model, tmp_path):
    (tmp_path / "sha256-0").write_bytes(model.read_bytes())
    (tmp_path / "rows.csv").write_text("prompt\nHi\n")
    done = woodstar("predict", tmp_path / "sha256-0", "--input", tmp_path / "rows.csv", "--raw", "-n", 2, "--json")
    assert done.json()["prompt_tokens"] == 2


def test_utf8_arguments_pass_through_an_ascii_locale(woodstar, model):
    as_received = "Größe 猫".encode().decode("ascii", "surrogateescape")
    assert woodstar("vocab", "encode", model, as_received, "--json").json()["ids"] == list("Größe 猫".encode())


def test_predict_gives_the_template_its_variables(woodstar, tmp_path):
    folder, rows = write_model(tmp_path / "thinker"), tmp_path / "rows.csv"
    rows.write_text("prompt\nHi\n")
    lengths = []
    for flag, think in ("--think", True), ("--no-think", False):
        row = json.loads(woodstar("predict", folder, "--input", rows, "-n", 1, "--json", flag).out)
        messages, variables = [{"role": "user", "content": "Hi"}], {"enable_thinking": think}
        done = LLM(folder).chat(messages, max_tokens=1, chat_template_kwargs=variables)
        lengths.append(row["prompt_tokens"])
        assert lengths[-1] == done.usage.prompt_tokens
    assert len(set(lengths)) == 2


def test_routing_heeds_the_experts_per_token(woodstar, model):
    found = woodstar("inspect", model, "--routing", "abc", "--experts-per-token", 4, "--json").json()
    assert [sum(counts) for counts in found["layers"].values()] == [12, 12]


def test_a_message_of_many_lines_has_a_prompts_limit(woodstar, model, monkeypatch):
    monkeypatch.setattr("woodstar.cli.prompts.MAX_PROMPT_CHARACTERS", 20)
    result = woodstar("chat", model, "-n", 1, stdin=b'"""\n' + b"line\n" * 9)
    assert result.status == 1 and "over 20 characters" in result.err
