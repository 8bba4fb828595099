"""The ways in which models write tool calls as JSON, and what every format offers."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import TYPE_CHECKING, Any, ClassVar

from woodstar.llm.tools import Tool

if TYPE_CHECKING:
    from woodstar.llm.grammar import Lark

Call = tuple[str, dict[str, Any]]  # a name and its arguments
Found = tuple[list[Call], int] | None  # whole calls, and where their text ends
Tools = Mapping[str, Tool]


class ToolFormat(ABC):
    openers: ClassVar[tuple[str, ...]]  # each begins a call
    mention: ClassVar[re.Pattern[str]]  # matches an opener once what follows shows that it begins no call
    closers: ClassVar[tuple[str, ...]] = ()  # may follow a call that is already whole
    inner: ClassVar[tuple[str, ...]] = ()  # the other markers, any of which may be a control token
    bare: ClassVar[bool] = False  # an answer that begins with a brace may be a call
    ends_thought: ClassVar[bool] = False  # a call may begin within the reasoning
    last_characters: ClassVar[str] = "}]"  # only these can make a call whole

    @abstractmethod
    def read(self, text: str, tools: Tools) -> Found:
        """`text` begins with an opener. None if it is not whole yet, or never will be."""

    @abstractmethod
    def grammar(self, lark: "Lark", tools: Sequence["Signature"], *, parallel: bool) -> dict[str, str]:
        """For each opener, what must follow it. The first is the one that a required call begins with."""

    def write(self, calls: Sequence[Call]) -> str:
        """For templates that show an assistant's content, but not its calls."""
        return self.openers[0] + _dump_calls(calls)


@dataclass(frozen=True)
class Signature:
    """What a grammar holds a tool's calls to. With no `schema`, any arguments will do."""

    name: str
    schema: dict[str, Any] | None
    lenient: bool

    def arguments(self, lark: "Lark") -> str:
        return lark.json(self.schema or {"type": "object"}, lenient=self.lenient)


def _finite(text: str) -> float:
    if not isfinite(number := float(text)):
        raise ValueError(text)
    return number


# Models often leave a newline in a string unescaped.
_DECODER = json.JSONDecoder(strict=False, parse_float=_finite, parse_constant=_finite)
_SPACE = re.compile(r"\s*")


def skip_space(text: str, start: int) -> int:
    match = _SPACE.match(text, start)
    return match.end() if match else start


def read_json(text: str, start: int = 0) -> tuple[Any, int]:
    """The value at `start`, and its end. Raises ValueError."""
    try:
        return _DECODER.raw_decode(text, skip_space(text, start))
    except RecursionError as error:
        raise ValueError("nested too deep") from error


def _read_calls(text: str, start: int) -> Found:
    """One call's object, or a list of them."""
    try:
        value, end = read_json(text, start)
        calls = [_as_call(item) for item in (value if isinstance(value, list) else [value])]
    except ValueError:
        return None
    return (calls, end) if calls else None


def _as_call(value: object) -> Call:
    if isinstance(value, dict) and isinstance(value.get("name"), str):
        arguments = value.get("arguments", value.get("parameters", {}))
        if isinstance(arguments, str):
            arguments = read_json(arguments)[0]
        if isinstance(arguments, dict):
            return value["name"], arguments
    raise ValueError("not a call")


def _dump_calls(calls: Sequence[Call]) -> str:
    return json.dumps([{"name": name, "arguments": arguments} for name, arguments in calls], ensure_ascii=False)


def _call_object(lark: "Lark", tools: Sequence[Signature], key: str = "arguments") -> str:
    return lark.either(
        " ".join([lark.literal(f'{{"name": "{tool.name}", "{key}": '), tool.arguments(lark), lark.literal("}")])
        for tool in tools
    )


class _Json(ToolFormat):
    mention = re.compile(r"(?:<[^>]+>|\[TOOL_CALLS\])(?=\s*[^\s{\[])")

    def read(self, text: str, tools: Tools) -> Found:
        return _read_calls(text, next((len(opener) for opener in self.openers if text.startswith(opener)), 0))


