"""Granite with experts."""

from dataclasses import replace

from woodstar.families.family import ATTENTION, Choices, biases_if, expert_keys
from woodstar.families.fields import Fields
from woodstar.families.granite import GRANITE, multiplier_keys


def _choices(config: Fields) -> Choices:
    keys = multiplier_keys(config) | expert_keys(config, "num_local_experts")
    return Choices(keys, biases_if(config, "attention_bias", ATTENTION))


GRANITEMOE = replace(
    GRANITE,
    name="granitemoe",
    architecture="granitemoe",
    defaults={**GRANITE.defaults, "num_local_experts": 8, "num_experts_per_tok": 2},
    read_choices=_choices,
    renames={
        ".block_sparse_moe.": ".mlp.",
        ".input_linear.weight": ".experts.gate_up_proj",
        ".output_linear.weight": ".experts.down_proj",
        ".router.layer.": ".gate.",
        ".router.": ".gate.",
    },
)
