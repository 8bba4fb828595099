"""Puts a conversation's earlier tool calls in the form that its template can show."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from woodstar.llm.dialect import find_tool_format
from woodstar.llm.tool_formats import MistralList, MistralNamed

_MISTRAL_ID_LENGTH = 9


def fit_history(messages: list[dict[str, Any]], source: str) -> None:
    """It changes the messages, which have been checked and marked."""
    format = find_tool_format(source)
    for message in messages:
        calls = message.get("tool_calls", [])
        if isinstance(format, MistralList | MistralNamed):
            for holder, key in (message, "tool_call_id"), *((call, "id") for call in calls):
                if key in holder:
                    holder[key] = _mistral_id(str(holder[key]))
        if calls and format is not None and "tool_calls" not in source:
            functions = [call["function"] if isinstance(call.get("function"), Mapping) else call for call in calls]
            message["content"] += format.write([(one.get("name"), one.get("arguments", {})) for one in functions])


def _mistral_id(id: str) -> str:
    """Its templates refuse any but nine letters and digits."""
    return (
        id if len(id) == _MISTRAL_ID_LENGTH and id.isalnum() else sha256(id.encode()).hexdigest()[:_MISTRAL_ID_LENGTH]
    )
