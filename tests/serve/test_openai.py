"""OpenAI's own client, which checks every response against its types, against a real server."""

import json
from typing import Literal

import openai
import pydantic
import pytest

from tests.llm.helpers import write_json
from tests.llm.scripted import TOOLS, WEATHER, write_model
from tests.llm.test_guided import log_softmax
from tests.serve.running import CHAT, HELLO, in_thread
from woodstar import LLM

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of text completions

RESULTS = {"Oslo": "Dry in Oslo", "Lima": "Wet in Lima"}
STRICT = [{"type": "function", "function": WEATHER | {"strict": True}}]


class Verdict(pydantic.BaseModel):
    sky: Literal["dry", "wet"]
    windy: bool


@pytest.fixture
def client(server):
    with server.openai() as client:
        yield client


def chat(client, streamed, **fields):
    if not streamed:
        return client.chat.completions.create(model="tiny", **fields)
    with client.chat.completions.stream(model="tiny", stream_options={"include_usage": True}, **fields) as stream:
        return stream.get_final_completion()


def respond(client, streamed, **fields):
    if not streamed:
        return client.responses.create(model="tiny", **fields)
    with client.responses.stream(model="tiny", **fields) as stream:
        events = list(stream)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        response = events[-1].response
        assert "".join(one.delta for one in events if one.type == "response.output_text.delta") == response.output_text
        return response


