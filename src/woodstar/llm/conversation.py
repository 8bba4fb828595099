"""The history of a chat, kept within the model's context."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.llm import internals
from woodstar.llm.api import LLM

ANSWER_ROOM = 1024  # tokens kept free for an answer of unstated length, or a quarter of a small context

Message = dict[str, str]


class Conversation:
    """Turns come in pairs and go in pairs, since many templates insist that the roles alternate."""

    def __init__(
        self, llm: LLM, system: str | None, max_tokens: int | None, variables: Mapping[str, Any] | None = None
    ) -> None:
        self._llm, self.variables = llm, variables
        self._system = [] if system is None else [{"role": "system", "content": system}]
        self._room = min(ANSWER_ROOM if max_tokens is None else max_tokens, llm.context // 4)
        self._turns: list[tuple[Message, Message]] = []

    def make_room(self, question: str) -> int:
        """Forget the oldest turns if the answer would be short of room. Returns how many.

        What is left has new positions and must be read again, so enough goes that this doesn't happen at every turn.
        """
        context = self._llm.context
        if self._length(question, 0) + self._room < context:
            return 0
        alone = self._length(question, len(self._turns))
        if alone >= context:
            raise WoodstarError(
                f"That message makes a prompt of {alone:,} tokens, but the context is {context:,}, "
                "the answer included. Send a shorter one."
            )
        target = (alone + context - self._room) // 2
        count = bisect_left(range(len(self._turns)), True, key=lambda first: self._length(question, first) <= target)
        del self._turns[:count]
        return count

    def messages(self, question: str, first_turn: int = 0) -> list[Message]:
        history = [message for turn in self._turns[first_turn:] for message in turn]
        return [*self._system, *history, {"role": "user", "content": question}]

    def record(self, question: str, answer: str) -> None:
        self._turns.append(({"role": "user", "content": question}, {"role": "assistant", "content": answer}))

    def clear(self) -> None:
        self._turns.clear()

    def _length(self, question: str, first_turn: int) -> int:
        return internals.chat_length(self._llm, self.messages(question, first_turn), self.variables)
