"""Threads for the quantizer. NumPy's products and the encoders release the GIL, so Python can share out the work."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Each(Protocol):
    """`map`, perhaps on several threads. The function must not call it in turn."""

    def __call__(self, function: Callable[[T], R], items: Iterable[T], /) -> Iterable[R]: ...


@contextmanager
def working(threads: int) -> Iterator[Each]:
    """On an error or Ctrl-C, it waits only for what is already running."""
    pool = ThreadPoolExecutor(threads, "woodstar-quantize")
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
