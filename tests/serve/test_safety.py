"""Who is let in, and what is refused."""

import json
import random
import select
import socket
from itertools import product

import pytest
from pydantic import ValidationError

from tests.llm.scripted import TOOLS
from tests.serve.running import CHAT, HELLO, held_step, in_thread
from woodstar.serve import settings
from woodstar.serve.fields import Fields

KEY = "open-sesame"
SITE = "https://chat.example"
SHORT = {"messages": HELLO, "max_tokens": 1}
IMAGE = {"type": "image_url", "image_url": {"url": "picture.png"}}


@pytest.fixture(scope="module")
def guarded(folder):
    with in_thread(folder, ("one", "owner/two"), api_key=KEY, origins=(SITE,)) as server:
        yield server


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_the_key_guards_all_but_health_and_the_page(guarded):
    assert {guarded.send(path).status for path in ("/health", "/", "/page.js", "/page.css")} == {200}
    gets = "/metrics", "/v1/models", "/models", "/v1/models/one", "/health/../metrics", "/nowhere"
    posts = CHAT, "/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/tokenize", "/detokenize"
    for headers in {}, {"Authorization": f"Bearer {KEY}x"}, {"Authorization": KEY}, {"x_api_key": "é"}:
        assert {guarded.send(path, **headers).status for path in gets} == {401}
        assert {guarded.send(path, SHORT, **headers).status for path in (*posts, "/v1/messages/count_tokens")} == {401}
    for headers in {"Authorization": f"bearer {KEY}"}, {"x_api_key": KEY}:
        assert guarded.send(CHAT, SHORT, **headers).status == 200


