"""Turns what users pass as a prompt into checked token ids."""

import operator
from collections.abc import Iterable, Mapping, Sequence, Set, Sized
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.llm.chat import ChatTemplate
from woodstar.llm.manifest import Manifest
from woodstar.llm.options import refusal
from woodstar.vocab import Vocab, encode_prompt

Prompt = str | Sequence[int] | NDArray[np.integer[Any]]

# Iterable, but never meant as a list of tokens or of prompts.
_NOT_LISTS = (str, bytes, bytearray, Mapping, Set)
_MOST_CHARACTERS_PER_TOKEN = 64


class PromptTooLong(WoodstarError):
    """A server reports the counts in each protocol's own words."""

    count: int
    context: int


class Prompts:
    """Every list that it returns is new, so a request may extend it."""

    def __init__(self, name: str, manifest: Manifest, vocab: Vocab | None, context: int, *, has_budget: bool) -> None:
        self.name = name
        self.vocab = vocab
        self.context = context
        self._manifest, self._has_budget = manifest, has_budget

    def require_vocab(self) -> Vocab:
        if self.vocab is None:
            raise WoodstarError(
                f"{self.name} has no tokenizer, so it works on token ids only. Name one with the tokenizer option."
            )
        return self.vocab

    def require_encodable(self, prompt: object) -> None:
        """Encoding takes many times a text's size, so a budget refuses beforehand what is far too long."""
        if self._has_budget and (size := len(str(prompt))) > _MOST_CHARACTERS_PER_TOKEN * self.context:
            raise WoodstarError(
                f"The prompt has {size:,} characters, far more than fit the maximum context length of "
                f"{self.context:,} tokens. Shorten the prompt, or raise the memory option."
            )

    def encode(self, prompt: object, parse_special: bool) -> list[int]:
        if isinstance(prompt, str):
            self.require_encodable(prompt)
            prompt = encode_prompt(self.require_vocab(), prompt, parse_special=parse_special)
        return self.check_ids(prompt, spare=1)

    def encode_batch(self, prompts: object, parse_special: bool) -> list[list[int]]:
        """All are checked before any runs."""
        if isinstance(prompts, _NOT_LISTS) or not isinstance(prompts, Iterable):
            raise refusal("prompts", prompts, "a list of prompts")
        batch = []
        for index, prompt in enumerate(prompts):
            try:
                batch.append(self.encode(prompt, parse_special))
            except WoodstarError as error:
                error.args = (f"prompts[{index}]: {error}",)
                raise
        return batch

    def check_ids(self, given: Any, *, spare: int = 0) -> list[int]:
        """`spare` positions of the context must be left for an answer."""
        try:
            if isinstance(given, _NOT_LISTS):
                raise TypeError
            items: Any = given if isinstance(given, Sized) else list(given)
            self._require_length(len(items), spare)  # first, since Ctrl-C can't interrupt the conversion
            ids = list(map(operator.index, items))
        except TypeError:
            expected = "a text or a list of token ids (messages go to chat)" if spare else "a list of token ids"
            raise refusal("The prompt", given, expected) from None
        outputs = self._manifest.outputs
        if min(ids) < 0 or max(ids) >= outputs:
            position, id = next((position, id) for position, id in enumerate(ids) if not 0 <= id < outputs)
            raise WoodstarError(
                f"Token id {id}, at position {position}, is out of range: {self.name} has ids 0 to {outputs - 1}. "
                "Check that the ids come from its own tokenizer."
            )
        return ids

    def _require_length(self, count: int, spare: int) -> None:
        if not count:
            raise WoodstarError("The prompt is empty, and the model needs at least one token to go on from.")
        if count + spare > self.context:
            error = PromptTooLong(
                f"The prompt has {count:,} tokens, but the maximum context length is {self.context:,} tokens"
                f"{', the answer included' if spare else ''}. Shorten the prompt, or raise the "
                f"{'memory or the context' if self._has_budget else 'context'} option."
            )
            error.count, error.context = count, self.context
            raise error

    @cached_property
    def template(self) -> ChatTemplate:
        return ChatTemplate(self._manifest.template, self.require_vocab(), self.name)
