"""OpenAI's /v1/responses, without its stored state: each request brings the whole conversation."""

import time
from collections.abc import Iterator
from itertools import count
from typing import ClassVar

from woodstar.llm import Completion, Piece, ToolCall
from woodstar.serve.bodies import named_event, to_json
from woodstar.serve.fields import JsonObject, ListOf, Unsupported, new_id
from woodstar.serve.language.ask import Adapter, Ask, Conversation, Count, SamplingFields, parts
from woodstar.serve.language.openai import schema_of, token_logprobs
from woodstar.serve.language.response_items import messages_of
from woodstar.serve.refusals import Refusal


class _Fields(SamplingFields):
    unsupported: ClassVar[Unsupported] = SamplingFields.unsupported | {
        "previous_response_id": (),
        "conversation": (),
        "background": (),
        "prompt": (),
        "context_management": (),
        "truncation": ("disabled",),
    }

    input: Conversation | str
    instructions: str | None = None
    max_output_tokens: Count | None = None
    tools: ListOf[JsonObject] = []  # noqa: RUF012
    tool_choice: str | JsonObject = "auto"
    parallel_tool_calls: bool = True
    text: JsonObject | None = None
    reasoning: JsonObject | None = None
    include: ListOf[str] | None = None
    top_logprobs: int = 0


class Responses(Adapter):
    def __init__(self, body: bytes) -> None:
        fields = self._fields = _Fields.parse(body)
        choice = fields.tool_choice
        scored = fields.top_logprobs or "message.output_text.logprobs" in (fields.include or ())
        options = fields.sampling() | {
            "max_tokens": fields.max_output_tokens,
            "logprobs": fields.top_logprobs if scored else None,
            "json_schema": schema_of((fields.text or {}).get("format"), "text.format"),
            # Codex offers web search and the like with every request. As in llama-server, the model never sees them.
            "tools": [tool for tool in fields.tools if tool.get("type", "function") == "function"],
            "tool_choice": choice if isinstance(choice, str) else _named(choice),
            "parallel_tool_calls": fields.parallel_tool_calls,
            "chat_template_kwargs": fields.template_variables(effort=(fields.reasoning or {}).get("effort")),
        }
        messages = messages_of(fields.input, fields.instructions)
        self.ask = Ask(model=fields.model, options=options, stream=fields.stream, messages=messages)
        self._id, self._created = new_id("resp_"), int(time.time())
        self._numbers = count()
        self._output: list[JsonObject] = []
        self._open: str | None = None  # the kind of the last item, while text is being added to it

    def whole(self, answers: list[Completion]) -> JsonObject:
        for _ in self.events(0, answers[0]):
            pass
        return self._final(answers[0])

    def opening(self) -> str:
        response = self._response("in_progress")
        return self._event("created", response=response) + self._event("in_progress", response=response)

    def events(self, index: int, piece: Piece | Completion) -> Iterator[str]:
        for part in parts(piece):
            if part[0] != self._open:
                yield from self._close("completed")
            if part[0] == "call":
                yield from self._call(part[1])
            else:
                yield from self._add_text(part[0], part[1], piece)
        if piece.finish_reason is not None:
            yield from self._close(_status(piece))
            yield self._event(_status(piece), response=self._final(piece))

    def failure(self, refusal: Refusal) -> str:
        error = {"code": "server_error", "message": refusal.message}
        return self._event("failed", response=self._response("failed") | {"error": error})

    def _add_text(self, kind: str, text: str, piece: Piece | Completion) -> Iterator[str]:
        if self._open is None:
            self._open = kind
            if kind == "text":
                item: JsonObject = {"type": "message", "id": new_id("msg_"), "role": "assistant"}
                part: JsonObject = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
            else:
                item = {"type": "reasoning", "id": new_id("rs_"), "summary": []}
                part = {"type": "reasoning_text", "text": ""}
            yield self._add_item(item | {"content": []})
            self._output[-1]["content"].append(part)
            yield self._about_item("content_part.added", content_index=0, part=part)
        part, extra = self._output[-1]["content"][0], {}
        part["text"] += text
        if kind == "text":
            extra["logprobs"] = token_logprobs(piece.logprobs, self.job.model.token_texts)
            part["logprobs"] += extra["logprobs"]
        yield self._about_item(f"{part['type']}.delta", content_index=0, delta=text, **extra)

    def _close(self, status: str) -> Iterator[str]:
        if self._open is not None:
            self._open, part = None, self._output[-1]["content"][0]
            said = {key: part[key] for key in ("text", "logprobs") if key in part}
            yield self._about_item(f"{part['type']}.done", content_index=0, **said)
            yield self._about_item("content_part.done", content_index=0, part=part)
            yield self._end_item(status)

    def _call(self, call: ToolCall) -> Iterator[str]:
        item = {"type": "function_call", "id": new_id("fc_"), "call_id": call.id, "name": call.name, "arguments": ""}
        yield self._add_item(item)
        arguments = self._output[-1]["arguments"] = to_json(call.arguments)
        yield self._about_item("function_call_arguments.delta", delta=arguments)
        yield self._about_item("function_call_arguments.done", name=call.name, arguments=arguments)
        yield self._end_item("completed")

    def _add_item(self, item: JsonObject) -> str:
        self._output.append(item | {"status": "in_progress"})
        return self._event("output_item.added", output_index=len(self._output) - 1, item=self._output[-1])

    def _end_item(self, status: str) -> str:
        self._output[-1]["status"] = status
        return self._event("output_item.done", output_index=len(self._output) - 1, item=self._output[-1])

    def _about_item(self, name: str, /, **fields: object) -> str:
        return self._event(name, item_id=self._output[-1]["id"], output_index=len(self._output) - 1, **fields)

    def _event(self, name: str, /, **fields: object) -> str:
        return named_event(f"response.{name}", sequence_number=next(self._numbers), **fields)

    def _final(self, answer: Piece | Completion) -> JsonObject:
        usage = self.job.usage()
        return self._response(_status(answer)) | {
            "incomplete_details": {"reason": "max_output_tokens"} if answer.finish_reason == "length" else None,
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
                "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            },
        }

    def _response(self, status: str) -> JsonObject:
        repeated = (
            "instructions",
            "max_output_tokens",
            "tools",
            "tool_choice",
            "parallel_tool_calls",
            "temperature",
            "top_p",
        )
        return {
            "id": self._id,
            "object": "response",
            "created_at": self._created,
            "model": self.job.model.name,
            "status": status,
            "output": self._output,
            "error": None,
            "store": False,
            **{name: getattr(self._fields, name) for name in repeated},
        }


def _status(answer: Piece | Completion) -> str:
    return "incomplete" if answer.finish_reason == "length" else "completed"


def _named(choice: JsonObject) -> JsonObject:
    if choice.get("type", "function") != "function":
        raise Refusal(400, "tool_choice can name only a tool of type function.", param="tool_choice")
    return {"function": choice}
