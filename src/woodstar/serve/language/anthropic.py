"""Anthropic's /v1/messages."""

from collections.abc import Iterator
from typing import ClassVar

from woodstar.llm import Completion, Piece
from woodstar.llm.prompts import PromptTooLong
from woodstar.serve.bodies import named_event, to_json
from woodstar.serve.fields import JsonObject, ListOf, Unsupported, new_id
from woodstar.serve.language.anthropic_blocks import choice_of, messages_of, tool_of
from woodstar.serve.language.ask import Adapter, Ask, Conversation, Count, Part, SamplingFields, Stops, parts
from woodstar.serve.language.openai import schema_of
from woodstar.serve.refusals import Refusal


class _Fields(SamplingFields):
    unsupported: ClassVar[Unsupported] = SamplingFields.unsupported | {"container": (), "mcp_servers": ()}

    messages: Conversation
    system: str | ListOf[JsonObject] = ""
    max_tokens: Count | None = None
    stop_sequences: Stops | None = None
    tools: ListOf[JsonObject] | None = None
    tool_choice: JsonObject | None = None
    thinking: JsonObject | None = None
    output_config: JsonObject | None = None
    output_format: JsonObject | None = None


class Messages(Adapter):
    ping = named_event("ping")

    def __init__(self, body: bytes) -> None:
        fields = _Fields.parse(body)
        messages = messages_of(fields.messages, fields.system)
        output, choice = fields.output_config or {}, fields.tool_choice or {"type": "auto"}
        thinks = None if fields.thinking is None else fields.thinking.get("type") != "disabled"
        options = fields.sampling() | {
            "max_tokens": fields.max_tokens,
            "stop": fields.stop_sequences,
            "json_schema": schema_of(output.get("format") or fields.output_format, "output_config.format"),
            "tools": [tool_of(tool, index) for index, tool in enumerate(fields.tools or ())],
            "tool_choice": choice_of(choice),
            "parallel_tool_calls": not choice.get("disable_parallel_tool_use"),
            "chat_template_kwargs": fields.template_variables(effort=output.get("effort"), thinks=thinks),
            "continue_final_message": bool(messages) and messages[-1]["role"] == "assistant",
        }
        self.ask = Ask(model=fields.model, options=options, stream=fields.stream, messages=messages)
        self._id = new_id("msg_")
        self._index = -1
        self._open: str | None = None  # the kind of the block that is being sent

    def whole(self, answers: list[Completion]) -> JsonObject:
        return self._message(list(map(_block, parts(answers[0])))) | self._ending(answers[0])

    def opening(self) -> str:
        return named_event("message_start", message=self._message([]) | {"stop_reason": None, "stop_sequence": None})

    def events(self, index: int, piece: Piece) -> Iterator[str]:
        for part in parts(piece):
            if part[0] != self._open or part[0] == "call":
                yield from self._close()
                self._open, self._index = part[0], self._index + 1
                empty = _block(part) | {"input": {}} if part[0] == "call" else _block((part[0], ""))
                yield named_event("content_block_start", index=self._index, content_block=empty)
            yield named_event("content_block_delta", index=self._index, delta=_delta(part))
        if piece.finish_reason is not None:
            yield from self._close()
            yield named_event("message_delta", delta=self._ending(piece), usage=self._usage())
            yield named_event("message_stop")

    def failure(self, refusal: Refusal) -> str:
        return named_event("error", error=refusal.body()["error"])

    def too_long(self, error: PromptTooLong) -> str:
        return f"prompt is too long: {error.count} tokens > {error.context - 1} maximum. {super().too_long(error)}"

    def _close(self) -> Iterator[str]:
        if self._open is not None:
            yield named_event("content_block_stop", index=self._index)

    def _message(self, content: list[JsonObject]) -> JsonObject:
        head = {"id": self._id, "type": "message", "role": "assistant", "model": self.job.model.name}
        return head | {"content": content, "usage": self._usage()}

    def _ending(self, answer: Completion | Piece) -> JsonObject:
        stop = self.job.stop_string(answer)
        reasons = {"length": "max_tokens", "tool_calls": "tool_use", "stop": "stop_sequence" if stop else "end_turn"}
        return {"stop_reason": reasons[answer.finish_reason or "stop"], "stop_sequence": stop}

    def _usage(self) -> JsonObject:
        usage = self.job.usage()
        return {
            "input_tokens": usage.prompt_tokens - usage.cached_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": usage.completion_tokens,
        }


def _block(part: Part) -> JsonObject:
    if part[0] == "call":
        return {"type": "tool_use", "id": part[1].id, "name": part[1].name, "input": part[1].arguments}
    if part[0] == "reasoning":
        return {"type": "thinking", "thinking": part[1], "signature": ""}
    return {"type": "text", "text": part[1]}


def _delta(part: Part) -> JsonObject:
    if part[0] == "call":
        return {"type": "input_json_delta", "partial_json": to_json(part[1].arguments)}
    if part[0] == "reasoning":
        return {"type": "thinking_delta", "thinking": part[1]}
    return {"type": "text_delta", "text": part[1]}
