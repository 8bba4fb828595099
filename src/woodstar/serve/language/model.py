"""A language model in a worker. One thread runs its steps, and the event loop reads the answers."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from time import perf_counter
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.llm import LLM, internals
from woodstar.llm.bench import warm_up
from woodstar.progress import note
from woodstar.serve import settings
from woodstar.serve.fields import JsonObject
from woodstar.serve.language.job import Job
from woodstar.serve.metrics import Metrics
from woodstar.serve.refusals import as_refusal
from woodstar.store.sizes import show_size

# Tokens are handed to the event loop about as often as a screen is redrawn. Whatever it and the clients then do takes
# a core from the step in progress, so waking it for each token would cost a small model a tenth of its speed.
FLUSH_SECONDS = 0.016


class ServedModel:
    def __init__(self, name: str, llm: LLM) -> None:
        self.name, self.llm = name, llm
        self._created = datetime.now(UTC).replace(microsecond=0)

    def describe(self) -> JsonObject:
        """It has OpenAI's fields, vLLM's for the context, and Anthropic's."""
        return {
            "id": self.name,
            "object": "model",
            "created": int(self._created.timestamp()),
            "owned_by": "woodstar",
            "max_model_len": self.llm.context,
            "type": "model",
            "display_name": self.name,
            "created_at": self._created.isoformat(),
            "lifecycle": "active",
            "max_input_tokens": self.llm.context,
        }


class LanguageModel(ServedModel):
    def __init__(self, name: str, llm: LLM, kv_bytes: int, template_variables: JsonObject | None = None) -> None:
        super().__init__(name, llm)
        self._template_variables = template_variables or {}
        self._jobs: set[Job] = set()
        self._poked = threading.Event()
        self._stopping = False
        context = llm.context
        self._scheduler, self.questions = internals.share(llm, kv_bytes)
        if not llm.context:
            raise WoodstarError(f"{show_size(kv_bytes)} of KV memory is too little for {name}. Raise --kv-memory.")
        if llm.context < context:
            note(f"{name} gets a context of {llm.context:,} tokens, which is what {show_size(kv_bytes)} of KV holds.")
        # What a first request would wait for is made here, once for all workers.
        self.token_texts = self.questions.table.texts
        with suppress(WoodstarError):
            self.questions.of_text([0], {"json_schema": {}})

    def chat_options(self, options: dict[str, Any]) -> dict[str, Any]:
        return options | {"chat_template_kwargs": self._template_variables | options.get("chat_template_kwargs", {})}

    @asynccontextmanager
    async def running(self, metrics: Metrics) -> AsyncIterator[None]:
        self._metrics = metrics
        self._kv_gauge = metrics.kv_bytes.labels(self.name)
        with suppress(WoodstarError):  # each worker has a process of its own for templates
            self.questions.of_chat([{"role": "user", "content": "Hello"}], self.chat_options({}))
        warm_up(self.llm)
        internals.forget_prefix(self.llm)
        thread = threading.Thread(target=self._run_steps, args=(asyncio.get_running_loop(),), daemon=True)
        thread.start()
        heartbeat = asyncio.create_task(self._beat())
        try:
            yield
        finally:
            heartbeat.cancel()
            self._stopping = True
            self.poke()
            await asyncio.to_thread(thread.join)

    @contextmanager
    def working_on(self, job: Job) -> Iterator[None]:
        """However the block ends, the job's work stops with the step in progress."""
        start = perf_counter()
        self._jobs.add(job)
        try:
            for answer in job.answers:
                self._scheduler.submit(answer.request)
            self.poke()
            yield
        finally:
            self._jobs.remove(job)
            job.cancel()
            self._count(job, start)

    def poke(self) -> None:
        if not self._poked.is_set():
            self._poked.set()

    def _count(self, job: Job, start: float) -> None:
        usage, metrics = job.usage(), self._metrics
        metrics.prompt_tokens.labels(self.name).inc(usage.prompt_tokens)
        metrics.cached_tokens.labels(self.name).inc(usage.cached_tokens)
        metrics.completion_tokens.labels(self.name).inc(usage.completion_tokens)
        if job.first_token_time is not None:
            metrics.first_token.labels(self.name).observe(job.first_token_time - start)

    def _run_steps(self, loop: asyncio.AbstractEventLoop) -> None:
        while self._poked.wait() and not self._stopping:
            self._poked.clear()
            while not self._stopping and self._serve():
                loop.call_soon_threadsafe(self._wake_readers)
            loop.call_soon_threadsafe(self._wake_readers)
            self._kv_gauge.set(self._scheduler.store.bytes_in_use)

    def _serve(self) -> bool:
        try:
            return self._scheduler.serve(FLUSH_SECONDS)
        except Exception as error:  # most likely, memory ran out; the server can go on once these requests are gone
            self._scheduler.fail_started(as_refusal(error).message)
            return True

    def _wake_readers(self) -> None:
        for job in self._jobs:
            if job.has_news:
                job.news.set()

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(settings.PING_SECONDS / 2)
            self._kv_gauge.set(self._scheduler.store.bytes_in_use)
            for job in self._jobs:
                job.news.set()
