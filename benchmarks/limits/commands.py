"""What the command line reads itself, and what the server takes on any route."""

import http.client
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.limits.cases import Attempt, command, refusal
from benchmarks.server_process import Server, request, started
from woodstar import WoodstarError

BUNDLE = Path(__file__).parents[2] / "tests/bundle/fixtures/language-1.wsb"


@refusal("command: prompt file", says="limit for a prompt")
def _(folder: Path) -> Iterator[Attempt]:
    (folder / "prompt.txt").write_text("a" * 100_000_000)
    yield command("run", BUNDLE, "--prompt-file", folder / "prompt.txt")


@refusal("command: workers", says="1<=x<=256")
def _(folder: Path) -> Iterator[Attempt]:
    yield command("serve", BUNDLE, "--workers", 257)


@refusal("command: sequences of bench", says="1<=x<=1024")
def _(folder: Path) -> Iterator[Attempt]:
    yield command("bench", BUNDLE, "--sequences", 1025)


@contextmanager
def serving(folder: Path, *flags: object) -> Iterator[Server]:
    with started(folder / "log", BUNDLE, "-t", 1, *flags) as server:
        yield server


def sending(server: Server, data: bytes) -> Attempt:
    def attempt() -> None:
        with server.connect() as connection:
            connection.sendall(data)
            response = http.client.HTTPResponse(connection)
            response.begin()
            if response.status >= 400:
                raise WoodstarError(f"{response.status} {response.read().decode()}")

    return attempt


def head(length: int) -> bytes:
    return b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n" % length


@refusal("server: body", says="413 .*16,000,000 bytes")
def _(folder: Path) -> Iterator[Attempt]:
    with serving(folder) as server:
        yield sending(server, head(16_000_001) + b"\r\n")


@refusal("server: headers", says="400 .*headers are over")
def _(folder: Path) -> Iterator[Attempt]:
    with serving(folder) as server:
        yield sending(server, (head(0) + b"Padding: ").ljust(64_001, b"x"))


@refusal("server: nesting in a body", says="400 .*nested too deep")
def _(folder: Path) -> Iterator[Attempt]:
    with serving(folder) as server:
        yield sending(server, request("/tokenize", b"[" * 16_000_000))


@refusal("server: requests at once", says="429 .*is full")
def _(folder: Path) -> Iterator[Attempt]:
    with serving(folder, "--max-requests", 1, "--drain-seconds", 0) as server, server.connect() as unfinished:
        unfinished.sendall(head(1) + b"Expect: 100-continue\r\n\r\n")
        unfinished.recv(1, socket.MSG_WAITALL)  # so it holds the one place
        yield sending(server, request("/tokenize", {"content": "a"}))
