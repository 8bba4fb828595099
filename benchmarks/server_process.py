"""`woodstar serve` as a child process on loopback, and a client that takes next to no time from it."""

import json
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 300


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    grpc_port: int | None = None

    def workers(self) -> set[int]:
        pid = self.process.pid
        return set(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))

    def grpc_channel(self) -> Any:
        import grpc

        return grpc.insecure_channel(f"127.0.0.1:{self.grpc_port}", [("grpc.enable_http_proxy", 0)])

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE_SECONDS)


@contextmanager
def started(log: Path, *arguments: object, env: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Its standard error goes to `log`."""
    command = [sys.executable, "-m", "woodstar", "serve", *map(str, arguments), "--port", "0"]
    with log.open("w") as file, subprocess.Popen(command, stderr=file, env=env) as process:
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not (match := re.search(r"http://127.0.0.1:(\d+)(?: and on gRPC port (\d+))?,", log.read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"The server did not start:\n{log.read_text()}")
                time.sleep(0.02)
            yield Server(process, int(match[1]), match[2] and int(match[2]))
        finally:
            process.terminate()


def request(path: str, body: object) -> bytes:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {len(data)}\r\n\r\n"
    return head.encode() + data


class Call:
    """One request on a connection of its own. Nothing is parsed until it is asked for."""

    def __init__(self, server: Server, data: bytes) -> None:
        self.start = time.perf_counter()
        self.arrivals: list[tuple[float, bytes]] = []
        self.socket = server.connect()
        self.port: int = self.socket.getsockname()[1]
        self.socket.sendall(data)

    def receive(self) -> bytes:
        data = self.socket.recv(1 << 16)
        self.arrivals.append((time.perf_counter(), data))
        return data

    def finish(self) -> "Call":
        with self.socket:
            while self.receive():
                pass
        return self

    @property
    def end(self) -> float:
        return self.arrivals[-1][0]

    @property
    def received(self) -> bytes:
        return b"".join(data for _, data in self.arrivals)

    @property
    def status(self) -> int:
        """0 if there was no response."""
        return int(self.received[9:12] or 0)

    @property
    def objects(self) -> list[Any]:
        """The JSON body, or that of each event."""
        return [json.loads(line) for line in re.findall(rb"^(?:data: )?(\{.*\})$", self.received, re.MULTILINE)]
