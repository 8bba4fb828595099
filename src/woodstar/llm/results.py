"""What generating returns."""

from dataclasses import dataclass
from typing import Literal

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What a request cost.

    `cached_tokens` of the `prompt_tokens` were reused from an earlier request. `prompt_seconds` ends with the first
    new token, so `decode_seconds` is the time of the other `completion_tokens - 1`. Both count only the steps that
    the request took part in, not time spent waiting for a turn or for a stream's reader.
    """

    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    prompt_seconds: float
    decode_seconds: float


@dataclass(frozen=True, kw_only=True)
class Completion:
    """A whole answer. `token_ids` are the new tokens, with the end token or stop string that `text` leaves out."""

    text: str
    token_ids: list[int]
    finish_reason: FinishReason
    usage: Usage


@dataclass(kw_only=True, slots=True)  # not frozen, which would triple the cost of making one for each token
class Piece:
    """A part of a streamed answer, in whole characters. Only the last has a `finish_reason` and a `usage`."""

    text: str
    token_ids: list[int]
    finish_reason: FinishReason | None = None
    usage: Usage | None = None
