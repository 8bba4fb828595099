"""Turns what users give an encoder into checked tokens, as sentence-transformers would."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.llm import options as check
from woodstar.llm.prompts import PromptTooLong
from woodstar.vocab import Vocab, control_tokens

Ids = NDArray[np.int32]
# What the model reads: token ids, "A" for the first text and "B" for the second, each with its role.
Form = Sequence[tuple[int | str, int]]

MAX_IDS = 1 << 20  # of one text, before it is cut short


@dataclass(frozen=True, kw_only=True)
class Rules:
    """All that a warm start knows about an encoder, beside its plan."""

    scores_pairs: bool
    width: int  # of the plan's results, those that are kept
    is_normalized: bool
    ids: int
    longest: int  # of the texts that it has positions for
    padding: int | None  # RoBERTa's positions go on from this token's id, and don't count that token
    pooling: Sequence[str]
    pools_prompt: bool
    single: Form
    pair: Form
    lowercases: bool
    cuts_left: bool
    prompts: Mapping[str, str]
    default_prompt: str | None


class Text(NamedTuple):
    """A text or a pair. Its first `unpooled` tokens are a prompt that is left out of the pooling."""

    tokens: Ids
    roles: Ids
    unpooled: int = 0


class Texts:
    def __init__(self, name: str, rules: Rules, vocab: Vocab, context: int) -> None:
        self.name, self.vocab, self.context, self._rules = name, vocab, context, rules

    def to_embed(self, texts: object, prompt_name: object, truncate: object, *, called: str = "texts") -> list[Text]:
        """All are checked before any runs. Token ids are used as they are."""
        if self._rules.scores_pairs:
            raise WoodstarError(f"{self.name} is a cross-encoder: it reranks, and has no embeddings.")
        cuts, prompt = check.flag("truncate", truncate), self._prompt(prompt_name)
        unpooled = self._count_unpooled(prompt)

        def read(text: object) -> Text:
            if isinstance(text, str):
                return self._joined(self._rules.single, [self._encode(prompt + text)], cuts, unpooled)
            return self._joined([("A", 0)], [_as_ids(text)], cuts, 0)

        return _each(called, texts, read)

    def to_rerank(self, query: object, documents: object, truncate: object) -> list[Text]:
        if not self._rules.scores_pairs:
            raise WoodstarError(f"{self.name} makes embeddings, and cannot rerank. That takes a cross-encoder.")
        cuts, prompt = check.flag("truncate", truncate), self._prompt(None)
        asked, unpooled = self._encode(prompt + _as_text("query", query)), self._count_unpooled(prompt)

        def read(document: object) -> Text:
            return self._joined(self._rules.pair, [asked, self._encode(_as_text("It", document))], cuts, unpooled)

        return _each("documents", documents, read)

    def _prompt(self, name: object) -> str:
        name, prompts = self._rules.default_prompt if name is None else name, self._rules.prompts
        return "" if name is None else prompts[check.choice("prompt_name", name, list(prompts))]

    def _count_unpooled(self, prompt: str) -> int:
        if not prompt or self._rules.pools_prompt:
            return 0
        return [piece for piece, _ in self._rules.single].index("A") + len(self._encode(prompt))

    def _encode(self, text: str) -> Ids:
        if self._rules.lowercases:
            text = "".join(part if at % 2 else part.lower() for at, part in enumerate(self._controls.split(text)))
        return self.vocab.encode_array(text, parse_special=True)

    @cached_property
    def _controls(self) -> re.Pattern[str]:
        return re.compile(f"({'|'.join(map(re.escape, control_tokens(self.vocab))) or '(?!)'})")

    def _joined(self, form: Form, parts: list[Ids], cuts: bool, unpooled: int) -> Text:
        lengths, room = list(map(len, parts)), self.context - len(form) + len(parts)
        if sum(lengths) > room:
            if not cuts or room < len(parts):
                raise self._too_long(sum(lengths) + self.context - room, is_pair=len(parts) == 2)
            kept = zip(parts, _lengths_within(lengths, room), strict=True)
            parts = [part[len(part) - count :] if self._rules.cuts_left else part[:count] for part, count in kept]
        pieces: list[Any] = [parts["AB".index(piece)] if isinstance(piece, str) else [piece] for piece, _ in form]
        tokens = np.concatenate(pieces, dtype=np.int32)
        if not len(tokens):
            raise WoodstarError("It is empty, and the model needs at least one token.")
        if not 0 <= tokens.min() <= tokens.max() < self._rules.ids:
            raise WoodstarError(
                f"Token id {tokens[(tokens < 0) | (tokens >= self._rules.ids)][0]} is out of range: {self.name} has "
                f"ids 0 to {self._rules.ids - 1}. Give texts, or ids from its own tokenizer."
            )
        roles = np.array([role for _, role in form], np.int32).repeat(list(map(len, pieces)))
        return Text(tokens, roles, min(unpooled, len(tokens) - 1))

    def _too_long(self, count: int, *, is_pair: bool) -> PromptTooLong:
        longest = self._rules.longest
        raising = f", or raise the context option, up to {longest:,}" if count <= longest else ""
        error = PromptTooLong(
            f"{'With the query it' if is_pair else 'It'} has {count:,} tokens, but the maximum context length is "
            f"{self.context:,} tokens. Split it, set truncate to cut it short{raising}."
        )
        error.count, error.context = count, self.context
        return error


def _lengths_within(lengths: list[int], room: int) -> list[int]:
    """The longer text of a pair gives way first, and gets the odd token. Of equals, that is the second."""
    if len(lengths) == 1:
        return [room]
    shorter = min(*lengths, room // 2)
    return [shorter, room - shorter] if lengths[0] <= lengths[1] else [room - shorter, shorter]


def _each(name: str, items: object, read: Callable[[object], Text]) -> list[Text]:
    texts: list[Text] = []
    for item in check.items(name, items, "a list of texts"):
        try:
            texts.append(read(item))
        except WoodstarError as error:
            error.args = (f"{name}[{len(texts)}]: {error}",)
            raise
    return texts


def _as_text(name: str, given: object) -> str:
    if not isinstance(given, str):
        raise check.refusal(name, given, "a text")
    return given


def _as_ids(given: object) -> Ids:
    expected = "a text or a list of token ids"
    try:
        ids = np.fromiter(map(operator.index, islice(check.items("It", given, expected), MAX_IDS + 1)), np.int32)
    except (TypeError, OverflowError):
        raise check.refusal("It", given, expected) from None
    if len(ids) > MAX_IDS:
        raise WoodstarError(f"It has more than {MAX_IDS:,} token ids. Split it.")
    return ids
