"""Gemma 4's unified models, such as the 12B. Their text model is Gemma 4 with no experts and no per-layer embedding."""

from dataclasses import replace

from woodstar.families.family import Choices
from woodstar.families.fields import Fields
from woodstar.families.gemma4 import GEMMA4


def _choices(config: Fields) -> Choices:
    """transformers ignores these fields here, and published configs have them."""
    unread = {"hidden_size_per_layer_input": 0, "enable_moe_block": False}
    return GEMMA4.read_choices(config.updated(unread | {"vocab_size_per_layer_input": config.integer("vocab_size")}))


GEMMA4_UNIFIED = replace(
    GEMMA4,
    name="gemma4_unified",
    other_types=("gemma4_unified_text",),
    defaults={**GEMMA4.defaults, "max_position_embeddings": 262144, "sliding_window": 1024},
    read_choices=_choices,
)