def test_of_several_models_the_name_must_be_right(guarded):
    replies = [guarded.send(CHAT, SHORT | {"model": name}, x_api_key=KEY) for name in (None, "owner/two", "three")]
    assert [reply.json.get("model") for reply in replies] == ["one", "owner/two", None]
    assert (replies[2].status, replies[2].json["error"]["code"]) == (404, "model_not_found")
    assert guarded.send("/v1/models/owner/two", x_api_key=KEY).json["max_model_len"] == 2048


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:80"}, 200),
        ({"Host": "[::1]:80"}, 200),
        ({"Host": "localhost:80", "Origin": "http://localhost:80"}, 200),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Host": "localhost:80", "Origin": "http://localhost:81"}, 403),
        ({"Origin": SITE}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_other_hosts_and_origins_are_refused(server, headers, status):
    assert server.send(CHAT, SHORT, **headers).status == status


def test_an_allowed_origin_passes_its_preflight(guarded):
    asking = {"Access_Control_Request_Method": "POST", "Access_Control_Request_Headers": "authorization"}
    for reply in (
        guarded.send(CHAT, method="OPTIONS", Origin=SITE, **asking),
        guarded.send(CHAT, SHORT, Origin=SITE, Host="chat.example", x_api_key=KEY),
    ):
        assert (reply.status, reply.headers["access-control-allow-origin"]) == (200, SITE)
    assert guarded.send(CHAT, method="OPTIONS", Origin=f"{SITE}.other.example", **asking).status == 403


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        (CHAT, b"{", "not JSON"),
        (CHAT, b"\xff", "not JSON"),
        (CHAT, b'{"temperature": NaN}', "not JSON"),
        (CHAT, b'{"messages": [{"role": "user", "content": "\\ud800"}]}', "not JSON"),
        (CHAT, b"[" * 100_000, "nested too deep"),
        (CHAT, b"[]", "must be a JSON object"),
        (CHAT, {}, "messages: Field required"),
        (CHAT, {"messages": []}, "one or more"),
        (CHAT, {"messages": HELLO * 10_001}, "at most 10000"),
        (CHAT, SHORT | {"metadata": nested(201)}, "nested too deep"),
        (CHAT, {"messages": [{"role": "user", "content": [IMAGE]}]}, "reads only parts"),
        (CHAT, SHORT | {"chat_template_kwargs": {"a": nested(70)}}, "nested more than 64"),
        (CHAT, SHORT | {"json_schema": {"const": nested(70)}}, "nested more than 64"),
        *(
            (CHAT, SHORT | {name: value}, name)
            for name, values in {
                "max_tokens": [-1, 2**31, 1.5, "3", True],
                "n": [0, 129],
                "temperature": [-1, 11],
                "top_p": [2],
                "top_k": [-2, 10**30],
                "seed": [-1, 2**64],
                "stop": [["x"] * 65, "x" * 1001, 3],
                "top_logprobs": [2],
                "logit_bias": [{"a": 1}, {"99999": 1}],
                "frequency_penalty": [3],
                "response_format": [{"type": "yaml"}],
                "grammar": ['root ::= "a"'],
                "chat_template": ["{{ 1 }}"],
                "mirostat": [2],
            }.items()
            for value in values
        ),
        ("/v1/completions", {"prompt": []}, "empty"),
        ("/v1/completions", {"prompt": [99999]}, "out of range"),
        ("/v1/completions", {"prompt": ["a"] * 65, "n": 2}, "130 answers"),
        ("/v1/completions", {"prompt": "a", "suffix": "b"}, "suffix"),
        ("/v1/responses", {"input": "a", "previous_response_id": "resp_1"}, "previous_response_id"),
        ("/v1/responses", {"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "not text"),
        ("/v1/messages", {"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "has a block"),
        ("/v1/messages", SHORT | {"tools": [{"type": "web_search_20250305", "name": "a"}]}, "Anthropic's own"),
        ("/detokenize", {"tokens": [-1]}, "out of range"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_input_gets_400_and_its_cause(server, path, body, message):
    reply = server.send(path, body)
    assert reply.status == 400
    assert message in reply.json["error"]["message"]
    assert server.script.steps == 0


def test_no_field_lists_all_of_its_bad_items():
    kinds = [Fields]
    for kind in kinds:
        kinds += kind.__subclasses__()
        for name, value in product(kind.model_fields, ([None] * 50, dict.fromkeys(map(chr, range(50))))):
            try:
                kind.model_validate({name: value})
            except ValidationError as error:
                assert error.error_count() < 5, (kind, name)
    assert len(kinds) > 8


def test_bookkeeping_and_harmless_fields_are_ignored(server):
    extras = {"user": "a", "store": True, "metadata": {"a": "b"}, "typical_p": 1.0, "mirostat": 0, "stop": None}
    assert server.send(CHAT, b"\xef\xbb\xbf" + json.dumps(SHORT | extras).encode()).status == 200


def test_unknown_routes_and_methods_get_json(server):
    assert [server.send(path).json["error"]["message"] for path in ("/nowhere", CHAT)] == [
        "Not Found.",
        "Method Not Allowed.",
    ]


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        (b"Content-Length: 101\r\n\r\n", b"413"),
        (b"Transfer-Encoding: chunked\r\n\r\n65\r\n" + b" " * 101 + b"\r\n", b"413"),
        (b"Content-Length: 50\r\n\r\n{", b"408"),
    ],
)
def test_a_large_or_slow_body_is_refused_before_it_has_arrived(server, monkeypatch, rest, status):
    monkeypatch.setattr(settings, "MAX_BODY_BYTES", 100)
    monkeypatch.setattr(settings, "BODY_SECONDS", 0.2 if status == b"408" else 30)
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\n".encode() + rest)
        assert connection.recv(100).split()[1] == status


def test_a_connection_without_a_whole_request_is_closed_but_not_one_that_is_answered(folder, monkeypatch):
    monkeypatch.setattr("woodstar.serve.connection.KEEP_ALIVE_SECONDS", 0.5)
    with in_thread(folder) as server, held_step(server) as reached:
        answered = server.open(CHAT, SHORT)
        assert reached.wait(60)
        silent, slow = (socket.create_connection(("127.0.0.1", server.port), timeout=30) for _ in range(2))
        with answered, silent, slow:
            slow.sendall(b"GET /health HTTP/1.1\r\nHo")
            assert (silent.recv(1), slow.recv(1)) == (b"", b"")
            assert not select.select([answered], [], [], 0)[0]


def test_endless_headers_are_refused_and_an_offer_of_http2_is_declined(server):
    def exchange(*pieces):
        with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
            for piece in pieces:
                connection.sendall(piece)
            return connection.recv(1000)

    assert b"headers are over 64,000" in exchange(b"GET /health HTTP/1.1\r\nHost: localhost\r\nA: " + b"a" * 64_000)
    assert exchange(b"CONNECT localhost:1 HTTP/1.1\r\nHost: localhost\r\n\r\n").startswith(b"HTTP/1.1 400")
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2_Settings": "AAEAAEAA"}
    for content in "a", "a" * 200_000:
        assert server.send("/tokenize", {"content": content}, **offer).json["tokens"][0] == ord("a")


def damaged(value, rng):
    """A copy with one value somewhere in it replaced or removed."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.15:
        return rng.choice([None, True, -1, 1e300, 2**70, "", "x", [], [[]], [None], {}, {"type": {}}, {"$ref": "#"}])
    copy = value.copy()
    key = rng.choice(list(copy)) if isinstance(copy, dict) else rng.randrange(len(copy))
    copy[key] = damaged(copy[key], rng)
    if rng.random() < 0.1:
        del copy[key]
    return copy


_FUNCTION = TOOLS[0]["function"]
_CALL = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
_BLOCKS = [{"type": "thinking", "thinking": "a"}, {"type": "tool_use", "id": "a", "name": "weather", "input": {}}]
WHOLE = {
    CHAT: {
        "messages": [*HELLO, {"role": "assistant", "tool_calls": [_CALL]}, {"role": "tool", "content": "a"}],
        "tools": TOOLS,
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "response_format": {"type": "json_schema", "json_schema": {"schema": _FUNCTION["parameters"]}},
        "stream_options": {"include_usage": True},
    },
    "/v1/completions": {"prompt": [[1, 2], [3]], "echo": True, "logprobs": 1, "logit_bias": {"1": 2}, "stop": ["a"]},
    "/v1/responses": {
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "a"}]},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "a"}]},
            {"type": "function_call", "call_id": "a", "name": "weather", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": "a"},
        ],
        "tools": [{"type": "function", "strict": True, **_FUNCTION}],
        "reasoning": {"effort": "low"},
    },
    "/v1/messages": {
        "system": [{"type": "text", "text": "a"}],
        "messages": [
            {"role": "assistant", "content": _BLOCKS},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "a"}]},
        ],
        "tools": [{"name": "weather", "input_schema": _FUNCTION["parameters"]}],
        "tool_choice": {"type": "any"},
    },
}


@pytest.mark.parametrize("path", WHOLE)
def test_no_damage_to_a_body_is_the_servers_fault(server, path):
    rng, statuses, limits = random.Random(1), set(), {"max_tokens": 1, "max_output_tokens": 1}
    for _ in range(100):
        body = damaged(WHOLE[path], rng)
        reply = server.send(path, body | limits if isinstance(body, dict) else [body])
        assert reply.status in (200, 400), body
        statuses.add(reply.status)
    assert statuses == {200, 400}
