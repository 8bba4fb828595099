"""The states of earlier requests, from which a prompt that begins alike can start."""

from collections.abc import Iterable
from typing import NamedTuple

from woodstar.llm.requests import PAGE, Generation, Request
from woodstar.runtime import _native


class _State(NamedTuple):
    """The sequence is right for the first `length` of the tokens."""

    tokens: list[int]
    length: int
    sequence: _native.Sequence


def shared_length(first: list[int], second: list[int], most: int) -> int:
    """How many tokens both begin with. `most` is no more than either's length."""
    count = 0
    while count + PAGE <= most and first[count : count + PAGE] == second[count : count + PAGE]:
        count += PAGE
    while count < most and first[count] == second[count]:
        count += 1
    return count


class Prefixes:
    """For the thread that holds the turn. Kept states share the pages that they have in common."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._kept: list[_State] = []  # the most recently used last

    def keep(self, request: Generation) -> None:
        for state in _states([request]):
            self.add(*state)

    def add(self, tokens: list[int], length: int, sequence: _native.Sequence) -> None:
        others = [
            state
            for state in self._kept
            if state.length > length or shared_length(state.tokens, tokens, state.length) < state.length
        ]
        self._kept = [*others, _State(tokens, length, sequence.fork())][-self._capacity :]

    def forget(self) -> None:
        self._kept = []

    def forget_oldest(self) -> bool:
        """False if there is none."""
        had_any = bool(self._kept)
        del self._kept[:1]
        return had_any

    def lend(self, request: Generation, running: list[Request]) -> None:
        """Give the request a sequence with the longest prefix that a kept or running one has, if there is any."""
        matches = [
            (shared_length(state.tokens, request.tokens, min(state.length, request.settled)), state)
            for state in (*self._kept, *_states(running))
        ]
        if self._capacity == len(running) == 1:
            self.forget()  # this request will take its place, so what it can't use need not stay in memory beside it
        if not request.has_read_prompt:
            request.cached = 0
        for shared, state in sorted(matches, key=lambda match: -match[0]):
            if shared and (loan := state.sequence.fork()).rewind(shared):
                request.sequence = loan
                if not request.has_read_prompt:
                    request.cached = shared
                if shared > state.length // 2:
                    self._kept = sorted(self._kept, key=lambda kept: kept is state)
                return


def will_be_read(request: Request, reading: Iterable[Request]) -> bool:
    """Whether another prompt is about to compute a page or more that this one could then borrow."""
    return isinstance(request, Generation) and any(
        length + PAGE <= request.settled and tokens[: length + PAGE] == request.tokens[: length + PAGE]
        for tokens, length, _ in _states(reading)
    )


def _states(requests: Iterable[Request]) -> list[_State]:
    return [
        _State(request.tokens, min(request.sequence.length, request.settled), request.sequence)
        for request in requests
        if isinstance(request, Generation) and request.sequence is not None and request.error is None
    ]
