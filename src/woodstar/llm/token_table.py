"""What grammars and log probabilities need to know about every token."""

from functools import cached_property
from typing import TYPE_CHECKING

from woodstar.vocab import Vocab, control_tokens, token_bytes

if TYPE_CHECKING:
    from woodstar.llm.grammar import Grammars


class TokenTable:
    """Each part is made on first use."""

    def __init__(self, vocab: Vocab, choices: int, ends: frozenset[int]) -> None:
        self.vocab, self.choices = vocab, choices
        self.ends = sorted(id for id in ends if 0 <= id < choices)

    @cached_property
    def controls(self) -> dict[str, int]:
        """The id of each control token, by its spelling."""
        ids = {token: self.vocab.token_to_id(token) for token in control_tokens(self.vocab)}
        return {token: id for token, id in ids.items() if id is not None}

    @cached_property
    def texts(self) -> list[bytes]:
        """What each token decodes to, which may be part of a character."""
        return [token_bytes(self.vocab, id) for id in range(len(self.vocab))]

    @cached_property
    def grammars(self) -> "Grammars":
        from woodstar.llm.grammar import Grammars

        return Grammars(self)
