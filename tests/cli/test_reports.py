"""`inspect`, `bench` and `cache`."""

import json
import os
import sys

import gguf
import pytest

from tests.tiny_models import tiny_model
from woodstar import LLM
from woodstar.llm import bench, internals


def test_inspect_agrees_with_the_gguf_package(woodstar, tmp_path):
    tiny = tiny_model("mixtral", num_local_experts=4, num_experts_per_tok=1)
    path = tiny.write_gguf(tmp_path / "m.gguf", "q4_0")
    found, theirs = woodstar("inspect", path, "--json").json(), gguf.GGUFReader(path).tensors
    assert found["tensors"] == [
        {"name": t.name, "shape": t.shape.tolist()[::-1], "type": t.tensor_type.name.lower(), "bytes": t.n_bytes}
        for t in theirs
    ]
    parameters = sum(array.size for array in tiny.weights.values())
    in_experts = sum(array.size for name, array in tiny.weights.items() if ".experts." in name)
    assert (found["parameters"], found["architecture"]["active_parameters"]) == (
        parameters,
        parameters - in_experts * 3 // 4,
    )
    assert found["bits_per_weight"] == pytest.approx(8 * sum(t.n_bytes for t in theirs) / parameters)
    assert {name: part["bits_per_weight"] for name, part in found["types"].items()} == {"q4_0": 4.5, "f32": 32}
    assert found["metadata"]["llama.block_count"] == 2
    text = woodstar("inspect", path).out
    assert all(words in text for words in ("blk.*.attn_q.weight", "1 of 4 for each token", f"{parameters:,}"))
    assert "blk.1.attn_q.weight" in woodstar("inspect", path, "--tensors").out


@pytest.mark.parametrize("kv_type", ["f16", "f32", "q8_0"])
def test_inspect_predicts_the_kv_cache(woodstar, model, kv_type):
    memory = woodstar("inspect", model, "--json", "--context", 150, "--kv-type", kv_type).json()["memory"]
    with LLM(model, kv_type=kv_type) as llm:
        llm.generate([1] * 149, max_tokens=1)
        assert memory["kv_bytes"] == pytest.approx(internals.kv_bytes(llm), rel=0.05)


def test_inspect_counts_windows_and_conversion(woodstar, tmp_path):
    folder = tiny_model("mistral", sliding_window=64).write_folder(tmp_path / "m", "bf16")
    found, small = (woodstar("inspect", folder, "--json", "--quant", quant).json() for quant in ("f32", "auto"))
    assert (found["bits_per_weight"], found["metadata"]["model_type"]) == (16, "mistral")
    assert found["memory"]["weights_bytes"] == 2 * found["bytes"]
    assert small["memory"]["weights_bytes"] == pytest.approx(found["parameters"] * 34 / 32, rel=0.02)
    assert found["memory"]["kv_bytes"] == 3 * 128 * found["memory"]["kv_bytes_per_token"]


def test_inspect_shows_a_model_that_cannot_run_and_says_why(woodstar, tmp_path):
    folder = tiny_model("llama").write_folder(tmp_path / "m")
    (folder / "config.json").write_text('{"model_type": "mamba"}')
    text, data = woodstar("inspect", folder), woodstar("inspect", folder, "--json")
    assert (text.status, data.status) == (1, 1)
    assert "model.layers.*.mlp.up_proj.weight" in text.out
    assert "mamba" in text.err
    assert "mamba" in json.loads(data.out)["problem"]


def test_odd_metadata_stays_text(woodstar, tmp_path):
    def edit(writer, tensors):
        writer.add_string("general.name", "[bold]猫\x1b[2J\nnext")
        writer.add_string("bytes", b"caf\xe9")
        writer.add_float32("nan", float("nan"))
        writer.add_array("many", list(range(2000)))
        writer.add_array("nested", [[1.5, float("inf")], [2.5]])

    path = tiny_model("llama").write_gguf(tmp_path / "m.gguf", edit=edit)
    text = woodstar("inspect", path).out
    assert all(words in text for words in ("[bold]猫\\x1b[2J\\nnext", "caf\\udce9", "2,000 items: [0, 1, 2, 3, ...]"))
    metadata = woodstar("inspect", path, "--json").json()["metadata"]
    assert [metadata[key] for key in ("nan", "many", "nested")] == ["nan", {"length": 2000}, [[1.5, "inf"], [2.5]]]


