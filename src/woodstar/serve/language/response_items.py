"""From the input items of /v1/responses to chat messages."""

from woodstar.serve.fields import JsonObject
from woodstar.serve.refusals import Refusal

_TEXT_PARTS = ("input_text", "output_text", "reasoning_text", "summary_text", "text")


def messages_of(items: str | list[JsonObject], instructions: str | None) -> list[JsonObject]:
    """An assistant's reasoning, text and calls are separate items, and become one message."""
    # Each content is a list until the end: adding to a long text thousands of times would take a minute.
    messages: list[JsonObject] = [{"role": "system", "content": [instructions]}] if instructions else []
    for index, item in enumerate([{"role": "user", "content": items}] if isinstance(items, str) else items):
        where = f"input[{index}]"
        match {"type": "message"} | item:
            case {"type": "message", "role": "assistant", "content": content}:
                _turn(messages)["content"].append(_text(content, where))
            case {"type": "message", "role": "system" | "developer", "content": content} if _only_system(messages):
                # Many templates take one system message, and only at the start.
                messages[0]["content"] += "\n\n", _text(content, where)
            case {"type": "message", "role": "user", "content": content} if messages and messages[-1]["role"] == "user":
                # Agents send their context as further messages, and many templates want the roles to alternate.
                messages[-1]["content"] += "\n\n", _text(content, where)
            case {"type": "message", "role": str(role), "content": content}:
                messages.append({"role": role, "content": [_text(content, where)]})
            case {"type": "reasoning"}:
                _turn(messages)["reasoning_content"] = _text(item.get("content") or item.get("summary") or "", where)
            case {"type": "function_call", "call_id": str(id), "name": str(name), "arguments": str(arguments)}:
                call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
                _turn(messages).setdefault("tool_calls", []).append(call)
            case {"type": "function_call_output", "call_id": str(id), "output": output}:
                messages.append({"role": "tool", "tool_call_id": id, "content": [_text(output, where)]})
            case _:
                kinds = "message, reasoning, function_call or function_call_output"
                raise Refusal(400, f"{where} is not a whole item of type {kinds}.", param="input")
    return [message | {"content": "".join(message["content"])} for message in messages]


def _only_system(messages: list[JsonObject]) -> bool:
    return len(messages) == 1 and messages[0]["role"] in ("system", "developer")


def _turn(messages: list[JsonObject]) -> JsonObject:
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": []})
    return messages[-1]


def _text(content: object, where: str) -> str:
    if isinstance(content, str):
        return content
    texts = []
    for part in content if isinstance(content, list) else [None]:
        if not (isinstance(part, dict) and part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)):
            raise Refusal(
                400, f"{where} has content that is not text, which is all that the model reads.", param="input"
            )
        texts.append(part["text"])
    return "\n".join(texts)
