"""uvicorn's server and connection, with limits on a request's head, and one system call for a whole response."""

import asyncio
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

import httptools
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from woodstar.serve.fields import ARRIVED
from woodstar.serve.settings import KEEP_ALIVE_SECONDS, MAX_HEAD_BYTES

# asyncio's own 256 kB would be mapped, cut short and unmapped for each read.
_READ_BYTES = 1 << 16


class HttpServer(uvicorn.Server):
    """Set `should_exit`, from any thread, to make it finish its requests and return."""

    def __init__(self, app: ASGIApp, drain_seconds: int) -> None:
        config = uvicorn.Config(
            app,
            http=Connection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level="critical",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=drain_seconds,
        )
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """The supervisor decides what signals mean."""
        yield


class Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(_Gathering(transport, self.loop))  # type: ignore[arg-type]
        transport.max_size = _READ_BYTES  # type: ignore[attr-defined]
        self._head_bytes = 0  # received since the last piece of a body, or the last whole head
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def connection_lost(self, exc: Exception | None) -> None:
        self._unset_keepalive_if_required()  # after a reset, the timer would keep the last request in memory
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """It leaves the idle timer running until a request's head is whole. uvicorn alone would wait for ever."""
        self._head_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self.send_400_response("This is not a valid HTTP request.")
        else:
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response(f"The request's headers are over {MAX_HEAD_BYTES:,} bytes, the limit.")

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._head_bytes = 0
            self._unset_keepalive_if_required()
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            scope: Any = self.scope
            scope[ARRIVED] = self.tasks

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 with every request. The parser then skips the body, so it gets the head anew."""
        method = self.parser.get_method()
        headers = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        if method == b"CONNECT" or len(headers) == len(self.headers):
            return self.send_400_response("This server is no proxy.")
        self.parser = httptools.HttpRequestParser(self)
        return self.data_received(b"".join([b"%s %s HTTP/1.1\r\n" % (method, self.url), *headers, b"\r\n", rest]))


class _Gathering:
    """Holds a response's head until its body follows, or the loop goes on. Each write would wake the client."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self._held = transport, loop, b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._held and data.startswith(b"HTTP/"):
            self._held = data
            self._loop.call_soon(self._flush)
        else:
            held, self._held = self._held, b""
            self._transport.write(held + data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._held:
            self.write(b"")
