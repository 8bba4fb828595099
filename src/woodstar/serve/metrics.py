"""Prometheus metrics, and the log of requests. Neither ever holds a prompt or an answer."""

import os
import tempfile
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from time import perf_counter
from typing import Literal
from urllib.parse import quote

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess, values
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from woodstar.progress import note

_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)
LIVE_PATH = "/v2/health/live"
HEALTH_PATHS = ("/health", LIVE_PATH, "/v2/health/ready")
METRICS_PATHS = ("/metrics", "/monitoring/prometheus/metrics")  # the second is where TensorFlow Serving's docs put them
_PROBES = (*HEALTH_PATHS, *METRICS_PATHS)  # logged only when they fail


class Metrics:
    """With a `folder`, each process keeps its values in files there, and `render` sums them."""

    def __init__(self, folder: str | None = None) -> None:
        self._folder = folder
        self._registry = CollectorRegistry()
        self.requests = self._counter("requests", "Requests that have ended.", "route", "model", "status")
        self.seconds = self._histogram("request_seconds", "From a request's arrival to its end.", "route", "model")
        self.held = self._gauge("requests_in_flight", "Requests that are running or waiting.")
        self.workers = self._gauge("workers", "Workers that are warm.")
        self.restarts = self._counter("worker_restarts", "Workers that died and were replaced.")
        self.prompt_tokens = self._counter("prompt_tokens", "Tokens of prompts, the cached included.", "model")
        self.cached_tokens = self._counter("cached_tokens", "Tokens of prompts that were reused.", "model")
        self.completion_tokens = self._counter("completion_tokens", "Tokens of answers.", "model")
        self.first_token = self._histogram("first_token_seconds", "From joining the queue to a first token.", "model")
        self.kv_bytes = self._gauge("kv_bytes", "The KV cache in use, kept prefixes included.", "model")
        self.runs = self._counter(
            "runs", "Runs of a ranking model or an encoder, each for one request or a batch.", "model"
        )
        self.load_failures = self._counter("version_failures", "Attempts to load a version that failed.", "model")
        self.version = self._gauge("model_version", "The version that answers by default.", "model", among="livemin")

    def render(self) -> bytes:
        registry = self._registry
        if self._folder is not None:
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry, self._folder)  # type: ignore[no-untyped-call]
        return generate_latest(registry)

    def forget_worker(self, pid: int) -> None:
        """Its gauges go, and its counts stay."""
        multiprocess.mark_process_dead(pid, self._folder)  # type: ignore[no-untyped-call]

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"woodstar_{name}", meaning, labels, registry=self._registry)

    def _gauge(self, name: str, meaning: str, *labels: str, among: Literal["livesum", "livemin"] = "livesum") -> Gauge:
        return Gauge(f"woodstar_{name}", meaning, labels, registry=self._registry, multiprocess_mode=among)

    def _histogram(self, name: str, meaning: str, *labels: str) -> Histogram:
        return Histogram(f"woodstar_{name}", meaning, labels, registry=self._registry, buckets=_SECONDS)


@contextmanager
def shared_metrics() -> Iterator[Metrics]:
    """For a process that forks workers. prometheus_client has only process-wide switches for this."""
    with tempfile.TemporaryDirectory(prefix="woodstar-metrics-") as folder:
        os.environ[_FOLDER_VARIABLE] = folder
        values.ValueClass = values.get_value_class()  # type: ignore[no-untyped-call]
        yield Metrics(folder)


@dataclass
class Record:
    """What a route adds to its request's line in the log, in `scope["record"]`."""

    model: str = ""
    status: int | None = None  # in place of the one that was sent, if a stream ended badly
    counts: dict[str, int] = field(default_factory=dict)


class Observe:
    """Pure ASGI, since Starlette's BaseHTTPMiddleware would hide a client's leaving from the route."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        record = scope["record"] = Record()
        start, sent = perf_counter(), 500

        def watch(message: Message) -> Awaitable[None]:
            nonlocal sent
            sent = message.get("status", sent)
            return send(message)

        try:
            await self._app(scope, receive, watch)
        finally:
            route = getattr(scope.get("route"), "path_format", "other")  # not the client's text, which has no bound
            asked, client = (
                f"{scope['method'][:20]} {quote(scope['path'][:200], '/:')}",
                (scope.get("client") or "-")[0],
            )
            report(self._metrics, route, asked, client, record, record.status or sent, perf_counter() - start)


@lru_cache(maxsize=1024)
def _series(metrics: Metrics, route: str, model: str, status: int) -> tuple[Counter, Histogram]:
    """Looking up labels takes longer than counting."""
    return metrics.requests.labels(route, model, status), metrics.seconds.labels(route, model)


def report(metrics: Metrics, route: str, asked: str, client: str, record: Record, status: int, seconds: float) -> None:
    count, durations = _series(metrics, route, record.model, status)
    count.inc()
    durations.observe(seconds)
    if status == 200 and route in _PROBES:
        return
    facts = {"worker": os.getpid()} | ({"model": record.model} if record.model else {}) | record.counts
    words = (
        datetime.now(UTC).isoformat(timespec="milliseconds"),
        f"{client} {asked} {status} {seconds:.3f}s",
        *(f"{name}={value}" for name, value in facts.items()),
    )
    note(" ".join(words))
