"""Takes one request that generates from its body to the end of its response, whatever its protocol."""

import asyncio
from time import monotonic

from starlette.types import Receive, Scope, Send

from woodstar.llm.prompts import PromptTooLong
from woodstar.llm.results import Piece, join_pieces
from woodstar.serve import settings
from woodstar.serve.bodies import json_response, to_bytes
from woodstar.serve.fields import CLIENT_LEFT, read_body, until_client_leaves
from woodstar.serve.language.ask import MAX_CHOICES, Adapter
from woodstar.serve.language.job import Job
from woodstar.serve.metrics import Record
from woodstar.serve.refusals import Refusal, as_refusal
from woodstar.serve.site import Site

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or else nginx would hold the events back
]


class Exchange:
    """An ASGI application."""

    def __init__(self, site: Site, protocol: type[Adapter]) -> None:
        self._site, self._protocol = site, protocol

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        record: Record = scope["record"]
        with self._site.gate.hold():
            adapter = await asyncio.to_thread(self._prepare, await read_body(scope, receive), record)
            job = adapter.job
            with self._site.gate.hold(len(job.answers) - 1), job.model.working_on(job):
                watcher = asyncio.create_task(_cancel_on_leaving(job, receive))
                try:
                    if adapter.ask.stream:
                        record.status = await _stream(adapter, send)
                    else:
                        await json_response(await _collect(adapter))(scope, receive, send)
                finally:
                    watcher.cancel()
                    usage = job.usage()
                    record.counts = {
                        "prompt": usage.prompt_tokens,
                        "cached": usage.cached_tokens,
                        "completion": usage.completion_tokens,
                    }

    def _prepare(self, body: bytes, record: Record) -> Adapter:
        adapter = self._protocol(body)
        ask = adapter.ask
        model = self._site.catalog.language_model(ask.model)
        record.model = model.name
        count, most = ask.choices * len(ask.prompts or [None]), min(MAX_CHOICES, self._site.gate.capacity)
        if count > most:
            raise Refusal(400, f"The request asks for {count:,} answers, and the limit is {most}.", param="n")
        try:
            adapter.job = Job(model, ask)
        except PromptTooLong as error:
            param = "prompt" if ask.messages is None else "messages"
            raise Refusal(400, adapter.too_long(error), code="context_length_exceeded", param=param) from None
        return adapter


async def _cancel_on_leaving(job: Job, receive: Receive) -> None:
    await until_client_leaves(receive)
    job.cancel()


async def _collect(adapter: Adapter) -> object:
    job = adapter.job
    pieces: list[list[Piece]] = [[] for _ in job.answers]
    while not job.done:
        if job.caller.gone:
            raise Refusal(CLIENT_LEFT, "The client left.")
        for index, piece in await job.next_pieces():
            pieces[index].append(piece)
    return adapter.whole(list(map(join_pieces, pieces)))


async def _stream(adapter: Adapter, send: Send) -> int:
    """Returns the status for the log. A client that doesn't read holds up `send`, and so pauses only its own answer."""
    job, status = adapter.job, 200
    await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
    try:
        text, last_sent = adapter.opening(), monotonic()
        while not job.done:
            if job.caller.gone:
                return CLIENT_LEFT
            if text or monotonic() - last_sent >= settings.PING_SECONDS:
                await send({"type": "http.response.body", "body": to_bytes(text or adapter.ping), "more_body": True})
                last_sent = monotonic()
            text = "".join(
                [event for index, piece in await job.next_pieces() for event in adapter.events(index, piece)]
            )
        text += adapter.closing()
    except Exception as error:
        refusal = as_refusal(error)
        text, status = adapter.failure(refusal), refusal.status
    await send({"type": "http.response.body", "body": to_bytes(text)})
    return status
