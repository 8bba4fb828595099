"""From Anthropic's messages and tools to those that chat templates expect."""

from woodstar.serve.fields import JsonObject
from woodstar.serve.refusals import Refusal

# Claude Code starts its system prompt with this, and a value that changes, which would defeat the reuse of prefixes.
_BILLING_NOTE = "x-anthropic-billing-header:"


def messages_of(given: list[JsonObject], system: str | list[JsonObject]) -> list[JsonObject]:
    if isinstance(system, list):
        system = [block for block in system if not str(block.get("text")).startswith(_BILLING_NOTE)]
    messages: list[JsonObject] = [{"role": "system", "content": system}] if system else []
    for index, message in enumerate(given):
        match message:
            case {"role": "user" | "assistant" | "system" as role, "content": str(text)}:
                turn = [{"role": role, "content": [{"type": "text", "text": text}]}]
            case {"role": "user" | "assistant" | "system" as role, "content": list(blocks)}:
                turn = _turn(role, blocks, f"messages[{index}]")
            case _:
                raise Refusal(400, f"messages[{index}] needs a role, user or assistant, and content.", param="messages")
        if index and turn[0]["role"] == messages[-1]["role"] != "tool":
            _join(messages[-1], turn.pop(0))
        messages += turn
    if not given:
        raise Refusal(400, "messages must have at least one message.", param="messages")
    for message in messages:
        if "reasoning_content" in message:  # only now, since adding to a long text block by block is quadratic
            message["reasoning_content"] = "".join(message["reasoning_content"])
    return messages


def _join(first: JsonObject, second: JsonObject) -> None:
    """The protocol makes one turn of consecutive messages in one role, and many templates refuse two."""
    for key in ("content", "reasoning_content", "tool_calls"):
        if key in second:
            first.setdefault(key, []).extend(second[key])


def _turn(role: str, blocks: list[object], where: str) -> list[JsonObject]:
    """Each result of a tool becomes a message of its own, before the rest."""
    results: list[JsonObject] = []
    message: JsonObject = {"role": role, "content": []}
    for block in blocks:
        match block:
            case {"type": "text"}:
                message["content"].append(block)
            case {"type": "thinking", "thinking": str(text)}:
                message.setdefault("reasoning_content", []).append(text)
            case {"type": "redacted_thinking"}:
                pass
            case {"type": "tool_use", "id": str(id), "name": str(name), "input": dict(arguments)}:
                call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
                message.setdefault("tool_calls", []).append(call)
            case {"type": "tool_result", "tool_use_id": str(id), **rest}:
                results.append({"role": "tool", "tool_call_id": id, "content": rest.get("content") or ""})
            case _:
                kinds = "text, thinking, tool_use or tool_result"
                raise Refusal(400, f"{where} has a block that is not a whole one of type {kinds}.", param="messages")
    return results if results and not message["content"] else [*results, message]


def tool_of(tool: JsonObject, index: int) -> JsonObject:
    if tool.get("type") not in (None, "custom"):
        message = f"tools[{index}] is one of Anthropic's own. Woodstar takes only tools with an input_schema."
        raise Refusal(400, message, param="tools")
    names = {"name": "name", "description": "description", "parameters": "input_schema", "strict": "strict"}
    return {"type": "function", "function": {ours: tool.get(theirs) for ours, theirs in names.items()}}


def choice_of(choice: JsonObject) -> str | JsonObject:
    match choice:
        case {"type": "auto" | "none" as kind}:
            return str(kind)
        case {"type": "any"}:
            return "required"
        case {"type": "tool", "name": name}:
            return {"type": "function", "function": {"name": name}}
    raise Refusal(400, "tool_choice must be of type auto, any, none, or tool with a name.", param="tool_choice")
