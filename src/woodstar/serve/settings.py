"""How a server is set up, and its fixed limits."""

from dataclasses import dataclass

MAX_BODY_BYTES = 16_000_000
BODY_SECONDS = 30  # for a body to arrive
STALLED_SECONDS = 60  # for a client to take in what it was sent
KEEP_ALIVE_SECONDS = 75  # longer than clients and proxies keep an idle connection, so that they close it first
PING_SECONDS = 1.0  # of silence in a stream


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    api_key: str | None = None
    origins: tuple[str, ...] = ()
    max_requests: int = 128  # in one worker, running or waiting
    drain_seconds: int = 30
