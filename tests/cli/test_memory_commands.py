"""--memory, --routing, --check and --prompt-cache."""

import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.llm.pools import with_pool
from tests.tiny_models import tiny_model
from woodstar.cli.options import ModelOptions

LONG = "the quick brown fox " * 9


def test_a_budget_says_what_fits_or_what_would(woodstar, model):
    assert (
        "A budget of 50 GB holds all weights, and a context of"
        in woodstar("run", model, "-p", "a", "-n", 1, "--memory", "50GB").err
    )
    small = woodstar("run", model, "-p", "a", "--memory", "20M")
    assert (small.status, "The least that would do is" in small.err) == (1, True)
    assert woodstar("run", model, "-p", "a", "--memory", "much").status == 2


def test_the_profile_has_the_pools_counts(woodstar, model, monkeypatch):
    monkeypatch.setattr(ModelOptions, "load", lambda _, name: with_pool(name, 700_000))
    profile = woodstar("run", model, "-p", "Hello", "-n", 9, "--profile", "--json").json()["profile"]
    decode = profile["decode"]["pool"]
    assert decode["hits"] + decode["foreseen"] + decode["misses"] == 8 * 2 * 2 * 3  # steps, layers, experts, matrices
    assert profile["prompt"]["pool"]["hits"] == 0 < profile["prompt"]["pool"]["bytes_read"]
    assert " read, " in woodstar("run", model, "-p", "Hello", "-n", 9, "--profile").err


def test_routing_is_a_table_a_heat_map_and_a_file(woodstar, model, tmp_path):
    routing = woodstar("inspect", model, "--routing", "-", "--json", stdin=b"abcdefg").json()
    assert (routing["tokens"], [sum(counts) for counts in routing["layers"].values()]) == (7, [14, 14])
    shown = woodstar("inspect", model, "--routing", "abcdefg", "-o", tmp_path / "r.json").out.splitlines()
    assert [[shade == "·" for shade in line.split()[1]] for line in shown[-2:]] == [
        [count == 0 for count in counts] for counts in routing["layers"].values()
    ]
    assert f"{np.argmax(routing['layers']['0'])} (" in shown[3]
    assert woodstar("run", model, "-p", "a", "-n", 1, "--routing-file", tmp_path / "r.json").status == 0
    dense = tiny_model().write_gguf(tmp_path / "dense.gguf")
    assert "is left as it is" in woodstar("inspect", model, "--routing", "a", "-o", dense).err
    assert woodstar("inspect", model, "--routing", "ab", "-o", tmp_path / "r.json").status == 0
    assert "has no experts" in woodstar("inspect", dense, "--routing", "a").err
    assert "is empty" in woodstar("inspect", model, "--routing", "").err
    assert woodstar("inspect", model, "-o", tmp_path / "r.json").status == 2


@pytest.mark.parametrize(
    ("weight", "value", "culprit"),
    [
        ("model.layers.1.mlp.down_proj.weight", np.nan, "dot with blk.1.ffn_down.weight"),
        ("model.embed_tokens.weight", np.inf, "gather with token_embd.weight"),
        ("model.layers.0.self_attn.v_proj.weight", 1e9, "attention after the one with blk.0.attn_norm.weight"),
    ],
)
def test_check_names_the_first_op_that_is_not_finite(woodstar, tmp_path, weight, value, culprit):
    tiny = tiny_model()
    tiny.weights[weight][:, 3] = value
    done = woodstar("run", tiny.write_gguf(tmp_path / "m.gguf"), "-p", "Hi", "--check")
    assert (done.status, culprit in done.err) == (1, True), done.err


def test_check_changes_no_answer(woodstar, model):
    assert woodstar("run", model, "-p", "Hi", "-n", 9, "--check").out == woodstar("run", model, "-p", "Hi", "-n", 9).out


def reused(woodstar, model, prompt, file, *flags):
    """How many tokens came from the file, and the notes. The answer must be that of a run without it."""
    command = "run", model, "--raw", "-p", prompt, "-n", 80, "--ignore-eos", "--json", *flags
    done = woodstar(*command, "--prompt-cache", file)
    assert done.json()["token_ids"] == woodstar(*command).json()["token_ids"]
    return done.json()["usage"]["cached_tokens"], done.err


@pytest.mark.parametrize("window", [None, 21])
def test_a_prompt_cache_gives_the_longest_matching_prefix(woodstar, tmp_path, window):
    model = tiny_model("mistral", sliding_window=window).write_gguf(tmp_path / "m.gguf")
    file, length = (
        tmp_path / "prompt",
        woodstar("run", model, "--raw", "-p", LONG, "-n", 1, "--json").json()["usage"]["prompt_tokens"],
    )
    assert reused(woodstar, model, LONG, file)[0] == 0
    assert reused(woodstar, model, LONG, file)[0] == length - 1
    assert reused(woodstar, shutil.copy(model, tmp_path / "copy.gguf"), LONG[:-1] + "!!!", file)[0] == length - 1
    assert reused(woodstar, model, "the quick red fox", file)[0] == (0 if window else len("the quick ") - 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy.gguf", "m.gguf", "prompt", "stdin"]


def test_state_from_other_weights_or_a_torn_file_is_computed_again(woodstar, tmp_path):
    model, other = (tiny_model("mixtral", seed=seed).write_gguf(tmp_path / f"{seed}.gguf") for seed in (1, 2))
    file = tmp_path / "prompt"
    for changed in [other], [model, "--kv-type", "f32"], [model, "--experts-per-token", 1], [model, "--quant", "q8_0"]:
        reused(woodstar, model, LONG, file)
        count, notes = reused(woodstar, changed[0], LONG, file, *changed[1:])
        assert (count, "is from other weights" in notes) == (0, True)
    reused(woodstar, model, LONG, file)
    whole = file.read_bytes()
    for torn in whole[:-1], whole[:5], b"", whole + b"\0", bytes(len(whole)), whole[:9000] + b"?" + whole[9001:]:
        file.write_bytes(torn)
        count, notes = reused(woodstar, model, LONG, file)
        assert (count, "is damaged or cut short" in notes, len(file.read_bytes())) == (0, True, len(whole))


def test_a_prompt_cache_never_replaces_another_file(woodstar, model, tmp_path):
    (file := tmp_path / "notes.txt").write_text("Dear diary")
    done = woodstar("run", model, "-p", "Hello", "-n", 3, "--prompt-cache", file)
    assert (done.status, len(done.out), "is not a saved prompt" in done.err, file.read_text()) == (
        1,
        4,
        True,
        "Dear diary",
    )


@pytest.mark.parametrize("command", ["run -p Hello -n 2 --prompt-cache", "compile -o"])
def test_a_full_disk_is_an_error_and_leaves_the_old_file(woodstar, model, tmp_path, command):
    (folder := tmp_path / "out").mkdir()
    name, *flags = command.split()
    assert woodstar(name, model, *flags, folder / "file").status == 0
    whole = (folder / "file").read_bytes()
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "woodstar",
            name,
            model,
            *(flag.replace("Hello", "Bye") for flag in flags),
            folder / "file",
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "file: File too large." in done.stderr) == (1, True), done.stderr
    assert [file.read_bytes() for file in folder.iterdir()] == [whole]
