"""Notes and progress bars on standard error, for what a person waiting would want to know. Trivia goes to `logging`."""

import re
import sys
import threading
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_SECONDS = 1.0  # work that ends sooner shows nothing, and never pays for importing rich
REDRAW_SECONDS = 0.1
LOG_LINE_SECONDS = 10.0

# Every control character but tab and newline.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# A terminal has one last line to redraw, so of several threads' bars only the first is drawn.
_last_line = threading.Lock()


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file or a model can't drive the terminal."""
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def note(text: str, *, end: str = "\n") -> None:
    """Tell the user something. A standard error that is missing or broken never fails the work."""
    if sys.stderr is not None:
        with suppress(OSError, ValueError):
            erase_bar = "\r\x1b[2K" if _last_line.locked() else ""
            print(erase_bar + printable(text) + end, end="", file=sys.stderr, flush=True)  # one write, among processes


class Bar:
    """The progress of work that may turn out to be long: a bar on a terminal, and a line now and then in a log.

    with Bar("Converting", total_bytes) as bar:
        bar.advance(len(piece))
    """

    def __init__(self, label: str, total: int, *, unit: str = "bytes", done: int = 0) -> None:
        self._label, self._total, self._unit, self._done = printable(label), total, unit, done
        self._next_report = monotonic() + QUIET_SECONDS
        self._display: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def advance(self, amount: int = 1) -> None:
        self._done += amount
        if monotonic() < self._next_report or self._done >= self._total:
            return
        if sys.stderr is not None and not sys.stderr.closed and sys.stderr.isatty():
            self._draw()
            self._next_report = monotonic() + REDRAW_SECONDS
        else:
            note(f"{self._label}: {self._done * 100 // self._total}%")
            self._next_report = monotonic() + LOG_LINE_SECONDS

    def close(self) -> None:
        if self._display is not None:
            display, self._display = self._display, None
            _last_line.release()
            display.stop()

    def _draw(self) -> None:
        if self._display is None:
            display = _new_display(self._unit)
            if not _last_line.acquire(blocking=False):
                return
            self._display = display
            display.add_task(self._label, total=self._total, completed=self._done, unit=self._unit)
            display.start()
        self._display.update(self._display.task_ids[0], completed=self._done, refresh=True)


def _new_display(unit: str) -> "Progress":
    from rich import progress
    from rich.console import Console

    amounts = (
        (progress.DownloadColumn(), progress.TransferSpeedColumn())
        if unit == "bytes"
        else (progress.TextColumn("{task.completed:,}/{task.total:,} {task.fields[unit]}"),)
    )
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        *amounts,
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        auto_refresh=False,  # a drawing thread would take a core from the kernels
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )


def note_text_only(model: object) -> None:
    note(f"{model} is a multimodal model. Woodstar loads only its text model, so it takes no images or sound.")
