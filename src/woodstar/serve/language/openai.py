"""What OpenAI's chat completions and its older text completions have in common."""

import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from woodstar.llm import Completion, Logprob, Piece
from woodstar.serve.bodies import event
from woodstar.serve.fields import JsonObject, new_id
from woodstar.serve.language.ask import MAX_CHOICES, Adapter, Count, SamplingFields, Stops
from woodstar.serve.refusals import Refusal

_TokenId = Annotated[str, Field(pattern="^[0-9]{1,10}$")]
_ANY_OBJECT = {"type": "object"}


class CompletionFields(SamplingFields):
    max_tokens: Count | None = None
    n_predict: Count | None = None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    stop: Annotated[Stops, BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop)] = []  # noqa: RUF012
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: Annotated[dict[_TokenId, float], Field(fail_fast=True)] | None = None
    response_format: JsonObject | None = None
    json_schema: JsonObject | None = None
    stream_options: JsonObject | None = None
    timings_per_token: bool = False

    def options(self, *lengths: int | None) -> dict[str, Any]:
        """`lengths` are the candidates for max_tokens, the preferred first."""
        return self.sampling() | {
            "max_tokens": next((length for length in lengths if length is not None), None),
            "stop": list(filter(None, self.stop)),
            "presence_penalty": self.presence_penalty,
            "frequency_penalty": self.frequency_penalty,
            "logit_bias": {int(id): bias for id, bias in (self.logit_bias or {}).items()},
            "json_schema": schema_of(self.response_format, "response_format") or self.json_schema,
        }


def schema_of(format: object, param: str) -> JsonObject | None:
    match format:
        case None | {"type": "text"}:
            return None
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}} | {
            "type": "json_schema" | "json_object",
            "schema": dict(schema),
        }:
            return schema or _ANY_OBJECT
        case {"type": "json_object"}:
            return _ANY_OBJECT
    raise Refusal(400, f"{param} must be of type text, json_object, or json_schema with a schema.", param=param)


def token_logprobs(logprobs: Sequence[Logprob], texts: Sequence[bytes]) -> list[JsonObject]:
    """In the form of chat completions and of responses."""

    def entry(id: int, logprob: float) -> JsonObject:
        return {"token": texts[id].decode(errors="replace"), "logprob": logprob, "bytes": list(texts[id])}

    return [
        entry(one.token_id, one.logprob) | {"top_logprobs": [entry(*other) for other in one.top.items()]}
        for one in logprobs
    ]


class CompletionAdapter(Adapter):
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def _begin(self, fields: CompletionFields) -> None:
        self._id, self._created = new_id(self.id_prefix), int(time.time())
        self._include_usage = bool((fields.stream_options or {}).get("include_usage"))
        self._always_timed = fields.timings_per_token

    @abstractmethod
    def _choice(self, index: int, answer: Completion | Piece) -> JsonObject:
        """The fields that hold the answer and its log probabilities."""

    def whole(self, answers: list[Completion]) -> JsonObject:
        choices = [self._numbered(index, answer) for index, answer in enumerate(answers)]
        return self._envelope(self.whole_object, choices) | {"usage": self._usage(), "timings": self._timings(0)}

    def events(self, index: int, piece: Piece) -> Iterator[str]:
        chunk = self._envelope(self.chunk_object, [self._numbered(index, piece)])
        if piece.finish_reason is not None or self._always_timed:
            chunk["timings"] = self._timings(index)
        yield event(chunk)

    def closing(self) -> str:
        usage = event(self._envelope(self.chunk_object, []) | {"usage": self._usage()}) if self._include_usage else ""
        return usage + "data: [DONE]\n\n"

    def failure(self, refusal: Refusal) -> str:
        return event(refusal.body())

    def _numbered(self, index: int, answer: Completion | Piece) -> JsonObject:
        return {"index": index, **self._choice(index, answer), "finish_reason": answer.finish_reason}

    def _envelope(self, kind: str, choices: list[JsonObject]) -> JsonObject:
        return {
            "id": self._id,
            "object": kind,
            "created": self._created,
            "model": self.job.model.name,
            "choices": choices,
        }

    def _usage(self) -> JsonObject:
        usage = self.job.usage()
        return {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }

    def _timings(self, index: int) -> JsonObject:
        """As llama-server reports them. The first new token comes out of the prompt's step."""
        usage = self.job.answers[index].usage()
        read, decoded = usage.prompt_tokens - usage.cached_tokens, usage.completion_tokens - 1
        return {
            "cache_n": usage.cached_tokens,
            "prompt_n": read,
            "prompt_ms": 1000 * usage.prompt_seconds,
            "prompt_per_second": read / usage.prompt_seconds if usage.prompt_seconds else 0,
            "predicted_n": usage.completion_tokens,
            "predicted_ms": 1000 * usage.decode_seconds,
            "predicted_per_second": decoded / usage.decode_seconds if usage.decode_seconds else 0,
        }
