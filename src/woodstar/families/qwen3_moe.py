"""Qwen3 with experts. GGUF files are taken to renormalise, as the published models do."""

from dataclasses import replace

from woodstar.families.family import ATTENTION, Choices, aliased, biases_if, window_keys
from woodstar.families.fields import Fields
from woodstar.families.qwen2 import QWEN2
from woodstar.families.qwen2_moe import expert_choices
from woodstar.families.qwen3 import QWEN3


def _choices(config: Fields) -> Choices:
    experts = expert_choices(config, aliased(config, "num_experts", "num_local_experts"))
    keys = {**experts.keys, **window_keys(config, lambda _: config.flag("use_sliding_window"))}
    return replace(experts, keys=keys, biases=biases_if(config, "attention_bias", ATTENTION))


QWEN3_MOE = replace(
    QWEN3,
    name="qwen3_moe",
    architecture="qwen3moe",
    defaults={
        **QWEN2.defaults,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_hidden_layers": 24,
        "num_key_value_heads": 4,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
    },
    read_choices=_choices,
)
