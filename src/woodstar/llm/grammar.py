"""Grammars that hold an answer to a JSON schema, or to calls of the given tools. llguidance runs them."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from woodstar.errors import WoodstarError

if TYPE_CHECKING:
    from woodstar.llm.token_table import TokenTable

_JSON_STYLE = {
    "whitespace_flexible": False,  # or else a small model can fill its whole context with it
    "item_separator": ", ",
    "key_separator": ": ",
    "json_allow_general_unicode_escapes": True,  # or else a model that starts on \u00e5 ends with a control character
}
_LENIENT = {"lenient": True, "coerce_one_of": True}
# Forcing would allow only one way to cut fixed text into tokens, found by calling back into Python at every step.
_PREAMBLE = '%llguidance {"no_forcing": true}\nTEXT: /(?s:.*)/\nSPACE: /[ \\n]{1,4}/'


class Constraint:
    """One answer's place in a grammar."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher
        self._consumed: list[bool] = []

    def copy(self) -> "Constraint":
        """Of one that has not started."""
        return Constraint(self._matcher.deep_copy())

    def allowed_after(self, answer: list[int]) -> bytes:
        """A bit for each token. `answer` only ever grows."""
        self._consumed.extend(map(self._matcher.consume_token, answer[len(self._consumed) :]))
        allowed = self._matcher.compute_bitmask()
        if self._matcher.is_error():
            problem = self._matcher.get_error().partition("\n")[0][:300].rstrip(".")
            raise WoodstarError(f"The JSON schema cannot be enforced: {problem}.")
        return allowed


class Lark:
    """Writes a grammar in llguidance's notation. Each method returns an expression for use in others."""

    text = "TEXT"
    space = "SPACE?"

    def __init__(self, controls: Mapping[str, int]) -> None:
        """`controls` are the control tokens that the answer's markers are made of. To a grammar they are no text."""
        self._controls = controls
        self._pattern = re.compile(f"({'|'.join(map(re.escape, sorted(controls, key=len, reverse=True))) or '(?!)'})")
        self._rules: list[str] = []

    def literal(self, text: str) -> str:
        parts = filter(None, self._pattern.split(text))
        return " ".join(f"<[{self._controls[part]}]>" if part in self._controls else json.dumps(part) for part in parts)

    def through(self, marker: str, text: str = text) -> str:
        """Any `text`, up to and with the first `marker`."""
        head = self._pattern.split(marker)[0]
        before = self._rule(f"{text} {json.dumps(head)}", "[lazy]") if head else text
        return f"{before} {self.literal(marker[len(head) :])}"

    def text_without(self, starts: Iterable[str]) -> str:
        """Text that begins with no white space and with none of `starts`."""
        name, refused = f"TEXT{len(self._rules)}", " | ".join([r"/\s/", *map(json.dumps, starts)])
        self._rules.append(f"{name}: TEXT & ~(({refused}) TEXT)")
        return name

    def json(self, schema: Mapping[str, Any], *, lenient: bool = False) -> str:
        """A `lenient` one passes over keywords that llguidance lacks."""
        options = _JSON_STYLE | (_LENIENT if lenient else {})
        return self._rule(f"%json {json.dumps({**schema, 'x-guidance': options})}")

    def either(self, expressions: Iterable[str]) -> str:
        return self._rule(" | ".join(expressions))

    def declare(self) -> str:
        """A rule that may be used before `define` gives its body."""
        return self._rule("")

    def define(self, name: str, body: str) -> None:
        self._rules[int(name.removeprefix("rule"))] += body

    def source(self, start: str) -> str:
        return "\n".join([_PREAMBLE, f"start: {start}", *self._rules])

    def _rule(self, body: str, options: str = "") -> str:
        name = f"rule{len(self._rules)}"
        self._rules.append(f"{name}{options}: {body}")
        return name


class Grammars:
    """llguidance's view of one vocabulary. Threads may share it."""

    def __init__(self, table: "TokenTable") -> None:
        if not table.ends:
            raise WoodstarError("This model has no end token, so its answer cannot be held to a schema.")
        self._tokenizer = LLTokenizer(TokenizerWrapper(_Tokenizer(table)), eos_token=table.ends)

    def compile(self, source: str) -> Constraint:
        limits = LLParserLimits(verbose_errors=False)
        constraint = Constraint(LLMatcher(self._tokenizer, source, log_level=0, limits=limits))
        constraint.allowed_after([])  # so that a bad schema is refused before any work
        return constraint


class _Tokenizer:
    """The shape that `TokenizerWrapper` asks for."""

    bos_token_id = None

    def __init__(self, table: "TokenTable") -> None:
        self._vocab = table.vocab
        self.tokens = table.texts[: table.choices]
        self.eos_token_id = table.ends[0]
        self.special_token_ids = sorted({*table.ends, *(id for id in table.controls.values() if id < table.choices)})

    def __call__(self, text: str) -> Sequence[int]:
        return self._vocab.encode(text)