def test_a_terminal_gets_no_escapes_from_an_answer(capsys, monkeypatch):
    from woodstar.cli import output

    output.write("a\x1b[2J\r\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output.write("a\x1b[2J\r\n")
    assert capsys.readouterr().out == "a\x1b[2J\r\n" + "a\\x1b[2J\n"


@pytest.mark.parametrize("command", ["run", "chat", "inspect", "bench"])
def test_a_cut_file_is_one_message(woodstar, model, tmp_path, command):
    (tmp_path / "cut.gguf").write_bytes(model.read_bytes()[:-1000])
    result = woodstar(command, tmp_path / "cut.gguf", stdin=b"Hi")
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert result.err.startswith(f"woodstar: {tmp_path / 'cut.gguf'} is cut short")


def test_bench_reports(woodstar, model):
    flags = ["bench", model, "--prompt-tokens", 20, "-n", 5, "--depth", 70, "--sequences", 3, "-t", 1]
    found = woodstar(*flags, "--json").json()
    assert (found["threads"], found["prompt"]["tokens"], found["decode"]["depth"]) == (1, 20, 70)
    for part in (found["prompt"], found["decode"]):
        assert part["tokens_per_second"] == sorted(part["runs"])[1] > 0
    assert "Decode 5 at depth 70, 3 sequences" in woodstar(*flags).out
    assert woodstar("bench", model, "--prompt-tokens", 0, "-n", 2, "--json").json()["prompt"] is None
    assert "needs a context of 76" in woodstar(*flags, "--context", 75).err
    assert woodstar(*flags, "--context", 76).status == 0


def test_bench_times_exactly_the_work_that_it_counts(llm, monkeypatch):
    """On a clock that ticks once a step, rates are tokens per step."""
    context, steps = llm._scheduler.context, []

    class Recorder:
        def step(self, work, logits):
            steps.append([(sequence.length, len(tokens)) for sequence, tokens, _ in work])
            context.step(work, logits)

    monkeypatch.setattr(llm._scheduler, "context", Recorder())
    monkeypatch.setattr(bench, "perf_counter", lambda: len(steps))
    assert bench.decode_rate(llm, 4, depth=70, sequences=3) == 3
    assert steps[1:] == [[(70 + step, 1)] * 3 for step in range(4)]
    for _ in range(3):
        assert bench.prompt_rate(llm, 100) == steps[-1][0][1] > 90


def test_cache_commands(woodstar, model, tmp_path, monkeypatch):
    monkeypatch.setenv("WOODSTAR_CACHE", str(tmp_path / "缓 存"))
    assert woodstar("cache", "list", "--json").json()["models"] == []
    assert woodstar("cache", "clear").out == "Freed 0 B.\n"
    other = tmp_path / "other.gguf"
    other.write_bytes(model.read_bytes())
    for path in (model, other):
        woodstar("run", path, "-p", "Hi", "-n", 1)
    found = woodstar("cache", "list", "--json").json()
    assert [entry["model"] for entry in found["models"]] == [str(other), str(model)]
    assert found["bytes"] == sum(file.stat().st_size for file in (tmp_path / "缓 存").glob("*.woodstar"))

    assert woodstar("cache", "remove", os.path.relpath(other)).status == 0
    listed = woodstar("cache", "list").out
    assert (str(model) in listed, str(other) in listed) == (True, False)
    assert woodstar("cache", "remove", other).status == 1
    assert woodstar("cache", "clear").status == 0
    assert [file.name for file in (tmp_path / "缓 存").iterdir()] == ["woodstar.lock"]
    assert other.exists()


@pytest.mark.parametrize("has_tokenizer", [False, True])
def test_bench_draws_only_ids_that_the_model_has(woodstar, tmp_path, has_tokenizer):
    folder = tiny_model(vocab_size=128, eos_token_id=1).write_folder(tmp_path)  # half as many as the tokenizer
    if not has_tokenizer:
        (folder / "tokenizer.json").unlink()
    speeds = woodstar("bench", folder, "--prompt-tokens", 100, "-n", 2, "-r", 1, "--json").json()
    assert (speeds["prompt"]["tokens"], len(speeds["decode"]["runs"])) == (100, 1)
