"""Anthropic's own client, which checks every response against its types, against a real server."""

import json

import anthropic
import pytest

from tests.llm.scripted import WEATHER
from tests.serve.running import HELLO

RESULTS = {"Oslo": "Dry in Oslo", "Lima": [{"type": "text", "text": "Wet in Lima"}]}
TOOLS = [{"name": "weather", "description": WEATHER["description"], "input_schema": WEATHER["parameters"]}]


@pytest.fixture
def client(server):
    with server.anthropic() as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def create(client, request):
    def run(**fields):
        fields = {"model": "any", "max_tokens": 500, "messages": HELLO} | fields
        if request.param == "whole":
            return client.messages.create(**fields)
        with client.messages.stream(**fields) as stream:
            return stream.get_final_message()

    return run


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def test_a_round_of_tool_calls(forecaster, client, create):
    def system(turn):
        texts = f"x-anthropic-billing-header: {turn}", "Be brief."
        return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in texts]

    first = create(system=system(1), tools=TOOLS)
    thinking, text, *calls = first.content
    assert (thinking.thinking, text.text, first.stop_reason) == ("Two towns.", "Looking.", "tool_use")
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": RESULTS[call.input["town"]]} for call in calls
    ]
    messages = [*HELLO, {"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    second = create(system=system(2), tools=TOOLS, messages=messages)
    assert ([block.text for block in second.content], second.stop_reason) == (["Go to Oslo 🦉"], "end_turn")
    assert second.usage.cache_read_input_tokens >= prompt_tokens(first) + first.usage.output_tokens - 1
    counted = client.messages.count_tokens(model="any", system=system(3), tools=TOOLS, messages=messages)
    assert counted.input_tokens == prompt_tokens(second)


def test_consecutive_messages_in_one_role_are_one_turn(forecaster, create):
    def messages(role, *contents):
        return [{"role": role, "content": content} for content in contents]

    calls = [{"type": "tool_use", "id": town, "name": "weather", "input": {"town": town}} for town in RESULTS]
    results = [{"type": "tool_result", "tool_use_id": town, "content": RESULTS[town]} for town in RESULTS]
    said = [{"type": "thinking", "thinking": "Hm", "signature": ""}, {"type": "text", "text": "Looking."}, *calls]
    apart = messages("assistant", *([block] for block in said)) + messages("user", *([one] for one in results))
    create(tools=TOOLS, messages=messages("user", "a", "b") + apart)
    create(tools=TOOLS, messages=messages("user", "a\nb") + messages("assistant", said) + messages("user", results))
    first, second = forecaster.script.prompts
    assert first == second


def test_each_way_to_end_is_named(server, create):
    server.script.says = "one, two, three"
    stopped, cut = create(stop_sequences=["three", "wo,"]), create(max_tokens=2)
    assert (stopped.content[0].text, stopped.stop_reason, stopped.stop_sequence) == ("one, t", "stop_sequence", "wo,")
    assert (cut.content[0].text, cut.stop_reason, cut.stop_sequence) == ("on", "max_tokens", None)
    assert create(stop_sequences=["four"]).stop_reason == "end_turn"


def test_switches_reach_the_template(server, create):
    server.script.says = "Hm</think>Yes"
    assert create(thinking={"type": "adaptive"}).content[0].thinking == "Hm"
    create(messages=[*HELLO, {"role": "assistant", "content": "Well,"}])
    assert server.script.prompts[-1].endswith("Hello<|im_end|>\n<|im_start|>assistant\nWell,")


def test_a_tool_or_a_schema_can_be_required(server, create):
    server.script.says, off = "No.", {"type": "disabled"}
    clock = {"name": "clock", "input_schema": {"type": "object", "additionalProperties": False}}
    (call,) = create(tools=[*TOOLS, clock], tool_choice={"type": "tool", "name": "clock"}, thinking=off).content
    assert (call.name, call.input) == ("clock", {})
    format = {"type": "json_schema", "schema": {"const": {"a": [1]}}}
    assert json.loads(create(output_config={"format": format}, thinking=off).content[0].text) == {"a": [1]}


def test_errors_come_in_anthropics_form(client, create):
    long = [{"role": "user", "content": "x" * 3000}]
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: 30\d\d tokens > 2047 maximum") as caught:
        create(messages=long)
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == ("error", "invalid_request_error")
    assert client.messages.count_tokens(model="any", messages=long).input_tokens > 3000
    assert [model.id for model in client.models.list()] == ["tiny"]
