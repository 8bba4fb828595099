"""OpenAI's /v1/completions."""

from typing import Annotated, ClassVar

from pydantic import BeforeValidator

from woodstar.llm import Completion, Logprob, Piece
from woodstar.serve.fields import JsonObject, Unsupported
from woodstar.serve.language.ask import Ask
from woodstar.serve.language.openai import CompletionAdapter, CompletionFields

DEFAULT_MAX_TOKENS = 16  # the protocol's


def _as_batch(prompt: object) -> object:
    is_batch = isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list)
    return prompt if is_batch else [prompt]


class _Fields(CompletionFields):
    unsupported: ClassVar[Unsupported] = CompletionFields.unsupported | {"suffix": (), "best_of": (1,)}

    # The library checks each prompt, once it knows that it is not too long.
    prompt: Annotated[list[object], BeforeValidator(_as_batch)]
    echo: bool = False
    logprobs: int | None = None


class TextCompletions(CompletionAdapter):
    id_prefix, whole_object, chunk_object = "cmpl-", "text_completion", "text_completion"

    def __init__(self, body: bytes) -> None:
        fields = _Fields.parse(body)
        self.ask = Ask(
            model=fields.model,
            options=fields.options(fields.max_tokens, fields.n_predict, DEFAULT_MAX_TOKENS)
            | {"logprobs": fields.logprobs},
            stream=fields.stream,
            prompts=fields.prompt,
            choices=fields.n,
            score_prompt=fields.echo and fields.logprobs is not None,
        )
        self._prompts, self._echo, self._scored = fields.prompt, fields.echo, fields.logprobs is not None
        self._offsets: dict[int, int] = {}  # of each answer's next token, in characters from its prompt's start
        self._begin(fields)

    def _choice(self, index: int, answer: Completion | Piece) -> JsonObject:
        text = answer.text
        columns: JsonObject = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        if index not in self._offsets and (self._echo or self._scored):
            prompt = self._prompt_text(index)
            self._offsets[index] = len(prompt)
            if self._echo:
                text = prompt + text
            if self.ask.score_prompt:
                self._add_prompt(columns, index, prompt)
        for logprob in answer.logprobs:
            self._add(columns, logprob.token_id, logprob, self._offsets[index])
            self._offsets[index] += _count_characters(self._bytes(logprob.token_id))
        return {"text": text, "logprobs": columns if self._scored else None}

    def _prompt_text(self, index: int) -> str:
        prompt, request = self._prompts[index // self.ask.choices], self.job.answers[index].request
        if isinstance(prompt, str):
            return prompt
        return b"".join(map(self._bytes, request.tokens[: request.prompt_length])).decode(errors="replace")

    def _add_prompt(self, columns: JsonObject, index: int, prompt: str) -> None:
        """Nothing comes before the first token to give it a chance. A start token that was added takes no room."""
        request = self.job.answers[index].request
        encoded, position, offset = prompt.encode(), 0, 0
        for id, logprob in zip(request.tokens, [None, *request.prompt_logprobs], strict=False):
            self._add(columns, id, logprob, offset)
            token = self._bytes(id)
            shown = next(
                (form for form in (token, token.removeprefix(b" ")) if encoded.startswith(form, position)), b""
            )
            position, offset = position + len(shown), offset + _count_characters(shown)

    def _add(self, columns: JsonObject, id: int, logprob: Logprob | None, offset: int) -> None:
        top: dict[str, float] | None = None
        if logprob is not None:
            top = {}
            for other, value in (logprob.top | {id: logprob.logprob}).items():
                top.setdefault(self._spelling(other), value)
        row = self._spelling(id), None if logprob is None else logprob.logprob, top, offset
        for column, cell in zip(columns.values(), row, strict=True):
            column.append(cell)

    def _bytes(self, id: int) -> bytes:
        texts = self.job.model.token_texts
        return texts[id] if id < len(texts) else b""  # a prompt may have ids that only pad the output layer

    def _spelling(self, id: int) -> str:
        token = self._bytes(id)
        try:
            return token.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in token)


def _count_characters(token: bytes) -> int:
    """Those that begin in it."""
    return sum(byte >> 6 != 0b10 for byte in token)
