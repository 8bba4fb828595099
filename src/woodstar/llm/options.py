"""The options of `LLM` and of its requests, and their checks."""

import os
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, Self, TypedDict

from woodstar.errors import WoodstarError
from woodstar.llm.plain_values import brief, plain
from woodstar.store.sizes import parse_size

KV_TYPES = ("f16", "f32", "q8_0")
SPECULATORS = ("ngram",)
MAX_LOGPROBS = 20
MAX_STOPS = 64
MAX_STOP_LENGTH = 1000

_INT32_MAX = 2**31 - 1
# The sampler works in f32, where a temperature or a penalty beyond these would turn finite logits into infinities.
_SMALLEST, _LARGEST = 1e-6, 1e6


class GenerationOptions(TypedDict, total=False):
    """The keywords of `generate`, `chat`, `stream` and `generate_batch`. None means the default."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool | None
    parse_special: bool | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    logprobs: int | None
    json_schema: Mapping[str, Any] | None


class ChatOptions(GenerationOptions, total=False):
    """The further keywords that go with messages."""

    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    chat_template_kwargs: Mapping[str, Any] | None
    continue_final_message: bool | None


def refusal(name: str, value: object, expected: str) -> WoodstarError:
    return WoodstarError(f"{name} is {brief(value)}; it must be {expected}.")


def whole_number(name: str, value: object, least: int, most: int = _INT32_MAX) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise refusal(name, value, f"a whole number from {least} to {most:,}")
    return int(value)


def optional_count(name: str, value: object, most: int = _INT32_MAX) -> int | None:
    return None if value is None else whole_number(name, value, 1, most)


def _number(name: str, value: Any, least: float, most: float) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and least <= value <= most):
        raise refusal(name, value, f"a number from {least:g} to {most:g}")
    return float(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise refusal(name, value, "True or False")
    return value


def choice(name: str, value: object, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise refusal(name, value, f"one of {', '.join(choices)}")
    return value


def optional_size(name: str, value: object) -> int | None:
    """Bytes, or a text such as 1.5GB."""
    if value is None:
        return None
    size = (
        parse_size(value, name)
        if isinstance(value, str)
        else int(value)
        if isinstance(value, float) and value.is_integer()
        else value
    )
    if isinstance(size, bool) or not isinstance(size, Integral) or not 0 < int(size) < 2**60:
        raise refusal(name, value, 'a number of bytes, or a size such as "600M", "1.5GB" or "4GiB"')
    return int(size)


def items(name: str, value: Any, expected: str) -> Iterator[Any]:
    """Those of a list or the like. Texts, dicts and sets have items too, but are never meant as lists."""
    if not isinstance(value, str | bytes | bytearray | Mapping | Set):
        with suppress(TypeError):
            found: Iterator[Any] = iter(value)
            return found
    raise refusal(name, value, expected)


def model_name(name: str, value: object) -> str | Path:
    """A path object stays one, so that it is never taken for a hub name."""
    text = _path_text(name, value, "a path or a hub name")
    return text if isinstance(value, str) else Path(text)


def file_name(name: str, value: object) -> Path:
    return Path(_path_text(name, value, "the path of a file"))


def _path_text(name: str, value: object, expected: str) -> str:
    with suppress(TypeError, UnicodeError):
        if isinstance(value, str | os.PathLike) and b"\0" not in os.fsencode(value):
            return os.fsdecode(value)
    raise refusal(name, value, expected)


@dataclass(frozen=True)
class Sampling:
    """How tokens are chosen. Unless `sample` is set the choice is greedy, whatever the temperature."""

    sample: bool = False
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    repetition_window: int = 0
    suppressed: list[int] = field(default_factory=list)  # ids that the model's files say must never be chosen

    def updated(self, values: dict[str, Any]) -> Self:
        """These settings with checked `values` in their place. Any that shapes a distribution turns sampling on."""
        new = replace(self, **values)
        temperature = _number("temperature", new.temperature, 0, _LARGEST)
        return replace(
            new,
            sample=self.sample or not values.keys().isdisjoint(("temperature", "top_k", "top_p", "min_p")),
            temperature=temperature if temperature >= _SMALLEST else 0.0,
            top_k=whole_number("top_k", new.top_k, 0),
            top_p=_number("top_p", new.top_p, 0, 1),
            min_p=_number("min_p", new.min_p, 0, 1),
            repetition_penalty=_number("repetition_penalty", new.repetition_penalty, _SMALLEST, _LARGEST),
            repetition_window=whole_number("repetition_window", new.repetition_window, 0),
        )


class Settings(NamedTuple):
    """A request's options, checked, with the model's defaults filled in."""

    max_tokens: int
    sampling: Sampling
    seed: int | None
    stop: tuple[str, ...]
    ignore_eos: bool
    parse_special: bool
    presence_penalty: float
    frequency_penalty: float
    logit_bias: dict[int, float]
    logprobs: int | None
    json_schema: dict[str, Any] | None

    def draw_seed(self) -> int:
        # From the system, so that forked children don't all give one answer.
        return int.from_bytes(os.urandom(8)) if self.seed is None else self.seed


def check_options(options: Mapping[str, Any], defaults: Sampling) -> Settings:
    """`options` has only keys of `GenerationOptions`."""
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    return Settings(
        max_tokens=whole_number("max_tokens", given.pop("max_tokens", _INT32_MAX), 0),
        seed=whole_number("seed", given.pop("seed"), 0, 2**64 - 1) if "seed" in given else None,
        stop=_stop_strings(given.pop("stop", ())),
        ignore_eos=flag("ignore_eos", given.pop("ignore_eos", False)),
        parse_special=flag("parse_special", given.pop("parse_special", True)),
        presence_penalty=_number("presence_penalty", given.pop("presence_penalty", 0), -2, 2),
        frequency_penalty=_number("frequency_penalty", given.pop("frequency_penalty", 0), -2, 2),
        logit_bias=_biases(given.pop("logit_bias", {})),
        logprobs=whole_number("logprobs", given.pop("logprobs"), 0, MAX_LOGPROBS) if "logprobs" in given else None,
        json_schema=_schema(given.pop("json_schema")) if "json_schema" in given else None,
        sampling=defaults.updated(given),
    )


def _biases(given: object) -> dict[int, float]:
    if not isinstance(given, Mapping):
        raise refusal("logit_bias", given, "a dict from token ids to numbers")
    return {
        whole_number("A token id in logit_bias", id, 0): _number("A bias in logit_bias", bias, -100, 100)
        for id, bias in given.items()
    }


def _schema(given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise refusal("json_schema", given, "a JSON schema, as a dict")
    schema: dict[str, Any] = plain(given)
    return schema


def _stop_strings(stop: object) -> tuple[str, ...]:
    expected = f"a string or a list of up to {MAX_STOPS}, each of 1 to {MAX_STOP_LENGTH:,} characters"
    given = [stop] if isinstance(stop, str) else stop if isinstance(stop, Set) else items("stop", stop, expected)
    strings = list(islice(given, MAX_STOPS + 1))
    if len(strings) > MAX_STOPS or not all(isinstance(x, str) and 0 < len(x) <= MAX_STOP_LENGTH for x in strings):
        raise refusal("stop", stop, expected)
    return tuple(map(str, strings))
