"""Runs a signature's requests: together where that changes no answer, and never after a wait for company.

A batch is whatever has gathered while the event loop, or every thread, was busy. Work that is known to be short runs
on the loop itself, since the hops to a thread and back would take longer than it does.
"""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from math import inf
from time import perf_counter

from woodstar.formats.signature import MAX_MERGED_ROWS, Signature
from woodstar.ranking.ranker import Ranker
from woodstar.serve.ranking.calls import Arrays
from woodstar.serve.ranking.merging import Merger, Part, split
from woodstar.serve.refusals import Refusal

SHORT_SECONDS = 0.002
RUNNING_THREADS = 4  # for a worker's long runs, of which one signature may use all but one

Outcome = Arrays | Exception


@dataclass
class _Waiting:
    inputs: Arrays
    size: int  # of its body, which stands for its cost
    deadline: float
    answer: "asyncio.Future[Arrays]"
    part: Part | None = None


class Batcher:
    """For the event loop's thread. `count_run` is told of each run of the model."""

    def __init__(self, ranker: Ranker, signature: Signature, threads: Executor, count_run: Callable[[], None]) -> None:
        self._ranker, self._signature, self._threads, self._count_run = ranker, signature, threads, count_run
        self._merger = Merger(signature) if signature.merging else None
        self._queue: list[_Waiting] = []
        self._scheduled = False
        self._running = 0
        self._least_seconds = inf  # of any run, and so about what each costs whatever its rows
        self._short_size = 0  # runs up to this size have lately been short

    async def run(self, inputs: Arrays, size: int, patience: float, *, is_alone: bool = False) -> Arrays:
        """`is_alone` says that no other request is about to come here, so this one need not let the loop turn."""
        if is_alone and size <= self._short_size:
            start, failed = perf_counter(), True
            try:
                results, failed = self._ranker.run(inputs, signature=self._signature.name), False
                return results
            finally:
                self._learn(size, perf_counter() - start, failed)
        loop = asyncio.get_running_loop()
        waiting = _Waiting(inputs, size, perf_counter() + patience, loop.create_future())
        self._queue.append(waiting)
        if not self._scheduled:
            self._scheduled = True
            loop.call_soon(self._drain)
        return await waiting.answer

    def _drain(self) -> None:
        self._scheduled = False
        queue, self._queue = list(filter(_is_wanted, self._queue)), []
        # One batch runs beside a long one. More would only be smaller than if they had waited.
        most_running = 2 if self._merger else RUNNING_THREADS - 1
        for batch in self._batches(queue):
            if sum(waiting.size for waiting in batch) <= self._short_size:
                self._finish(batch, *self._run(batch))
            elif self._running < most_running:
                self._running += 1
                run = asyncio.get_running_loop().run_in_executor(self._threads, self._run, batch)
                run.add_done_callback(partial(self._returned, batch))
            else:
                self._queue += batch

    def _returned(self, batch: list[_Waiting], run: "asyncio.Future[tuple[list[Outcome], float]]") -> None:
        self._running -= 1
        self._finish(batch, *run.result())
        self._drain()

    def _finish(self, batch: list[_Waiting], outcomes: list[Outcome], seconds: float) -> None:
        for waiting, outcome in zip(batch, outcomes, strict=True):
            if waiting.answer.done():
                continue
            if isinstance(outcome, Exception):
                waiting.answer.set_exception(outcome)
            else:
                waiting.answer.set_result(outcome)
        failed = any(isinstance(outcome, Exception) for outcome in outcomes)
        self._learn(sum(waiting.size for waiting in batch), seconds, failed)

    def _learn(self, size: int, seconds: float, failed: bool) -> None:
        if seconds > SHORT_SECONDS:
            self._short_size = min(self._short_size, size // 2)
        elif not failed:  # a refusal is quick at any size
            self._least_seconds = min(self._least_seconds, seconds)
            self._short_size = max(self._short_size, size + size // 4)
        self._count_run()

    def _batches(self, queue: list[_Waiting]) -> list[list[_Waiting]]:
        if len(queue) == 1 or self._merger is None or not self._merger.pays(len(queue), self._least_seconds):
            return [[waiting] for waiting in queue]
        batches: list[list[_Waiting]] = []
        filling: dict[Hashable, tuple[list[_Waiting], int]] = {}
        for waiting in queue:
            part = waiting.part = waiting.part or self._merger.part(waiting.inputs)
            if part is None:
                batches.append([waiting])
                continue
            batch, rows = filling.get(part.form, ([], 0))
            if not batch or rows + part.rows > MAX_MERGED_ROWS:
                batches.append(batch := [])
                rows = 0
            batch.append(waiting)
            filling[part.form] = batch, rows + part.rows
        return batches

    def _run(self, batch: Sequence[_Waiting]) -> tuple[list[Outcome], float]:
        start = perf_counter()
        return self._outcomes(batch), perf_counter() - start

    def _outcomes(self, batch: Sequence[_Waiting]) -> list[Outcome]:
        """A batch that fails is halved, so that each request gets only its own refusal."""
        run = partial(self._ranker.run, signature=self._signature.name)
        try:
            if len(batch) == 1 or self._merger is None:
                return [run(batch[0].inputs)]
            parts = [waiting.part for waiting in batch if waiting.part]
            return [*split(run(self._merger.join(parts)), parts)]
        except Exception as error:
            if len(batch) == 1:
                return [error]
        return self._outcomes(batch[: len(batch) // 2]) + self._outcomes(batch[len(batch) // 2 :])


def _is_wanted(waiting: _Waiting) -> bool:
    """A gRPC call is cancelled at its deadline, and when its client leaves."""
    if not waiting.answer.done() and perf_counter() > waiting.deadline:
        waiting.answer.set_exception(Refusal(504, "The request's time ran out while it waited for the model."))
    return not waiting.answer.done()
