"""Qwen3.5 with experts, and a shared one behind a sigmoid gate."""

from dataclasses import replace

from woodstar.families.family import Choices, expert_keys
from woodstar.families.fields import Fields
from woodstar.families.qwen3_5 import QWEN3_5, delta_choices


def _choices(config: Fields) -> Choices:
    return delta_choices(
        config,
        **expert_keys(config, "num_experts"),
        expert_feed_forward_length=config.integer("moe_intermediate_size"),
        expert_shared_feed_forward_length=config.integer("shared_expert_intermediate_size"),
    )


QWEN3_5_MOE = replace(
    QWEN3_5,
    name="qwen3_5_moe",
    architecture="qwen35moe",
    shared_expert=True,
    other_types=("qwen3_5_moe_text",),
    defaults={
        **QWEN3_5.defaults,
        "hidden_size": 2048,
        "num_hidden_layers": 40,
        "num_key_value_heads": 2,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
        "num_experts": 256,
        "num_experts_per_tok": 8,
    },
    read_common=lambda config: {"intermediate_size": config.integer("shared_expert_intermediate_size")},
    read_choices=_choices,
)
