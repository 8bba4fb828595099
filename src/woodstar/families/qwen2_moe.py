"""Qwen2 with experts, and a shared one behind a sigmoid gate."""

from dataclasses import replace

from woodstar.families.family import QKV, Choices, biases_if, expert_keys
from woodstar.families.fields import Fields
from woodstar.families.qwen2 import QWEN2, switched_window_keys


def expert_choices(config: Fields, count_key: str) -> Choices:
    """The experts, and the layers that have a plain MLP instead."""
    step, listed = config.integer("decoder_sparse_step", 1), config.layer_numbers("mlp_only_layers", [])
    dense = {layer for layer in range(config.integer("num_hidden_layers")) if (layer + 1) % step}.union(listed)
    keys = expert_keys(config, count_key, least=0) | {
        "expert_feed_forward_length": config.integer("moe_intermediate_size"),
        "expert_weights_norm": config.flag("norm_topk_prob"),
    }
    return Choices(keys, dense_layers=dense)


def _choices(config: Fields) -> Choices:
    experts = expert_choices(config, "num_experts")
    keys = {
        **experts.keys,
        "expert_shared_feed_forward_length": config.integer("shared_expert_intermediate_size"),
        # Unlike Qwen2's, these windows are in every other one of the first layers.
        **switched_window_keys(config, lambda layer, limit: layer % 2 == 0 and layer < limit),
    }
    return replace(experts, keys=keys, biases=biases_if(config, "qkv_bias", QKV))


QWEN2_MOE = replace(
    QWEN2,
    name="qwen2_moe",
    architecture="qwen2moe",
    renormalize=False,
    shared_expert=True,
    defaults={
        **QWEN2.defaults,
        "hidden_size": 2048,
        "intermediate_size": 5632,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "num_key_value_heads": 16,
        "moe_intermediate_size": 1408,
        "shared_expert_intermediate_size": 5632,
        "num_experts": 60,
        "num_experts_per_tok": 4,
        "qkv_bias": True,
    },
    read_choices=_choices,
)
