"""What a server answers, and is called, before it is ready."""

import socket
import sys
from subprocess import PIPE

import pytest

from tests.cli.test_process import PATIENCE, started
from tests.serve.running import CHAT, HELLO, Address
from woodstar.serve.names import by_name

# Loading and warming each wait for a line. They poll, since Python would leave a signal that came just before a
# blocking read unhandled until the read returned.
HELD = """
import os
from select import select
from woodstar.cli import main
from woodstar.serve import loading
from woodstar.serve.language import model

def wait():
    print(flush=True)
    while not select([0], [], [], 0.05)[0]:
        pass
    os.read(0, 1)

def held(step):
    return lambda *arguments, **options: wait() or step(*arguments, **options)

loading.load_catalog, model.warm_up = held(loading.load_catalog), held(model.warm_up)
main()
"""


@pytest.fixture
def starting(model):
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = Address(free.getsockname()[1])
    with started(
        "serve", model, "--port", server.port, "-t", 1, program=[sys.executable, "-c", HELD], stdin=PIPE
    ) as process:
        yield server, process


def test_it_answers_503_until_it_is_warm(starting):
    server, process = starting
    for _ in "loading", "warming":
        process.stdout.readline()
        assert [server.send(path).status for path in ("/health", "/v2/health/ready", "/v2/health/live")] == [
            503,
            503,
            200,
        ]
        refused = server.send(CHAT, {"messages": HELLO, "padding": "x" * 1_000_000})
        assert (refused.status, refused.headers["Retry-After"], refused.json["error"]["code"]) == (503, "1", "loading")
        process.stdin.write(b"\n")
        process.stdin.flush()
    while (status := server.send("/health").status) == 503:
        pass
    assert [status, *(server.send("/health").status for _ in range(20))] == [200] * 21
    process.terminate()
    assert process.wait(PATIENCE) == 0


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_nothing_outlives_a_start_that_is_ended(starting, ending):
    server, process = starting
    process.stdout.readline()
    getattr(process, ending)()
    assert process.stdout.read() == b""  # so every process that had the pipe is gone
    with pytest.raises(ConnectionRefusedError):
        server.send("/health")


@pytest.mark.parametrize("file", ["a.b.gguf", "a.b.GGUF", "a.b.wsb", "a.b.onnx", "a.b"])
def test_a_file_is_known_without_its_ending(file, tmp_path):
    (tmp_path / file).touch()
    assert list(by_name([str(tmp_path / file)])) == ["a.b"]
