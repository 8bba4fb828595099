"""Reduces a Jinja chat template to the texts between messages, which native/api/prompts.c puts together.

The texts are found by rendering marks, and then checked against the template on conversations that hold what
templates are known to look for.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.formats.bundle import counted, words
from woodstar.llm.chat import ChatTemplate
from woodstar.llm.dialect import HARMONY_FINAL, find_thought, is_harmony
from woodstar.vocab import Vocab

ROLES = ("system", "user", "assistant")
_START, _END = "start", "end"
# In the order that C reads them.
_JOINTS = (
    (_START, "system"),
    (_START, "user"),
    ("system", "user"),
    ("user", "assistant"),
    ("assistant", "user"),
    ("user", _END),
)
_DATE_FIELDS = "aAbBdHIjmMpSyY%"
_MARK, _PERCENT = "\ue000", "\ue001"  # private characters: for a message, and for a date's percent sign

# What follows a thought loses the newlines at its start, or nothing, or the spaces at both its ends.
_GAPS: tuple[Callable[[str], str], ...] = (lambda text: text.lstrip("\n"), str.__str__, str.strip)

Turns = Sequence[tuple[str, str]]
Render = Callable[[Turns], str]


class NoChat(Exception):
    """The message says why."""


@dataclass(frozen=True)
class _Format:
    """An assistant's message loses all up to its last `thought_end`, if there is one, and then a `gap`."""

    joints: Mapping[tuple[str, str], str]
    trimmed: frozenset[str] = frozenset()
    thought_end: str = ""
    gap: int = 0  # in _GAPS
    trims_first: bool = False  # before the thought goes, and not after

    def render(self, turns: Turns) -> str:
        text, previous = "", _START
        for role, content in turns:
            trims = role in self.trimmed
            content = content.strip() if trims and self.trims_first else content
            if role == "assistant" and self.thought_end and self.thought_end in content:
                content = _GAPS[self.gap](content.rpartition(self.thought_end)[2])
            text += self.joints[previous, role] + (content.strip() if trims and not self.trims_first else content)
            previous = role
        return text + self.joints[previous, _END]


def reduce_template(record: Mapping[str, Any], vocab: Vocab, name: str) -> bytes:
    """The bundle's section `chat`."""
    source = record["templates"].get("default")
    if not source:
        raise NoChat("The model has no chat template.")
    template = ChatTemplate(record, vocab, name, date_percent=_PERCENT)

    def render(turns: Turns) -> str:
        text = template.render([{"role": role, "content": content} for role, content in turns])
        _require_common_date(text)
        # C takes no answer apart, so gpt-oss goes straight to its final message.
        return text + HARMONY_FINAL if is_harmony(source) else text

    thought = None if is_harmony(source) else find_thought(source, "")
    for opening in ["system"], []:
        try:
            found = _fit(render, opening, (thought.opener, thought.closer) if thought else ("<think>", "</think>"))
        except WoodstarError as error:  # many templates refuse a system message
            reason = str(error)
        else:
            if found:
                flags = [record["add_start"], bool(opening), *(role in found.trimmed for role in ROLES)]
                flags += [found.trims_first, found.gap == 1, found.gap == 2]
                joints = (found.joints.get(pair, "").replace("%", "%%").replace(_PERCENT, "%") for pair in _JOINTS)
                texts = b"".join(counted(text.encode()) for text in (*joints, found.thought_end))
                return words([sum(bool(flag) << bit for bit, flag in enumerate(flags))]) + texts
            reason = "Its template does more than put fixed texts between the messages."
    raise NoChat(reason)


def _require_common_date(text: str) -> None:
    for field in re.findall("%(.?)", text.replace("%", "?").replace(_PERCENT, "%"), re.DOTALL):
        if not field or field not in _DATE_FIELDS:
            raise WoodstarError(f"Its template asks for the date with {'%' + field!r}, which not all C libraries know.")


def _fit(render: Render, opening: list[str], tags: tuple[str, str]) -> _Format | None:
    joints: dict[tuple[str, str], str] = {}
    for roles in ["user", "assistant", "user"], [*opening, "user"]:
        texts = render([(role, _MARK) for role in roles]).split(_MARK)
        if len(texts) != len(roles) + 1:
            return None
        joints |= zip(zip([_START, *roles], [*roles, _END], strict=True), texts, strict=True)
    trials = [(turns, render(turns)) for turns in _trials(opening, *tags)]
    ways = product([False, True], range(len(_GAPS)), product([False, True], repeat=len(ROLES)), ["", tags[1]])
    for trims_first, gap, trims, thought_end in ways:
        trimmed = frozenset(role for role, trim in zip(ROLES, trims, strict=True) if trim)
        candidate = _Format(joints, trimmed, thought_end, gap, trims_first)
        if all(candidate.render(turns) == text for turns, text in trials):
            return candidate
    return None


def _trials(opening: list[str], opener: str, closer: str) -> Iterator[Turns]:
    contents = (
        "Plain words {}.",
        " \n\u3000Spaces around {}\t\n",
        'Lines\r\nand\n\nmore {}: "quoted", <b>&amp;</b>, \\ 100% Größe 猫',
        f"{opener}\nA thought {{}}.\n{closer}\n\n An answer.\n",
        "",
    )
    for content, system, turns in product(contents, {(), tuple(opening)}, range(4)):
        roles = [*system, *["user", "assistant"] * turns, "user"]
        yield [(role, content.format(number)) for number, role in enumerate(roles)]
