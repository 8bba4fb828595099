"""`predict` with a language model, and jobs of both kinds that are cut off and resumed."""

import csv
import io
import json

import pytest

from tests.cli.test_predict import failure
from tests.ranking.onnx_text import save
from tests.tiny_models import tiny_model
from woodstar.llm import prompt_files
from woodstar.ranking.batch import running, scoring

PROMPTS = ["one, two", 'say "é"\n🦉', "<|im_end|>", "four", "five"]
FLAGS = "-n", 6, "--temperature", 1, "--seed", 3
OPTIONS = {"max_tokens": 6, "temperature": 1, "seed": 3}


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_lines(text):
    return list(map(json.loads, text.splitlines()))


def test_each_prompt_gets_the_answer_that_it_would_get_alone(woodstar, model, llm, tmp_path):
    with (tmp_path / "in.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows([("id", "Question"), *enumerate(PROMPTS)])
    flags = "--input", tmp_path / "in.csv", "--columns", "prompt=question", "--keep", "id", "--batch-size", 2, *FLAGS
    rows = list(csv.DictReader(io.StringIO(woodstar("predict", model, *flags, "--system", "Be brief").out)))
    system = {"role": "system", "content": "Be brief"}
    answers = [llm.chat([system, {"role": "user", "content": prompt}], **OPTIONS) for prompt in PROMPTS]
    assert [(row["id"], row["text"], row["finish_reason"], int(row["prompt_tokens"])) for row in rows] == [
        (str(id), done.text, "length", done.usage.prompt_tokens) for id, done in enumerate(answers)
    ]
    raw = read_lines(woodstar("predict", model, *flags, "--raw", "--json", "--outputs", "text").out)
    assert raw == [{"id": str(id), "text": llm.generate(prompt, **OPTIONS).text} for id, prompt in enumerate(PROMPTS)]


def test_answers_replace_no_file_of_the_model(woodstar, tmp_path):
    config = tiny_model().write_folder(tmp_path / "model") / "config.json"
    before, source = config.read_bytes(), write_lines(tmp_path / "in.jsonl", [{"prompt": "a"}])
    assert "is also an input" in failure(woodstar("predict", config.parent, "--input", source, "-o", config, *FLAGS))
    assert config.read_bytes() == before


def test_json_lines_may_hold_conversations(woodstar, model, llm, tmp_path):
    messages = [{"role": role, "content": text} for role, text in [("user", "a"), ("assistant", "b"), ("user", "c")]]
    source = write_lines(tmp_path / "in.jsonl", [{"messages": messages}])
    (row,) = read_lines(woodstar("predict", model, "--input", source, "--json", *FLAGS).out)
    assert row["text"] == llm.chat(messages, **OPTIONS).text


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([{"prompt": "a"}, {"prompt": ""}], [], "line 2: The prompt is blank"),
        ([{"prompt": "a"}, {"prompt": "b" * 99}], ["--context", 64], "line 2: "),
        ([{"messages": [{"role": "user", "content": "a"}]}, {"messages": [3]}], [], "line 2: "),
        ([{"question": "a"}], [], "no column 'prompt'"),
        ([{"prompt": "a", "text": "b"}], ["--keep", "text"], "an output has the same name"),
    ],
)
def test_a_bad_row_is_named(woodstar, model, tmp_path, rows, flags, message):
    source = write_lines(tmp_path / "in.jsonl", rows)
    assert message in failure(woodstar("predict", model, "--input", source, "-o", tmp_path / "out.csv", *FLAGS, *flags))
    assert not (tmp_path / "out.csv").exists()


class Interrupter:
    """In place of a job's work. It counts the parts, and presses Ctrl-C at one."""

    work, parts, limit = None, 0, None

    def __call__(self, *arguments):
        if Interrupter.parts == Interrupter.limit:
            raise KeyboardInterrupt
        Interrupter.parts += 1
        return Interrupter.work(*arguments)


@pytest.mark.parametrize("kind", ["ranking", "language"])
def test_a_job_resumes_with_what_still_applies(woodstar, model, tmp_path, monkeypatch, kind):
    module, name, flags = (prompt_files, "_answer", FLAGS) if kind == "language" else (scoring, "_score_part", ())
    if kind == "ranking":
        model = save(
            tmp_path,
            "(string[n] prompt, int64[n, m] a) => (string[n] s, int64[n, m] b) { s = Identity(prompt) b = Neg(a) }",
        )
    rows = [{"id": id, "prompt": f"p\0{id}", "a": [id] * (id % 3)} for id in range(10)]
    source, out = write_lines(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl"
    monkeypatch.setattr(Interrupter, "work", getattr(module, name))
    monkeypatch.setattr(module, name, Interrupter())
    monkeypatch.setattr(scoring, "CHUNK_ROWS", 2)
    monkeypatch.setattr(running, "UNSAVED_SECONDS", 0)

    def predict(*more, limit=None):
        Interrupter.parts, Interrupter.limit = 0, limit
        result = woodstar("predict", model, "--input", source, "--keep", "id", "--batch-size", 2, *flags, *more)
        assert result.status == (0 if limit is None else 130), result.err
        return result

    expected = predict("--json").out
    assert "resumes from them" in predict("-o", out, limit=3).err
    assert not out.exists()
    assert ("Resuming" in predict("-o", out).err, Interrupter.parts, out.read_text()) == (True, 2, expected)
    assert not list(tmp_path.glob(".*"))

    predict("-o", out, limit=4)
    write_lines(source, [rows[0] | {"prompt": "changed"}, *rows[1:]])
    expected = predict("--json").out
    predict("-o", out)
    assert (Interrupter.parts, out.read_text()) == (2, expected)

    for spoil in lambda: [file.write_bytes(b"PK") for file in tmp_path.glob(".*/*")], model.touch:
        predict("-o", out, limit=4)
        spoil()
        predict("-o", out)
        assert (Interrupter.parts, out.read_text()) == (5, expected)
