"""Puts a conversation's earlier tool calls in the form that its template can show."""

from collections import defaultdict, deque
from collections.abc import Mapping
from hashlib import sha256
from itertools import chain
from typing import Any

from woodstar.llm.dialect import find_tool_format
from woodstar.llm.tool_formats import Llama, MistralList, MistralNamed

_MISTRAL_ID_LENGTH = 9


def fit_history(messages: list[dict[str, Any]], source: str) -> None:
    """It changes the messages, which have been checked and marked."""
    format = find_tool_format(source)
    if isinstance(format, Llama):
        messages[:] = _one_call_a_turn(messages)
    for message in messages:
        calls = message.get("tool_calls", [])
        if isinstance(format, MistralList | MistralNamed):
            for holder, key in (message, "tool_call_id"), *((call, "id") for call in calls):
                if key in holder:
                    holder[key] = _mistral_id(str(holder[key]))
        if calls and format is not None and "tool_calls" not in source:
            functions = [call["function"] if isinstance(call.get("function"), Mapping) else call for call in calls]
            message["content"] += format.write([(one.get("name"), one.get("arguments", {})) for one in functions])


def _one_call_a_turn(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Llama may write several calls at once, and its template then refuses them. Each goes before its own result."""
    fitted: list[dict[str, Any]] = []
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