class JsonInTags(_Json):
    """<tool_call> {"name": "f", "arguments": {...}} </tool_call>, as in Hermes, Qwen and Granite 4."""

    openers = ("<tool_call>",)
    closers = ("</tool_call>",)

    def grammar(self, lark: "Lark", tools: Sequence[Signature], *, parallel: bool) -> dict[str, str]:
        rest = f"{lark.space} {_call_object(lark, tools)} {lark.space} {lark.literal('</tool_call>')}"
        return {"<tool_call>": repeated(lark, "<tool_call>", rest, parallel)}

    def write(self, calls: Sequence[Call]) -> str:
        return "\n".join(f"<tool_call>\n{_dump_calls([call])[1:-1]}\n</tool_call>" for call in calls)


class _JsonList(_Json):
    def grammar(self, lark: "Lark", tools: Sequence[Signature], *, parallel: bool) -> dict[str, str]:
        call = _call_object(lark, tools)
        more = f"({lark.literal(', ')} {call})*" if parallel else ""
        return dict.fromkeys(self.openers, f"{lark.space} {lark.literal('[')} {call} {more} {lark.literal(']')}")


class Granite(_JsonList):
    """<|tool_call|>[{"name": "f", "arguments": {...}}, ...]. Granite 3.1 leaves out the bars."""

    openers = ("<|tool_call|>", "<tool_call>")
    closers = ("</tool_call>",)


class Phi(_JsonList):
    """<|tool_call|>[{"name": "f", "arguments": {...}}, ...]<|/tool_call|>"""

    openers = ("<|tool_call|>",)
    closers = ("<|/tool_call|>",)

    def grammar(self, lark: "Lark", tools: Sequence[Signature], *, parallel: bool) -> dict[str, str]:
        calls = super().grammar(lark, tools, parallel=parallel)
        return {opener: f"{rest} {lark.literal(self.closers[0])}" for opener, rest in calls.items()}

    def write(self, calls: Sequence[Call]) -> str:
        return super().write(calls) + self.closers[0]


class MistralList(_JsonList):
    """[TOOL_CALLS][{"name": "f", "arguments": {...}}, ...]"""

    openers = ("[TOOL_CALLS]",)


class MistralNamed(ToolFormat):
    """[TOOL_CALLS]f[ARGS]{...}, perhaps with [CALL_ID] and an id after the name."""

    openers = ("[TOOL_CALLS]",)
    mention = re.compile(r"\[TOOL_CALLS\](?=\s*[^\s\[]+\s)")
    inner = ("[ARGS]", "[CALL_ID]")
    _HEAD = re.compile(r"\[TOOL_CALLS\]\s*([^\s\[]+)(?:\[CALL_ID\]\w*)?\[ARGS\]")

    def read(self, text: str, tools: Tools) -> Found:
        if head := self._HEAD.match(text):
            try:
                arguments, end = read_json(text, head.end())
            except ValueError:
                return None
            if isinstance(arguments, dict):
                return [(head[1], arguments)], end
        return None

    def grammar(self, lark: "Lark", tools: Sequence[Signature], *, parallel: bool) -> dict[str, str]:
        middle = f"({lark.literal('[CALL_ID]')} /[A-Za-z0-9]{{9}}/)? {lark.literal('[ARGS]')}"
        rest = lark.either(f"{lark.literal(tool.name)} {middle} {tool.arguments(lark)}" for tool in tools)
        return {"[TOOL_CALLS]": repeated(lark, "[TOOL_CALLS]", rest, parallel)}


class Llama(_Json):
    """{"name": "f", "parameters": {...}} as the whole answer, or after <|python_tag|>."""

    openers = ("<|python_tag|>",)
    closers = (";",)
    bare = True

    def grammar(self, lark: "Lark", tools: Sequence[Signature], *, parallel: bool) -> dict[str, str]:
        # Its template refuses a turn with two calls.
        return dict.fromkeys(("", "<|python_tag|>"), _call_object(lark, tools, "parameters"))


def repeated(lark: "Lark", opener: str, rest: str, parallel: bool) -> str:
    return f"{rest} ({lark.space} {lark.literal(opener)} {rest})*" if parallel else rest