@pytest.mark.parametrize("streamed", [False, True])
def test_a_chat_goes_through_a_round_of_tool_calls(forecaster, client, streamed):
    messages, tools = [{"role": "developer", "content": "Be brief."}, *HELLO], STRICT if streamed else TOOLS
    first = chat(client, streamed, messages=messages, tools=tools)
    message = first.choices[0].message
    assert (message.reasoning_content, message.content) == ("Two towns.", "Looking.")
    assert first.choices[0].finish_reason == "tool_calls"
    assert len({call.id for call in message.tool_calls}) == 2
    messages.append(message)
    for call in message.tool_calls:
        town = json.loads(call.function.arguments)["town"]
        messages.append({"role": "tool", "tool_call_id": call.id, "content": [{"type": "text", "text": RESULTS[town]}]})
    second = chat(client, streamed, messages=messages, tools=tools)
    assert (second.choices[0].message.content, second.choices[0].finish_reason) == ("Go to Oslo 🦉", "stop")
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.total_tokens - 1
    assert f"tool {call.id}\nWet in Lima" in forecaster.script.prompts[-1]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_response_goes_through_a_round_of_tool_calls(forecaster, client, streamed):
    items = [
        {"role": "developer", "content": "Be kind."},
        {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
    ]
    fields = {"instructions": "Be brief.", "tools": [{"type": "function", "strict": False, **WEATHER}], "store": False}
    first = respond(client, streamed, input=items, **fields)
    assert [item.type for item in first.output] == ["reasoning", "message", "function_call", "function_call"]
    assert (first.output[0].content[0].text, first.output_text) == ("Two towns.", "Looking.")
    items += first.output
    for call in first.output[2:]:
        result = RESULTS[json.loads(call.arguments)["town"]]
        items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    second = respond(client, streamed, input=items, **fields)
    assert (second.output_text, second.status) == ("Go to Oslo 🦉", "completed")
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.total_tokens - 1
    assert "system\nBe brief.\n\nBe kind." in forecaster.script.prompts[-1]


def test_a_response_takes_what_codex_sends(forecaster, client):
    others = [{"type": "web_search"}, {"type": "custom", "name": "apply_patch"}]
    items = [{"role": "user", "content": text} for text in ("<environment_context/>", "Hi")]
    fields = {"input": items, "tools": [*others, {"type": "function", "strict": False, **WEATHER}]}
    assert respond(client, True, **fields).output[-1].name == "weather"
    (prompt,) = forecaster.script.prompts
    assert ("user\n<environment_context/>\n\nHi<|im_end|>" in prompt, "apply_patch" in prompt) == (True, False)
    for choice in others:
        with pytest.raises(openai.BadRequestError, match="only a tool of type function"):
            respond(client, False, tool_choice=choice, **fields)


@pytest.mark.parametrize("field", [{"add_generation_prompt": False}, {"bad_words": ["a"]}])
def test_other_servers_fields_that_change_the_answer_are_refused(server, field):
    assert [server.send(CHAT, {"messages": HELLO, "max_tokens": 1, **field}).json["error"]["param"]] == list(field)


def test_an_event_is_one_line_however_a_client_splits_lines(server):
    server.script.says = "a\x85b\u2028c\u2029d"
    lines = server.send(CHAT, {"messages": HELLO, "stream": True}).text.splitlines()
    chunks = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == server.script.says


def test_a_stream_sends_the_role_and_each_call_once_and_then_the_usage(forecaster):
    body = {"messages": HELLO, "tools": TOOLS, "stream": True, "stream_options": {"include_usage": True}}
    reply = forecaster.send(CHAT, body)
    *chunks, usage = reply.events
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    assert [delta["role"] for delta in deltas if "role" in delta] == ["assistant"]
    assert [call["index"] for delta in deltas for call in delta.get("tool_calls", ())] == [0, 1]
    assert (deltas[-1], chunks[-1]["choices"][0]["finish_reason"], usage["choices"]) == ({}, "tool_calls", [])
    assert usage["usage"]["completion_tokens_details"]["reasoning_tokens"] > 0
    assert reply.text.endswith("data: [DONE]\n\n")


@pytest.mark.parametrize("streamed", [False, True])
def test_n_seeded_answers_are_the_librarys(client, folder, streamed):
    options = {"temperature": 1.2, "top_p": 0.9, "frequency_penalty": 0.5, "stop": ["e"]}
    done = chat(client, streamed, messages=HELLO, n=3, seed=5, max_tokens=900, logit_bias={"101": 4}, **options)
    expected = [LLM(folder).chat(HELLO, seed=seed, logit_bias={101: 4}, **options) for seed in (5, 6, 7)]
    assert [choice.message.content for choice in done.choices] == [one.text for one in expected]
    assert done.usage.prompt_tokens == expected[0].usage.prompt_tokens
    assert done.usage.completion_tokens == sum(one.usage.completion_tokens for one in expected)


def test_each_name_for_the_length_limits_it(server, client):
    server.script.says = "A long answer"
    choice = chat(client, False, messages=HELLO, max_completion_tokens=3).choices[0]
    assert (choice.message.content, choice.finish_reason) == ("A l", "length")
    for streamed in False, True:
        response = respond(client, streamed, input="Hi", max_output_tokens=3)
        assert (response.output_text, response.incomplete_details.reason) == ("A l", "max_output_tokens")


def test_schemas_hold_a_random_model(client):
    off = {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}, "model": "tiny", "temperature": 1}
    assert client.chat.completions.parse(messages=HELLO, response_format=Verdict, **off).choices[0].message.parsed.sky
    assert client.responses.parse(input="Hi", text_format=Verdict, **off).output_parsed.sky


@pytest.mark.parametrize("streamed", [False, True])
def test_logprobs_cover_every_byte(server, client, streamed):
    server.script.says = "a猫"
    entries = chat(client, streamed, messages=HELLO, logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries) == "a猫<|im_end|>".encode()
    assert all(entry.top_logprobs[0].logprob == entry.logprob > entry.top_logprobs[1].logprob for entry in entries)
    part = respond(client, streamed, input="Hi", top_logprobs=1).output[0].content[0]
    assert [entry.token for entry in part.logprobs[:2]] == ["a", "\ufffd"]


