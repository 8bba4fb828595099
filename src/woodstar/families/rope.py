"""RoPE's frequencies.

An angle is a position times a frequency, so a frequency's last bit shows at long contexts. They are therefore rounded
to f32 at the same steps as in transformers.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from woodstar.families.fields import Fields
from woodstar.formats.blocks import Floats

# GGUF's tensors of a divisor for each frequency: for Llama 3's and Gemma 4's scaling, and for LongRoPE's.
DIVISORS, SHORT_DIVISORS, LONG_DIVISORS = "rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"
UNTURNED = 1e30  # the divisor of a pair that does not turn


class Long(NamedTuple):
    """The frequencies for every token of a sequence that is longer than `limit`."""

    limit: int
    frequencies: Floats


@dataclass(frozen=True, eq=False)
class Rope:
    frequencies: Floats  # radians per position, for each pair that turns
    magnitude: float  # multiplies cos and sin
    unscaled_periods: Floats
    long: Long | None = None

    def slowed(self, divisors: Floats) -> "Rope":
        return replace(self, frequencies=np.where(divisors < UNTURNED / 2, self.frequencies / divisors, np.float32(0)))

    def by_length(self, limit: int, short: Floats, long: Floats) -> "Rope":
        with np.errstate(over="ignore", divide="ignore"):
            short, long = (np.reciprocal(divisors * self.unscaled_periods) for divisors in (short, long))
        return replace(self, frequencies=short, long=Long(limit, long))


def periods(theta: float, head_width: int) -> Floats:
    """Positions per radian, unscaled. The power is taken in f64, so that it rounds alike on every CPU."""
    exponents = np.arange(0, head_width, 2, dtype=np.float32) / np.float32(head_width)
    return np.array([float(np.float32(theta)) ** float(exponent) for exponent in exponents], np.float32)


def yarn_magnitude(factor: float, strength: float = 1) -> float:
    return 1 + 0.1 * strength * math.log(factor) if factor > 1 else 1.0


def read_rope(keys: Fields, head_width: int, context: int, *, allows_long: bool = False) -> Rope:
    """`head_width` counts only the values that turn."""
    theta = keys.number("rope.freq_base", 10000)
    kind = keys.choice("rope.scaling.type", ("none", "linear", "longrope" if allows_long else "yarn"), "linear")
    factor = (
        1.0
        if kind in ("none", "longrope")
        else keys.number_or("rope.scaling.factor", keys.number_or("rope.scale_linear", 1))
    )
    magnitude = keys.number("rope.scaling.attn_factor", 1)
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        if kind == "yarn":
            frequencies = _yarn_frequencies(keys, theta, head_width, factor, context)
            magnitude *= _stated_yarn_magnitude(keys, factor)
        else:
            frequencies = np.reciprocal(periods(theta, head_width))
            frequencies /= factor
    if not np.isfinite(frequencies).all():
        raise keys.invalid("rope.freq_base", f"a number that gives finite frequencies when scaled by {factor}")
    return Rope(frequencies, magnitude, periods(theta, head_width))


def _yarn_frequencies(keys: Fields, theta: float, head_width: int, factor: float, context: int) -> Floats:
    """Pairs that turn often within the original context keep their speed, slow ones are slowed, and the rest blend."""
    keys.choice("rope.scaling.yarn_ext_factor", (1, -1), 1)  # -1 stands for the default
    original = keys.number_or("rope.scaling.original_context_length", context)
    if theta == 1:
        raise keys.invalid("rope.freq_base", "other than 1 with YaRN")

    def pair_that_turns(times: float) -> float:
        return head_width * math.log(original / (times * 2 * math.pi)) / (2 * math.log(theta))

    first = pair_that_turns(keys.number_or("rope.scaling.yarn_beta_fast", 32))
    last = pair_that_turns(keys.number_or("rope.scaling.yarn_beta_slow", 1))
    if keys.flag("rope.scaling.yarn_truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, head_width - 1)

    pairs = np.arange(head_width // 2, dtype=np.float32)
    kept = 1 - np.clip((pairs - np.float32(first)) / np.float32(last - first or 0.001), 0, 1)
    unscaled = periods(theta, head_width)
    frequencies: Floats = np.reciprocal(unscaled * np.float32(factor)) * (1 - kept) + np.reciprocal(unscaled) * kept
    return frequencies


def _stated_yarn_magnitude(keys: Fields, factor: float) -> float:
    usual = yarn_magnitude(factor)
    stated = keys.number("rope.scaling.yarn_attn_factor", usual)
    # The key holds a config's attention_factor, the whole magnitude. But llama.cpp's converter also fills it from
    # attn_factor, which transformers ignores, and which some configs set to the reciprocal of the usual magnitude.
    return usual if math.isclose(stated * usual, 1, rel_tol=1e-6) else stated
