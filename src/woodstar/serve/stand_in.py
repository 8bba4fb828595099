"""Answers 503 until a worker is warm, so that a client or a probe can tell a long start from a dead server."""

import asyncio
import socket
from contextlib import suppress
from typing import Any

from starlette.types import Message, Receive, Scope, Send

from woodstar.serve import settings
from woodstar.serve.bodies import json_response
from woodstar.serve.connection import HttpServer
from woodstar.serve.listener import Loads
from woodstar.serve.metrics import LIVE_PATH
from woodstar.serve.refusals import Refusal


class StandIn(HttpServer):
    """It has nothing to guard. It gets a process of its own, since workers must be forked from one with no threads."""

    def __init__(self, bound: socket.socket, loads: Loads) -> None:
        super().__init__(_answer, drain_seconds=1)
        self._listener = _UntilAWorker(bound, loads)

    def work(self) -> None:
        asyncio.run(self.serve([self._listener]))


class _UntilAWorker(socket.socket):
    """So no new connection gets a 503 after another has had a worker's answer."""

    def __init__(self, bound: socket.socket, loads: Loads) -> None:
        super().__init__(fileno=bound.detach())
        self._loads = loads

    def accept(self) -> tuple[socket.socket, Any]:
        if self._loads.has_any():
            raise BlockingIOError
        return super().accept()


async def _answer(scope: Scope, receive: Receive, send: Send) -> None:
    async def closing(message: Message) -> None:
        await send({**message, "headers": [*message.get("headers", ()), (b"connection", b"close")]})

    with suppress(TimeoutError):  # closing on unread bytes would reset the connection, and lose the answer
        async with asyncio.timeout(settings.BODY_SECONDS):
            while (await receive()).get("more_body"):
                pass
    if scope["path"] == LIVE_PATH:
        await json_response({"live": True})(scope, receive, closing)
    else:
        await Refusal(503, "The models are still loading. Try again soon.", code="loading").send(
            scope, receive, closing
        )
