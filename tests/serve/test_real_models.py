"""`woodstar serve` with a published model that calls tools, through the clients' own packages."""

import json

import pytest

from tests.llm.published import MODELS
from tests.serve.running import as_command

pytestmark = pytest.mark.real_models

TOWN = {"type": "object", "properties": {"town": {"type": "string"}}, "required": ["town"]}
WEATHER = {"name": "get_weather", "description": "Get the current weather in a town."}
ASK = {"role": "user", "content": "What is the weather in Oslo right now?"}
RESULT = '{"town": "Oslo", "celsius": 17, "sky": "clear"}'


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    with as_command(tmp_path_factory.mktemp("granite") / "log", MODELS["granite"]) as server:
        yield server


def test_openais_client_goes_through_a_tool_call(granite):
    tools = [{"type": "function", "function": WEATHER | {"parameters": TOWN}}]
    fields = {"model": "any", "tools": tools, "temperature": 0, "max_completion_tokens": 60}
    with granite.openai() as client:
        message = client.chat.completions.create(messages=[ASK], **fields).choices[0].message
        (call,) = message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"town": "Oslo"})
        messages = [ASK, message, {"role": "tool", "tool_call_id": call.id, "content": RESULT}]
        chunks = client.chat.completions.create(messages=messages, stream=True, **fields)
        assert "17" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def test_anthropics_client_goes_through_a_required_tool_call(granite):
    fields = {"model": "any", "tools": [WEATHER | {"input_schema": TOWN}], "max_tokens": 60}
    with granite.anthropic() as client:
        with client.messages.stream(messages=[ASK], tool_choice={"type": "any"}, **fields) as stream:
            (call,) = stream.get_final_message().content
        assert (call.name, call.input) == ("get_weather", {"town": "Oslo"})
        result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}
        messages = [ASK, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        assert "17" in client.messages.create(messages=messages, **fields).content[0].text
