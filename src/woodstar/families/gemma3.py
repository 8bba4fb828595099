"""Gemma 3: a norm after each branch too, and mostly sliding layers, which have a RoPE of their own."""

from typing import Any

from woodstar.families.blocks import attention, layer_with, mlp
from woodstar.families.family import ATTENTION, Choices, Family, biases_if, window_keys
from woodstar.families.fields import Fields


def assumed_keys(keys: Fields) -> dict[str, Any]:
    return {
        "embedding_scale": keys.integer("embedding_length") ** 0.5,
        "hidden_activation": "gelu_pytorch_tanh",
        "rope.freq_base_swa": 10000,
    }


def _assumed_keys(keys: Fields) -> dict[str, Any]:
    assumed = assumed_keys(keys) | {"attention.sliding_window_pattern": 6}
    if keys.integer("block_count") == 62:  # the 27B model, whose scale the converter does not write
        assumed["attention.scale"] = (keys.integer("embedding_length") / keys.integer("attention.head_count")) ** -0.5
    return assumed


def common_fields(config: Fields, full: dict[str, Any], sliding: dict[str, Any]) -> dict[str, Any]:
    """`full` and `sliding` are the RoPE parameters of each kind of layer."""
    return {
        "hidden_act": config.activation("hidden_activation", "gelu_pytorch_tanh"),
        "rope_parameters": full,
        "sliding_rope_parameters": sliding,
        **dict.fromkeys(("rope_scaling", "original_max_position_embeddings")),
    }


def _common(config: Fields) -> dict[str, Any]:
    config.choice("use_bidirectional_attention", (False,), False)
    by_kind = config.section("rope_parameters")
    full = {
        "rope_theta": config.get("rope_theta"),
        **by_kind.mapping("full_attention"),
        **config.mapping("rope_scaling"),
    }
    sliding = {"rope_theta": config.get("rope_local_base_freq", 10000), **by_kind.mapping("sliding_attention")}
    return common_fields(config, full, sliding)


def cap_keys(config: Fields) -> dict[str, float]:
    key = "final_logit_softcapping"
    return {} if config.get(key) is None else {key: config.number(key)}


def _choices(config: Fields) -> Choices:
    period = config.integer("sliding_window_pattern", 6)
    keys = window_keys(config, lambda layer: (layer + 1) % period != 0, layer_types=True) | cap_keys(config)
    keys["attention.scale"] = config.number("query_pre_attn_scalar") ** -0.5
    return Choices(keys, biases_if(config, "attention_bias", ATTENTION))


GEMMA3 = Family(
    name="gemma3",
    architecture="gemma3",
    layer=layer_with(
        lambda layer, x: layer.norm(attention(layer, x), "post_attention_norm"),
        lambda layer, x: layer.norm(mlp(layer, x), "post_ffw_norm"),
    ),
    pairs="halves",
    qk_norm="head",
    free_keys={"rope.freq_base_swa"},
    assumed_keys=_assumed_keys,
    other_types=("gemma3_text",),
    defaults={
        "vocab_size": 262208,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6,
        "tie_word_embeddings": True,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
    },
    read_common=_common,
    read_choices=_choices,
    names={"ffn_norm": "pre_feedforward_layernorm", "post_ffw_norm": "post_feedforward_layernorm"},
    norms_lack_one=True,
)
