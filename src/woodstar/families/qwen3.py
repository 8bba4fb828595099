"""Qwen3: an RMSNorm on each head of q and k."""

from dataclasses import replace

from woodstar.families.family import ATTENTION, Choices, biases_if
from woodstar.families.fields import Fields
from woodstar.families.qwen2 import QWEN2, late_window_keys


def _choices(config: Fields) -> Choices:
    return Choices(late_window_keys(config), biases_if(config, "attention_bias", ATTENTION))


QWEN3 = replace(
    QWEN2,
    name="qwen3",
    architecture="qwen3",
    qk_norm="head",
    defaults={**QWEN2.defaults, "head_dim": 128},
    read_choices=_choices,
)
