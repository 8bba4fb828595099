"""The ways in which models write a section of calls, each a name and JSON between markers: DeepSeek's and Kimi's."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from woodstar.llm.tool_formats import Found, Signature, ToolFormat, Tools, read_json, skip_space

if TYPE_CHECKING:
    from woodstar.llm.grammar import Lark


class Sections(ToolFormat):
    """The openers begin the section and a call, and the inner markers begin the arguments and end a call."""

    mention = re.compile(r"<[^>]+>(?=\s*[^\s<]+\s+[^\s<])")
    last_characters = ">"
    # What is around a call's arguments, with {} for its name, and what parts two calls.
    head: ClassVar[str]
    tail: ClassVar[str] = ""
    gap: ClassVar[str] = ""
    _head: ClassVar[re.Pattern[str]]

    def read(self, text: str, tools: Tools) -> Found:
        section, call = self.openers
        at = skip_space(text, len(section)) if text.startswith(section) else 0
        head = self._head.match(text, at + len(call)) if text.startswith(call, at) else None
        if head is None:
            return None
        try:
            arguments, at = read_json(text, head.end())
        except ValueError:
            return None
        end = re.compile(rf"\s*(?:```\s*)?{re.escape(self.inner[1])}").match(text, at)
        return ([(head[1], arguments)], end.end()) if end and isinstance(arguments, dict) else None

    def example(self, name: str, arguments: str) -> str:
        return f"{''.join(self.openers)}{self.head.format(name)}{arguments}{self.tail}{self.inner[1]}{self.closers[0]}"

    def grammar(self, lark: "Lark", tools: Sequence[Signature], *, parallel: bool) -> dict[str, str]:
        calls = lark.either(f"{self._head_rule(lark, tool.name)} {tool.arguments(lark)}" for tool in tools)
        call = f"{lark.literal(self.openers[1])} {calls} {lark.literal(self.tail + self.inner[1])}"
        more = f"({lark.literal(self.gap)} {call})*" if parallel else ""
        return {self.openers[0]: f"{call} {more} {lark.literal(self.closers[0])}"}

    def _head_rule(self, lark: "Lark", name: str) -> str:
        return lark.literal(self.head.format(name))


_SEPARATOR = "<｜tool▁sep｜>"


class DeepSeek(Sections):
    """V3.1's: the name, a separator, and the arguments. V3's form is read too."""

    openers = ("<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>")
    inner = (_SEPARATOR, "<｜tool▁call▁end｜>")
    closers = ("<｜tool▁calls▁end｜>",)
    head = "{}" + _SEPARATOR
    _head = re.compile(rf"\s*(?:function{_SEPARATOR}(?!\s*\{{))?([^\s<]+)(?:{_SEPARATOR}|\s+```(?:json)?)")


class DeepSeekFenced(DeepSeek):
    """V3's and R1's: the word function, a separator, the name, and the arguments in a Markdown fence."""

    head, tail, gap = f"function{_SEPARATOR}{{}}\n```json\n", "\n```", "\n"


class Kimi(Sections):
    """A name is written functions.NAME:NUMBER, and a conversation's calls are numbered from 0."""

    openers = ("<|tool_calls_section_begin|>", "<|tool_call_begin|>")
    inner = ("<|tool_call_argument_begin|>", "<|tool_call_end|>")
    closers = ("<|tool_calls_section_end|>",)
    head = "functions.{}:0" + inner[0]
    _head = re.compile(r"\s*(?:functions\.)?([^\s<]+?)(?::[0-9]+)?\s*<\|tool_call_argument_begin\|>")

    def _head_rule(self, lark: "Lark", name: str) -> str:
        return f"{lark.literal(f'functions.{name}:')} /[0-9]{{1,4}}/ {lark.literal(self.inner[0])}"
