"""`woodstar serve` as a process: its workers, signals, log and flags."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from benchmarks.server_process import Call, request
from tests.llm.helpers import run_python
from tests.llm.test_scheduler import wait_until
from tests.ranking.onnx_text import EXAMPLE
from tests.serve.running import CHAT, Address, as_command, in_thread
from woodstar.serve.listener import bind

SECRET = [{"role": "user", "content": "my secret plan"}]
LONG = {"prompt": "a", "max_tokens": 2000, "ignore_eos": True, "stream": True}


def refuses_connections(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) != 0


def test_workers_share_the_load_are_replaced_and_drain(folder, tmp_path):
    log = tmp_path / "log"
    with as_command(log, f"tiny={folder}", "--workers", 2) as server:
        workers = server.child.workers()
        with ExitStack() as stack:
            for _ in range(6):
                stack.enter_context(server.open("/v1/completions?key=secret", LONG | {"max_tokens": 300})).recv(1)
        wait_until(lambda: len(re.findall(r"POST /v1/completions", log.read_text())) == 6)
        assert set(map(int, re.findall(r"worker=(\d+)", log.read_text()))) == workers
        assert server.metric("requests_total", route="/v1/completions", model="tiny") == 6
        assert (server.metric("prompt_tokens_total"), server.metric("workers")) == (6, 2)

        os.kill(victim := workers.pop(), signal.SIGKILL)
        wait_until(lambda: f"Worker {victim} ended with signal 9" in log.read_text())
        assert server.send(CHAT, {"messages": SECRET, "max_tokens": 1}).status == 200
        wait_until(lambda: server.metric("workers") == 2)
        assert len(server.child.workers() - workers - {victim}) == 1
        assert (server.metric("worker_restarts_total"), server.metric("requests_total", route="/v1/completions")) == (
            1,
            6,
        )

        unfinished = Call(server.child, request("/v1/completions", LONG)[:-1])
        wait_until(lambda: server.metric("requests_in_flight") == 1)
        server.process.terminate()
        wait_until(lambda: refuses_connections(server))
        unfinished.socket.sendall(b"}")
        assert b'"finish_reason":"length"' in unfinished.finish().received
        assert server.process.wait(60) == 0
        assert refuses_connections(server)
    assert "secret" not in log.read_text()
    assert "Traceback" not in log.read_text()


def test_flags_reach_the_server_and_ctrl_c_ends_it(folder, tmp_path):
    (tmp_path / "t.jinja").write_text("\ufeff{{ word }}{{ messages[0].content }}\r\n")
    flags = "--chat-template", tmp_path / "t.jinja", "--chat-template-kwargs", '{"word": "xx"}', "--kv-memory", "200k"
    with as_command(tmp_path / "log", folder, *flags, env=os.environ | {"WOODSTAR_API_KEY": "k"}) as server:
        assert server.send("/v1/models").status == 401
        (model,) = server.send("/v1/models", x_api_key="k").json["data"]
        assert (model["id"], model["max_model_len"]) == (folder.name, 256)
        body = {"messages": [{"role": "user", "content": "y"}]}
        assert server.send("/v1/messages/count_tokens", body, x_api_key="k").json == {"input_tokens": 3}
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 130


def test_a_budget_is_for_one_language_model_and_bounds_its_prompts(folder, tmp_path):
    with as_command(tmp_path / "log", folder, "--memory", "2GB") as server:
        assert server.send(CHAT, {"messages": SECRET, "max_tokens": 1}).status == 200
        refused = server.send("/v1/completions", {"prompt": "a" * 1_000_000})
        assert (refused.status, "far more than fit" in refused.json["error"]["message"]) == (400, True)
    for models, message in (
        ([f"a={folder}", f"b={folder}"], "for one language model"),
        ([EXAMPLE / "model.onnx"], "none is served"),
    ):
        command = [sys.executable, "-m", "woodstar", "serve", *models, "--memory", "2GB", "--port", "0"]
        assert message in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr


def test_a_worker_takes_no_connection_until_its_model_is_warm(folder, monkeypatch):
    bound, refused = bind("127.0.0.1", 0), []
    address = Address(bound.getsockname()[1])
    monkeypatch.setattr("tests.serve.running.bind", lambda *_: bound)
    monkeypatch.setattr("woodstar.serve.language.model.warm_up", lambda _: refused.append(refuses_connections(address)))
    with in_thread(folder):
        assert (refused, address.send("/health").status) == ([True], 200)


def test_workers_do_not_outlive_a_killed_supervisor(folder, tmp_path):
    with as_command(tmp_path / "log", folder, env=os.environ | {"TMPDIR": str(tmp_path)}) as server:
        server.process.kill()
        wait_until(lambda: refuses_connections(server))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--api-key", ""], 2, "a key is one or more"),
        (["--allow-origin", "chat.example"], 2, "is not like https://"),
        (["--chat-template-kwargs", "[]"], 2, "must be a JSON object"),
        (["a=x.gguf", "a=y.gguf"], 2, "two are called a"),
        (["--port", "TAKEN"], 1, "Address already in use"),
    ],
)
def test_a_bad_start_is_one_message(folder, arguments, status, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = [word.replace("TAKEN", str(taken.getsockname()[1])) for word in arguments]
        command = [sys.executable, "-m", "woodstar", "serve", folder, *words]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (status, True, False)


def test_help_and_plain_chats_import_none_of_the_servers_libraries(folder):
    code = """
import sys, woodstar, woodstar.cli.serve
woodstar.LLM(sys.argv[1]).chat([{"role": "user", "content": "a"}], max_tokens=1)
print(*{"llguidance", "pydantic", "starlette", "uvicorn", "prometheus_client", "asyncio"} & sys.modules.keys())
"""
    assert run_python(code, folder).stdout.split() == []
