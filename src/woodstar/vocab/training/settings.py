"""What a caller may choose about training."""

from collections.abc import Sequence
from dataclasses import dataclass

from woodstar.errors import WoodstarError
from woodstar.vocab.image import MAX_TOKEN_BYTES, MAX_TOKENS
from woodstar.vocab.spelling import utf8
from woodstar.vocab.training.recipes import LANGUAGES, MODELS


@dataclass(frozen=True)
class Settings:
    """The fields are named as `Vocab.train`'s keywords."""

    size: int = 30000
    model: str = "bpe"
    language: str = "auto"
    split_punctuation: bool = True
    special_tokens: Sequence[str] = ()
    min_frequency: int = 2
    max_token_bytes: int = MAX_TOKEN_BYTES

    def __post_init__(self) -> None:
        _require_within("The size", self.size, MAX_TOKENS)
        _require_within("The minimum frequency", self.min_frequency, 2**63)
        _require_within("The length of the longest token", self.max_token_bytes, MAX_TOKEN_BYTES)
        for name, value, choices in (("model", self.model, MODELS), ("language", self.language, tuple(LANGUAGES))):
            if value not in choices:
                raise WoodstarError(f"The {name} is {value!r:.80}, and must be one of {', '.join(choices)}.")
        if isinstance(self.special_tokens, str) or not isinstance(self.special_tokens, Sequence):
            raise WoodstarError(f"special_tokens takes a list of strings, not {type(self.special_tokens).__name__}.")
        for token in self.special_tokens:
            # One character would be a letter of the alphabet as well.
            if len(utf8(token, "A special token")) > MAX_TOKEN_BYTES or len(token) < 2:
                raise WoodstarError(
                    f"The special token {token!r:.80} must have from 2 characters to {MAX_TOKEN_BYTES:,} bytes."
                )

    def require_no_rules(self) -> None:
        if (self.model, self.language, self.split_punctuation) != (Settings.model, Settings.language, True):
            raise WoodstarError(
                "A base vocabulary keeps its own model and splitting rules. Leave out the model, language and "
                "punctuation options."
            )


def _require_within(what: str, value: int, most: int) -> None:
    if type(value) is not int or not 1 <= value <= most:
        raise WoodstarError(f"{what} is {value!r:.80}, and must be a whole number from 1 to {most:,}.")
