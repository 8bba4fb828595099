"""For commands whose unfinished file may be as large as a model."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def unwinding_when_ended() -> Iterator[None]:
    """SIGTERM unwinds as Ctrl-C does, which removes that file."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
