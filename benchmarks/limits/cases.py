"""How a module of this folder declares its cases.

A case is a generator. It makes its input in the folder that it is given, yields the call to measure, and cleans up.
"""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from benchmarks.startup import COMMAND
from woodstar import WoodstarError

Attempt = Callable[[], object]
Maker = Callable[..., Iterator[Attempt]]


@dataclass(frozen=True)
class Refusal:
    prepare: Callable[..., AbstractContextManager[Attempt]]
    says: str


@dataclass(frozen=True)
class Growth:
    prepare: Callable[..., AbstractContextManager[Attempt]]
    usual: int
    time: float
    memory: float


REFUSALS: dict[str, Refusal] = {}
GROWTHS: dict[str, Growth] = {}


def refusal(name: str, *, says: str) -> Callable[[Maker], None]:
    """For `case(folder)`, whose call must raise a WoodstarError in which the pattern `says` is found."""
    return lambda case: REFUSALS.update({name: Refusal(contextmanager(case), says)})


def growth(name: str, *, usual: int, time: float = 10, memory: float = 10) -> Callable[[Maker], None]:
    """For `case(folder, size)`. `time` and `memory` are the factors that the job needs at ten times the usual size."""
    return lambda case: GROWTHS.update({name: Growth(contextmanager(case), usual, time, memory)})


def command(*arguments: object) -> Attempt:
    """Runs `woodstar`, and raises the message of a refusal."""

    def attempt() -> None:
        done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False)
        if done.returncode in (1, 2) and "fault in Woodstar" not in done.stderr:
            raise WoodstarError(done.stderr.strip())
        if done.returncode:
            raise RuntimeError(f"Status {done.returncode}: {done.stderr}")

    return attempt
