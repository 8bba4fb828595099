"""Measures speed by the wall clock, around public calls, so that sampling and Python's share are counted too."""

import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

from woodstar.errors import WoodstarError
from woodstar.llm import internals
from woodstar.llm.api import LLM
from woodstar.progress import Bar

WARM_UP_TOKENS = 64
RANDOM_TEMPERATURE = 100  # every token is about as likely


@dataclass(frozen=True)
class Speed:
    """Tokens per second in each repetition."""

    rates: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.rates)


@dataclass(frozen=True)
class Speeds:
    """None for a part that was left out."""

    prompt: Speed | None
    decode: Speed | None


def measure(
    llm: LLM,
    *,
    prompt_tokens: int = 512,
    decode_tokens: int = 128,
    depth: int = 0,
    sequences: int = 1,
    repetitions: int = 3,
) -> Speeds:
    """Warm up, then time prompts and decoding in turn. A count of 0 leaves that part out."""
    needed = max(prompt_tokens + 1, depth + 1 + decode_tokens if decode_tokens else 0)
    if needed > llm.context:
        raise WoodstarError(
            f"The benchmark needs a context of {needed:,} tokens, but the model has {llm.context:,}. "
            "Use fewer tokens or less depth."
        )
    warm_up(llm)
    with Bar("Measuring", repetitions * (bool(prompt_tokens) + bool(decode_tokens)), unit="runs") as bar:

        def repeat(rate: Callable[[], float]) -> Speed:
            rates = []
            for _ in range(repetitions):
                rates.append(rate())
                bar.advance()
            return Speed(tuple(rates))

        return Speeds(
            repeat(lambda: prompt_rate(llm, prompt_tokens)) if prompt_tokens else None,
            repeat(lambda: decode_rate(llm, decode_tokens, depth=depth, sequences=sequences))
            if decode_tokens
            else None,
        )


def warm_up(llm: LLM) -> None:
    """Bring in the weights, start the threads and grow the buffers."""
    llm.generate(
        _random_tokens(llm, min(WARM_UP_TOKENS, llm.context - 1)), max_tokens=2, temperature=0, ignore_eos=True
    )


def prompt_rate(llm: LLM, tokens: int) -> float:
    """Tokens per second for one prompt, from an empty context to the first new token."""
    prompt = _random_tokens(llm, tokens)
    start = perf_counter()
    usage = llm.generate(prompt, max_tokens=1, temperature=0).usage
    return (tokens - usage.cached_tokens) / (perf_counter() - start)  # a first token may repeat by chance


def decode_rate(llm: LLM, tokens: int, *, depth: int = 0, sequences: int = 1) -> float:
    """Tokens per second over all sequences, in `tokens` steps that each add one token to every sequence.

    The sequences share their first `depth` tokens. Those are read beforehand, and the timed call reuses them.
    """
    prefix = _random_tokens(llm, depth)
    if prefix:
        llm.generate(prefix, max_tokens=1, temperature=0)
    prompts = [[*prefix, token] for token in _random_tokens(llm, sequences)]
    # Greedy answers to random tokens fall into the same loops, and would then share more experts than real ones do.
    temperature = 0 if sequences == 1 else RANDOM_TEMPERATURE
    start = perf_counter()
    answers = llm.generate_batch(prompts, max_tokens=tokens, temperature=temperature, top_k=0, top_p=1, ignore_eos=True)
    seconds = perf_counter() - start
    if any(answer.usage.cached_tokens < depth for answer in answers):
        raise WoodstarError(f"The {depth:,} tokens of depth were read again while timing. Use fewer sequences.")
    return sum(answer.usage.completion_tokens for answer in answers) / seconds


def _random_tokens(llm: LLM, count: int) -> list[int]:
    """Fresh each time, so that no prompt can reuse an earlier one's state."""
    return random.Random().choices(range(internals.choices(llm)), k=count)
