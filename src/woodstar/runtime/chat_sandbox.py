"""Runs a chat template within limits: a template is code, and comes with the model.

Jinja's sandbox keeps it from Python. Nothing within a process could bound every filter, method and operator, some of
which run while compiling, so `chat_renderer` has a process of its own, whose time and memory the system bounds.
"""

import atexit
import marshal
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from queue import Empty, SimpleQueue
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.progress import printable

MAX_INPUT_BYTES = 32_000_000  # the template and all that it is given
MAX_MEMORY_BYTES = 1_000_000_000
# Time and text are allowed in proportion to the input, so that a runaway template is stopped early.
BASE_SECONDS, BYTES_PER_SECOND, MAX_SECONDS = 1.0, 20_000, 10.0
BASE_LENGTH, LENGTH_PER_BYTE = 1_000_000, 8

_PATIENCE_SECONDS = 0.25  # for another thread's rendering, before one more process is started
_INHERITED = ("TZ", "TZDIR", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE")


def start() -> None:
    """For a command that is about to chat: the process gets ready while the model loads."""
    _idle(os.getpid()).put(_take_process())


def render(source: str, variables: Mapping[str, Any], mark: str, model: str, *, date_percent: str | None) -> str:
    """`variables` are plain JSON values. `mark` is a character that tojson never escapes, and that errors leave out.

    With a `date_percent`, strftime_now gives back its format, with that in the place of each percent sign.
    """
    worked, text = _run(source, dict(variables), mark, date_percent)
    if not worked:
        raise WoodstarError(f"The chat template of {model} {printable(text.replace(mark, '')).rstrip('.')}.")
    return text


def require_valid(source: str, file: str) -> None:
    worked, problem = _run(source, None, "", None)
    if not worked:
        raise WoodstarError(f"{file} {printable(problem).rstrip('.')}.")
    if "messages" not in source:
        raise WoodstarError(f"{file} is no chat template: it never uses `messages`.")


def _run(*job: Any) -> tuple[bool, str]:
    size = len(request := marshal.dumps(job))
    if size > MAX_INPUT_BYTES:
        return False, f"cannot be given {size:,} bytes of messages and tools: the limit is {MAX_INPUT_BYTES:,}"
    seconds = min(BASE_SECONDS + size / BYTES_PER_SECOND, MAX_SECONDS)
    process, is_reusable = _take_process(), False
    assert process.stdin is not None
    assert process.stdout is not None
    try:
        marshal.dump((request, seconds, BASE_LENGTH + LENGTH_PER_BYTE * size), process.stdin)
        process.stdin.flush()
        answer: tuple[bool, str] = marshal.load(process.stdout)
        is_reusable = True
        return answer
    except (BrokenPipeError, EOFError):
        if (status := process.wait()) == -signal.SIGPROF:
            return False, f"ran for more than {seconds:.2g} seconds"
        return False, f"ended its process, with {f'signal {-status}' if status < 0 else f'status {status}'}"
    finally:
        idle = _idle(os.getpid())
        if is_reusable and idle.empty():
            idle.put(process)
        else:
            _stop(process)
            if idle.empty():
                idle.put(None)


@cache
def _idle(owner: int) -> "SimpleQueue[Popen[bytes] | None]":
    """The process that is free, or None for leave to start one. A forked child leaves its parent's alone."""
    idle: SimpleQueue[Popen[bytes] | None] = SimpleQueue()
    idle.put(None)
    return idle


def _take_process() -> Popen[bytes]:
    with suppress(Empty):
        if process := _idle(os.getpid()).get(timeout=_PATIENCE_SECONDS):
            if process.poll() is None:
                return process
            _stop(process)
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    # Only where Jinja and its one dependency are: beside the user's script, a file may be named like any module.
    specs = filter(None, map(find_spec, ("jinja2", "markupsafe")))
    packages = [str(Path(str(spec.origin)).parents[1]) for spec in specs]
    script = str(Path(__file__).with_name("chat_renderer.py"))
    command = [sys.executable, "-S", "-P", script, str(MAX_MEMORY_BYTES), *packages]
    try:
        # In a session of its own, it gets no Ctrl-C. It ends when its input does.
        return Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment, start_new_session=True)
    except OSError as error:
        raise WoodstarError(f"Cannot start {sys.executable} to run the chat template: {error.strerror}.") from None


def _stop(process: Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


@atexit.register
def _stop_idle() -> None:
    with suppress(Empty):
        while process := _idle(os.getpid()).get_nowait():
            _stop(process)
