"""What only a real process shows: its imports, signals, pipes and terminal."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from importlib.metadata import version
from subprocess import PIPE

import pytest

from woodstar.cli.app import COMMANDS

pytestmark = pytest.mark.usefixtures("llm")  # which fills the cache

COMMAND = [sys.executable, "-m", "woodstar"]
PATIENCE = 60


@contextmanager
def started(*arguments, program=COMMAND, **streams):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"} | {"TERM": "xterm"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": PIPE, "stderr": PIPE, **streams}
    with subprocess.Popen([*program, *map(str, arguments)], env=environment, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def imports_of(*arguments):
    with started(*arguments, program=[sys.executable, "-X", "importtime", "-m", "woodstar"]) as process:
        out, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, err
    return out.decode(), set(re.findall(r"^import time:.*\| +([\w.]+)$", err.decode(), re.MULTILINE))


def test_a_file_on_standard_input_is_not_replaced(model, tmp_path):
    (path := tmp_path / "rows.tsv").write_text("prompt\nHi\n")
    for command in ["predict", model, "-n", 1], ["vocab", "build"]:
        with path.open() as file, started(*command, "--input", "-", "-o", path, stdin=file) as process:
            assert b"is also an input" in process.communicate(timeout=PATIENCE)[1]
        assert (process.returncode, path.read_text()) == (1, "prompt\nHi\n")


def test_a_warm_run_imports_nothing_heavy(model):
    _, imported = imports_of("run", model, "-p", "Hi", "-n", 1)
    assert "numpy" in imported
    heavy = {"xdsl", "huggingface_hub", "rich", "pydantic"}
    heavy |= {"woodstar.compiler", "woodstar.convert", "woodstar.vocab.importers"}
    assert imported & heavy == set()


def test_help_imports_no_engine():
    out, imported = imports_of("--help")
    summaries = dict(re.findall(r"^  ([a-z]+) +(.*)", out, re.MULTILINE))
    assert tuple(summaries) == COMMANDS
    assert [name for name, summary in summaries.items() if summary.endswith("...")] == []
    assert imported & {"numpy", "rich"} == set()


def test_version(woodstar):
    assert woodstar("--version").out == f"woodstar {version('woodstar')}\n"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_unwinds(model, number, status):
    with started("run", model, "-p", "Hi", "-t", 1) as process:
        assert process.stdout.read(1).isalpha()  # so the answer streams
        process.send_signal(number)
        _, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, err) == (status, b"")


def test_a_closed_pipe_is_quiet(model):
    with started("run", model, "-p", "Hi", "-t", 1) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.wait(PATIENCE), process.stderr.read()) == (1, b"")


def test_a_full_disk_is_one_message(model):
    with open("/dev/full", "wb") as full, started("inspect", model, stdout=full) as process:  # noqa: PTH123
        _, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, err) == (1, b"woodstar: Standard output can't be written: No space left on device.\n")


def test_no_cache_and_no_standard_error(model, llm, monkeypatch):
    monkeypatch.setenv("WOODSTAR_CACHE", f"{model}/cache")
    closing = ["sh", "-c", 'exec "$@" 2>&-', "sh", *COMMAND]
    with started("run", model, "--raw", "-p", "Hi", "-n", 8, "--json", program=closing) as process:
        out, _ = process.communicate(timeout=PATIENCE)
    assert (process.returncode, json.loads(out)["text"]) == (0, llm.generate("Hi", max_tokens=8).text)


class Terminal:
    def __init__(self):
        self.ours, self.theirs = pty.openpty()
        self.unread = b""

    def type(self, text):
        os.write(self.ours, text.encode())

    def expect(self, pattern):
        deadline = time.monotonic() + PATIENCE
        while not (match := re.search(pattern.encode(), self.unread)):
            assert select.select([self.ours], [], [], max(0, deadline - time.monotonic()))[0], self.unread[-500:]
            self.unread += os.read(self.ours, 1 << 16)
        self.unread = self.unread[match.end() :]
        return match


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    os.close(terminal.ours)
    os.close(terminal.theirs)


def test_a_person_chats(model, terminal):
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.theirs)
    with started("chat", model, "-t", 1, **streams) as process:
        terminal.expect("> ")
        terminal.type("Hi\n")
        terminal.expect("[a-z]{20}")
        process.send_signal(signal.SIGINT)
        terminal.expect(r"\(Stopped\.\)\s+.*> ")
        terminal.type("/what\n")
        terminal.expect(r"no command /what(?s:.*)> ")
        terminal.type("Go on\n")
        terminal.expect("[a-z]{20}")
        process.send_signal(signal.SIGINT)
        terminal.expect(r"\(Stopped\.\)\s+.*> ")
        terminal.type("\x04")
        assert process.wait(PATIENCE) == 0


def test_run_does_not_wait_for_a_prompt_from_a_terminal(model, terminal):
    with started("run", model, stdin=terminal.theirs) as process:
        _, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, b"give -p TEXT" in err) == (2, True)
