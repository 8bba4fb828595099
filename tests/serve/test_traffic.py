"""Many clients at once, clients that leave, overload, and steps that are slow or fail."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.llm.helpers import random_ids
from tests.llm.test_scheduler import wait_until
from tests.serve.running import CHAT, HELLO, held_step, in_thread
from woodstar import LLM, WoodstarError
from woodstar.llm import internals
from woodstar.serve import settings

TEXT = "/v1/completions"
ENDLESS = {"prompt": "a", "max_tokens": 2000, "ignore_eos": True}


def requests_of(server):
    return server.llm._scheduler._requests


@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"temperature": 1, "seed": 3}])
def test_an_answer_is_the_same_cold_cached_and_in_company(server, folder, sampling):
    prefix, options = random_ids(1000, sampling["temperature"] + 10), {"max_tokens": 40, "ignore_eos": True, **sampling}

    def ask(ending):
        done = server.send(TEXT, {"prompt": [*prefix, *ending], **options}).json
        return done["choices"][0]["text"], done["usage"]["prompt_tokens_details"]["cached_tokens"]

    expected = LLM(folder).generate([*prefix, 0, 0], **options).text
    cold, other, again = ask([0, 0]), ask([1, 1]), ask([0, 0])
    assert (cold[0], again[0]) == (expected, expected)
    assert (cold[1] < 5, other[1], again[1]) == (True, 1000, 1001)
    widths = []
    with ThreadPoolExecutor(8) as pool:
        with held_step(server, lambda work: not widths.append(len(work))):
            answers = [pool.submit(ask, [id, id]) for id in range(8)]
            wait_until(lambda: sum(not request.finished for request in requests_of(server)) == 8)
        assert answers[0].result()[0] == expected
    assert max(widths) == 8


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("phase", ["prompt", "decoding"])
def test_work_stops_within_a_step_of_a_client_leaving(server, phase, stream):
    wait_until(lambda: not requests_of(server))
    internals.forget_prefix(server.llm)
    left = server.metric("requests_total", status="499")
    body = ENDLESS | {"prompt": random_ids(1500), "stream": stream}
    with held_step(server, lambda work: phase == "prompt" or work[0][0].length > 1505) as reached:
        running = server.open(TEXT, body)
        assert reached.wait(60)
        queued = server.open(TEXT, body)
        wait_until(lambda: len(requests_of(server)) == 2)
        running.close(), queued.close()
        wait_until(lambda: server.metric("requests_total", status="499") == left + 2)
        steps = server.script.steps
    wait_until(lambda: not requests_of(server))
    assert (server.script.steps, internals.kv_bytes(server.llm), server.metric("requests_in_flight")) == (steps, 0, 0)


def test_overload_gets_429_and_then_passes(folder):
    with in_thread(folder, max_requests=3) as server, ThreadPoolExecutor(1) as pool:
        with held_step(server):
            first = pool.submit(server.send, TEXT, {"prompt": "a", "n": 2})
            wait_until(lambda: server.metric("requests_in_flight") == 2)
            refused = server.send(TEXT, {"prompt": "a", "n": 2})
            assert (refused.status, refused.headers["retry-after"]) == (429, "1")
            assert server.send("/health").status == 200
        assert first.result().status == 200
        wait_until(lambda: server.metric("requests_in_flight") == 0)
        assert [server.send(TEXT, {"prompt": "a", "n": n}).status for n in (3, 4)] == [200, 400]


@pytest.mark.parametrize(("path", "ping"), [(CHAT, b": ping\n\n"), ("/v1/messages", b"event: ping\n")])
def test_a_stream_shows_life_during_one_long_step(server, monkeypatch, path, ping):
    monkeypatch.setattr(settings, "PING_SECONDS", 0.02)
    server.script.says, received = "Z", b""
    with held_step(server):
        connection = server.open(path, {"messages": HELLO, "stream": True})
        while received.count(ping) < 2:
            received += connection.recv(4096)
    with connection, connection.makefile("rb") as rest:
        assert b'"Z"' in rest.read()


@pytest.mark.parametrize("path", [CHAT, "/v1/responses", "/v1/messages"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_step_fails_its_requests_and_no_later_one(server, path, stream):
    def fail(work):
        raise WoodstarError("Out of memory for the KV cache.")

    server.script.before, body = fail, {"messages": HELLO, "input": "a", "stream": stream}
    reply = server.send(path, body)
    last = reply.events[-1] if stream else reply.json
    assert (reply.status, last.get("response", last)["error"]["message"]) == (
        200 if stream else 500,
        "Out of memory for the KV cache.",
    )
    server.script.before, server.script.says = None, "Fine"
    assert server.send(CHAT, {"messages": HELLO}).json["choices"][0]["message"]["content"] == "Fine"


def test_an_idle_server_takes_no_steps_and_little_time(server):
    server.send(TEXT, {"prompt": "a"})
    steps, start = server.script.steps, time.process_time()
    time.sleep(0.3)
    assert server.script.steps == steps
    assert time.process_time() - start < 0.15
