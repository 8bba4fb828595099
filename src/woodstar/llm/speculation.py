"""Drafts for `speculate="ngram"`: guess that the text goes on as it did when its latest tokens last occurred.

A draft only decides which rows a step computes. The sampler still chooses every token, so no answer changes.
"""

from dataclasses import dataclass
from functools import cache

MAX_DRAFT = 15

_KEY_LENGTHS = (6, 3, 2)  # the n-grams that are indexed, in the order to try them
_LONG_MATCH = 16  # matches of this length and more are alike
# Matches are grouped by length. For each group: how often the next token follows too, before we have seen any.
_GROUP_OF_LENGTH = (0, 0, 0, 1, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 4, 4, 5)
_FIRST_CHANCES = (0.25, 0.4, 0.55, 0.7, 0.82, 0.92)
_LEARNING_RATES = (0.1, 0.1, 0.1, 0.08, 0.06, 0.04)
# The chances and costs are estimates, so a draft has to promise this much more than plain decoding.
_MARGIN = 1.08

_ROW_COST = 0.2  # the arithmetic for one more row, as a share of a one-row step


@dataclass(frozen=True)
class StepCost:
    """How a step's time grows with its rows.

    A token is routed to the share `routed` of the experts, and they are the share `expert_bytes` of what it reads.
    """

    routed: float = 1.0
    expert_bytes: float = 0.0

    def __call__(self, rows: int) -> float:
        """In one-row steps. More rows share the dense weights, but bring in experts of their own."""
        experts_read = (1 - (1 - self.routed) ** rows) / self.routed
        return 1 + _ROW_COST * (rows - 1) * (1 - self.expert_bytes / 2) + self.expert_bytes * (experts_read - 1)


class Drafter:
    """Follows one request's tokens.

    It learns from every token whether its match would have been right, drafted or not. So learning that drafts would
    fail costs no rows, and neither does noticing that copying has begun.
    """

    def __init__(self, tokens: list[int], cost: StepCost) -> None:
        """`tokens` is the request's own list, which grows."""
        self._tokens = tokens
        self._cost = cache(cost)
        self._chances = list(_FIRST_CHANCES)
        self._followers: dict[tuple[int, ...], int] = {}  # an n-gram -> the position after its latest occurrence
        for length in _KEY_LENGTHS:
            grams = zip(*(tokens[start:-1] for start in range(length)), strict=False)
            self._followers.update(zip(grams, range(length, len(tokens)), strict=True))
        self._seen = len(tokens)
        self._match = self._look_up(len(tokens))  # the position of the predicted token, and the length of the match

    def draft(self, most: int, company: int) -> list[int]:
        """Up to `most` tokens that are worth verifying in a step that decodes `company` sequences."""
        tokens = self._tokens
        while self._seen < len(tokens):
            self._observe(self._seen)
            self._seen += 1
        source, length = self._match
        if not length:
            return []
        count = self._best_count(length, min(most, MAX_DRAFT), company)
        # A copy that reaches the end of the text is a repetition, and goes round.
        return (tokens[source : source + count] * count)[:count]

    def _best_count(self, length: int, most: int, company: int) -> int:
        """The length of draft that gives the most tokens, on average, for the time."""
        best_count, best_rate = 0, _MARGIN * company / self._cost(company)
        expected, chance = float(company), 1.0
        for count in range(1, most + 1):
            chance *= self._chances[_GROUP_OF_LENGTH[min(length + count - 1, _LONG_MATCH)]]
            if chance < _ROW_COST / 2:
                break
            expected += chance
            if (rate := expected / self._cost(company + count)) > best_rate:
                best_count, best_rate = count, rate
        return best_count

    def _observe(self, position: int) -> None:
        source, length = self._match
        followed = length > 0 and self._tokens[source] == self._tokens[position]
        if length:
            group = _GROUP_OF_LENGTH[length]
            self._chances[group] += _LEARNING_RATES[group] * (followed - self._chances[group])
        found = self._look_up(position + 1)
        # Stay with a copy in progress, even if its latest tokens also occur somewhere nearer.
        length = min(length + 1, _LONG_MATCH)
        self._match = (source + 1, length) if followed and length >= found[1] and source < position else found

    def _look_up(self, end: int) -> tuple[int, int]:
        """Index the n-grams that end at `end`, and return the best earlier match for them."""
        tokens, source = self._tokens, 0
        for size in _KEY_LENGTHS:
            if size <= end:
                key = tuple(tokens[end - size : end])
                source = source or self._followers.get(key, 0) % end
                self._followers[key] = end
        length = 0
        while length < min(source, _LONG_MATCH) and tokens[source - length - 1] == tokens[end - length - 1]:
            length += 1
        return source, length
