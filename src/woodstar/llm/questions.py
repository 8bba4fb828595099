"""From a caller's prompt and options to answers that the scheduler can work on."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from woodstar.errors import WoodstarError
from woodstar.llm.chat import Messages
from woodstar.llm.manifest import Manifest
from woodstar.llm.options import ChatOptions, GenerationOptions, Settings, check_options, flag, refusal
from woodstar.llm.prompts import Prompts
from woodstar.llm.reading import Answer
from woodstar.llm.requests import Caller, Generation
from woodstar.llm.speculation import Drafter
from woodstar.runtime import _native
from woodstar.vocab import TextStream

if TYPE_CHECKING:
    from woodstar.llm.grammar import Constraint
    from woodstar.llm.reply import Shape
    from woodstar.llm.token_table import TokenTable

_CHAT_ONLY = ChatOptions.__annotations__.keys() - GenerationOptions.__annotations__.keys()
_SUPPRESSING_BIAS = -1e30  # no chance is left at any temperature, and the logit stays finite


class Question(NamedTuple):
    """A checked prompt with its options, from which any number of answers can start."""

    tokens: list[int]
    settings: Settings
    continues: bool  # whether the answer goes on from a text, and so keeps a space at its start
    shape: "Shape | None" = None
    constraint: "Constraint | None" = None


class Questions:
    """Threads may share it."""

    def __init__(self, prompts: Prompts, manifest: Manifest, *, speculates: bool) -> None:
        self._prompts, self._manifest, self._speculates = prompts, manifest, speculates
        self.choices, self._end_tokens = manifest.choices_with(prompts.vocab), manifest.ends_with(prompts.vocab)

    @cached_property
    def table(self) -> "TokenTable":
        from woodstar.llm.token_table import TokenTable

        return TokenTable(self._prompts.require_vocab(), self.choices, self._end_tokens)

    def of_text(self, prompt: object, options: Mapping[str, Any]) -> Question:
        settings = self._settings(options)
        tokens = self._prompts.encode(prompt, settings.parse_special)
        return Question(tokens, settings, True, None, self._constraint(settings, None))

    def of_texts(self, prompts: object, options: Mapping[str, Any]) -> list[Question]:
        settings = self._settings(options)
        batch = self._prompts.encode_batch(prompts, settings.parse_special)
        constraint = self._constraint(settings, None)
        return [Question(tokens, settings, True, None, constraint) for tokens in batch]

    def of_chat(self, messages: Messages, options: Mapping[str, Any]) -> Question:
        settings = self._settings(options, for_chat=True)
        tokens, shape, continues = self.read_chat(messages, options)
        constraint = self._constraint(settings, shape)
        if continues and constraint is not None:
            raise WoodstarError("A message that is continued cannot be held to a schema or to a tool call.")
        return Question(self._prompts.check_ids(tokens, spare=1), settings, continues, shape, constraint)

    def read_chat(self, messages: Messages, options: Mapping[str, Any]) -> tuple[Any, "Shape | None", bool]:
        """The prompt's ids whatever their number, the answer's shape, and whether it continues a message."""
        given = {name: value for name, value in options.items() if name in _CHAT_ONLY and value is not None}
        self._prompts.require_encodable([messages, given.get("tools"), given.get("chat_template_kwargs")])
        template, toolbox, format = self._prompts.template, None, None
        continues = flag("continue_final_message", given.get("continue_final_message", False))
        if "tools" in given or "tool_choice" in given:
            from woodstar.llm.tools import check_tools

            choice, parallel = given.get("tool_choice", "auto"), given.get("parallel_tool_calls", True)
            toolbox = check_tools(given.get("tools", ()), choice, parallel)
            format = template.require_tool_format() if toolbox.usable else None
        tokens, thought = template.prompt(
            messages,
            tools=toolbox.described if toolbox else None,
            variables=given.get("chat_template_kwargs"),
            continues=continues,
        )
        if thought is None and format is None:
            return tokens, None, continues
        from woodstar.llm.harmony import HarmonyShape
        from woodstar.llm.reply import Shape

        kind = HarmonyShape if template.is_harmony else Shape
        return tokens, kind(thought, format, toolbox if format else None), continues

    def answer(self, question: Question, caller: Caller, *, number: int = 0, score_prompt: bool = False) -> Answer:
        """Answers with different numbers get different draws from one seed."""
        settings, tokens = question.settings, question.tokens.copy()
        ends = frozenset() if settings.ignore_eos else self._end_tokens
        limit = min(len(tokens) + settings.max_tokens, self._prompts.context)
        arguments = tokens, caller, partial(self._sampler, settings, number), ends, limit
        request: Generation
        if question.constraint is None and settings.logprobs is None:
            request = Generation(*arguments)
        else:
            from woodstar.llm.guided import GuidedGeneration

            request = GuidedGeneration(*arguments)
            constraint = question.constraint and question.constraint.copy()
            request.guide(constraint, settings.logprobs, self.choices, score_prompt=score_prompt)
        if self._speculates:
            request.drafter = Drafter(tokens, self._manifest.step_cost)
        if question.shape is not None:
            return Answer(request, reply=question.shape.reply(self.table, settings.stop, continues=question.continues))
        if self._prompts.vocab is None and not settings.stop:
            return Answer(request)
        return Answer(
            request, TextStream(self._prompts.require_vocab(), settings.stop, continuation=question.continues)
        )

    def _settings(self, options: Mapping[str, Any], *, for_chat: bool = False) -> Settings:
        known = (ChatOptions if for_chat else GenerationOptions).__annotations__
        for name in options.keys() - known:
            if name not in _CHAT_ONLY:
                raise TypeError(f"There is no option {name!r}. The options are {', '.join(known)}.")
            if options[name] is not None:
                raise TypeError(f"The option {name!r} is for messages, not for a plain prompt.")
        common = {name: value for name, value in options.items() if name not in _CHAT_ONLY}
        settings = check_options(common, self._manifest.sampling)
        for id in settings.logit_bias:
            if id >= self.choices:
                raise refusal("A token id in logit_bias", id, f"below {self.choices:,}")
        return settings

    def _constraint(self, settings: Settings, shape: "Shape | None") -> "Constraint | None":
        if settings.json_schema is None and shape is None:
            return None
        from woodstar.llm.reply import Shape

        source = (shape or Shape()).grammar(self.table, settings.json_schema)
        if source is not None and settings.ignore_eos:
            raise WoodstarError("ignore_eos cannot go with a schema or a required tool call, which end the answer.")
        return None if source is None else self.table.grammars.compile(source)

    def _sampler(self, settings: Settings, number: int) -> _native.Sampler:
        sampling = settings.sampling
        sampler = _native.Sampler(
            choices=self.choices,
            temperature=sampling.temperature if sampling.sample else 0,
            top_k=sampling.top_k,
            top_p=sampling.top_p,
            min_p=sampling.min_p,
            repetition_penalty=sampling.repetition_penalty,
            repetition_window=sampling.repetition_window,
            seed=(settings.draw_seed() + number) % 2**64,
            presence_penalty=settings.presence_penalty,
            frequency_penalty=settings.frequency_penalty,
        )
        for id, bias in settings.logit_bias.items():
            sampler.bias(id, bias)
        for id in sampling.suppressed:
            if id < self.choices:
                sampler.bias(id, _SUPPRESSING_BIAS)
        return sampler
