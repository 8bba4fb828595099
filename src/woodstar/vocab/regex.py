"""Parses the regular expressions of split rules: the part of Oniguruma's syntax that a finite automaton can run."""

import re
from dataclasses import dataclass
from typing import NoReturn

from woodstar.errors import WoodstarError
from woodstar.vocab import unicode

MAX_PATTERN_LENGTH = 2000
MAX_DEPTH = 20
MAX_SETS = 128  # a set takes up to 150 kB
END = 1 << unicode.POINTS
"""In a lookahead's set, the end of the text."""


@dataclass(frozen=True)
class Characters:
    """One character of a set."""

    set: int


@dataclass(frozen=True)
class Lookahead:
    """No character, where the next one is in a set."""

    set: int


@dataclass(frozen=True)
class Chain:
    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Choice:
    """The first option that leads to a match."""

    options: tuple["Node", ...]


@dataclass(frozen=True)
class Repeat:
    body: "Node"
    least: int
    most: int | None
    greedy: bool = True


Node = Characters | Lookahead | Chain | Choice | Repeat

_CONTROLS = {"r": "\r", "n": "\n", "t": "\t", "f": "\f", "v": "\v"}
_COUNTS: dict[str, tuple[int, int | None]] = {"?": (0, 1), "*": (0, None), "+": (1, None)}


def parse(pattern: str) -> Node:
    parser = _Parser(pattern)
    if len(pattern) > MAX_PATTERN_LENGTH:
        parser.refuse(f"more than {MAX_PATTERN_LENGTH:,} characters")
    node = parser.choice(ignore_case=False, depth=0)
    if parser.at < len(pattern):
        parser.refuse("an unmatched ')'")
    if _may_be_empty(node):
        parser.refuse("a match of no characters")
    return node


def literal(text: str) -> Node:
    return parse("".join(f"\\x{{{ord(character):x}}}" for character in text[:MAX_PATTERN_LENGTH]))


def _may_be_empty(node: Node) -> bool:
    match node:
        case Chain(parts):
            return all(map(_may_be_empty, parts))
        case Choice(options):
            return any(map(_may_be_empty, options))
        case Repeat(body, least):
            return least == 0 or _may_be_empty(body)
    return isinstance(node, Lookahead)


def _not_before(characters: int) -> Lookahead:
    return Lookahead(characters ^ (unicode.EVERYTHING | END))


