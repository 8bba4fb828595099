"""The states of earlier requests, from which a prompt that begins alike can start."""

from collections.abc import Iterable
from typing import NamedTuple

from woodstar.llm.requests import PAGE, Generation, Request
from woodstar.runtime import _native


class _State(NamedTuple):
    """The sequence is right for the first `length` of the tokens. Another prompt began with `parted` of them."""

    tokens: list[int]
    length: int
    sequence: _native.Sequence
    parted: int

    def begins_with(self, other: "_State", length: int) -> bool:
        return (
            length <= self.length
            and self.sequence.reach == other.sequence.reach  # LongRoPE's short and long sequences share nothing
            and shared_length(self.tokens, other.tokens, length) == length
        )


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

    def add(self, tokens: list[int], length: int, sequence: _native.Sequence, parted: int = 0) -> None:
        """It takes the place of the states that it continues, unless one is the last with a snapshot of a parting."""
        new = _State(tokens, length, sequence.fork(), parted)
        kept = [*self._kept, new]
        for old in self._kept:
            if new.begins_with(old, old.length):
                others, snapshot = [state for state in kept if state is not old], old.sequence.resumable(old.parted)
                if any(_can_lend(state, old, snapshot) for state in others):
                    kept = others
        self._kept = kept[-self._capacity :]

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
        request.parted = request.shared * any(request.shared == shared < state.length for shared, state in matches)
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
        for tokens, length, *_ in _states([reader]):
            end = length + PAGE
            if isinstance(reader, Generation) and end <= request.settled and tokens[:end] == request.tokens[:end]:
                if reader.shared <= length:  # or else others are waiting for an earlier one
                    reader.shared = shared_length(tokens, request.tokens, min(len(tokens), request.settled))
                    reader.parted = reader.shared
                    reader.keep_snapshots()
                return True
    return False


def _can_lend(lender: _State, other: _State, length: int) -> bool:
    """Whether the first `length` of the other's tokens could come from it."""
    return lender.begins_with(other, length) and lender.sequence.resumable(length) == length


def _states(requests: Iterable[Request]) -> list[_State]:
    return [
        _State(request.tokens, min(request.sequence.length, request.settled), request.sequence, request.parted)
        for request in requests
        if isinstance(request, Generation) and request.sequence is not None and request.error is None
    ]
