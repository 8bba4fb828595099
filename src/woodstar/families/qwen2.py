"""Qwen2 and Qwen2.5: biases on q, k and v, and optionally a window in the last layers."""

from collections.abc import Callable
from typing import Any

from woodstar.families.family import QKV, Choices, Family, window_keys
from woodstar.families.fields import Fields


def switched_window_keys(config: Fields, sliding: Callable[[int, int], bool]) -> dict[str, Any]:
    """Windows behind `use_sliding_window`. `sliding` gets a layer and `max_window_layers`."""
    switched_on = config.flag("use_sliding_window")
    keys = window_keys(
        config,
        lambda layer: switched_on and sliding(layer, config.integer("max_window_layers", least=0)),
        layer_types=True,
    )
    if keys and not switched_on:
        raise config.invalid("use_sliding_window", "true when layer_types has sliding_attention")
    return keys


def late_window_keys(config: Fields) -> dict[str, Any]:
    return switched_window_keys(config, lambda layer, limit: layer >= limit)


def _choices(config: Fields) -> Choices:
    return Choices(late_window_keys(config), biases=QKV)


QWEN2 = Family(
    name="qwen2",
    architecture="qwen2",
    pairs="halves",
    defaults={
        "vocab_size": 151936,
        "hidden_size": 4096,
        "intermediate_size": 22016,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 32,
        "max_position_embeddings": 32768,
        "rms_norm_eps": 1e-6,
        "sliding_window": 4096,
        "max_window_layers": 28,
    },
    read_choices=_choices,
)
