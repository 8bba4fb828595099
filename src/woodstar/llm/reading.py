"""The caller's side of a request: drive the scheduler, and turn new tokens into text.

Text is made by the thread that wants it, never by the one that runs the step. So an interrupted step can't spoil it.
"""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from itertools import islice

from woodstar.llm.requests import Caller, Generation, Logits, Request, Scoring
from woodstar.llm.results import Completion, FinishReason, Piece, Usage
from woodstar.llm.scheduler import MAX_SEQUENCES, Scheduler
from woodstar.progress import Bar
from woodstar.vocab import TextStream


class _PromptProgress:
    """A bar for a prompt that takes several steps. Its clock starts with the first, so time in the queue is quiet."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._bar: Bar | None = None
        self._shown = 0

    def update(self) -> None:
        computed, total = self._request.computed, self._request.prompt_length
        if self._shown < computed < total:
            if self._bar is None:
                self._bar = Bar("Reading the prompt", total, unit="tokens")
            self._bar.advance(computed - self._shown)
            self._shown = computed
        elif self._bar is not None and computed >= total:
            self.close()

    def close(self) -> None:
        bar, self._bar = self._bar, None
        if bar is not None:
            bar.close()


class Answer:
    """A generation as its caller has read it so far. A model with no tokenizer has no `text`."""

    def __init__(self, request: Generation, text: TextStream | None) -> None:
        self.request = request
        self.finish_reason: FinishReason | None = None
        self.progress = _PromptProgress(request)
        self.text = text

    def read(self) -> str:
        """The text that the unread tokens add. Another thread may be appending more meanwhile."""
        request, stream = self.request, self.text
        finished = request.finished  # before the tokens, so that none can come after
        unread = request.tokens[request.read :]
        if request.read == request.prompt_length:
            self.progress.update()
        text = ""
        for token in unread:
            request.read += 1
            if token in request.end_tokens:
                return text + self._finish("stop")
            if stream is not None:
                text += stream.push(token)
                if stream.stopped:
                    return text + self._finish("stop")
        if finished and request.error is None:
            return text + self._finish("length")
        if finished and not (text and request.caller.streaming):  # a stream first gets the text before the failure
            request.raise_error()
        return text

    def _finish(self, reason: FinishReason) -> str:
        self.request.stopped = True
        held_back = "" if self.text is None else self.text.finish()
        self.finish_reason = "stop" if self.text is not None and self.text.stopped else reason
        return held_back

    def usage(self) -> Usage:
        request = self.request
        return Usage(
            prompt_tokens=request.prompt_length,
            completion_tokens=request.read - request.prompt_length,
            cached_tokens=request.cached,
            prompt_seconds=request.prompt_seconds,
            decode_seconds=request.decode_seconds,
        )


def complete(scheduler: Scheduler, caller: Caller, answers: Iterable[Answer]) -> list[Completion]:
    """Run answers to their ends. Each is taken from `answers` only when there is room for it in a step."""
    waiting = enumerate(answers)
    running: dict[int, tuple[Answer, list[str]]] = {}
    done: dict[int, Completion] = {}
    try:
        while True:
            for index, answer in islice(waiting, MAX_SEQUENCES - len(running)):
                running[index] = answer, []
                scheduler.submit(answer.request)
            if not running:
                return [done[index] for index in range(len(done))]
            scheduler.advance(caller)
            for index, (answer, texts) in running.copy().items():
                texts.append(answer.read())
                if answer.finish_reason is not None:
                    del running[index]
                    request = answer.request
                    done[index] = Completion(
                        text="".join(texts),
                        token_ids=request.tokens[request.prompt_length : request.read],
                        finish_reason=answer.finish_reason,
                        usage=answer.usage(),
                    )
    finally:
        caller.gone = True  # before any call, at which Ctrl-C could come
        scheduler.leave(caller)
        for answer, _ in running.values():
            answer.progress.close()


def stream(scheduler: Scheduler, answer: Answer) -> Generator[Piece, None, None]:
    """Work starts at the first `next`. The cleanup also runs when the generator is collected, in whichever thread."""
    request, caller = answer.request, answer.request.caller
    sent = request.read
    try:
        scheduler.submit(request)
        while True:
            scheduler.require_open()
            if request.read == len(request.tokens) and not request.finished:
                scheduler.advance(caller)
            text = answer.read()
            if answer.finish_reason is not None:
                break
            if text or (answer.text is None and sent < request.read):
                token_ids, sent = request.tokens[sent : request.read], request.read
                scheduler.hand_over(caller)
                yield Piece(text=text, token_ids=token_ids)
    finally:
        caller.gone = True
        scheduler.leave(caller)
        answer.progress.close()
    token_ids = request.tokens[sent : request.read]
    yield Piece(text=text, token_ids=token_ids, finish_reason=answer.finish_reason, usage=answer.usage())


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
