"""What generating returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

FinishReason = Literal["stop", "length", "tool_calls"]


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
    reasoning_tokens: int
    prompt_seconds: float
    decode_seconds: float


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """The model asks for a tool to be run. The message with the result names `id` as its `tool_call_id`."""

    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Logprob:
    """The natural log of a token's chance, before any sampling option. `top` has the likeliest ids, best first."""

    token_id: int
    logprob: float
    top: dict[int, float]


@dataclass(frozen=True, kw_only=True)
class Completion:
    """A whole answer. `token_ids` are the new tokens, with the end token or stop string that `text` leaves out."""

    text: str
    token_ids: list[int]
    finish_reason: FinishReason
    usage: Usage
    reasoning: str
    tool_calls: list[ToolCall]
    logprobs: list[Logprob]


@dataclass(kw_only=True, slots=True)  # not frozen, which would triple the cost of making one for each token
class Piece:
    """A part of a streamed answer, in whole characters. Only the last has a `finish_reason` and a `usage`."""

    text: str
    token_ids: list[int]
    finish_reason: FinishReason | None = None
    usage: Usage | None = None
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)


def join_pieces(pieces: Sequence[Piece]) -> Completion:
    last = pieces[-1]
    assert last.finish_reason is not None
    assert last.usage is not None
    return Completion(
        text="".join(piece.text for piece in pieces),
        token_ids=[id for piece in pieces for id in piece.token_ids],
        finish_reason=last.finish_reason,
        usage=last.usage,
        reasoning="".join(piece.reasoning for piece in pieces),
        tool_calls=[call for piece in pieces for call in piece.tool_calls],
        logprobs=[logprob for piece in pieces for logprob in piece.logprobs],
    )
