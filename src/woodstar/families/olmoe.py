"""OLMoE: experts, an RMSNorm over all of q and another over all of k, and optional clipping of q, k and v."""

from woodstar.families.family import ATTENTION, Choices, Family, aliased, biases_if, expert_keys
from woodstar.families.fields import Fields


def _choices(config: Fields) -> Choices:
    keys = expert_keys(config, aliased(config, "num_experts", "num_local_experts"))
    keys["expert_weights_norm"] = config.flag("norm_topk_prob")
    if config.get("clip_qkv") is not None:
        keys["attention.clamp_kqv"] = config.number("clip_qkv")
    return Choices(keys, biases_if(config, "attention_bias", ATTENTION))


OLMOE = Family(
    name="olmoe",
    architecture="olmoe",
    pairs="halves",
    qk_norm="projection",
    renormalize=False,
    defaults={
        "vocab_size": 50304,
        "hidden_size": 2048,
        "intermediate_size": 2048,
        "num_hidden_layers": 16,
        "num_attention_heads": 16,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "num_experts": 64,
        "num_experts_per_tok": 8,
    },
    read_choices=_choices,
)
