"""A mapped file that is cut short ends the process with a line that names it, and other faults are left to the host."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import woodstar
from tests.bundle.make_fixtures import FIXTURES, HELLO
from tests.bundle.programs import ROOT, call, compiled, on, runner_on
from tests.ranking.onnx_text import save
from tests.serve.running import CHAT, as_command
from tests.tiny_models import tiny_model
from woodstar.convert import open_checkpoint
from woodstar.llm import weights
from woodstar.llm.building import compile_weights

IMAGE = ROOT / "tests/vocab/fixtures/version-2.vocab"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def report_of(path):
    advice = "Replace such a file only by renaming another over it."
    return f"woodstar: {path} was cut short or became unreadable while in use. {advice}\n"


def copied(source, folder):
    return shutil.copyfile(source, folder / f"小 {source.name}")


def python(code, *arguments, status):
    return call(sys.executable, "-c", f"import os, sys, woodstar\n{code}", *arguments, status=status).stderr.decode()


@on("host", "musl")
def test_in_a_c_program(target, tmp_path):
    program = compiled(target, ROOT / "tests/bundle/faults.c", tmp_path)
    sources = FIXTURES / "language-1.wsb", IMAGE, ROOT / "LICENSE"
    for cut, reports, status in (1, 1, 1), (2, 1, 1), (3, 1, 3), (1, 0, 4):
        paths = [copied(source, tmp_path) for source in sources]
        said = call(*program, *paths, cut, reports, status=status).stderr.decode()
        assert said == (report_of(paths[cut - 1]) if status == 1 else "")


def chat_while_cutting(command, path):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*command, "-n", "2", "-t", "2"], **pipes) as process:
        process.stdin.write(b"Hello\n")
        process.stdin.flush()
        process.stdout.readline()
        os.truncate(path, 0)
        said = process.communicate(b"Again\n", timeout=60)[1].decode()
    assert process.returncode == 1 and said.count(report_of(path)) == 1, said


def test_in_woodstar_run(tmp_path):
    path = copied(FIXTURES / "language-1.wsb", tmp_path)
    chat_while_cutting([*runner_on("host"), path, "--chat", "--ids"], path)


def test_in_the_woodstar_command(tmp_path):
    path = copied(FIXTURES / "language-1.wsb", tmp_path)
    chat_while_cutting([sys.executable, "-m", "woodstar", "chat", path], path)


@pytest.mark.slow
def test_in_the_server(tmp_path):
    path = copied(FIXTURES / "language-1.wsb", tmp_path)
    with as_command(tmp_path / "log", f"tiny={path}", "--workers", 1, "-t", 1) as server:
        assert server.send(CHAT, {"messages": HELLO, "max_tokens": 1}).status == 200
        os.truncate(path, 0)
        with pytest.raises(ConnectionError):
            server.send(CHAT, {"messages": HELLO, "max_tokens": 1})
    assert report_of(path) in (tmp_path / "log").read_text()


def cut_in_python(source, path, opening, use):
    """Opens `source` and cuts `path` short."""
    code = f"model = woodstar.{opening}(sys.argv[1])\nos.truncate(sys.argv[2], 0)\nmodel.{use}"
    assert python(code, source, path, status=1).endswith(report_of(path))


@pytest.mark.parametrize(
    ("fixture", "opening", "use"),
    [
        (IMAGE, "Vocab.load", "encode('the')"),
        slow(FIXTURES / "language-1.wsb", "LLM", "logits([1])"),
        slow(FIXTURES / "ranking-1.wsb", "Program", "run({'ids': [[39]]})"),
    ],
)
def test_a_stored_file_in_python(tmp_path, fixture, opening, use):
    path = copied(fixture, tmp_path)
    cut_in_python(path, path, opening, use)


@pytest.mark.slow
def test_a_ranking_models_table(tmp_path):
    table = np.ones((5000, 16), np.float32)
    path = save(tmp_path, "(int64[n] ids) => (float[n, 16] y) { y = Gather(table, ids) }", table=table)
    cut_in_python(path, path, "Program", "run({'ids': [4999]})")


@pytest.mark.slow
def test_packed_weights_in_the_cache(tmp_path, own_cache):
    source = tiny_model().write_gguf(tmp_path / "model.gguf")
    woodstar.LLM(source, threads=1).close()
    cut_in_python(source, max(own_cache.rglob("*"), key=lambda path: path.stat().st_size), "LLM", "logits([1])")


@pytest.mark.parametrize("name", ["model.gguf", "model.safetensors"])
def test_a_checkpoint_is_read_and_not_mapped_so_it_gives_an_error(tmp_path, name):
    model = tiny_model()
    source = model.write_gguf(tmp_path / name) if name == "model.gguf" else model.write_folder(tmp_path)
    checkpoint = open_checkpoint(source, "auto")
    layout = compile_weights(checkpoint, None, ())[2]
    os.truncate(tmp_path / name, 0)
    with pytest.raises(woodstar.WoodstarError, match=f"{name} .*(cut short|changed)"):
        list(weights.pieces(layout, checkpoint, layout.size))


MAP_BOTH = """
import faulthandler, mmap, signal
from woodstar.runtime.mapped_file import map_file
{before}
ours = map_file(open(sys.argv[1], "rb"))
map_file(open(sys.argv[1], "rb"))  # collected at once, so the next is likely to get its address
other = open(sys.argv[2], "rb")
theirs = mmap.mmap(other.fileno(), 0, prot=mmap.PROT_READ)
os.truncate(sys.argv[1], 0), os.truncate(sys.argv[2], 0)
{then}
"""


@pytest.mark.parametrize(
    ("before", "then", "status", "said"),
    [
        ("faulthandler.enable()", "ours[0]", 1, "a? was cut short"),
        ("faulthandler.enable()", "theirs[0]", -signal.SIGBUS, "Fatal Python error: Bus error"),
        slow("", "theirs[0]", -signal.SIGBUS, ""),
        slow("", "signal.raise_signal(signal.SIGBUS)", -signal.SIGBUS, ""),
        slow("signal.signal(signal.SIGBUS, signal.SIG_IGN)", "signal.raise_signal(signal.SIGBUS)", 0, ""),
    ],
)
def test_pythons_other_faults_take_their_own_course(tmp_path, before, then, status, said):
    paths = tmp_path / "a\x1b", tmp_path / "b"
    for path in paths:
        path.write_bytes(b"x")
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    found = python(no_core + MAP_BOTH.format(before=before, then=then), *paths, status=status)
    assert said in found and ("woodstar:" in found) == (status == 1)
