"""The ways in which models write tool calls as XML. A value is bare text, so only the tool's schema tells its type."""

import ast
import json
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

from woodstar.llm.tool_formats import Found, Signature, ToolFormat, Tools, read_json, repeated, skip_space
from woodstar.llm.tool_schemas import kind_of, kinds_of, resolved, standing_alone

if TYPE_CHECKING:
    from woodstar.llm.grammar import Lark


class _Xml(ToolFormat):
    last_characters = ">"
    # The tags, with {} for a name.
    function: ClassVar[str]
    parameter: ClassVar[str]
    parameter_end: ClassVar[str]
    gap: ClassVar[str]  # follows each tag
    _function: ClassVar[re.Pattern[str]]
    _parameter: ClassVar[re.Pattern[str]]

    @abstractmethod
    def _value(self, match: re.Match[str]) -> str: ...

    def read(self, text: str, tools: Tools) -> Found:
        head = self._function.match(text)
        if head is None or "</function>" not in text:
            return None
        schema = tools[head[1]].parameters if head[1] in tools else {}
        arguments, end = {}, skip_space(text, head.end())
        while match := self._parameter.match(text, end):
            kinds = kinds_of(schema.get("properties", {}).get(match[1]), schema)
            arguments[match[1]] = _typed(self._value(match), kinds)
            end = skip_space(text, match.end())
        return ([(head[1], arguments)], end + len("</function>")) if text.startswith("</function>", end) else None

    def _functions(self, lark: "Lark", tools: Sequence[Signature], *, without: str = "") -> str:
        """One call of any tool, less the text that it begins with."""
        heads = (lark.literal(self.function.format(tool.name).removeprefix(without) + self.gap) for tool in tools)
        bodies = (f"{head} {self._parameters(lark, tool)}" for head, tool in zip(heads, tools, strict=True))
        return f"{lark.either(bodies)} {lark.literal('</function>')}"

    def _parameters(self, lark: "Lark", tool: Signature) -> str:
        gap, end = lark.literal(self.gap), self.parameter_end
        if tool.schema is None:
            before, after = map(lark.literal, self.parameter.split("{}"))
            return f'({before} /[^\\s"<>]+/ {after} {lark.through(end)} {gap})*'
        parts = []
        for name, given in tool.schema.get("properties", {}).items():
            schema = given if isinstance(given, Mapping) else {}
            kinds, options = kinds_of(schema, tool.schema), resolved(schema, tool.schema).get("enum")
            if kinds == {"string"} and isinstance(options, list) and all(isinstance(one, str) for one in options):
                value = lark.either(lark.literal(option + self.gap + end) for option in options)
            elif "string" in kinds or not kinds:
                value = lark.through(end)
            else:
                forms = [lark.json(standing_alone(schema, tool.schema), lenient=tool.lenient)]
                if schema.get("type") == "boolean" and schema.keys().isdisjoint(("const", "enum")):
                    forms += map(lark.literal, ("True", "False"))  # as models learn it from their templates
                value = f"{lark.either(forms)} {lark.literal(self.gap + end)}"
            whole = f"({lark.literal(self.parameter.format(name) + self.gap)} {value} {gap})"
            parts.append(whole if name in tool.schema.get("required", ()) else f"{whole}?")
        return " ".join(parts)


class QwenCoder(_Xml):
    """<tool_call> <function=f> <parameter=key> value </parameter> </function> </tool_call>, each on a line.

    The model sometimes leaves out the outer tags.
    """

    openers = ("<tool_call>", "<function=")
    mention = re.compile(r"<tool_call>(?=\s*[^\s<])|<function=(?=[^\s<>]*[\s<])")
    closers = ("</tool_call>",)
    inner = ("<parameter=", "</parameter>", "</function>")
    function, parameter, parameter_end, gap = "<function={}>", "<parameter={}>", "</parameter>", "\n"
    _function = re.compile(r"(?:<tool_call>\s*)?<function=([^\s<>]+)>")
    _parameter = re.compile(r"<parameter=([^<>\n]+)>(.*?)</parameter>", re.DOTALL)

    def _value(self, match: re.Match[str]) -> str:
        return match[2].removeprefix("\n").removesuffix("\n")

    def grammar(self, lark: "Lark", tools: Sequence[Signature], *, parallel: bool) -> dict[str, str]:
        function, start = self._functions(lark, tools, without="<function="), lark.literal("\n<function=")
        end = lark.literal("\n</tool_call>")
        return {
            "<tool_call>": repeated(lark, "<tool_call>", f"{start} {function} {end}", parallel),
            "<function=": f"{function} ({end})?",
        }


class MiniCpm(_Xml):
    """<function name="f"><param name="key">value</param></function>. A value may be in a CDATA section."""

    openers = ("<function",)
    mention = re.compile(r'<function(?=\S|\s+(?!name=")\S.{5})', re.DOTALL)
    inner = ("<param", "</param>", "</function>")
    function, parameter, parameter_end, gap = '<function name="{}">', '<param name="{}">', "</param>", ""
    _function = re.compile(r'<function\s+name="([^\s"]+)"\s*>')
    _parameter = re.compile(
        r'<param\s+name="([^"]+)"\s*>(?:\s*<!\[CDATA\[(.*?)\]\]>\s*|(?!\s*<!\[CDATA\[)(.*?))</param>', re.DOTALL
    )

    def _value(self, match: re.Match[str]) -> str:
        return match[3] if match[2] is None else match[2]

    def grammar(self, lark: "Lark", tools: Sequence[Signature], *, parallel: bool) -> dict[str, str]:
        return {"<function": repeated(lark, "<function", self._functions(lark, tools, without="<function"), parallel)}


def _typed(text: str, kinds: set[str]) -> Any:
    """The text itself, unless it reads as another of the kinds."""
    if kinds == {"string"}:
        return text
    with suppress(ValueError):
        value = _read_value(text.strip())
        kind = kind_of(value)
        named = kind in kinds or (kind == "integer" and "number" in kinds)
        if kind != "string" and (named or "string" not in kinds):
            return value
    return text


def _read_value(word: str) -> Any:
    """JSON, or else a Python literal, which is how templates print earlier calls' values. Raises ValueError."""
    with suppress(ValueError):
        value, end = read_json(word)
        if end == len(word):
            return value
    if word not in ("True", "False", "None") and not word.startswith(("[", "{")):
        raise ValueError("no literal")
    try:
        return read_json(json.dumps(ast.literal_eval(word)))[0]
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError("no literal") from error
