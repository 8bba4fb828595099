"""Chat templates: from a model's files to a record, and from messages to token ids."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.llm.chat_messages import plain_messages
from woodstar.llm.dialect import (
    GEMMA_THOUGHT,
    HARMONY,
    HARMONY_FINAL,
    Thought,
    find_thought,
    find_tool_format,
    is_harmony,
)
from woodstar.llm.plain_values import map_strings, plain
from woodstar.vocab import Vocab, control_tokens, encode_prompt

if TYPE_CHECKING:
    from woodstar.llm.tool_formats import ToolFormat

Messages = Sequence[Mapping[str, Any]]

# Cuneiform signs: they have no case, are no spaces, and `repr` leaves them as they are.
_MARKS = [chr(point) for point in range(0x12000, 0x12300)]


def read_template(path: Path) -> dict[str, Any]:
    """The templates of a GGUF file or a folder, by name, and the special tokens that they use, as JSON values."""
    from woodstar.llm.chat_files import read_file, read_folder

    templates, tokens = read_folder(path) if path.is_dir() else read_file(path)
    # transformers leaves the start token to the template. llama.cpp adds it, so GGUF files' templates may omit it.
    return {"templates": templates, "tokens": tokens, "add_start": not path.is_dir()}


def read_template_file(path: Path) -> str:
    from woodstar.llm.chat_files import read_text
    from woodstar.runtime.chat_sandbox import require_valid

    if path.suffix.lower() == ".json":  # a config with a template inside is valid Jinja too
        raise WoodstarError(f"{path} is JSON. Save its chat_template, as plain Jinja, in a file of its own.")
    source = read_text(path)
    require_valid(source, str(path))
    return source


class ChatTemplate:
    """`record` comes from `read_template`, and `name` is the model's, for messages. Threads may share it.

    A bundle's record may also have defaults for the template's `variables`. With a `date_percent`, dates are
    left as formats, with that in the place of each percent sign.
    """

    def __init__(self, record: Mapping[str, Any], vocab: Vocab, name: str, *, date_percent: str | None = None) -> None:
        self._defaults = dict(record.get("variables", {}))
        self._date_percent = date_percent
        self._templates: dict[str, str] = record["templates"]
        self._tokens: dict[str, str] = record["tokens"]
        self._add_start: bool = record["add_start"]
        self._vocab = vocab
        self._name = name

    def render(
        self,
        messages: Messages,
        *,
        tools: Messages | None = None,
        add_generation_prompt: bool = True,
        variables: Mapping[str, Any] | None = None,
    ) -> str:
        """The prompt as text. `variables` are further inputs of the template, such as enable_thinking."""
        return "".join(self._parts(messages, tools, add_generation_prompt, variables))

    def encode(
        self,
        messages: Messages,
        *,
        tools: Messages | None = None,
        add_generation_prompt: bool = True,
        variables: Mapping[str, Any] | None = None,
    ) -> NDArray[np.int32]:
        """The prompt's ids. Only the template's own control tokens become control tokens."""
        parts = self._parts(messages, tools, add_generation_prompt, variables)
        return encode_prompt(self._vocab, parts, add_start=self._add_start)

    def prompt(
        self, messages: Messages, *, tools: Messages | None, variables: object, continues: bool
    ) -> tuple[NDArray[np.int32], Thought | None]:
        """The ids for an answer, and how that marks its reasoning. One that `continues` ends with the last message."""
        parts = self._parts(messages, tools, True, variables, continues=continues)
        thought = None if continues else find_thought(self._source(has_tools=bool(tools)), parts[-1])
        return encode_prompt(self._vocab, parts, add_start=self._add_start), thought

    @property
    def is_harmony(self) -> bool:
        return any(map(is_harmony, self._templates.values()))

    def require_tool_format(self) -> "ToolFormat":
        format = find_tool_format(self._source(has_tools=True))
        if format is None:
            raise WoodstarError(
                f"The chat template of {self._name} has no tool calls in a form that Woodstar knows. "
                "Leave out the tools, or give the model a template that has them."
            )
        return format

    def _parts(
        self,
        messages: object,
        tools: object,
        add_generation_prompt: bool,
        variables: object,
        *,
        continues: bool = False,
    ) -> list[str]:
        """The prompt, cut before each control token that came from the caller.

        A mark goes before each of those, and through the template with it. The token itself stays in place, so a
        template that looks for one, as some do for </think>, still finds it.
        """
        from woodstar.runtime.chat_sandbox import render

        source = self._source(has_tools=bool(tools))
        inputs = _inputs(messages, tools, variables, source)
        used = json.dumps([inputs, source, self._tokens], ensure_ascii=False)
        mark = next((mark for mark in _MARKS if mark not in used), None)
        if mark is None:
            raise WoodstarError("The messages hold every cuneiform sign, and Woodstar needs one for its own use.")
        if GEMMA_THOUGHT[0] in source:
            _drop_gemmas_thoughts(inputs["messages"])
        marked = map_strings(inputs, lambda text: self._control_starts.sub(mark, text))
        start = _take_start(marked["messages"]) if continues else ""
        if tools or is_harmony(source) or any("tool_calls" in message for message in marked["messages"]):
            from woodstar.llm.tool_history import fit_history

            fit_history(marked["messages"], marked["tools"], source)
        context = self._tokens | self._defaults | marked | {"add_generation_prompt": bool(add_generation_prompt)}
        text = render(source, _with_own_switches(context, source), mark, self._name, date_percent=self._date_percent)
        if add_generation_prompt:
            text += _rest_of_prompt(text, source, continues=continues, thinks=context.get("enable_thinking"))
        return (text + start).split(mark)

    @cached_property
    def _control_starts(self) -> re.Pattern[str]:
        tokens = control_tokens(self._vocab)
        return re.compile(f"(?={_any_of(sorted(tokens))})" if tokens else "(?!)")

    def _source(self, *, has_tools: bool) -> str:
        source = (has_tools and self._templates.get("tool_use")) or self._templates.get("default")
        if not source:
            raise WoodstarError(
                f"{self._name} has no chat template, so it is probably a base model. "
                "Give it a plain prompt, with `generate` or --raw; use its instruction-tuned version; "
                "or name a template's file with the chat template option."
            )
        return source


def _any_of(texts: list[str], depth: int = 8) -> str:
    """A pattern for the start of any of some sorted texts, as a tree. A flat one would try thousands at each `<`."""
    first, last = texts[0], texts[-1]
    start = next((first[:at] for at, character in enumerate(first) if character != last[at]), first)
    rests = [text[len(start) :] for text in texts]
    if not rests[0]:
        return re.escape(start)
    groups = (list(group) for _, group in groupby(rests, itemgetter(0)))
    branches = (_any_of(group, depth - 1) for group in groups) if depth else map(re.escape, rests)
    return f"{re.escape(start)}(?:{'|'.join(branches)})"


def _drop_gemmas_thoughts(messages: list[dict[str, Any]]) -> None:
    """Its template would, but would leave behind the marks of those tokens, to spoil the next token of its own."""
    opener, closer = GEMMA_THOUGHT[0].removesuffix("thought"), GEMMA_THOUGHT[1]
    for message in messages:
        if message["role"] == "assistant":
            text = message["content"] = "".join(part.partition(opener)[0] for part in message["content"].split(closer))
            if opener in text or closer in text:
                raise WoodstarError(f"An assistant's message has {opener} or {closer} within one another.")


def _with_own_switches(context: dict[str, Any], source: str) -> dict[str, Any]:
    """enable_thinking works for the templates that have another name for it."""
    thinks = context.get("enable_thinking")
    if thinks is not None and re.search(r"(?<![\w.])thinking is defined", source):
        return {"thinking": thinks} | context
    if thinks is False and is_harmony(source) and context.get("reasoning_effort", "none") == "none":
        return context | {"reasoning_effort": "low"}
    return context


def _rest_of_prompt(text: str, source: str, *, continues: bool, thinks: object) -> str:
    """What must follow the template's own text for the answer to start in the right place."""
    if is_harmony(source):
        return HARMONY_FINAL if continues else HARMONY.opener + HARMONY.closer if thinks is False else ""
    thought = find_thought(source, text) if continues else None
    return f"\n{thought.closer}\n\n" if thought and thought.open else ""


def _take_start(messages: list[dict[str, Any]]) -> str:
    """Remove the last message, whose content is to be the start of the answer."""
    last = messages.pop()
    if last["role"] != "assistant" or "tool_calls" in last or not messages:
        raise WoodstarError("Only an assistant's message can be continued: one without tool calls, after another.")
    return str(last["content"])


def _inputs(messages: object, tools: object, variables: object, source: str) -> dict[str, Any]:
    """All that the template gets from the caller, checked, as plain JSON values."""
    if not (tools is None or (isinstance(tools, list | tuple) and all(isinstance(tool, Mapping) for tool in tools))):
        raise WoodstarError("tools must be a list of dicts, each the JSON schema of one tool.")
    if not (variables is None or isinstance(variables, Mapping)):
        raise WoodstarError(f"A template's variables must be a dict, not {type(variables).__name__}.")
    checked = plain_messages(messages, knows_developer="developer" in source)
    return {"documents": None, **plain(variables or {}), "messages": checked, "tools": plain(tools or None)}
