"""A server's ranking models. Each worker watches the folders and loads the versions by itself."""

import asyncio
import gc
import threading
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from time import monotonic
from weakref import WeakSet

from woodstar.errors import WoodstarError
from woodstar.ranking.ranker import RUN_BYTES, Ranker
from woodstar.ranking.recipe import Recipe
from woodstar.ranking.user_ops import read_ops
from woodstar.serve.metrics import Metrics
from woodstar.serve.ranking.batching import RUNNING_THREADS
from woodstar.serve.ranking.config import ModelConfig, check_name
from woodstar.serve.ranking.folders import find_versions, fingerprint, model_in
from woodstar.serve.ranking.trial import Trials
from woodstar.serve.ranking.version import Offer, Version
from woodstar.serve.ranking.warming import warm
from woodstar.serve.ranking.watching import ConfigFile, ModelWatch
from woodstar.serve.refusals import Refusal, as_refusal

_MOST_SETTLE_SECONDS = 1.0
_CATCH_UP_SECONDS = 5.0


class Repository:
    """Making one tries each model, so that a bad start is one message. Nothing is loaded before it is `running`."""

    def __init__(
        self,
        paths: Mapping[str, Path],
        config: Path | None,
        *,
        taken: Collection[str] = (),
        threads: int | None = None,
        ops_files: Sequence[str] = (),
        poll_seconds: float = 1.0,
        has_peers: bool = False,
    ) -> None:
        for name in paths:
            check_name(name, "a ranking model's name")
        self._fixed = {name: ModelConfig(path) for name, path in paths.items()}
        self._run_threads, self._recipe, self._trials = threads, Recipe(read_ops(ops_files)), Trials(ops_files)
        self._poll_seconds, self._has_peers = poll_seconds, has_peers
        self._settle = min(poll_seconds, _MOST_SETTLE_SECONDS)
        self._file = None if config is None else ConfigFile(config, {*paths, *taken}, self._settle)
        self._watches: dict[str, ModelWatch] = {}
        self._alive: WeakSet[Version] = WeakSet()
        self._stopped = threading.Event()
        for name, model in self._configs().items():
            self._require_a_version(name, model)

    @property
    def names(self) -> list[str]:
        return list(self._watches or self._configs())

    def offer(self, name: str) -> Offer:
        watch = self._watches.get(name)
        if watch is None:
            raise Refusal(404, f"There is no ranking model {name[:100]!r}. This server has {', '.join(self.names)}.")
        return watch.offer

    async def find(self, name: str, number: int | None, label: str | None) -> Version:
        """Another worker may have told the client of a version that this one is about to load."""
        deadline = None
        while True:
            try:
                return self.offer(name).choose(number, label)
            except Refusal:
                deadline = deadline or monotonic() + _CATCH_UP_SECONDS
                if not self._has_peers or monotonic() > deadline or not self._is_loading(name, number, label):
                    raise
            await asyncio.sleep(0.02)

    def _is_loading(self, name: str, number: int | None, label: str | None) -> bool:
        if name not in self._watches:
            return False
        offer = self._watches[name].offer
        wanted = offer.labels.get(label, -1) if label else number
        return any(state == "LOADING" and wanted in (None, other) for other, (state, _) in offer.others.items())

    @asynccontextmanager
    async def running(self, metrics: Metrics) -> AsyncIterator[None]:
        self._metrics = metrics
        with ThreadPoolExecutor(RUNNING_THREADS) as self._threads:
            await asyncio.to_thread(self._look, at_once=True)
            if self._poll_seconds:
                threading.Thread(target=self._watch, daemon=True).start()
            try:
                yield
            finally:
                self._stopped.set()

    def _configs(self) -> dict[str, ModelConfig]:
        return self._fixed | (self._file.models if self._file else {})

    def _require_a_version(self, name: str, config: ModelConfig) -> None:
        folders, failures = find_versions(config.path), []
        for number in sorted(config.specific & folders.keys() if config.specific else folders, reverse=True):
            try:
                return self._trials.require_passed(folders[number], fingerprint(folders[number]))
            except WoodstarError as error:
                failures.append(error)
        wanted = " or ".join(map(str, sorted(config.specific))) or "with a number for its name"
        raise failures[0] if failures else WoodstarError(f"{config.path} has no folder {wanted}, for {name}.")

    def _watch(self) -> None:
        while not self._stopped.wait(self._poll_seconds):
            if len(self._alive) > sum(len(watch.offer.versions) for watch in self._watches.values()):
                gc.collect()  # a refusal's traceback can hold an old version in a cycle
            try:
                self._look(at_once=False)
            except Exception as error:  # the versions that are loaded go on, and so does the watch
                as_refusal(error)

    def _look(self, *, at_once: bool) -> None:
        if self._file:
            self._file.reread(at_once=at_once)
        configs, old = self._configs(), self._watches
        self._watches = {
            name: old.get(name) or ModelWatch(name, partial(self._load, name), self._settle) for name in configs
        }
        for name, watch in self._watches.items():
            watch.look(configs[name], at_once=at_once)
            self._metrics.version.labels(name).set(watch.offer.default or 0)
        for name in old.keys() - configs.keys():
            self._metrics.version.labels(name).set(0)

    def _load(self, name: str, number: int, folder: Path, fingerprint: str) -> Version:
        try:
            self._trials.require_passed(folder, fingerprint)
            model = model_in(folder)
            ranker = Ranker(model, self._recipe, threads=self._run_threads, run_bytes=RUN_BYTES)
            warm(ranker, model)
            version = Version(number, fingerprint, model, ranker, self._threads, self._metrics.runs.labels(name).inc)
        except Exception:
            self._metrics.load_failures.labels(name).inc()
            raise
        self._alive.add(version)
        return version
