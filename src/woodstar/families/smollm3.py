"""SmolLM3: Llama with no RoPE in every fourth layer."""

from dataclasses import replace

from woodstar.families.family import Choices, all_but_every, window_keys
from woodstar.families.fields import Fields
from woodstar.families.llama import LLAMA


def _choices(config: Fields) -> Choices:
    layers = config.integer("num_hidden_layers")
    if config.get("no_rope_layers") is None:
        rotated = all_but_every(config.integer("no_rope_layer_interval", 4), layers)
    else:  # despite its name, it has 1 for a layer with RoPE
        rotated = config.per_layer("no_rope_layers", layers, (False, True), allow_more=True)
    windows = window_keys(
        config, lambda layer: config.flag("use_sliding_window") and not rotated[layer], layer_types=True
    )
    return replace(LLAMA.read_choices(config), keys={"attention.rope_pattern": rotated, **windows})


SMOLLM3 = replace(
    LLAMA,
    name="smollm3",
    architecture="smollm3",
    assumed_keys=lambda keys: {"attention.rope_pattern": all_but_every(4, keys.integer("block_count"))},
    defaults={
        **LLAMA.defaults,
        "vocab_size": 128256,
        "hidden_size": 2048,
        "num_hidden_layers": 36,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "max_position_embeddings": 32768,
        "rope_theta": 2e6,
        "tie_word_embeddings": True,
    },
    read_choices=_choices,
)
