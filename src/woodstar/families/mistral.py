"""Mistral: Llama with a sliding window. GGUF files call it llama."""

from dataclasses import replace

from woodstar.families.family import Choices, window_keys
from woodstar.families.fields import Fields
from woodstar.families.llama import LLAMA


def _choices(config: Fields) -> Choices:
    return Choices(window_keys(config, lambda _: True, layer_types=True))


MISTRAL = replace(
    LLAMA,
    name="mistral",
    defaults={
        **LLAMA.defaults,
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
    },
    read_choices=_choices,
)
