"""LFM2: most layers have a short convolution in the place of attention. GGUF gives those no KV heads."""

from typing import Any

from woodstar.families.blocks import attention, layer_with
from woodstar.families.family import Choices, Family, aliased, biases_if, read_taps
from woodstar.families.fields import Fields
from woodstar.families.recurrent import short_convolution
from woodstar.runtime.plan import MAX_TAPS


def _common(config: Fields) -> dict[str, Any]:
    hidden = config.integer(aliased(config, "intermediate_size", "block_ff_dim"))
    if config.flag("block_auto_adjust_ff_dim"):
        hidden = 2 * hidden // 3
        if config.get("block_ffn_dim_multiplier") is not None:
            hidden = int(config.number("block_ffn_dim_multiplier") * hidden)
            hidden += -hidden % config.integer("block_multiple_of")
    return {
        "intermediate_size": hidden,
        "hidden_act": None,
        "rms_norm_eps": config.number("norm_eps", allow_zero=True),
        "tie_word_embeddings": config.flag(aliased(config, "tie_word_embeddings", "tie_embedding")),
    }


def _choices(config: Fields) -> Choices:
    layers = range(config.integer("num_hidden_layers"))
    if config.get("layer_types") is not None:
        attends = [kind != "conv" for kind in config.per_layer("layer_types", len(layers), ("conv", "full_attention"))]
    else:
        listed = set(config.layer_numbers("full_attn_idxs", list(layers)))
        attends = [layer in listed for layer in layers]
    kv_heads = config.integer("num_key_value_heads")
    keys = {
        "attention.head_count_kv": [kv_heads * has_attention for has_attention in attends],
        "shortconv.l_cache": config.integer("conv_L_cache", most=MAX_TAPS),
    }
    return Choices(keys, biases_if(config, "conv_bias", ("shortconv.in_proj", "shortconv.conv", "shortconv.out_proj")))


LFM2 = Family(
    name="lfm2",
    architecture="lfm2",
    layer=layer_with(lambda layer, x: (attention if layer.kv_heads else short_convolution)(layer, x)),
    output_norm="token_embd_norm",
    pairs="halves",
    qk_norm="head",
    free_keys={"attention.head_count_kv"},
    other_types=("lfm2_vl",),
    defaults={
        "vocab_size": 65536,
        "hidden_size": 2560,
        "intermediate_size": 12288,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 128000,
        "norm_eps": 1e-5,
        "rope_theta": 1e6,
        "tie_word_embeddings": True,
        "conv_L_cache": 3,
        "block_auto_adjust_ff_dim": True,
        "block_ffn_dim_multiplier": 1,
        "block_multiple_of": 256,
    },
    read_common=_common,
    read_choices=_choices,
    names={
        "token_embd_norm": "model.embedding_norm",
        "attn_norm": "operator_norm",
        "attn_q_norm": "self_attn.q_layernorm",
        "attn_k_norm": "self_attn.k_layernorm",
        "attn_output": "self_attn.out_proj",
        "shortconv.in_proj": "conv.in_proj",
        "shortconv.conv": "conv.conv",
        "shortconv.out_proj": "conv.out_proj",
        "ffn_norm": "ffn_norm",
        "ffn_gate": "feed_forward.w1",
        "ffn_up": "feed_forward.w3",
        "ffn_down": "feed_forward.w2",
    },
    conversions={"shortconv.conv.weight": read_taps},
)
