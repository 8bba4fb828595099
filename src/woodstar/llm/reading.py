"""The caller's side of a request: drive the scheduler, and turn new tokens into text.

Text is made by the thread that wants it, never by the one that runs the step. So an interrupted step can't spoil it.
"""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING

from woodstar.llm.requests import Caller, Generation, Logits, Request, Scoring
from woodstar.llm.results import Completion, FinishReason, Piece, Usage, join_pieces
from woodstar.llm.scheduler import MAX_SEQUENCES, Scheduler
from woodstar.progress import Bar
from woodstar.vocab import TextStream

if TYPE_CHECKING:
    from woodstar.llm.reply import Reply


class _PromptProgress:
    """A bar for a prompt that takes several steps. Its clock starts with the first, so time in the queue is quiet."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._bar: Bar | None = None
        self._shown = 0

    def update(self) -> None:
        computed, total = self._request.computed, self._request.prompt_length
        if self._shown < computed < total and not self._request.caller.quiet:
            if self._bar is None:
                self._bar = Bar("Reading the prompt", total, unit="tokens")
            self._bar.advance(computed - self._shown)
            self._shown = computed
        elif self._bar is not None and (computed >= total or self._request.finished):
            self.close()

    def close(self) -> None:
        bar, self._bar = self._bar, None
        if bar is not None:
            bar.close()


class Answer:
    """A generation as its caller has read it so far. Its text comes from `text` or `reply`, if it has a tokenizer."""

    def __init__(self, request: Generation, text: TextStream | None = None, *, reply: "Reply | None" = None) -> None:
        self.request = request
        self.finish_reason: FinishReason | None = None
        self.progress = _PromptProgress(request)
        self._text = reply or text
        self._reply = reply
        self._sent = request.read

    def next_piece(self) -> Piece | None:
        """What the unread tokens add, if that is anything to show. Another thread may be appending more meanwhile."""
        request, reply = self.request, self._reply
        finished = request.finished  # before the tokens, so that none can come after
        text = self._read()
        if finished and request.error is None and self.finish_reason is None:
            text += self._finish("length")
        if not (text or self.finish_reason or self._has_other_news()):
            if finished:
                request.raise_error()  # only now, so that a stream first gets the text before the failure
            return None
        start, self._sent = self._sent, request.read
        piece = Piece(text=text, token_ids=request.tokens[start : request.read], finish_reason=self.finish_reason)
        if request.logprobs:
            piece.logprobs = request.logprobs[start - request.prompt_length : request.read - request.prompt_length]
        if reply is not None:
            piece.reasoning, piece.tool_calls = reply.reasoning, reply.tool_calls
            reply.reasoning, reply.tool_calls = "", []
        if self.finish_reason is not None:
            piece.usage = self.usage()
        return piece

    def usage(self) -> Usage:
        request = self.request
        return Usage(
            prompt_tokens=request.prompt_length,
            completion_tokens=request.read - request.prompt_length,
            cached_tokens=request.cached,
            reasoning_tokens=0 if self._reply is None else self._reply.reasoning_tokens,
            prompt_seconds=request.prompt_seconds,
            decode_seconds=request.decode_seconds,
        )

    def _has_other_news(self) -> bool:
        if self._reply is not None:
            return bool(self._reply.reasoning or self._reply.tool_calls)
        return self._text is None and self._sent < self.request.read

    def _read(self) -> str:
        request, stream = self.request, self._text
        if request.read == request.prompt_length:
            self.progress.update()
        text = ""
        for token in request.tokens[request.read :]:
            request.read += 1
            if token in request.end_tokens:
                return text + self._finish("stop")
            if stream is not None:
                text += stream.push(token)
                if stream.stopped:
                    return text + self._finish("stop")
        return text

    def _finish(self, reason: FinishReason) -> str:
        self.request.stopped = True
        held_back = "" if self._text is None else self._text.finish()
        if self._text is not None and self._text.stopped:
            reason = "stop"
        has_called = self._reply is not None and self._reply.has_called
        self.finish_reason = "tool_calls" if has_called and reason == "stop" else reason
        return held_back


def complete(scheduler: Scheduler, caller: Caller, answers: Iterable[Answer]) -> list[Completion]:
    """Run answers to their ends. Each is taken from `answers` only when there is room for it in a step."""
    waiting = enumerate(answers)
    running: dict[int, tuple[Answer, list[Piece]]] = {}
    done: dict[int, Completion] = {}
    try:
        while True:
            for index, answer in islice(waiting, MAX_SEQUENCES - len(running)):
                running[index] = answer, []
                scheduler.submit(answer.request)
            if not running:
                return [done[index] for index in range(len(done))]
            scheduler.advance(caller)
            for index, (answer, pieces) in running.copy().items():
                if (piece := answer.next_piece()) is not None:
                    pieces.append(piece)
                if answer.finish_reason is not None:
                    del running[index]
                    done[index] = join_pieces(pieces)
    finally:
        caller.gone = True  # before any call, at which Ctrl-C could come
        scheduler.leave(caller)
        for answer, _ in running.values():
            answer.progress.close()


def stream(scheduler: Scheduler, answer: Answer) -> Generator[Piece, None, None]:
    """Work starts at the first `next`. The cleanup also runs when the generator is collected, in whichever thread."""
    request, caller = answer.request, answer.request.caller
    try:
        scheduler.submit(request)
        while True:
            scheduler.require_open()
            if request.read == len(request.tokens) and not request.finished:
                scheduler.advance(caller)
            if (piece := answer.next_piece()) is not None:
                if piece.finish_reason is not None:
                    break
                scheduler.hand_over(caller)
                yield piece
    except KeyboardInterrupt:
        request.stopped = True  # so its state is kept like a finished answer's, for a chat's next turn
        raise
    finally:
        caller.gone = True
        scheduler.leave(caller)
        answer.progress.close()
    yield piece


def score(scheduler: Scheduler, caller: Caller, requests: Sequence[Scoring]) -> list[Logits]:
    try:
        for request in requests:
            scheduler.submit(request)
        for request in requests:
            with closing(_PromptProgress(request)) as progress:
                while not request.finished:
                    scheduler.advance(caller)
                    progress.update()
            request.raise_error()
        return [request.logits for request in requests]
    finally:
        caller.gone = True
        scheduler.leave(caller)
