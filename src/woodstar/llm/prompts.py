"""Turns what users pass as a prompt into checked token ids."""

import operator
from collections.abc import Sequence, Sized
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.llm.chat import ChatTemplate
from woodstar.llm.manifest import Manifest
from woodstar.llm.options import items, refusal
from woodstar.llm.plain_values import brief, map_strings
from woodstar.vocab import Vocab, encode_prompt

Prompt = str | Sequence[int] | NDArray[np.integer[Any]]

# A text is refused unread if it has more characters than this for each token of the context, and is long in any case.
MAX_CHARACTERS_PER_TOKEN = 64
LONG_TEXT = 1 << 24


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
        """A text, or messages. Encoding takes many times their size, which a budget has no room for."""
        size = 0

        def count(text: str) -> str:
            nonlocal size
            size += len(text)
            if size > max(MAX_CHARACTERS_PER_TOKEN * self.context, 0 if self._has_budget else LONG_TEXT):
                raise WoodstarError(
                    f"The prompt has at least {size:,} characters, far more than fit the maximum context length of "
                    f"{self.context:,} tokens. {self._advice}"
                )
            return ""

        if isinstance(prompt, str):
            count(prompt)
        else:
            map_strings(prompt, count)

    def encode(self, prompt: object, parse_special: bool) -> list[int]:
        if isinstance(prompt, str):
            self.require_encodable(prompt)
            prompt = encode_prompt(self.require_vocab(), prompt, parse_special=parse_special)
        return self.check_ids(prompt, spare=1)

    def encode_batch(self, prompts: object, parse_special: bool) -> list[list[int]]:
        """All are checked before any runs."""
        batch = []
        for index, prompt in enumerate(items("prompts", prompts, "a list of prompts")):
            try:
                batch.append(self.encode(prompt, parse_special))
            except WoodstarError as error:
                error.args = (f"prompts[{index}]: {error}",)
                raise
        return batch

    def check_ids(self, given: Any, *, spare: int = 0) -> list[int]:
        """`spare` positions of the context must be left for an answer."""
        expected = "a text or a list of token ids (messages go to chat)" if spare else "a list of token ids"
        tokens = list(islice(items("The prompt", given, expected), self.context + 1))
        with suppress(OverflowError):  # a range can be longer than a length can say
            self._require_length(len(given) if isinstance(given, Sized) else len(tokens), spare)
        self._require_length(len(tokens), spare)
        try:
            ids = list(map(operator.index, tokens))
        except TypeError:
            raise refusal("The prompt", given, expected) from None
        outputs = self._manifest.outputs
        if min(ids) < 0 or max(ids) >= outputs:
            position, id = next((position, id) for position, id in enumerate(ids) if not 0 <= id < outputs)
            raise WoodstarError(
                f"Token id {brief(id)}, at position {position}, is out of range: {self.name} has ids 0 to "
                f"{outputs - 1}. Check that the ids come from its own tokenizer."
            )
        return ids

    def _require_length(self, count: int, spare: int) -> None:
        if not count:
            raise WoodstarError("The prompt is empty, and the model needs at least one token to go on from.")
        if count + spare > self.context:
            error = PromptTooLong(
                f"The prompt has {count:,} tokens, but the maximum context length is {self.context:,} tokens"
                f"{', the answer included' if spare else ''}. {self._advice}"
            )
            error.count, error.context = count, self.context
            raise error

    @property
    def _advice(self) -> str:
        return f"Shorten the prompt, or raise the {'memory or the context' if self._has_budget else 'context'} option."

    @cached_property
    def template(self) -> ChatTemplate:
        return ChatTemplate(self._manifest.template, self.require_vocab(), self.name)
