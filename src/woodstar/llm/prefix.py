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
        request.shared = max((shared for shared, _ in matches), default=0)
        usable = [(state.sequence.resumable(shared), state) for shared, state in matches]
        for length, state in sorted(usable, key=lambda match: -match[0]):
            if not length:
                return
            loan = state.sequence.fork()
            loan.expect(len(request.tokens))
            if loan.rewind(length):
                request.sequence = loan
                request.keep_snapshots()
                if not request.has_read_prompt:
                    request.cached = length
                if length > state.length // 2:
                    self._kept = sorted(self._kept, key=lambda kept: kept is state)
                return


def waits_for_reader(request: Request, reading: Iterable[Request]) -> bool:
    """Whether another prompt is about to compute a page or more that this one could then borrow.

    That prompt is asked for a snapshot where the two part.
    """
    for reader in reading if isinstance(request, Generation) else ():
        for tokens, length, _ in _states([reader]):
            end = length + PAGE
            if isinstance(reader, Generation) and end <= request.settled and tokens[:end] == request.tokens[:end]:
                if reader.shared <= length:  # or else others are waiting for an earlier one
                    reader.shared = shared_length(tokens, request.tokens, min(len(tokens), request.settled))
                    reader.keep_snapshots()
                return True
    return False


def _states(requests: Iterable[Request]) -> list[_State]:
    return [
        _State(request.tokens, min(request.sequence.length, request.settled), request.sequence)
        for request in requests
        if isinstance(request, Generation) and request.sequence is not None and request.error is None
    ]
