"""An encoder in a worker. The texts of all its requests share steps, which one thread runs."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import numpy as np

from woodstar.llm import LLM, internals
from woodstar.llm.encoder import Results
from woodstar.llm.encoder_texts import Text
from woodstar.serve.language.model import ServedModel
from woodstar.serve.metrics import Metrics


@dataclass
class _Job:
    texts: list[Text]
    results: Results
    taken: int = 0
    done: "asyncio.Future[None]" = field(default_factory=asyncio.Future)


class EncoderModel(ServedModel):
    def __init__(self, name: str, llm: LLM) -> None:
        super().__init__(name, llm)
        self.encoder = internals.encoder(llm)
        self._jobs: deque[_Job] = deque()

    @asynccontextmanager
    async def running(self, metrics: Metrics) -> AsyncIterator[None]:
        self._tokens, self._steps = metrics.prompt_tokens.labels(self.name), metrics.runs.labels(self.name)
        self._arrival = asyncio.Event()
        self.encoder.step([Text(*np.zeros((2, min(self.llm.context, self.encoder.batch_tokens)), np.int32))])
        with ThreadPoolExecutor(1) as thread:
            stepping = asyncio.create_task(self._run_steps(thread))
            try:
                yield
            finally:
                stepping.cancel()

    async def encode(self, texts: list[Text]) -> Results:
        """If it is cancelled, its work stops with the step in progress."""
        job = _Job(texts, np.empty((len(texts), self.encoder.rules.width), np.float32))
        if texts:
            self._jobs.append(job)
            self._arrival.set()
            await job.done
        return job.results

    async def _run_steps(self, thread: ThreadPoolExecutor) -> None:
        while await self._arrival.wait():
            self._arrival.clear()
            while places := self._plan():
                texts = [job.texts[index] for job, index in places]
                try:
                    results = await asyncio.wrap_future(thread.submit(self.encoder.step, texts))
                except Exception as error:  # most likely, memory ran out; the server can go on without these requests
                    for job, _ in places:
                        if not job.done.done():
                            job.done.set_exception(error)
                    continue
                self._steps.inc()
                self._tokens.inc(sum(len(text.tokens) for text in texts))
                for (job, index), result in zip(places, results, strict=True):
                    job.results[index] = result
                    if index + 1 == len(job.texts) and not job.done.done():
                        job.done.set_result(None)

    def _plan(self) -> list[tuple[_Job, int]]:
        """Requests take turns, a text each, so that a long list holds up no short one."""
        places: list[tuple[_Job, int]] = []
        size = 0
        while self._jobs:
            job = self._jobs[0]
            if job.done.done() or job.taken == len(job.texts):
                self._jobs.popleft()
                continue
            size += len(job.texts[job.taken].tokens)
            if places and size > self.encoder.batch_tokens:
                break
            places.append((job, job.taken))
            job.taken += 1
            self._jobs.rotate(-1)
        return places
