"""gpt-oss's harmony format, in which an answer is a run of messages, each with a header that says what it is.

    <|channel|>analysis<|message|>REASONING<|end|><|start|>assistant<|channel|>final<|message|>TEXT<|return|>
    <|channel|>commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS<|call|>

A call's recipient may also come before its channel. Commentary with no recipient is text. A call ends the answer.
"""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from woodstar.llm.dialect import HARMONY, HARMONY_FINAL, HARMONY_NEXT
from woodstar.llm.reply import Reply, Shape
from woodstar.llm.token_table import TokenTable
from woodstar.llm.tool_formats import Found, Signature, ToolFormat, Tools, read_json

if TYPE_CHECKING:
    from woodstar.llm.grammar import Lark

_CHANNEL, _MESSAGE, _END, _START, _CONSTRAIN = "<|channel|>", "<|message|>", "<|end|>", "<|start|>", "<|constrain|>"
_HEADER_STARTS = (_CHANNEL, _MESSAGE, _START, "to=")
_RECIPIENT = re.compile(r"\bto=functions\.([^\s<]+)")


class Harmony(ToolFormat):
    openers = (_CHANNEL,)

    def read(self, text: str, tools: Tools) -> Found:
        """`text` begins with a call's header."""
        header, _, _ = text.partition(_MESSAGE)
        try:
            arguments, end = read_json(text, len(header) + len(_MESSAGE))
        except ValueError:
            return None
        recipient = _RECIPIENT.search(header)
        return ([(recipient[1], arguments)], end) if recipient and isinstance(arguments, dict) else None

    def grammar(self, lark: "Lark", tools: Sequence[Signature], *, parallel: bool) -> dict[str, str]:
        def call(tool: Signature) -> str:
            to, channel = f" to=functions.{tool.name}", f"{_CHANNEL}commentary"
            header = lark.either(map(lark.literal, (channel + to, to + channel, f"{_CHANNEL}analysis{to}")))
            return f"{header} {_json_body(lark)} {tool.arguments(lark)}"

        return {"": lark.either(map(call, tools))}


def _json_body(lark: "Lark") -> str:
    """The end of a header before JSON."""
    return f'(" " ({lark.literal(_CONSTRAIN)})? "json")? {lark.literal(_MESSAGE)}'


class HarmonyShape(Shape):
    """With no `thought`, the prompt ends within the final message."""

    def markers(self) -> list[str]:
        return [_CHANNEL, _MESSAGE, _END, _START, _CONSTRAIN]

    def reply(self, table: TokenTable, stop: Sequence[str], *, continues: bool) -> Reply:
        return _HarmonyReply(table, self, stop, continues=continues)

    def _start_rule(self, lark: "Lark", schema: dict[str, object] | None) -> str:
        def message(header: str) -> str:
            return f"({lark.literal(header)} {lark.through(HARMONY_NEXT)})?"

        reasoning = message(HARMONY.opener) if self.thought and not self.thought.closed else ""
        calls = list(self._calls(lark).values())
        if self.toolbox and self.toolbox.required:
            return f"{reasoning} {lark.either(calls)}"
        if schema is not None:
            final = f"{lark.literal(f'{_CHANNEL}final')} {_json_body(lark)} {lark.json(schema)}"
            return f"{reasoning} {lark.either([final, *calls])}"
        final = f"{lark.literal(HARMONY_FINAL)} {lark.text}"
        return f"{reasoning} {message(f'{_CHANNEL}commentary{_MESSAGE}')} {lark.either([final, *calls])}"


class _HarmonyReply(Reply):
    def __init__(self, table: TokenTable, shape: Shape, stop: Sequence[str], *, continues: bool) -> None:
        super().__init__(table, shape, stop, continues=continues)
        self._state = self._in_header if shape.thought else self._in_message
        self._thinks = False
        # The kinds of message, by whether they are reasoning, that have had text; and those whose latest has ended.
        self._has_written: set[bool] = set()
        self._break_before: set[bool] = set()

    @property
    def _is_thinking(self) -> bool:
        return self._thinks

    def finish(self) -> str:
        """A header that was cut off is nothing to show. A call's arguments that never became whole are text."""
        text = self._feed(self._stream.finish())
        if self._state == self._in_call:
            self._held = self._held.partition(_MESSAGE)[2]
        if self._state in (self._in_call, self._in_message):
            self._write(self._held.rstrip() if self._thinks else self._held)
        self._held = ""
        return text + self._text

    def _in_header(self) -> None:
        start = self._held.lstrip()
        header, found, body = start.partition(_MESSAGE)
        if not any(start.startswith(marker) or marker.startswith(start) for marker in _HEADER_STARTS):
            self._thinks, self._state = False, self._in_message  # the model has left the header out
        elif found and self._toolbox is not None and _RECIPIENT.search(header):
            self._held, self._thinks, self._state = start, False, self._in_call
        elif found:
            self._thinks = header.rpartition(_CHANNEL)[2].startswith("analysis")
            self._held, self._state = body, self._in_message

    def _in_message(self) -> None:
        before, found = self._take_before((_END, _START, _CHANNEL))
        self._write(before)
        if found:
            self._held, self._state = self._held.removeprefix(_END), self._in_header
            self._break_before = set(self._has_written)

    def _write(self, text: str) -> None:
        """A blank line parts the messages of one kind."""
        if text:
            text = "\n\n" + text if self._thinks in self._break_before else text
            self._break_before.discard(self._thinks)
            self._has_written.add(self._thinks)
        if self._thinks:
            self.reasoning += text
        else:
            self._text += text

    def _in_call(self) -> None:
        self._take_call()

    def _after_call(self) -> None:
        """What follows a whole call, up to the next message, is dropped."""
        _, found = self._take_before((_START,))
        if found:
            self._state = self._in_header
