"""Takes a chat answer apart as it comes, into reasoning, text and tool calls."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from woodstar.errors import WoodstarError
from woodstar.llm.dialect import Thought
from woodstar.llm.results import ToolCall
from woodstar.llm.token_table import TokenTable
from woodstar.vocab import TextStream

if TYPE_CHECKING:
    from woodstar.llm.grammar import Lark
    from woodstar.llm.tool_formats import ToolFormat
    from woodstar.llm.tools import Toolbox


@dataclass(frozen=True)
class Shape:
    """What an answer may hold beside text. With a `format` comes a `toolbox` with usable tools."""

    thought: Thought | None = None
    format: "ToolFormat | None" = None
    toolbox: "Toolbox | None" = None

    def markers(self) -> list[str]:
        markers = [] if self.thought is None else [self.thought.opener, self.thought.closer]
        if self.format is not None:
            markers += [*self.format.openers, *self.format.closers, *self.format.inner]
        return markers

    def reply(self, table: TokenTable, stop: Sequence[str], *, continues: bool) -> "Reply":
        return Reply(table, self, stop, continues=continues)

    def controls(self, table: TokenTable) -> dict[str, int]:
        """The control tokens that its markers are made of."""
        joined = "\n".join(self.markers())
        return {token: id for token, id in table.controls.items() if token in joined}

    def grammar(self, table: TokenTable, schema: dict[str, object] | None) -> str | None:
        """None if the answer is free: it has no schema, no call is required, and no tool is strict."""
        box = self.toolbox
        if schema is None and not (box and (box.required or any(tool.strict for tool in box.usable.values()))):
            return None
        from woodstar.llm.grammar import Lark

        lark = Lark(self.controls(table))
        return lark.source(self._start_rule(lark, schema))

    def _start_rule(self, lark: "Lark", schema: dict[str, object] | None) -> str:
        thought, answer = self.thought, self._answers(lark, schema)
        if thought is None or thought.closed:
            return answer
        after = f"{lark.through(thought.closer)} {answer}"
        return after if thought.open else f"{answer} | {lark.space} {lark.literal(thought.opener)} {after}"

    def _calls(self, lark: "Lark") -> dict[str, str]:
        """For each opener, what must follow it."""
        if self.format is None or (box := self.toolbox) is None:
            return {}
        from woodstar.llm.tool_formats import Signature

        signatures = [
            Signature(tool.name, tool.parameters if tool.strict or box.required else None, not tool.strict)
            for tool in box.usable.values()
        ]
        return self.format.grammar(lark, signatures, parallel=box.parallel)

    def _answers(self, lark: "Lark", schema: dict[str, object] | None) -> str:
        space = "" if self.thought is None or self.thought.closed else lark.space
        if self.format is None or (box := self.toolbox) is None:
            return f"{space} {lark.json(schema or {})}"
        calls = self._calls(lark)
        at_once = [f"{lark.literal(opener)} {rest}" for opener, rest in calls.items()]
        if box.required:
            return f"{space} {lark.either(at_once)}"
        if schema is not None:
            if self.format.bare:
                raise WoodstarError("This model's tool calls are bare JSON, so it takes tools or a schema, not both.")
            return f"{space} {lark.either([lark.json(schema), *at_once])}"
        # Reasoning must not pass for the text before a call, or else a marker in it would force one there.
        starts = [] if self.thought is None or self.thought.closed else [self.thought.opener]
        if self.format.bare:
            return f"{space} {lark.either([*at_once, lark.text_without(['{', *starts])])}"
        text = lark.text_without(starts) if starts else lark.text
        after_text = (f"{lark.through(opener, text)} {rest}" for opener, rest in calls.items())
        return f"{space} {lark.either([text, *after_text])}"


class Reply:
    """A `TextStream` whose `push` and `finish` return the text alone. The rest collects in its fields.

    It holds back whatever may turn out to be a marker, and white space that may turn out to be next to one.
    """

    def __init__(self, table: TokenTable, shape: Shape, stop: Sequence[str], *, continues: bool) -> None:
        self.reasoning = ""
        self.tool_calls: list[ToolCall] = []
        self.reasoning_tokens = 0
        self.has_called = False
        self._thought, self._format, self._toolbox = shape.thought, shape.format, shape.toolbox
        self._stream = TextStream(table.vocab, stop, continuation=continues, skip_special=False)
        shown = shape.controls(table).keys() | stop
        self._hidden = {id for token, id in table.controls.items() if token not in shown}
        self._held = ""
        self._text = ""
        self._gap = ""  # the white space before a marker, which is text unless a call follows
        self._fresh = ""  # what the latest token added
        self._state = self._before_thought if shape.thought is None or not shape.thought.open else self._thought_start

    @property
    def stopped(self) -> bool:
        return self._stream.stopped or (self.has_called and self._toolbox is not None and not self._toolbox.parallel)

    def push(self, id: int) -> str:
        was_thinking = self._is_thinking
        text = "" if id in self._hidden else self._feed(self._stream.push(id))
        self.reasoning_tokens += was_thinking or self._is_thinking
        return text

    def finish(self) -> str:
        """A call that never became whole is text after all."""
        text = self._feed(self._stream.finish())
        held, self._held = self._held, ""
        if self._is_thinking:
            self.reasoning += held.rstrip()
            return text
        return text if self._state == self._after_call else text + self._gap + held

    @property
    def _is_thinking(self) -> bool:
        return self._state in (self._thought_start, self._in_thought)

    def _feed(self, text: str) -> str:
        self._held += text
        self._fresh = text
        state = None
        while state != self._state:
            state = self._state
            state()
        shown, self._text = self._text, ""
        return shown

    # Each state uses up what it can of `_held`, and may name the next state.

    def _before_thought(self) -> None:
        start = self._held.lstrip()
        opener = None if self._thought is None else self._thought.opener
        if opener is not None and start.startswith(opener):
            self._held, self._state = start[len(opener) :], self._thought_start
        elif start and not (opener is not None and opener.startswith(start)):
            self._state = self._text_start

    def _thought_start(self) -> None:
        self._held = self._held.lstrip()
        if self._held:
            self._state = self._in_thought

    def _in_thought(self) -> None:
        assert self._thought is not None
        closer, openers = (
            self._thought.closer,
            self._format.openers if self._format and self._format.ends_thought else (),
        )
        before, found = self._take_before((closer, *openers))
        self.reasoning += before
        if found:
            self._held, self._gap, self._state = self._held.removeprefix(closer), "", self._after_thought

    def _after_thought(self) -> None:
        self._held = self._held.lstrip()
        if self._held:
            self._state = self._text_start

    def _text_start(self) -> None:
        if self._format is not None and self._format.bare and self._held.lstrip().startswith("{"):
            self._held, self._state = self._held.lstrip(), self._in_call
        else:
            self._state = self._in_text

    def _in_text(self) -> None:
        if self._format is None:
            self._text, self._held = self._text + self._held, ""
            return
        before, found = self._take_before(self._format.openers)
        self._text += before
        if found:
            self._state = self._in_call

    def _in_call(self) -> None:
        assert self._format is not None
        if mention := self._format.mention.match(self._held):
            self._text += self._gap + mention[0]
            self._held, self._gap, self._state = self._held[mention.end() :], "", self._in_text
        else:
            self._take_call()

    def _take_call(self) -> None:
        assert self._format is not None
        assert self._toolbox is not None
        if not any(character in self._fresh for character in self._format.last_characters):
            return
        found = self._format.read(self._held, self._toolbox.usable)
        # JSON with no marker before it is a call only if it names a tool.
        if found is None or (self._held.startswith("{") and found[0][0][0] not in self._toolbox.usable):
            return
        calls, end = found
        for name, arguments in calls if self._toolbox.parallel else calls[:1]:
            self.tool_calls.append(ToolCall(id=f"call_{os.urandom(12).hex()}", name=name, arguments=arguments))
        self.has_called, self._gap = True, ""
        self._held, self._state = self._held[end:] if self._toolbox.parallel else "", self._after_call

    def _after_call(self) -> None:
        assert self._format is not None
        self._held = self._held.lstrip()
        for closer in self._format.closers:
            self._held = self._held.removeprefix(closer).lstrip()
        if self._held and not any(closer.startswith(self._held) for closer in self._format.closers):
            self._state = self._text_start

    def _take_before(self, markers: Sequence[str]) -> tuple[str, bool]:
        """Remove the text that is surely before any marker, and tell whether `_held` now begins with one."""
        held = self._held
        starts = [start for marker in markers if (start := held.find(marker)) >= 0]
        if starts:
            before = held[: min(starts)].rstrip()
            self._gap, self._held = held[len(before) : min(starts)], held[min(starts) :]
            return before, True
        tails = range(max(0, len(held) - max(map(len, markers))), len(held) + 1)
        unsure = next(start for start in tails if any(marker.startswith(held[start:]) for marker in markers))
        before = held[:unsure].rstrip()
        self._held = held[len(before) :]
        return before, False
