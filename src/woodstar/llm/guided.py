"""Generations that do more for each token than draw it: obey a grammar, or report log probabilities."""

from typing import TYPE_CHECKING

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.llm.requests import Generation, Logits
from woodstar.llm.results import Logprob

if TYPE_CHECKING:
    from woodstar.llm.grammar import Constraint

_SCORED_ROWS = 32  # of a prompt in one step: each is as wide as the vocabulary


class GuidedGeneration(Generation):
    """Its token is appended last, and all before that can be done twice, so Ctrl-C can come at any point."""

    def guide(self, constraint: "Constraint | None", top: int | None, choices: int, *, score_prompt: bool) -> None:
        """`top` is how many alternatives each log probability comes with, or None for no log probabilities."""
        self._constraint, self._top, self._choices = constraint, top, choices
        self._drawn: list[int] = []
        self._wanted_scores = self.prompt_length - 1 if score_prompt else 0

    @property
    def _scoring(self) -> bool:
        return len(self.prompt_logprobs) < self._wanted_scores

    @property
    def finished(self) -> bool:
        return self.error is not None if self._scoring else super().finished

    @property
    def settled(self) -> int:
        return len(self.prompt_logprobs) if self._scoring else super().settled

    def chunk(self, start: int, budget: int) -> tuple[list[int], int]:
        if not self._scoring:
            return super().chunk(start, budget)
        tokens = self.tokens[start : min(start + min(budget, _SCORED_ROWS), self._wanted_scores)]
        return tokens, len(tokens)

    def take(self, tokens: list[int], logits: Logits, seconds: float) -> None:
        if not self._scoring:
            super().take(tokens, logits, seconds)
            return
        self.prompt_seconds += seconds
        for row in logits:
            if not np.isfinite(row).all():
                self._fail_on_logits(self.settled)
                return
            self.prompt_logprobs.append(self._score(row, self.tokens[self.settled + 1]))

    def choose(self, row: Logits) -> bool:
        done = len(self.tokens) - self.prompt_length
        if len(self._drawn) == done:
            try:
                allowed = None if self._constraint is None else self._constraint.allowed_after(self._drawn)
            except WoodstarError as error:
                self.error = str(error)
                return False
            sample = self._started_sampler().sample
            try:
                self._drawn.extend(map(sample, (row,), (allowed,)))
            except WoodstarError:
                self._fail_on_logits(self.settled)
                return False
        if self._top is not None:
            self.logprobs[done:] = [self._score(row, self._drawn[done])]
        self.tokens.append(self._drawn[done])
        return True

    def _score(self, row: Logits, token: int) -> Logprob:
        logits = row[: self._choices]
        largest = logits.max()
        total = float(largest) + float(np.log(np.exp(logits - largest).sum(dtype=np.float64)))
        count = min(self._top or 0, len(logits))
        best = np.argpartition(logits, -count)[-count:].tolist() if count else []
        top = {id: float(row[id]) - total for id in sorted(best, key=lambda id: (-row[id], id))}
        return Logprob(token_id=token, logprob=float(row[token]) - total, top=top)
