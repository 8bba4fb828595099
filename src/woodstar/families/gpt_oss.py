"""gpt-oss: attention sinks, and experts with biases and a clipped gate. Its folders may hold the experts as MXFP4."""

import math
from functools import partial
from typing import Any

import numpy as np

from woodstar.families.blocks import attention, best_experts, experts, layer_with, router
from woodstar.families.builder import Value
from woodstar.families.family import ATTENTION, Choices, Family, Source, aliased, biases_if, expert_keys, window_keys
from woodstar.families.fields import Fields
from woodstar.families.scope import Scope
from woodstar.formats.checkpoint import Tensor
from woodstar.formats.views import from_mxfp4, pick_columns, pick_outputs, transposed

_GATE = {"swiglu_alpha": 1.702, "swiglu_limit": 7.0}  # GGUF has no keys for them
_YARN = {"rope_type": "yarn", "factor": 32, "truncate": False, "original_max_position_embeddings": 4096}
_EXPERT_PARTS = ("ffn_gate_exps", "ffn_up_exps", "ffn_down_exps")


def _clipped_gate(layer: Scope, gate: Value, up: Value) -> Value:
    g, (slope, limit) = layer.g, (layer.config.own_keys.number(*setting) for setting in _GATE.items())
    gate = g.clip(gate, -math.inf, limit)
    return (g.clip(up, -limit, limit) + 1) * (gate * g.apply("sigmoid", gate * slope))


def _experts(layer: Scope, x: Value) -> Value:
    return experts(layer, x, best_experts(layer, router(layer, x)), _clipped_gate)


def _expert_tensor(source: Source) -> Tensor:
    """The gate's and up's outputs alternate in one tensor. A matrix has its outputs last, unless it is MXFP4."""
    count, outputs, *inputs = source.shape
    step, stem = (1, "mlp.experts.down_proj") if source.part == "ffn_down_exps" else (2, "mlp.experts.gate_up_proj")
    own = np.s_[source.part == "ffn_up_exps" :: step]
    if not inputs:
        return pick_columns(source.read(count, step * outputs, name=f"{stem}_bias"), own)
    if not source.has(f"{stem}_blocks") or inputs[0] % 32:
        return transposed(pick_columns(source.read(count, inputs[0], step * outputs, name=stem), own))
    blocks = count, step * outputs, inputs[0] // 32
    stack = from_mxfp4(source.read(*blocks, 16, name=f"{stem}_blocks"), source.read(*blocks, name=f"{stem}_scales"))
    return pick_outputs(stack, own)


def _common(config: Fields) -> dict[str, Any]:
    common = {"hidden_act": None, "rope_parameters": config.get("rope_parameters", _YARN)}
    is_mxfp4 = config.section("quantization_config").get("quant_method") == "mxfp4"
    return common | {"quantization_config": None} if is_mxfp4 else common


def _choices(config: Fields) -> Choices:
    keys = expert_keys(config, aliased(config, "num_local_experts", "num_experts"))
    keys |= window_keys(config, lambda layer: layer % 2 == 0, layer_types=True)
    keys["expert_feed_forward_length"] = config.integer("intermediate_size")
    keys |= {f"woodstar.{key}": value for key, usual in _GATE.items() if (value := config.number(key, usual)) != usual}
    return Choices(keys, (*biases_if(config, "attention_bias", ATTENTION), "ffn_gate_inp", *_EXPERT_PARTS))


GPT_OSS = Family(
    name="gpt_oss",
    architecture="gpt-oss",
    layer=layer_with(partial(attention, has_sinks=True), _experts, second_norm="post_attention_norm"),
    pairs="halves",
    assumed_keys=lambda keys: {
        "attention.sliding_window_pattern": 2,
        "expert_count": keys.integer("expert_count"),  # which it can't be without
        "rope.scaling.yarn_truncate": False,  # as the published models have it; early files don't say
    },
    defaults={
        "vocab_size": 201088,
        "hidden_size": 2880,
        "intermediate_size": 2880,
        "num_hidden_layers": 36,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "head_dim": 64,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5,
        "rope_theta": 150000,
        "sliding_window": 128,
        "num_local_experts": 128,
        "num_experts_per_tok": 4,
        "attention_bias": True,
    },
    read_common=_common,
    read_choices=_choices,
    names={"attn_sinks.weight": "self_attn.sinks", "ffn_gate_inp": "mlp.router"},
    conversions=dict.fromkeys(_EXPERT_PARTS, _expert_tensor),
)
