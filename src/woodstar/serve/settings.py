"""How a server is set up, and its fixed limits."""

import re
from dataclasses import dataclass

from woodstar.errors import WoodstarError

KEY_VARIABLE = "WOODSTAR_API_KEY"

MAX_BODY_BYTES = 16_000_000
MAX_HEAD_BYTES = 64_000  # of headers that have not ended
BODY_SECONDS = 30  # for a body to arrive
STALLED_SECONDS = 60  # for a client to take in what it was sent
KEEP_ALIVE_SECONDS = 75  # longer than clients and proxies keep an idle connection, so that they close it first
QUEUE_SECONDS = 30  # for a ranking request to reach its model, as in TensorFlow Serving
PING_SECONDS = 1.0  # of silence in a stream


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    grpc_port: int | None = None
    workers: int = 1
    api_key: str | None = None
    origins: tuple[str, ...] = ()
    max_requests: int = 128  # in one worker, running or waiting
    drain_seconds: int = 30


def checked_key(key: str | None) -> str | None:
    """An empty one is a mistake, and must not leave the server open."""
    if key is not None and not re.fullmatch(r"[!-~]+", key):
        raise WoodstarError("a key is one or more ASCII characters, with no spaces.")
    return key


def checked_origin(given: str) -> str:
    origin = given.lower().removesuffix("/")
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^\s/]+", origin):
        raise WoodstarError(f"{given!r} is not like https://example.com:8443.")
    return origin
