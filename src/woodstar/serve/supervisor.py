"""Forks the workers, replaces any that dies, and drains them at the end. It answers no request itself.

Models are loaded before the fork, so workers share their weights, and a replacement is serving within moments.
"""

import gc
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing import connection, get_context
from multiprocessing.process import BaseProcess
from time import monotonic, sleep

from woodstar.errors import WoodstarError
from woodstar.progress import note
from woodstar.ranking.extra import needing_extra
from woodstar.serve.catalog import Catalog
from woodstar.serve.guard import is_loopback
from woodstar.serve.listener import Loads, bind
from woodstar.serve.metrics import Metrics, shared_metrics
from woodstar.serve.settings import Settings
from woodstar.serve.stand_in import StandIn
from woodstar.serve.worker import Worker

_LOOK_SECONDS = 0.1
_RESTART_SECONDS = 1.0  # between two starts of one worker, in case it dies at once
_EXIT_SECONDS = 5.0  # for a worker to go, after its time for draining
# The thread that runs steps needs the GIL between two of them, and by default would wait 5 ms for it.
_SWITCH_SECONDS = 0.0005


def serve(settings: Settings, load: Callable[[], Catalog]) -> None:
    """Returns after SIGTERM, and raises KeyboardInterrupt after Ctrl-C, once the workers have drained."""
    with ExitStack() as stack:
        bound, grpc_bound = stack.enter_context(bind(settings.host, settings.port)), None  # first: loading takes long
        if settings.grpc_port is not None:
            with needing_extra("--grpc-port"):
                import grpc  # noqa: F401 (it starts nothing until a worker uses it)
            if settings.grpc_port == bound.getsockname()[1]:
                raise WoodstarError("--grpc-port must differ from --port.")
            grpc_bound = stack.enter_context(bind(settings.host, settings.grpc_port, "--grpc-port"))
        bound.listen()
        loads = Loads(settings.workers)
        stand_in = _forked(partial(StandIn, bound, loads))
        starting = stack.enter_context(ExitStack())
        starting.callback(_end, stand_in)
        catalog = load()
        if grpc_bound and not catalog.ranking:
            raise WoodstarError("--grpc-port serves ranking models, and there is none. Leave it out.")
        metrics = stack.enter_context(shared_metrics())
        _Supervisor(settings, catalog, metrics, bound, grpc_bound, loads, when_ready=starting.close).run()


def _forked(make_server: Callable[[], Worker | StandIn]) -> BaseProcess:
    """It drains at SIGTERM, or when this process has gone."""
    supervisor = os.getpid()

    def work() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to all of us
        server = make_server()

        def drain(*_: object) -> None:
            server.should_exit = True

        def drain_if_orphaned() -> None:
            while os.getppid() == supervisor:
                sleep(_RESTART_SECONDS)
            drain()

        signal.signal(signal.SIGTERM, drain)
        threading.Thread(target=drain_if_orphaned, daemon=True).start()
        sys.setswitchinterval(_SWITCH_SECONDS)
        server.work()

    process = get_context("fork").Process(target=work)
    process.start()
    return process


def _end(process: BaseProcess) -> None:
    process.terminate()
    process.join(_EXIT_SECONDS)
    process.kill()
    process.join()


class _Supervisor:
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        metrics: Metrics,
        bound: socket.socket,
        grpc_bound: socket.socket | None,
        loads: Loads,
        when_ready: Callable[[], None],
    ) -> None:
        self._settings, self._catalog, self._metrics = settings, catalog, metrics
        self._bound, self._grpc_bound = bound, grpc_bound
        self._loads, self._when_ready = loads, when_ready
        self._workers: dict[int, BaseProcess] = {}
        self._next_start = [0.0] * settings.workers
        self._signals: list[int] = []
        self._announced = False

    def run(self) -> None:
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda received, _: self._signals.append(received))
        gc.freeze()  # or else each worker's collector would copy, and pause over, all that has been loaded
        gc.collect()  # it puts off full collections in proportion to what survived the last, which is now nothing
        try:
            while not self._signals:
                self._start_missing()
                self._watch()
        finally:
            self._drain()
        if signal.SIGINT in self._signals:
            raise KeyboardInterrupt

    def _start_missing(self) -> None:
        for number in range(self._settings.workers):
            if number not in self._workers and monotonic() >= self._next_start[number]:
                process = _forked(partial(self._new_worker, number))
                self._workers[number], self._next_start[number] = process, monotonic() + _RESTART_SECONDS

    def _watch(self) -> None:
        for pid, status in self._reap():
            cause = f"signal {-status}" if status < 0 else f"status {status}"
            if self._signals:  # a service manager may signal every process at once
                return
            if not self._announced:
                raise WoodstarError(f"A worker ended with {cause} before it was ready. It may have run out of memory.")
            note(f"Worker {pid} ended with {cause}. Starting another.")
            self._metrics.restarts.inc()
        if not self._announced and all(map(self._loads.is_present, range(self._settings.workers))):
            self._announced = True
            self._when_ready()
            self._announce()

    def _reap(self) -> list[tuple[int, int]]:
        """Wait a moment, and return the process id and the status of each worker that has ended."""
        connection.wait([process.sentinel for process in self._workers.values()], _LOOK_SECONDS)
        ended = []
        for number, process in list(self._workers.items()):
            if process.pid is not None and process.exitcode is not None:
                ended.append((process.pid, process.exitcode))
                self._loads.depart(number)
                self._metrics.forget_worker(process.pid)
                self._workers.pop(number).close()
        return ended

    def _announce(self) -> None:
        host, port = self._bound.getsockname()[:2]
        if not is_loopback(host) and self._settings.api_key is None:
            note("Anyone who can reach this address can use the server. Consider --api-key.")
        names, count = ", ".join(self._catalog.names), self._settings.workers
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        grpc = f" and on gRPC port {self._grpc_bound.getsockname()[1]}" if self._grpc_bound else ""
        note(f"Serving {names} at {address}{grpc}, with {count} worker{'s' * (count > 1)}.")

    def _drain(self) -> None:
        self._bound.close()
        if self._announced:
            note(
                f"Finishing the requests in progress, for up to {self._settings.drain_seconds} s. Ctrl-C stops at once."
            )
        deadline = monotonic() + self._settings.drain_seconds + _EXIT_SECONDS
        while self._workers:
            for process in self._workers.values():
                if monotonic() > deadline or signal.SIGINT in self._signals[1:]:
                    process.kill()
                else:
                    process.terminate()  # each time, since one that was just forked may have missed it
            self._reap()

    def _new_worker(self, number: int) -> Worker:
        return Worker(self._settings, self._catalog, self._metrics, self._bound, self._loads, number, self._grpc_bound)
