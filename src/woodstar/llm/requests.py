"""What the scheduler works on: requests to generate tokens or to compute logits.

Ctrl-C can stop the thread that runs a step between any two calls, and that step holds other threads' requests. So a
request's progress is one fact that changes atomically (its tokens, or its count of rows), and all else follows from
that: a sequence that has run ahead of it is rewound before its next step.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from queue import SimpleQueue

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.llm.results import Logprob
from woodstar.llm.speculation import Drafter
from woodstar.runtime import _native
from woodstar.store.sizes import show_size
from woodstar.store.space import available_memory

Logits = NDArray[np.float32]

PAGE = 64  # positions in a page of the KV cache
RUN_AHEAD = 32  # how many unread tokens make a stream pause
_ALWAYS_FITTING_BYTES = 16 << 20  # not worth asking the system about


class Caller:
    """One call of a public method. `eager` ones read each token as it comes; others, only finished requests."""

    def __init__(self, *, eager: bool = False, streaming: bool = False, quiet: bool = False) -> None:
        self.eager = eager or streaming
        self.streaming = streaming
        self.quiet = quiet  # its prompts show no progress
        self.gone = False
        # Unlike a Condition, this is written in C, and is safe under Ctrl-C and in finalizers.
        self.bell: SimpleQueue[None] = SimpleQueue()

    def ring(self) -> None:
        if self.bell.empty():
            self.bell.put(None)


class Request(ABC):
    """Only the thread that holds the turn touches `sequence`."""

    def __init__(self, tokens: list[int], caller: Caller) -> None:
        self.tokens = tokens
        self.prompt_length = len(tokens)
        self.caller = caller
        self.sequence: _native.Sequence | None = None
        self.computed = 0  # the sequence's length after its latest step; 0 before its first
        self.error: str | None = None

    @property
    @abstractmethod
    def finished(self) -> bool: ...

    @property
    @abstractmethod
    def settled(self) -> int:
        """How many positions are of no more use except as state: no logits are wanted from them."""

    @property
    def paused(self) -> bool:
        return False

    @abstractmethod
    def chunk(self, start: int, budget: int) -> tuple[list[int], int]:
        """The next tokens to run, and how many of the last of them need logits."""

    @abstractmethod
    def take(self, tokens: list[int], logits: Logits, seconds: float) -> None:
        """Receive the results of a step that ran `tokens`."""

    def free(self) -> None:
        sequence, self.sequence, self.computed = self.sequence, None, 0
        if sequence is not None:
            sequence.close()

    def raise_error(self) -> None:
        if self.error is not None:
            raise WoodstarError(self.error)

    def _fail_on_logits(self, position: int) -> None:
        self.error = (
            f"The model gave logits that are not finite at position {position:,}. "
            "Its weights may be damaged; if its activations are just very large, try kv_type f32."
        )


class Generation(Request):
    """Extends `tokens` until an end token, or until there are `limit` of them."""

    def __init__(
        self,
        tokens: list[int],
        caller: Caller,
        make_sampler: Callable[[], _native.Sampler],
        end_tokens: frozenset[int],
        limit: int,
    ) -> None:
        super().__init__(tokens, caller)
        self.drafter: Drafter | None = None
        self.limit = limit
        self.read = len(tokens)  # how many of the tokens the caller has seen
        self.stopped = False  # the caller has read to an end, perhaps a stop string
        self.cached = 0
        self.shared = 0  # how many of its tokens another prompt is known to begin with too
        self.parted = 0  # `shared`, if that prompt goes on otherwise, so that more prompts may part there
        self.logprobs: list[Logprob] = []  # if asked for, of each new token
        self.prompt_logprobs: list[Logprob] = []  # and of the prompt's, after the first
        self.prompt_seconds = 0.0
        self.decode_seconds = 0.0
        self.end_tokens = end_tokens
        self._make_sampler = make_sampler
        self._sampler: _native.Sampler | None = None  # it is large, so only a request that is under way has one

    @property
    def finished(self) -> bool:
        tokens = self.tokens
        return (
            len(tokens) >= self.limit
            or (tokens[-1] in self.end_tokens and self.has_read_prompt)
            or self.stopped
            or self.error is not None
        )

    @property
    def settled(self) -> int:
        return len(self.tokens) - 1

    @property
    def has_read_prompt(self) -> bool:
        return len(self.tokens) > self.prompt_length

    @property
    def paused(self) -> bool:
        return self.caller.streaming and len(self.tokens) - self.read >= RUN_AHEAD

    def chunk(self, start: int, budget: int) -> tuple[list[int], int]:
        return self.tokens[start : start + budget], int(start + budget >= len(self.tokens))

    def take(self, tokens: list[int], logits: Logits, seconds: float) -> None:
        if self.has_read_prompt:
            self.decode_seconds += seconds
        else:
            self.prompt_seconds += seconds
        rows = len(logits)
        for row in range(rows):
            # Each row after the first follows a drafted token, and counts only if the sampler chose that token too.
            if row and (self.tokens[-1] != tokens[row - rows] or self.finished):
                return
            self.choose(logits[row])

    def choose(self, row: Logits) -> bool:
        """Append a token, or else fail the request and return False."""
        sample = self._started_sampler().sample
        try:
            # No bytecode runs between the draw and the append, so Ctrl-C can't leave the sampler a token ahead.
            self.tokens.extend(map(sample, (row,)))
        except WoodstarError:
            self._fail_on_logits(self.settled)
            return False
        return True

    def keep_snapshots(self) -> None:
        """Where later prompts are likely to part from this one. Windows and recurrent layers can go on only there."""
        assert self.sequence is not None
        self.sequence.keep_snapshots(self.shared, self.prompt_length)

    def free(self) -> None:
        super().free()
        if self.finished:
            self._sampler = None

    def _started_sampler(self) -> _native.Sampler:
        if self._sampler is None:
            sampler = self._make_sampler()
            sampler.remember(self.tokens)
            self._sampler = sampler
        return self._sampler


class Scoring(Request):
    """Fills `logits` with a row for every token, at most `most` tokens in a step."""

    def __init__(self, tokens: list[int], caller: Caller, outputs: int, most: int) -> None:
        super().__init__(tokens, caller)
        if (size := 4 * len(tokens) * outputs) > _ALWAYS_FITTING_BYTES and size > (free := available_memory()):
            raise WoodstarError(
                f"The logits of {len(tokens):,} tokens take {show_size(size)}, but {show_size(free)} of memory is free."
            )
        self.logits = np.empty((len(tokens), outputs), np.float32)
        self._filled = 0
        self._most = most

    @property
    def finished(self) -> bool:
        return self._filled == len(self.tokens) or self.error is not None

    @property
    def settled(self) -> int:
        return self._filled

    def chunk(self, start: int, budget: int) -> tuple[list[int], int]:
        tokens = self.tokens[start : start + min(budget, self._most)]
        return tokens, len(tokens)

    def take(self, tokens: list[int], logits: Logits, seconds: float) -> None:
        finite = np.isfinite(logits).all(axis=1)
        if not finite.all():
            self._fail_on_logits(self._filled + int(finite.argmin()))
            return
        self.logits[self._filled : self._filled + len(logits)] = logits
        self._filled += len(logits)
