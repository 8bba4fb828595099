"""Messages as clients send them, checked and put in the form that templates expect."""

import json
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.llm.plain_values import plain

_EXAMPLE = '{"role": "user", "content": "Hello"}'


def plain_messages(messages: object, *, knows_developer: bool) -> list[dict[str, Any]]:
    messages = plain(messages)
    if not isinstance(messages, list) or not messages:
        raise WoodstarError(f"messages is {messages!r:.80}, and should be a list of one or more like {_EXAMPLE}.")
    checked = [_message(message, f"messages[{index}]", knows_developer) for index, message in enumerate(messages)]
    opening = list(takewhile(lambda message: message["role"] == "system", checked))
    if any(message["role"] == "developer" for message in messages[: len(opening)]):
        # Many templates take one system message, and refuse or drop another.
        checked[: len(opening)] = [opening[0] | {"content": "\n\n".join(message["content"] for message in opening)}]
    return checked


def _message(given: object, where: str, knows_developer: bool) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise WoodstarError(f"{where} is {given!r:.80}, and should be a dict like {_EXAMPLE}.")
    message = {key: value for key, value in given.items() if value is not None}
    role = message.get("role")
    if not isinstance(role, str) or not role:
        raise WoodstarError(f'{where} needs a "role", such as "system", "user" or "assistant", and has {role!r:.80}.')
    if role == "developer" and not knows_developer:
        message["role"] = "system"
    if "content" not in message and role != "assistant":
        raise WoodstarError(f'{where} has no "content". A message looks like {_EXAMPLE}.')
    message["content"] = _text(message.get("content", ""), where)
    if message.get("tool_calls") == []:
        del message["tool_calls"]  # some templates ask only whether the key is there
    if "tool_calls" in message:
        if not isinstance(calls := message["tool_calls"], list):
            raise WoodstarError(f'{where}["tool_calls"] is {calls!r:.80}, and should be a list.')
        message["tool_calls"] = [_tool_call(call, where) for call in calls]
    # Clients and templates use three names for this.
    for name in ("reasoning_content", "thinking", "reasoning"):
        if name in message:
            return {"thinking": message[name], **message, "reasoning_content": message[name]}
    return message


def _text(content: object, where: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise WoodstarError(f'{where}["content"] is {content!r:.80}, and should be a string or a list of text parts.')
    for part in content:
        if not (isinstance(part, Mapping) and part.get("type") == "text" and isinstance(part.get("text"), str)):
            raise WoodstarError(
                f'{where} has the part {part!r:.80}. The model reads only parts like {{"type": "text", "text": "Hi"}}.'
            )
    return "\n".join(part["text"] for part in content)


def _tool_call(call: object, where: str) -> dict[str, Any]:
    """Clients send a call's arguments as a JSON string, and templates expect a mapping."""
    if not isinstance(call, Mapping):
        raise WoodstarError(f"{where} has the tool call {call!r:.80}, which should be a dict.")
    checked = dict(call)
    function = checked
    if isinstance(checked.get("function"), Mapping):
        function = checked["function"] = dict(checked["function"])
    if isinstance(arguments := function.get("arguments"), str):
        try:
            function["arguments"] = plain(json.loads(arguments or "{}"))
        except (ValueError, RecursionError) as error:
            raise WoodstarError(f"{where} has a tool call whose arguments are not JSON: {error}.") from None
    return checked
