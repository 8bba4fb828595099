"""The tools of a request, checked, and which of them its answer may or must call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.llm.options import flag, refusal
from woodstar.llm.plain_values import plain

MAX_TOOLS = 512
_EXAMPLE = '{"type": "function", "function": {"name": "f", "parameters": {...}}}'
_NOT_IN_NAMES = frozenset(' \t\r\n"\\<>[](){}')  # each would end a name in some format
_NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}


@dataclass(frozen=True)
class Tool:
    name: str
    parameters: dict[str, Any]
    strict: bool


@dataclass(frozen=True)
class Toolbox:
    """The prompt shows `described`, and the answer may call `usable`."""

    described: list[dict[str, Any]]
    usable: dict[str, Tool]
    required: bool
    parallel: bool


def check_tools(tools: object, choice: object, parallel: object) -> Toolbox:
    if not isinstance(tools, list | tuple) or len(tools) > MAX_TOOLS:
        raise refusal("tools", tools, f"a list of at most {MAX_TOOLS} like {_EXAMPLE}")
    described = [_described(tool, f"tools[{index}]") for index, tool in enumerate(plain(tools))]
    usable: dict[str, Tool] = {}
    for function in (tool["function"] for tool in described):
        name = function["name"]
        if name in usable:
            raise WoodstarError(f"Two tools are named {name!r}. Give each a name of its own.")
        parameters = {"type": "object", **function["parameters"]}
        usable[name] = Tool(name, parameters, function.get("strict") is True)
    several = flag("parallel_tool_calls", parallel)
    match plain(choice):
        case "auto":
            return Toolbox(described, usable, False, several)
        case "none":
            return Toolbox(described, {}, False, several)
        case "required" if usable:
            return Toolbox(described, usable, True, several)
        case {"function": {"name": str(name)}} if name in usable:
            return Toolbox(described, {name: usable[name]}, True, False)
    named = '{"type": "function", "function": {"name": ...}}'
    raise refusal("tool_choice", choice, f'"auto" or "none", or else, of the given tools, "required" or {named}')


def _described(tool: object, where: str) -> dict[str, Any]:
    """In OpenAI's form, which templates expect. A bare function is put in it."""
    if not isinstance(tool, Mapping) or tool.get("type", "function") != "function":
        raise refusal(where, tool, f"a function like {_EXAMPLE}")
    function = tool.get("function", tool)
    if not isinstance(function, Mapping):
        raise refusal(where, tool, f"a function like {_EXAMPLE}")
    name, parameters = function.get("name"), function.get("parameters") or {}
    if not isinstance(name, str) or not name or not _NOT_IN_NAMES.isdisjoint(name):
        raise refusal(f"The name of {where}", name, "text without spaces, quotes or brackets")
    if not (
        isinstance(parameters, Mapping)
        and parameters.get("type", "object") == "object"
        and isinstance(parameters.get("properties", {}), Mapping)
        and isinstance(parameters.get("required", []), list)
    ):
        raise refusal(f"The schema of {where}'s parameters", parameters, "the JSON schema of an object")
    given = {key: value for key, value in function.items() if key != "type" and value is not None}
    # Clients may leave these out, and some templates fail without them.
    given.setdefault("description", "")
    given["parameters"] = parameters or _NO_PARAMETERS
    return {"type": "function", "function": given}
