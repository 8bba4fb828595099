"""How requests share one model: its KV memory, and the time of each step."""

from bisect import bisect_right
from math import inf

from woodstar.llm.prefix import Prefixes
from woodstar.llm.requests import PAGE, Request
from woodstar.llm.speculation import MAX_DRAFT
from woodstar.runtime import _native

KEPT_PREFIXES = 32
_MOST_PAGES = 2**24 // PAGE  # of a sequence
STEP_SECONDS = 0.06  # the aim for a step that reads a prompt while others are decoding
# A model too large for that gets a few times its decoding step instead, or else its prompts would crawl.
_DECODING_STEPS = 4
_FIRST_CHUNK, _LEAST_CHUNK, _CHUNK_MULTIPLE = 32, 16, 8


class KvBudget:
    """Requests get pages in order of arrival. One that loses its pages computes them again, with the same result."""

    def __init__(self, store: _native.KvStore, prefixes: Prefixes, limit: int, batch_tokens: int) -> None:
        self._store, self._prefixes, self._limit = store, prefixes, limit
        self._batch_tokens = min(batch_tokens, _MOST_PAGES * PAGE)

    @property
    def longest_sequence(self) -> int:
        return PAGE * bisect_right(range(1, _MOST_PAGES + 1), self._limit, key=lambda pages: self._most(pages * PAGE))

    def has_room(self, sequence: _native.Sequence, length: int) -> bool:
        return self._store.bytes_in_use + sequence.most_growth(length, self._batch_tokens) <= self._limit

    def admit(self, request: Request, admitted: list[Request], everyone: list[Request]) -> bool:
        """Make room for the rest of its prompt, or its next token: from kept prefixes, then from later requests."""
        store = self._store
        # The others must be able to grow, or else a new request would be started only to be put back.
        spare = 0 if request.computed else len(admitted) * (store.page_bytes + store.chunk_bytes)
        while store.bytes_in_use + sum(map(self._wanted, (*admitted, request))) + spare > self._limit:
            if self._prefixes.forget_oldest():
                continue
            place = everyone.index(request)
            candidates = [*everyone[place + 1 :], *(other for other in everyone if other.paused)]
            holders = [other for other in candidates if other.sequence is not None]
            if not holders:
                return not admitted
            holders[-1].free()
        return True

    def _most(self, length: int) -> int:
        return self._store.most_bytes(length, self._batch_tokens)

    def _wanted(self, request: Request) -> int:
        assert request.sequence is not None
        return request.sequence.most_growth(len(request.tokens) + MAX_DRAFT, self._batch_tokens)


class Pace:
    """Sizes a prompt's chunks by the clock, since a token's cost depends on the model, the CPU and its depth."""

    def __init__(self) -> None:
        self.chunk = _FIRST_CHUNK
        self._decoding_seconds = inf
        self._steps = 0

    def order(self, reading: list[Request]) -> list[Request]:
        """Every other step goes to the prompts nearest their ends, so that a long one holds up no short one."""
        self._steps += 1
        return sorted(reading, key=_unread) if self._steps % 2 else reading

    def record(self, prompt_tokens: int, seconds: float) -> None:
        if not prompt_tokens:
            self._decoding_seconds = min(seconds, 1.1 * self._decoding_seconds)
            self.chunk = _FIRST_CHUNK  # the next prompt may start deep in a cached prefix
            return
        aim = max(STEP_SECONDS, _DECODING_STEPS * self._decoding_seconds if self._decoding_seconds < inf else 0)
        fitting = min(int(prompt_tokens * aim / seconds), 2 * prompt_tokens)
        self.chunk = max(_LEAST_CHUNK, fitting - fitting % _CHUNK_MULTIPLE)


def _unread(request: Request) -> int:
    return len(request.tokens) - (0 if request.sequence is None else request.sequence.length)
