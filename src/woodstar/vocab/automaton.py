"""Compiles split patterns to the tables that native/vocab/split.c runs.

A state of the automaton is the list of the places that a backtracking matcher could be at, in the order in which it
would try them. A match discards the places after it, which gives Oniguruma's result without any backtracking.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.vocab import unicode
from woodstar.vocab.container import limit
from woodstar.vocab.regex import END, Chain, Characters, Choice, Lookahead, Node, Repeat

MAX_CLASSES = 256
MAX_PLACES = 4000
MAX_STEPS = 1_000_000
_MATCH = 0
_MATCHED, _OVER, _STUCK = 1, 2, 4
_MOVE = np.dtype([("row", "<u2"), ("cuts", "u1"), ("flags", "u1")])


class Alphabet:
    """Sorts all characters into the fewest classes that some patterns can tell apart."""

    def __init__(self, patterns: Iterable[Node]) -> None:
        sets = dict.fromkeys(characters for pattern in patterns for characters in _sets(pattern))
        limit(len(sets), MAX_CLASSES, "different characters and classes in its split patterns")
        self.classes = [unicode.EVERYTHING]
        for characters in sets:
            inside = [whole & characters for whole in self.classes]
            outside = [whole ^ part for whole, part in zip(self.classes, inside, strict=True)]
            self.classes = [part for part in inside + outside if part]
            if len(self.classes) > MAX_CLASSES:
                raise WoodstarError(f"its split patterns tell apart more than {MAX_CLASSES} kinds of character")
        self.columns = {
            characters: frozenset(column for column, part in enumerate([*self.classes, END]) if part & characters)
            for characters in sets
        }

    def class_of_points(self) -> NDArray[np.uint16]:
        found = np.zeros(unicode.POINTS, np.uint16)
        for index, characters in enumerate(self.classes):
            found[unicode.members(characters)] = index
        return found


def _sets(node: Node) -> Iterator[int]:
    match node:
        case Characters(characters) | Lookahead(characters):
            yield characters
        case Chain(children) | Choice(children):
            for child in children:
                yield from _sets(child)
        case Repeat(body):
            yield from _sets(body)


@dataclass
class _Place:
    """Goes on to `targets`, best first, if the next character is in `columns` (None is any), and perhaps takes it."""

    targets: list[int]
    columns: frozenset[int] | None = None
    takes: bool = False


class _Graph:
    def __init__(self, pattern: Node, alphabet: Alphabet) -> None:
        self.columns = alphabet.columns
        self.places = [_Place([])]
        self.steps = 0
        self.start = self.add(pattern, _MATCH)

    def new(self, place: _Place) -> int:
        if len(self.places) == MAX_PLACES:
            raise _too_complex()
        self.places.append(place)
        return len(self.places) - 1

    def add(self, node: Node, then: int) -> int:
        """The place from which `node` is matched, and then `then`."""
        match node:
            case Characters(characters) | Lookahead(characters):
                return self.new(_Place([then], self.columns[characters], isinstance(node, Characters)))
            case Choice(options):
                return self.new(_Place([self.add(option, then) for option in options]))
            case Chain(parts):
                for part in reversed(parts):
                    then = self.add(part, then)
                return then
            case Repeat(body, least, most, greedy):
                order = 1 if greedy else -1
                start = then
                if most is None:
                    start = self.new(_Place([]))
                    self.places[start].targets = [self.add(body, start), then][::order]
                for _ in range((most or 0) - least):
                    start = self.new(_Place([self.add(body, start), then][::order]))
                for _ in range(least):
                    start = self.add(body, start)
                return start

    def move(self, state: tuple[int, ...], column: int) -> tuple[tuple[int, ...], bool]:
        """The state after a character of this class, and whether a match ends before it."""
        waiting = list(reversed(state))
        visited = set()
        reached: dict[int, None] = {}
        while waiting and (index := waiting.pop()) != _MATCH:
            self.steps += 1
            place = self.places[index]
            if index not in visited and (place.columns is None or column in place.columns):
                visited.add(index)
                if place.takes:
                    reached.setdefault(place.targets[0])
                else:
                    waiting += reversed(place.targets)
        if self.steps > MAX_STEPS:
            raise _too_complex()
        return tuple(reached), bool(state) and index == _MATCH


def _too_complex() -> WoodstarError:
    return WoodstarError("a split pattern is too complex to compile")


def compile_pattern(pattern: Node, alphabet: Alphabet) -> NDArray[np.void]:
    """[states, classes + 1] moves. The first state starts a search, and the second does so in a gap."""
    graph = _Graph(pattern, alphabet)
    width = len(alphabet.classes) + 1
    states: list[tuple[int, ...]] = [(graph.start,), (graph.start,)]
    rows: dict[tuple[int, ...], int] = {(): width}  # a search that fails at once is in a gap
    moves: list[tuple[int, bool, int]] = []
    for number, state in enumerate(states):  # which grows meanwhile
        for column in range(width):
            following, matched = graph.move(state, column)
            if following not in rows:
                rows[following] = len(states) * width
                states.append(following)
            if following or number < 2:
                moves.append(
                    (rows[following], number == 1 and bool(following), _MATCHED * matched | _OVER * (not following))
                )
            elif matched:
                moves.append((moves[column][0], True, _MATCHED | _OVER))
            else:
                moves.append((0, False, _OVER | _STUCK))
        if len(states) > MAX_PLACES or len(states) * width > 2**16:
            raise _too_complex()
    return np.array(moves, _MOVE).reshape(len(states), width)


def ignored_bytes(moves: NDArray[np.void], classes: NDArray[np.uint16]) -> NDArray[np.bool_]:
    """For each ASCII character, whether no match starts with it."""
    ignored: NDArray[np.bool_] = moves["flags"][0, classes[:128]] & _OVER != 0
    return ignored
