"""OpenAI's /v1/chat/completions."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from woodstar.llm import Completion, Piece, ToolCall
from woodstar.serve.bodies import event, to_json
from woodstar.serve.fields import JsonObject, ListOf, Unsupported
from woodstar.serve.language.ask import Ask, Conversation, Count
from woodstar.serve.language.openai import CompletionAdapter, CompletionFields, token_logprobs
from woodstar.serve.refusals import Refusal


class _Fields(CompletionFields):
    unsupported: ClassVar[Unsupported] = CompletionFields.unsupported | {
        "audio": (),
        "modalities": (["text"],),
        "functions": (),
        "function_call": (),
        "web_search_options": (),
    }

    messages: Conversation
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: int = 0
    tools: ListOf[JsonObject] | None = None
    tool_choice: str | JsonObject | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: str | None = None
    continue_final_message: bool | None = None
    add_generation_prompt: bool = True


class ChatCompletions(CompletionAdapter):
    id_prefix, whole_object, chunk_object = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def __init__(self, body: bytes) -> None:
        fields = _Fields.parse(body)
        if fields.top_logprobs and not fields.logprobs:
            raise Refusal(400, "top_logprobs needs logprobs to be true.", param="top_logprobs")
        if not (fields.add_generation_prompt or fields.continue_final_message):
            message = "add_generation_prompt can be false only with continue_final_message."
            raise Refusal(400, message, code="unsupported_parameter", param="add_generation_prompt")
        options = fields.options(fields.max_completion_tokens, fields.max_tokens, fields.n_predict) | {
            "logprobs": fields.top_logprobs if fields.logprobs else None,
            "tools": fields.tools,
            "tool_choice": fields.tool_choice,
            "parallel_tool_calls": fields.parallel_tool_calls,
            "chat_template_kwargs": fields.template_variables(effort=fields.reasoning_effort),
            "continue_final_message": fields.continue_final_message,
        }
        self.ask = Ask(
            model=fields.model, options=options, stream=fields.stream, messages=fields.messages, choices=fields.n
        )
        self._calls_sent: Counter[int] = Counter()
        self._begin(fields)

    def opening(self) -> str:
        first = {"delta": {"role": "assistant", "content": ""}, "logprobs": None, "finish_reason": None}
        indexes = range(self.ask.choices)
        return "".join(event(self._envelope(self.chunk_object, [{"index": index, **first}])) for index in indexes)

    def events(self, index: int, piece: Piece) -> Iterator[str]:
        """The end has a chunk of its own, since some clients read no delta beside a finish_reason."""
        if piece.finish_reason is not None and (piece.text or piece.reasoning or piece.tool_calls):
            yield from super().events(index, replace(piece, finish_reason=None))
            piece = Piece(text="", token_ids=[], finish_reason=piece.finish_reason)
        yield from super().events(index, piece)

    def _choice(self, index: int, answer: Completion | Piece) -> JsonObject:
        message: JsonObject = {"content": answer.text} if answer.text else {}
        if answer.reasoning:
            message["reasoning_content"] = answer.reasoning
        if answer.tool_calls:
            message["tool_calls"] = list(map(_call, answer.tool_calls))
        logprobs = None
        if answer.logprobs:
            logprobs = {"content": token_logprobs(answer.logprobs, self.job.model.token_texts)}
        if isinstance(answer, Completion):
            blank = {"role": "assistant", "content": None if answer.tool_calls else ""}
            return {"message": blank | message, "logprobs": logprobs}
        for call in message.get("tool_calls", ()):
            call["index"] = self._calls_sent[index]
            self._calls_sent[index] += 1
        return {"delta": message, "logprobs": logprobs}


def _call(call: ToolCall) -> JsonObject:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": to_json(call.arguments)}}
