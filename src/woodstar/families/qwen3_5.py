"""Qwen3.5: gated delta-net layers, and in every fourth layer attention behind a gate, with RoPE over part of a head."""

from typing import Any

import numpy as np

from woodstar.families.blocks import attend, join_heads, keys_and_values, layer_with
from woodstar.families.builder import Value
from woodstar.families.family import ATTENTION, Choices, Family, Source, all_but_every, biases_if, read_taps
from woodstar.families.fields import Fields
from woodstar.families.recurrent import DeltaSizes, gated_delta_net
from woodstar.families.scope import Scope
from woodstar.formats.checkpoint import Tensor
from woodstar.formats.views import computed, pick_columns, pick_outputs
from woodstar.runtime.plan import MAX_TAPS

_RECURRENT = "attention.recurrent_layers"


def _mix(layer: Scope, x: Value) -> Value:
    g, config, width = layer.g, layer.config, layer.head_width
    if config.keys.per_layer(_RECURRENT, config.layers, (False, True))[layer.number]:
        return gated_delta_net(layer, x)
    both = g.reshape(layer.linear(x, "attn_q", config.heads * 2 * width), config.heads, 2 * width)
    q, gate = g.split(both, width, width)
    attended = attend(layer, layer.norm(q, "attn_q_norm"), *keys_and_values(layer, x))
    return join_heads(layer, attended * g.apply("sigmoid", gate))


def _regrouped(source: Source) -> Tensor:
    """In a folder, neighbouring value heads share a key head. In GGUF, they take the key heads in turn."""
    sizes = DeltaSizes.read(source.config.keys)
    tensor = read_taps(source) if source.part == "ssm_conv1d" else source.read()
    count = tensor.shape[-1 if source.part == "ssm_out" else 0]
    first = 2 * sizes.keys if source.part in ("attn_qkv", "ssm_conv1d") else 0
    values = np.arange(first, count).reshape(sizes.key_heads, sizes.heads // sizes.key_heads, -1).swapaxes(0, 1)
    order = np.concatenate([np.arange(first), values.ravel()])
    return (pick_columns if source.part == "ssm_out" else pick_outputs)(tensor, order)


def delta_choices(config: Fields, **more_keys: Any) -> Choices:
    layers, interval = config.integer("num_hidden_layers"), config.integer("full_attention_interval", 4)
    recurrent = all_but_every(interval, layers)
    if config.get("layer_types") is not None:
        kinds = config.per_layer("layer_types", layers, ("linear_attention", "full_attention"))
        recurrent = [kind == "linear_attention" for kind in kinds]
    heads = config.integer("linear_num_value_heads")
    keys = {
        _RECURRENT: recurrent,
        "full_attention_interval": interval,
        "ssm.conv_kernel": config.integer("linear_conv_kernel_dim", most=MAX_TAPS),
        "ssm.state_size": config.integer("linear_key_head_dim"),
        "ssm.group_count": config.integer("linear_num_key_heads"),
        "ssm.time_step_rank": heads,
        "ssm.inner_size": heads * config.integer("linear_value_head_dim"),
        # Which pairs follow an image's time, height and width. For text these are all the position.
        "rope.dimension_sections": [11, 11, 10, 0],
    }
    return Choices(keys | more_keys, biases_if(config, "attention_bias", ATTENTION), ignored=("model.mtp.",))


QWEN3_5 = Family(
    name="qwen3_5",
    architecture="qwen35",
    layer=layer_with(_mix, second_norm="post_attention_norm"),
    pairs="halves",
    qk_norm="head",
    fixed_keys={"ssm.v_head_reordered": (True,)},
    free_keys={"rope.dimension_count"},
    assumed_keys=lambda keys: {
        _RECURRENT: all_but_every(keys.integer("full_attention_interval", 4), keys.integer("block_count"))
    },
    other_types=("qwen3_5_text",),
    defaults={
        "vocab_size": 248320,
        "hidden_size": 4096,
        "intermediate_size": 12288,
        "num_hidden_layers": 32,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 32768,
        "rms_norm_eps": 1e-6,
        "partial_rotary_factor": 0.25,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
    },
    read_choices=delta_choices,
    names={
        "attn_qkv": "linear_attn.in_proj_qkv",
        "attn_gate": "linear_attn.in_proj_z",
        "ssm_alpha": "linear_attn.in_proj_a",
        "ssm_beta": "linear_attn.in_proj_b",
        "ssm_conv1d": "linear_attn.conv1d",
        "ssm_dt.bias": "linear_attn.dt_bias",
        "ssm_a": "linear_attn.A_log",
        "ssm_norm": "linear_attn.norm",
        "ssm_out": "linear_attn.out_proj",
    },
    conversions={
        **dict.fromkeys(
            ("attn_qkv", "attn_gate", "ssm_alpha", "ssm_beta", "ssm_conv1d", "ssm_dt", "ssm_out"), _regrouped
        ),
        "ssm_a": lambda source: computed(_regrouped(source), lambda logarithms: -np.exp(logarithms)),
        "ssm_norm": lambda source: source.read(),  # the one norm that is stored whole
    },
    norms_lack_one=True,
)
