"""How requests share one model: its KV memory, and the time of each step."""

from bisect import bisect_right
from math import inf

from woodstar.llm.prefix import Prefixes
from woodstar.llm.requests import PAGE, Request
from woodstar.llm.speculation import MAX_DRAFT
from woodstar.runtime import _native

KEPT_PREFIXES = 32
_MOST_PAGES = 2**24 // PAGE  # of a sequence
_DECODING_CHUNKS = 2  # of recurrent state: a token with its draft may copy a shared page, and start the next
STEP_SECONDS = 0.06  # the aim for a step that reads a prompt while others are decoding
# A model too large for that gets a few times its decoding step instead, or else its prompts would crawl.
_DECODING_STEPS = 4
_FIRST_CHUNK, _LEAST_CHUNK, _CHUNK_MULTIPLE = 32, 16, 8


class KvBudget:
    """Requests get pages in order of arrival. One that loses its pages computes them again, with the same result."""

    def __init__(self, store: _native.KvStore, prefixes: Prefixes, limit: int, batch_tokens: int) -> None:
        self._store, self._prefixes, self._limit = store, prefixes, limit
        self._page_bytes, self._chunk_bytes = max(store.page_bytes, 1), store.chunk_bytes  # there may be no attention
        self._batch_tokens = min(batch_tokens, _MOST_PAGES * PAGE)

    @property
    def longest_sequence(self) -> int:
        return PAGE * bisect_right(range(1, _MOST_PAGES + 1), self._limit, key=lambda pages: self._most(pages * PAGE))

    @property
    def free_pages(self) -> int:
        """For a sequence that is decoding."""
        return (self._limit - self._store.bytes_in_use - _DECODING_CHUNKS * self._chunk_bytes) // self._page_bytes

    def admit(self, request: Request, admitted: list[Request], everyone: list[Request]) -> bool:
        """Make room for the rest of its prompt, or its next token: from kept prefixes, then from later requests."""
        wanted = sum(map(self._wanted, (*admitted, request)))
        if not request.computed:  # or else it would be started only to be put back
            wanted += len(admitted) * (self._page_bytes + self._chunk_bytes)
        while self._store.bytes_in_use + wanted > self._limit:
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
        """A page that is partly filled may be shared, and then has to be copied."""
        whole = 0 if request.sequence is None else request.sequence.length // PAGE
        pages = -(-(len(request.tokens) + MAX_DRAFT) // PAGE) - whole
        chunks = _DECODING_CHUNKS if _unread(request) <= 1 else _native.MOST_CHUNKS
        return min(pages * self._page_bytes + chunks * self._chunk_bytes, self._most(len(request.tokens)))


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
