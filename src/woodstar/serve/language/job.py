"""An `Ask` on its way through a model."""

import asyncio
from dataclasses import replace
from time import perf_counter
from typing import TYPE_CHECKING

from woodstar.errors import WoodstarError
from woodstar.llm import Completion, Piece, Usage
from woodstar.llm.requests import Caller
from woodstar.serve.language.ask import Ask
from woodstar.serve.refusals import Refusal

if TYPE_CHECKING:
    from woodstar.serve.language.model import LanguageModel

_SUMMED = ("completion_tokens", "reasoning_tokens")
_SUMMED_BY_PROMPT = ("prompt_tokens", "cached_tokens")


class Job:
    """Making one renders, encodes and compiles, so that is for a thread. All else is for the event loop."""

    def __init__(self, model: "LanguageModel", ask: Ask) -> None:
        self.model = model
        self.caller = Caller(streaming=True, quiet=True)
        self.news = asyncio.Event()
        self.first_token_time: float | None = None
        self._choices = ask.choices
        if ask.messages is not None:
            self.questions = [model.questions.of_chat(ask.messages, model.chat_options(ask.options))]
        else:
            self.questions = model.questions.of_texts(ask.prompts, ask.options)
        self.answers = [
            model.questions.answer(question, self.caller, number=number, score_prompt=ask.score_prompt)
            for question in self.questions
            for number in range(ask.choices)
        ]
        self._unfinished = dict(enumerate(self.answers))

    @property
    def done(self) -> bool:
        return not self._unfinished

    @property
    def has_news(self) -> bool:
        requests = (answer.request for answer in self._unfinished.values())
        return any(len(request.tokens) > request.read or request.finished for request in requests)

    def cancel(self) -> None:
        self.caller.gone = True
        self.news.set()
        self.model.poke()

    async def next_pieces(self) -> list[tuple[int, Piece]]:
        """Each with its answer's index. Now and then it returns none, so that a silent stream can show life."""
        await self.news.wait()
        self.news.clear()
        pieces = []
        for index, answer in list(self._unfinished.items()):
            try:
                piece = answer.next_piece()
            except WoodstarError as error:
                raise Refusal(500, str(error)) from None
            if piece is not None:
                pieces.append((index, piece))
                if piece.finish_reason is not None:
                    del self._unfinished[index]
        if pieces and self.first_token_time is None:
            self.first_token_time = perf_counter()
        self.model.poke()  # an answer that was paused for its reader can go on
        return pieces

    def usage(self) -> Usage:
        """So far, of all answers. A prompt counts once, however many it has. The times are the first answer's."""
        usages = [answer.usage() for answer in self.answers]
        sums = {name: sum(getattr(usage, name) for usage in usages) for name in _SUMMED}
        sums |= {name: sum(getattr(usage, name) for usage in usages[:: self._choices]) for name in _SUMMED_BY_PROMPT}
        return replace(usages[0], **sums)

    def stop_string(self, answer: Completion | Piece) -> str | None:
        """The one that ended the first answer, if any did."""
        request, stops = self.answers[0].request, self.questions[0].settings.stop
        if not stops or answer.finish_reason != "stop" or request.tokens[request.read - 1] in request.end_tokens:
            return None
        text = self.model.llm.vocab.decode(request.tokens[request.prompt_length : request.read])
        found = [stop for stop in stops if stop in text]
        return min(found, key=lambda stop: (text.index(stop) + len(stop), -len(stop)), default=None)
