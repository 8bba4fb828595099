"""The socket that all workers accept from, and how they share its connections."""

import socket
from multiprocessing import RawArray
from time import monotonic
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.serve.settings import STALLED_SECONDS

_ABSENT = 2**30  # the load of a worker that is not serving
_YIELD_SECONDS = 0.02  # how long a connection is left for a less loaded worker to take


def bind(host: str, port: int, flag: str = "--port") -> socket.socket:
    """It refuses connections until something listens."""
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, kind, protocol, _, address = min(addresses, key=lambda found: found[0] != socket.AF_INET)
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # Connections inherit this. The kernel then drops a client that has vanished, or that never reads.
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * STALLED_SECONDS)
        bound.bind(address)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "that is no host name")
        raise WoodstarError(
            f"Cannot listen on {host} port {port}: {reason}. Choose another --host or {flag}."
        ) from None
    return bound


class Loads:
    """Each worker's open connections plus its requests, in memory that they share. Each writes only its own."""

    def __init__(self, workers: int) -> None:
        self._counts: Any = RawArray("i", [_ABSENT] * workers)

    def arrive(self, worker: int) -> None:
        self._counts[worker] = 0

    def depart(self, worker: int) -> None:
        self._counts[worker] = _ABSENT

    def is_present(self, worker: int) -> bool:
        return bool(self._counts[worker] < _ABSENT // 2)

    def has_any(self) -> bool:
        return any(map(self.is_present, range(len(self._counts))))

    def add(self, worker: int, change: int) -> None:
        self._counts[worker] += change

    def is_least(self, worker: int) -> bool:
        return bool(self._counts[worker] <= min(self._counts))


class FairListener(socket.socket):
    """Left alone, whichever worker woke first would take a whole burst of connections, and keep them."""

    def __init__(self, bound: socket.socket, loads: Loads, worker: int) -> None:
        super().__init__(fileno=bound.detach())
        self._loads, self._worker = loads, worker
        self._yielding_since = self._last_call = 0.0

    def accept(self) -> tuple[socket.socket, Any]:
        """The event loop calls this again and again while a connection is waiting."""
        now = monotonic()
        if now - self._last_call > _YIELD_SECONDS:
            self._yielding_since = now
        self._last_call = now
        if not self._loads.is_least(self._worker) and now - self._yielding_since < _YIELD_SECONDS:
            raise BlockingIOError
        accepted, address = super().accept()
        self._yielding_since = now
        return _Connection(accepted, self._loads, self._worker), address


class _Connection(socket.socket):
    def __init__(self, accepted: socket.socket, loads: Loads, worker: int) -> None:
        super().__init__(fileno=accepted.detach())
        self._loads, self._worker = loads, worker
        loads.add(worker, 1)

    def close(self) -> None:
        if self.fileno() >= 0:
            self._loads.add(self._worker, -1)
        super().close()
