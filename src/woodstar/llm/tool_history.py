"""Puts a conversation's tools and earlier calls in the form that its template can show."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Mapping
from hashlib import sha256
from itertools import chain
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.llm.dialect import find_tool_format
from woodstar.llm.harmony import Harmony
from woodstar.llm.tool_formats import Llama, MistralList, MistralNamed, Phi
from woodstar.llm.tool_literals import Gemma, Pythonic
from woodstar.llm.tool_sections import DeepSeek, Kimi, Sections

_MISTRAL_ID_LENGTH = 9
_READS_TOOLS = re.compile(r"""(?<![\w'"./])tools\b""")

Message = dict[str, Any]


def fit_history(messages: list[Message], tools: list[Message] | None, source: str) -> None:
    """It changes the messages, which have been checked and marked."""
    format = find_tool_format(source)
    if isinstance(format, Llama | Harmony):
        messages[:] = _one_call_a_turn(messages)
    if isinstance(format, Harmony):
        messages[:] = _for_harmony(messages)
    if type(format) in (Harmony, Gemma):
        _move_text_into_reasoning(messages)
    if isinstance(format, Kimi):
        _number_calls(messages)
    if tools and isinstance(format, Sections | Phi) and not _READS_TOOLS.search(source):
        _show_tools(messages, [tool.get("function", tool) for tool in tools], format)
    for message in messages:
        calls = message.get("tool_calls", [])
        functions = list(map(_function, calls))
        if isinstance(format, MistralList | MistralNamed):
            for holder, key in (message, "tool_call_id"), *((call, "id") for call in calls):
                if key in holder:
                    holder[key] = _mistral_id(str(holder[key]))
        if calls and isinstance(format, DeepSeek):
            _for_deepseek(message, source)
        if calls and format is not None and "tool_calls" not in source:
            named = [(one.get("name"), one.get("arguments", {})) for one in functions]
            if isinstance(format, Pythonic) and not all(isinstance(arguments, Mapping) for _, arguments in named):
                raise WoodstarError("A tool call's arguments must be a JSON object.")
            message["content"] += format.write(named)


def _function(call: Message) -> Any:
    return call["function"] if isinstance(call.get("function"), Mapping) else call


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _show_tools(messages: list[Message], functions: list[Message], format: Sections | Phi) -> None:
    """These templates leave that to the system message."""
    if messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": ""})
    system = messages[0]
    if isinstance(format, Phi):
        system["tools"] = _dump(functions)
        return
    listed = (
        f"### {one.get('name')}\nDescription: {one.get('description', '')}\n\n"
        f"Parameters: {_dump(one.get('parameters'))}"
        for one in functions
    )
    how = (
        f"Write a call exactly like this, with a tool's name and its arguments as JSON:\n{format.example('NAME', '{}')}"
    )
    parts = system["content"], "## Tools\nYou have access to the following tools:", *listed, how
    system["content"] = "\n\n".join(filter(None, parts))


def _for_deepseek(message: Message, source: str) -> None:
    """Its own templates take the arguments as text, and some see the calls only of a message with no content."""
    for call in message["tool_calls"]:
        call.setdefault("type", "function")
        if re.search(r"\['arguments'\]\s*\+", source):
            _function(call)["arguments"] = _dump(_function(call).get("arguments", {}))
    if not message["content"] and "['content'] is none" in source:
        message["content"] = None


def _for_harmony(messages: list[Message]) -> list[Message]:
    """Its template drops all instructions but the first message's."""
    instructions = [message["content"] for message in messages if message["role"] in ("system", "developer")]
    others = [message for message in messages if message["role"] not in ("system", "developer")]
    return [{"role": "developer", "content": "\n\n".join(instructions)}] * bool(instructions) + others


def _move_text_into_reasoning(messages: list[Message]) -> None:
    """Given text beside a call, gpt-oss's template may refuse, and Gemma 4's ends the model's turn too soon."""
    for message in messages:
        if "tool_calls" in message and message["content"]:
            joined = "\n\n".join(map(str, filter(None, (message.get("thinking"), message["content"]))))
            message.update(content="", thinking=joined, reasoning=joined, reasoning_content=joined)


def _number_calls(messages: list[Message]) -> None:
    """Kimi's templates write a call's id where the model writes its name and number."""
    ids: dict[str, str] = {}
    count = 0
    for message in messages:
        for call in message.get("tool_calls", []):
            ids[str(call.get("id"))] = call["id"] = f"functions.{_function(call).get('name')}:{count}"
            count += 1
        if "tool_call_id" in message:
            message["tool_call_id"] = ids.get(str(message["tool_call_id"]), message["tool_call_id"])


def _one_call_a_turn(messages: list[Message]) -> list[Message]:
    """For templates that refuse several calls at once, or drop all but one. Each goes before its own result."""
    fitted: list[Message] = []
    rest = deque(messages)
    while rest:
        message = rest.popleft()
        if len(calls := message.get("tool_calls", [])) < 2:
            fitted.append(message)
            continue
        results = defaultdict(list)
        while rest and rest[0]["role"] == "tool":
            result = rest.popleft()
            results[str(result.get("tool_call_id"))].append(result)
        for index, call in enumerate(calls):
            fitted.append(({"role": message["role"], "content": ""} if index else message) | {"tool_calls": [call]})
            fitted += results.pop(str(call.get("id", index)), [])
        fitted += chain.from_iterable(results.values())
    return fitted


def _mistral_id(id: str) -> str:
    """Its templates refuse any but nine letters and digits."""
    return (
        id if len(id) == _MISTRAL_ID_LENGTH and id.isalnum() else sha256(id.encode()).hexdigest()[:_MISTRAL_ID_LENGTH]
    )
