"""Decides what each step computes. There is no background thread: callers take turns to run steps for everyone."""

import os
from collections.abc import Callable
from contextlib import suppress
from queue import Empty
from time import perf_counter, sleep
from typing import TYPE_CHECKING
from weakref import WeakSet

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.llm.prefix import Prefixes, waits_for_reader
from woodstar.llm.requests import PAGE, Caller, Generation, Request
from woodstar.llm.turn import Turn, forking
from woodstar.runtime import _native

if TYPE_CHECKING:
    from woodstar.llm.sharing import KvBudget, Pace

CLOSED = "This LLM is closed. Make a new one."
MAX_SEQUENCES = 32  # in one step; later requests wait
MAX_ROWS = 48  # of logits in a step that generates: one for each sequence, and drafts
# How often a waiting thread looks up unbidden: to draw progress, and in case Ctrl-C cut short a call to wake it.
_PATIENCE_SECONDS = 0.1

_Work = tuple[_native.Sequence, list[int], int]


class Scheduler:
    """Public methods may be called from any thread. Private ones, from `_sweep` on, need the turn."""

    def __init__(self, context: _native.Context, store: _native.KvStore, outputs: int, batch_tokens: int) -> None:
        self.context = context
        self.store = store
        self.closed = False
        self.after_prompt: Callable[[Generation], None] | None = None  # called with the turn held
        self.batch_tokens = batch_tokens
        self.logits = np.empty((MAX_ROWS, outputs), np.float32)  # a row takes memory only once it is used
        self._first_logits, self._first_row = self.logits[:1], self.logits[0]
        self._requests: list[Request] = []  # in order of arrival; any thread appends, and the turn's holder removes
        self._prefix = Prefixes(1)
        self._budget: KvBudget | None = None
        self._pace: Pace | None = None
        self._turn = Turn()
        self._untidy = False
        _schedulers.add(self)

    def submit(self, request: Request) -> None:
        self._requests.append(request)

    def advance(self, caller: Caller) -> None:
        """Run at least one step, or else wait until something may have changed for this caller."""
        self.require_open()
        if not self._turn.attempt(self._work_for, caller):
            with suppress(Empty):
                caller.bell.get(timeout=_PATIENCE_SECONDS)
        elif self._untidy:
            self._tidy()

    def limit(self, kv_bytes: int) -> int:
        """Bound the KV state, before any request has come. Returns the most tokens that a sequence can have."""
        from woodstar.llm.sharing import KvBudget

        self._budget = KvBudget(self.store, self._prefix, kv_bytes, self.batch_tokens)
        return self._budget.longest_sequence

    def share(self, kv_bytes: int) -> int:
        """`limit`, and get ready for a server's clients."""
        from woodstar.llm.sharing import KEPT_PREFIXES, Pace

        self._prefix, self._pace = Prefixes(KEPT_PREFIXES), Pace()
        return self.limit(kv_bytes)

    def offer_prefix(self, tokens: list[int], sequence: _native.Sequence) -> None:
        """Before any request has come."""
        self._prefix.add(tokens, sequence.length, sequence)

    def serve(self, seconds: float) -> bool:
        """For a server's own thread, when no other runs steps. False if there is nothing more to do.

        It runs steps for about so long, but returns at once with an answer's first token or its last.
        """
        assert self._budget is not None
        assert self._pace is not None
        self._sweep()
        deadline, requests = perf_counter() + seconds, self._requests
        while (start := perf_counter()) < deadline:
            lone = requests[0] if len(requests) == 1 else None
            if lone is not None and (lone.paused or lone.caller.gone):
                return lone.caller.gone
            if isinstance(lone, Generation) and self._decode_alone(lone):
                self._pace.record(0, perf_counter() - start)
                if lone.finished:
                    break
                continue
            stepped = self._step()
            if not stepped:
                return False
            if any(request.finished or len(request.tokens) == request.prompt_length + 1 for request in stepped):
                break
        return True

    def fail_started(self, message: str) -> None:
        """After `serve` has raised. Requests that are still waiting get their chance, unless none had started."""
        requests = self._requests.copy()
        for request in [request for request in requests if request.sequence is not None] or requests:
            request.error = message
        self._prefix.forget()

    def hand_over(self, caller: Caller) -> None:
        """Say that this caller will run no steps for a while, so that another must."""
        for request in self._requests.copy():
            if request.caller is not caller:
                request.caller.ring()

    def leave(self, caller: Caller) -> None:
        """Free the state of a caller that is gone: now, or at the end of the step in progress. It never waits."""
        self._tidy()
        self.hand_over(caller)

    def forget_prefix(self) -> None:
        while not self._turn.attempt(self._prefix.forget):
            sleep(0.001)

    def close(self) -> None:
        self.closed = True
        self.leave(Caller())

    def require_open(self) -> None:
        if self.closed:
            raise WoodstarError(CLOSED)

    def _tidy(self) -> None:
        self._untidy = True
        while self._untidy and self._turn.attempt(self._sweep):
            pass

    def _sweep(self) -> None:
        self._untidy = False
        for request in self._requests.copy():
            if request.finished or request.caller.gone or self.closed:
                self._retire(request)
        if self.closed:
            self._prefix.forget()

    def _retire(self, request: Request) -> None:
        if isinstance(request, Generation) and request.finished and request.error is None:
            self._prefix.keep(request)
        request.free()
        self._requests.remove(request)
        request.caller.ring()

    def _work_for(self, caller: Caller) -> None:
        lone = self._requests[0] if len(self._requests) == 1 else None
        if not (isinstance(lone, Generation) and lone.caller is caller and self._decode_alone(lone)):
            self._step()

    def _decode_alone(self, request: Generation) -> bool:
        """Decode the only request until its caller has something to read, or others come. False if it needs `_step`.

        A step sweeps the CPU's caches, so the Python after it runs ten times slower than usual. Planning every token
        would cost a small model 3% of its speed.
        """
        tokens, sequence, drafter, requests = request.tokens, request.sequence, request.drafter, self._requests
        if sequence is None or len(tokens) == request.prompt_length or request.finished:
            return False
        is_aligned = sequence.length == len(tokens) - 1 < sequence.reach
        if not is_aligned and self._align(request).length != len(tokens) - 1:
            return False
        step, logits, row = self.context.step, self._first_logits, self._first_row
        ends, last = request.end_tokens, min(request.limit, sequence.reach + 1)
        limit = len(tokens) + 1 if request.caller.eager else last
        if self._budget is not None:
            limit = min(limit, len(tokens) + PAGE)
            if not self._budget.has_room(sequence, limit):
                return False
        start = perf_counter()
        try:
            while not (drafter is not None and drafter.draft(last - len(tokens) - 1, 1)):
                step([(sequence, tokens[-1:], 1)], logits)
                if not request.choose(row) or len(tokens) == limit or tokens[-1] in ends:
                    return True
                if len(requests) > 1 or self._untidy or forking:
                    return True
            return False
        finally:
            request.decode_seconds += perf_counter() - start

    def _step(self) -> list[Request]:
        """Returns the requests that took part."""
        requests, work, rows, prompt_tokens = self._plan()
        if not work:
            return requests
        logits = self.logits[:rows] if rows <= MAX_ROWS else np.empty((rows, self.logits.shape[1]), np.float32)
        start = perf_counter()
        self.context.step(work, logits)
        seconds = perf_counter() - start
        row = 0
        for request, (sequence, tokens, count) in zip(requests, work, strict=True):
            request.computed = sequence.length
            if self.after_prompt and isinstance(request, Generation) and sequence.length == request.prompt_length:
                self.after_prompt(request)
            request.take(tokens, logits[row : row + count], seconds)
            row += count
            if request.caller.eager or request.finished:
                request.caller.ring()
        if self._pace is not None:
            self._pace.record(prompt_tokens, perf_counter() - start)
        return requests

    def _plan(self) -> tuple[list[Request], list[_Work], int, int]:
        """Every decoding sequence gets a row, and prompts share the rest of `batch_tokens` in order of arrival.

        Returns the requests, their work, the rows of logits, and how many of the tokens are prompts'.
        """
        decoding, reading = self._runnable()
        requests: list[Request] = []
        work: list[_Work] = []
        rows = len(decoding)
        for generation in decoding:
            sequence = self._align(generation)
            tokens = generation.tokens[-1:]
            if generation.drafter is not None:
                room = min(self.batch_tokens, MAX_ROWS - len(reading)) - rows
                left = min(generation.limit - 1, sequence.reach) - len(generation.tokens)
                tokens += generation.drafter.draft(min(room, left), rows)
                rows += len(tokens) - 1
            requests.append(generation)
            work.append((sequence, tokens, len(tokens)))
        budget = self.batch_tokens - rows
        if self._pace is not None:
            reading = self._pace.order(reading)
            budget = min(budget, self._pace.chunk) if decoding else budget
        allowance = budget
        for request in reading:
            if budget <= 0:
                break
            sequence = self._align(request)
            tokens, count = request.chunk(sequence.length, budget)
            if self._budget is not None and rows + count > MAX_ROWS:  # more rows would take memory of their own
                if rows >= MAX_ROWS:
                    break
                tokens, count = request.chunk(sequence.length, MAX_ROWS - rows)
            requests.append(request)
            work.append((sequence, tokens, count))
            budget -= len(tokens)
            rows += count
        return requests, work, rows, allowance - budget

    def _runnable(self) -> tuple[list[Generation], list[Request]]:
        """Those that are decoding, and those that are reading a prompt."""
        decoding: list[Generation] = []
        reading: list[Request] = []
        live = []
        for request in self._requests.copy():
            if request.caller.gone or request.finished:
                self._retire(request)
            elif not request.paused:
                live.append(request)
        for request in live[:MAX_SEQUENCES]:
            if request.sequence is None and waits_for_reader(request, reading):
                continue
            length = self._align(request).length
            if self._budget is not None and not self._budget.admit(request, decoding + reading, self._requests):
                if not request.computed:
                    request.free()
                break
            if isinstance(request, Generation) and request.has_read_prompt and length == request.settled:
                decoding.append(request)
            else:
                reading.append(request)
        return decoding, reading

    def _align(self, request: Request) -> _native.Sequence:
        """The request's sequence, without what a refused draft or an interrupted step left on its end."""
        if request.sequence is None and isinstance(request, Generation):
            self._prefix.lend(request, self._requests.copy())
        if request.sequence is None:
            request.sequence = self.store.new_sequence()
            if isinstance(request, Generation):
                request.keep_snapshots()
        sequence = request.sequence
        sequence.expect(len(request.tokens))
        if sequence.length > request.settled and not sequence.rewind(request.settled):
            raise AssertionError("a sequence can always be rewound within its latest step")
        return sequence


_schedulers: WeakSet[Scheduler] = WeakSet()


def _drop_lost_calls() -> None:
    """In a forked child, the calls of other threads will never return. A stream can still be read by this one."""
    for scheduler in _schedulers:
        for request in scheduler._requests:
            if not request.caller.streaming:
                request.caller.gone = True


os.register_at_fork(after_in_child=_drop_lost_calls)
