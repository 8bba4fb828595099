"""Who may ask, and how many at once."""

import hmac
import ipaddress
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from woodstar.serve.refusals import Refusal
from woodstar.serve.settings import Settings

_PORT = re.compile(r":[0-9]*$")


def is_loopback(host: str) -> bool:
    """By its spelling alone: a name that merely resolves to loopback may be an attacker's."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def has_key(key: str, authorization: str, api_key: str) -> bool:
    """OpenAI's clients send a bearer token, and Anthropic's a header of its own."""
    scheme, _, token = authorization.partition(" ")
    offers = (token.strip() if scheme.lower() == "bearer" else "", api_key)
    return any(hmac.compare_digest(offer.encode(), key.encode()) for offer in offers)


class CheckCaller:
    """Any web page can make a browser send requests to loopback, under its own origin or a name of its own."""

    def __init__(self, app: ASGIApp, settings: Settings, on_loopback: bool) -> None:
        self._app, self._origins, self._on_loopback = app, settings.origins, on_loopback
        self._app_for = lru_cache(maxsize=16)(self._choose_app)
        self._names = {settings.host.lower(), *(_name(origin.partition("://")[2]) for origin in settings.origins)} - {
            ""
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(reversed(scope["headers"]))  # of several with one name, the first
        await self._app_for(headers.get(b"host", b""), headers.get(b"origin"))(scope, receive, send)

    def _choose_app(self, given_host: bytes, given_origin: bytes | None) -> ASGIApp:
        host, origin = (
            given_host.decode("latin-1").lower(),
            None if given_origin is None else given_origin.decode("latin-1"),
        )
        app = self._app
        if self._on_loopback and not (is_loopback(_name(host)) or _name(host) in self._names):
            app = Refusal(403, f"This server is not {host[:100]!r}. Use localhost, or see --allow-origin.").send
        elif origin is not None and not self._allows(origin, host):
            app = Refusal(403, f"Pages from {origin[:100]!r} may not use this server. See --allow-origin.").send
        return app

    def _allows(self, origin: str, host: str) -> bool:
        return origin in (f"http://{host}", f"https://{host}", *self._origins) or "*" in self._origins


def _name(host: str) -> str:
    return _PORT.sub("", host)


class CheckKey:
    def __init__(self, app: ASGIApp, key: str, open_paths: Collection[str]) -> None:
        self._app, self._key, self._open_paths = app, key, open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, app = Headers(scope=scope), self._app
        offers = headers.get("authorization", ""), headers.get("x-api-key", "")
        if scope["path"] not in self._open_paths and not has_key(self._key, *offers):
            message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`, or as `x-api-key`."
            app = Refusal(401, message, code="invalid_api_key").send
        await app(scope, receive, send)


class Gate:
    """A worker's places for requests, running or waiting. `report` is told of each change."""

    def __init__(self, capacity: int, report: Callable[[int], None]) -> None:
        self.capacity = capacity
        self._held = 0
        self._report = report

    @contextmanager
    def hold(self, count: int = 1) -> Iterator[None]:
        if self._held + count > self.capacity:
            message = f"The server is full, with {self._held} of {self.capacity} requests. Try again soon."
            raise Refusal(429, message, code="server_overloaded")
        self._held += count
        self._report(count)
        try:
            yield
        finally:
            self._held -= count
            self._report(-count)
