import io
import sys

import pytest

from woodstar import progress
from woodstar.progress import Bar, note


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    return now


def work(bar, clock, seconds):
    for _ in range(seconds * 2):
        clock[0] += 0.5
        bar.advance()


def test_quick_work_shows_nothing(clock, capsys):
    with Bar("Packing", 100) as bar:
        clock[0] = 0.9
        bar.advance(50)
    assert capsys.readouterr() == ("", "")


def test_a_log_gets_a_plain_line_now_and_then(clock, capsys):
    with Bar("Packing", 50) as bar:
        work(bar, clock, 25)
    assert capsys.readouterr() == ("", "Packing: 4%\nPacking: 44%\nPacking: 84%\n")


def test_a_terminal_gets_one_bar_and_its_cursor_back(clock, monkeypatch):
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(sys, "stderr", Terminal())
    with (
        pytest.raises(KeyboardInterrupt),
        Bar("[red]a\x1b]0;x", 1000, unit="tokens") as first,
        Bar("Second", 9) as second,
    ):
        work(first, clock, 2)
        second.advance()
        raise KeyboardInterrupt
    shown = sys.stderr.getvalue()
    assert "[red]a\\x1b]0;x" in shown
    assert "4/1,000 tokens" in shown
    assert "Second" not in shown
    assert shown.rfind("\x1b[?25h") > shown.rfind("\x1b[?25l")
    with Bar("Third", 9) as third:
        work(third, clock, 2)
    assert "Third" in sys.stderr.getvalue()


def test_notes_carry_no_control_characters(capsys):
    note("模型\x1b[2J\x9b\r\tok\nnext")
    assert capsys.readouterr() == ("", "模型\\x1b[2J\\x9b\\x0d\tok\nnext\n")


def test_a_missing_or_closed_stream_fails_nothing(clock, monkeypatch, capsys):
    closed = io.StringIO()
    closed.close()
    for stream in (None, closed):
        monkeypatch.setattr(sys, "stderr", stream)
        with Bar("Packing", 50) as bar:
            work(bar, clock, 2)
    assert capsys.readouterr().out == ""