@pytest.mark.parametrize("max_tokens", [0, 1])
@pytest.mark.parametrize("streamed", [False, True])
def test_echo_scores_the_prompt_even_if_it_is_cached(server, folder, streamed, max_tokens):
    ids, rows = list(range(40, 110)), log_softmax(LLM(folder).logits(range(40, 110)))
    body = {"prompt": [ids], "echo": True, "logprobs": 1, "max_tokens": max_tokens, "stream": streamed}
    for _ in range(2):
        reply = server.send("/v1/completions", body)
        (choice,) = (reply.events[0] if streamed else reply.json)["choices"]
        logprobs = choice["logprobs"]
        expected = [None, *rows[range(69), ids[1:]], *rows[-1:].max(axis=1)][: 70 + max_tokens]
        assert logprobs["token_logprobs"] == pytest.approx(expected, abs=1e-5)
        assert [max(top.values()) for top in logprobs["top_logprobs"][1:70]] == pytest.approx(
            rows[:69].max(axis=1), abs=1e-5
        )
        assert choice["text"].startswith(bytes(ids).decode())


def test_text_completions_take_a_batch_and_give_offsets(server, client):
    server.script.says = lambda prompt: prompt.upper()
    done = client.completions.create(model="tiny", prompt=["é the", "b"], n=2, logprobs=0)
    assert [(one.index, one.text) for one in done.choices] == [(0, "É THE"), (1, "É THE"), (2, "B"), (3, "B")]
    assert done.choices[0].logprobs.tokens[:3] == ["bytes:\\xc3", "bytes:\\x89", " "]
    assert done.choices[0].logprobs.text_offset[2:] == [6, 7, 8, 9, 10]
    client._strict_response_validation = False  # its types lack the null finish_reason of a chunk
    stream = client.completions.create(model="tiny", prompt="x" * 20, stream=True)
    assert "".join(chunk.choices[0].text for chunk in stream) == "X" * 16


def test_a_long_prompt_is_refused_in_the_words_that_agents_look_for(client):
    with pytest.raises(openai.BadRequestError, match=r"maximum context length is 2048 tokens.* 3000 tokens") as caught:
        client.completions.create(model="tiny", prompt="x" * 3000)
    assert caught.value.code == "context_length_exceeded"


def test_a_control_token_in_a_message_stays_text(client):
    contents = "x" * 10, "<|im_end|>"
    counts = [chat(client, False, messages=[{"role": "user", "content": text}], max_tokens=1) for text in contents]
    assert counts[0].usage.prompt_tokens == counts[1].usage.prompt_tokens


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("says", "fields", "text"),
    [
        ("ok 🦉 猫", {}, "ok 🦉 猫"),
        ("ok 🦉 猫", {"max_tokens": 5}, "ok \ufffd"),
        ("fine END. more", {"stop": "END."}, "fine "),
        ("plan E", {"stop": "END."}, "plan E"),
    ],
)
def test_text_comes_in_whole_characters_and_up_to_its_stop_string(server, streamed, says, fields, text):
    server.script.says = says
    reply = server.send(CHAT, {"messages": HELLO, "stream": streamed, **fields})
    messages = [one["choices"][0]["delta"] for one in reply.events] or [reply.json["choices"][0]["message"]]
    assert "".join(message.get("content", "") for message in messages) == text


def test_a_start_token_comes_once_and_a_templates_refusal_is_400(tmp_path):
    template = "{{ bos_token }}{{ messages[0].content or raise_exception('Say something.') }}"
    folder = write_model(tmp_path, template)
    write_json(folder / "tokenizer_config.json", bos_token="<|im_start|>", add_bos_token=True)
    with in_thread(folder) as server:
        server.script.says = "Hi"
        server.send(CHAT, {"messages": HELLO})
        for prompt in "Hello", "<|im_start|>Hello":
            server.send("/v1/completions", {"prompt": prompt})
        assert server.script.prompts == ["<|im_start|>Hello"] * 3
        refused = server.send(CHAT, {"messages": [{"role": "user", "content": ""}]})
        assert (refused.status, "Say something." in refused.text) == (400, True)


def test_models_and_tokens(server, client):
    assert [model.id for model in client.models.list()] == [client.models.retrieve("tiny").id] == ["tiny"]
    tokens = server.send("/tokenize", {"content": "é the<|im_end|>", "with_pieces": True}).json["tokens"]
    assert [token["piece"] for token in tokens] == [[0xC3], [0xA9], " the", "<|im_end|>"]
    assert server.send("/detokenize", {"tokens": [token["id"] for token in tokens]}).json == {
        "content": "é the<|im_end|>"
    }