class _Parser:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.at = 0
        self.sets: dict[Node, Node] = {}

    def refuse(self, construct: str) -> NoReturn:
        raise WoodstarError(f"the split pattern {self.pattern!r:.200} has {construct}, which Woodstar does not support")

    def take(self, syntax: str) -> re.Match[str] | None:
        match = re.compile(syntax, re.DOTALL | re.ASCII).match(self.pattern, self.at)
        if match:
            self.at = match.end()
        return match

    def expect(self, syntax: str) -> re.Match[str]:
        rest = self.pattern[self.at : self.at + 4]
        return self.take(syntax) or self.refuse(f"the construct at {rest!r}" if rest else "no proper end")

    def shared(self, node: Node) -> Node:
        if not isinstance(node, Characters | Lookahead):
            return node
        if len(self.sets) == MAX_SETS and node not in self.sets:
            self.refuse(f"more than {MAX_SETS} different characters and classes")
        return self.sets.setdefault(node, node)

    def choice(self, ignore_case: bool, depth: int) -> Node:
        if depth > MAX_DEPTH:
            self.refuse(f"groups more than {MAX_DEPTH} deep")
        options = [self.chain(ignore_case, depth)]
        while self.take(r"\|"):
            options.append(self.chain(ignore_case, depth))
        return options[0] if len(options) == 1 else Choice(tuple(options))

    def chain(self, ignore_case: bool, depth: int) -> Node:
        parts = []
        while not self.take(r"(?=[|)]|\Z)"):
            if ignore_case and self.take(r"(?i)s[st]|f[fil]"):
                self.refuse("letters that would also match a ligature, case being ignored")
            parts.append(self.repeated(self.shared(self.atom(ignore_case, depth))))
        return parts[0] if len(parts) == 1 else Chain(tuple(parts))

    def atom(self, ignore_case: bool, depth: int) -> Node:
        if group := self.take(r"\((\?:|\?i:|\?=|\?!|(?!\?))"):
            body = self.choice(ignore_case or group[1] == "?i:", depth + 1)
            self.expect(r"\)")
            if group[1] not in ("?=", "?!"):
                return body
            if not isinstance(body, Characters):
                self.refuse("a lookahead of more than one character")
            return Lookahead(body.set) if group[1] == "?=" else _not_before(body.set)
        if self.take(r"\$"):
            return Lookahead(END | 1 << ord("\n"))
        if self.take(r"\\z"):
            return Lookahead(END)
        if self.take(r"\."):
            return Characters(unicode.EVERYTHING ^ 1 << ord("\n"))
        if self.take(r"\["):
            return Characters(self.brackets(ignore_case))
        return Characters(self.shorthand(ignore_case) or self.cased(self.point(r"[^\\^?*+({]"), ignore_case))

    def repeated(self, body: Node) -> Node:
        if found := self.take(r"([?*+])([?+]?)"):
            (least, most), manner = _COUNTS[found[1]], found[2]
        elif found := self.take(r"\{(\d{1,3})\}"):
            least, most, manner = int(found[1]), int(found[1]), ""
        elif found := self.take(r"\{(\d{1,3}),(\d{0,3})\}(\??)"):
            least, most, manner = int(found[1]), int(found[2]) if found[2] else None, found[3]
        else:
            return body
        if _may_be_empty(body) or (most is not None and most < max(least, 1)):
            self.refuse(f"a repetition, {found[0]}, that is empty or backwards")
        if manner != "+":
            return Repeat(body, least, most, greedy=not manner)
        # A possessive repetition gives nothing back, so it ends only where it cannot go on.
        if not isinstance(body, Characters):
            self.refuse("a possessive repetition of more than one character")
        stop = self.shared(_not_before(body.set))
        return Choice((body, stop)) if most == 1 else Chain((Repeat(body, least, most), stop))

    def brackets(self, ignore_case: bool) -> int:
        negated = self.take(r"\^")
        if negated and ignore_case:
            self.refuse("a negated class whose case is ignored")
        member = r"(?!&&)[^\\\[\]]"
        characters = 0
        while not (characters and self.take(r"\]")):
            if found := self.shorthand(ignore_case):
                characters |= found
                self.expect(r"(?!-[^\]])")
                continue
            first = self.point(member)
            last = self.point(member) if self.take(r"-(?!\])") else first
            if last < first:
                self.refuse("a range that runs backwards")
            characters |= unicode.span(first, last)
            for point in range(first, last + 1) if ignore_case else ():
                characters |= self.cased(point, ignore_case)
        return characters ^ unicode.EVERYTHING if negated else characters

    def shorthand(self, ignore_case: bool) -> int | None:
        found = self.take(r"\\([sSdD])|\\([pP])\{(\w+)\}")
        if not found:
            return None
        letter = found[1] or found[2]
        characters = unicode.named_set("\\" + letter.lower()) if found[1] else unicode.property_set(found[3])
        if characters is None or ignore_case:
            self.refuse(f"the class {found[0]}" + " with case ignored" * ignore_case)
        return characters ^ unicode.EVERYTHING if letter.isupper() else characters

    def point(self, plain: str) -> int:
        """One character, escaped or matching `plain`."""
        if found := self.take(r"\\x\{([0-9a-fA-F]{1,6})\}|\\u([0-9a-fA-F]{4})|\\x([0-7][0-9a-fA-F])"):
            point = int(found[1] or found[2] or found[3], 16)
            return point if point < unicode.POINTS else self.refuse(f"the code point {found[0]}")
        if found := self.take(r"\\([rntfv]|[^a-zA-Z0-9])"):
            return ord(_CONTROLS.get(found[1], found[1]))
        return ord(self.expect(plain)[0])

    def cased(self, point: int, ignore_case: bool) -> int:
        if ignore_case and point >= 0x80:
            self.refuse("a character beyond ASCII whose case is ignored")
        return unicode.in_any_case(chr(point)) if ignore_case else 1 << point
