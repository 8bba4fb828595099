"""The one type of request that every protocol is turned into, and what an adapter has to do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from woodstar.llm import Completion, Piece, ToolCall
from woodstar.llm.options import MAX_STOP_LENGTH, MAX_STOPS
from woodstar.llm.prompts import PromptTooLong
from woodstar.serve.fields import Fields, JsonObject, ListOf, Unsupported
from woodstar.serve.refusals import Refusal

if TYPE_CHECKING:
    from woodstar.serve.language.job import Job

MAX_CHOICES = 128  # answers to one request
MAX_MESSAGES = 10_000
MAX_TEMPERATURE = 10

Count = Annotated[int, Field(ge=0, lt=2**31)]
Conversation = Annotated[ListOf[JsonObject], Field(max_length=MAX_MESSAGES)]
Stops = Annotated[ListOf[Annotated[str, Field(max_length=MAX_STOP_LENGTH)]], Field(max_length=MAX_STOPS)]


@dataclass(frozen=True, kw_only=True)
class Ask:
    """Either `messages` or `prompts`. `options` are the keywords of `LLM.chat` or of `LLM.generate`."""

    model: str | None
    options: dict[str, Any]
    stream: bool
    messages: list[JsonObject] | None = None
    prompts: list[object] | None = None  # each a text or token ids
    choices: int = 1  # for each prompt
    score_prompt: bool = False


class SamplingFields(Fields):
    """What all protocols have in common, with llama-server's additions. The library checks what isn't checked here."""

    unsupported: ClassVar[Unsupported] = {
        "grammar": (),
        "guided_choice": (),
        "guided_grammar": (),
        "guided_json": (),
        "guided_regex": (),
        "structured_outputs": (),
        "chat_template": (),
        "truncate_prompt_tokens": (),
        "min_tokens": (),
        "stop_token_ids": (),
        "allowed_token_ids": (),
        "bad_words": (),
        "include_stop_str_in_output": (),
        "use_beam_search": (),
        "lora": (),
        "mirostat": (),
        "typical_p": (1,),
        "top_n_sigma": (-1,),
        "dry_multiplier": (),
        "xtc_probability": (),
        "dynatemp_range": (),
    }

    model: str | None = None
    stream: bool = False
    temperature: Annotated[float, Field(ge=0, le=MAX_TEMPERATURE)] | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    repeat_penalty: float | None = None
    seed: int | None = None
    ignore_eos: bool | None = None
    chat_template_kwargs: JsonObject = {}  # noqa: RUF012 (pydantic copies it)

    def sampling(self) -> dict[str, Any]:
        shared = {
            name: getattr(self, name) for name in ("temperature", "top_p", "top_k", "min_p", "seed", "ignore_eos")
        }
        penalty = self.repeat_penalty if self.repetition_penalty is None else self.repetition_penalty
        return shared | {"repetition_penalty": penalty}

    def template_variables(self, *, effort: object = None, thinks: bool | None = None) -> JsonObject:
        """A protocol's own switches for reasoning, under the names that templates know them by."""
        switches = {"reasoning_effort": effort, "enable_thinking": False if effort == "none" else thinks}
        return {name: value for name, value in switches.items() if value is not None} | self.chat_template_kwargs


class Adapter(ABC):
    """One request in one protocol. `job` is set before any of its methods is called, but for `too_long`."""

    ask: Ask
    job: "Job"
    ping = ": ping\n\n"

    @abstractmethod
    def __init__(self, body: bytes) -> None: ...

    @abstractmethod
    def whole(self, answers: list[Completion]) -> JsonObject: ...

    def opening(self) -> str:
        return ""

    @abstractmethod
    def events(self, index: int, piece: Piece) -> Iterator[str]: ...

    def closing(self) -> str:
        return ""

    @abstractmethod
    def failure(self, refusal: Refusal) -> str:
        """The last event of a stream that has failed."""

    def too_long(self, error: PromptTooLong) -> str:
        """Agents look for these words, and then shorten their history."""
        return (
            f"This model's maximum context length is {error.context} tokens, the answer included. "
            f"However, your request has {error.count} tokens. Shorten it."
        )


Part = tuple[Literal["reasoning", "text"], str] | tuple[Literal["call"], ToolCall]


def parts(answer: Piece | Completion) -> Iterator[Part]:
    """For the protocols whose answer is a list of blocks."""
    if answer.reasoning:
        yield "reasoning", answer.reasoning
    if answer.text:
        yield "text", answer.text
    for call in answer.tool_calls:
        yield "call", call
