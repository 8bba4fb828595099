"""Mixtral: Mistral with experts. GGUF files call it llama."""

from dataclasses import replace

from woodstar.families.family import Choices, aliased, expert_keys, window_keys
from woodstar.families.fields import Fields
from woodstar.families.mistral import MISTRAL


def _choices(config: Fields) -> Choices:
    experts = expert_keys(config, aliased(config, "num_local_experts", "num_experts"))
    return Choices(experts | window_keys(config, lambda _: True))


MIXTRAL = replace(
    MISTRAL,
    name="mixtral",
    defaults={
        **MISTRAL.defaults,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e6,
        "sliding_window": None,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
    },
    read_choices=_choices,
    renames={".block_sparse_moe.": ".mlp.", ".w1.": ".gate_proj.", ".w3.": ".up_proj.", ".w2.": ".down_proj."},
)
