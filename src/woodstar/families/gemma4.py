"""Gemma 4: Gemma 3 with wider heads in its full layers, and optionally an embedding for each layer, late layers that
read earlier ones' keys and values, keys that serve as values, and experts beside the MLP."""

from dataclasses import replace
from typing import Any

import numpy as np

from woodstar.families import gemma3
from woodstar.families.blocks import attend, best_experts, experts, heads, join_heads, mlp, rotated, router
from woodstar.families.builder import Value
from woodstar.families.config import read_heads
from woodstar.families.family import ATTENTION, Choices, biases_if, expert_keys, sliding_layers
from woodstar.families.fields import Fields
from woodstar.families.scope import Scope

_ROPES = {
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
    "sliding_attention": {"rope_theta": 10000},
}


def _attention(layer: Scope, x: Value) -> Value:
    g, config, source = layer.g, layer.config, ("keys and values", layer.window)
    q = heads(layer, x, "attn_q", config.heads)
    if layer.number >= config.layers - config.keys.integer("attention.shared_kv_layers", 0, least=0):
        if source not in layer.shared:
            raise config.keys.invalid("attention.shared_kv_layers", "few enough to leave a layer of each kind")
        layer.pass_over("attn_k", "attn_v", "attn_k_norm")
        return join_heads(layer, g.recall(rotated(layer, q), layer.shared[source], scale=config.attention_scale))
    k = heads(layer, x, "attn_k", layer.kv_heads, normed=False)
    v = heads(layer, x, "attn_v", layer.kv_heads, normed=False) if "attn_v.weight" in layer else k
    v = g.rms_norm(v, g.constant(np.ones(v.width, np.float32)), config.epsilon)
    layer.shared[source] = attend(layer, q, layer.norm(k, "attn_k_norm"), v)
    return join_heads(layer, layer.shared[source])


def _feed_forward(layer: Scope, x: Value) -> Value:
    g, config = layer.g, layer.config
    fed = mlp(layer, layer.norm(x, "ffn_norm"))
    if not config.experts:
        return fed
    scores = router(layer, g.rms_norm(x, layer.weight("ffn_gate_inp.scale", x.width), config.epsilon))
    shares, chosen = best_experts(layer, scores * x.width**-0.5)
    shares = shares * g.choose(layer.weight("ffn_down_exps.scale", config.experts), chosen)
    mixed = experts(layer, layer.norm(x, "pre_ffw_norm_2"), (shares, chosen))
    return layer.norm(fed, "post_ffw_norm_1") + layer.norm(mixed, "post_ffw_norm_2")


def _layer_inputs(model: Scope, embedded: Value, width: int) -> list[Value]:
    g, layers = model.g, model.config.layers
    rows = model.config.own_keys.integer("layer_input_rows", model.shared["outputs"])
    looked_up = g.lookup(model.weight("per_layer_token_embd.weight", rows, layers * width), g.tokens)
    projected = model.linear(embedded, "per_layer_model_proj", layers * width) * embedded.width**-0.5
    normed = g.reshape(model.norm(g.reshape(projected, layers, width), "per_layer_proj_norm"), layers * width)
    return g.split((normed + looked_up * width**0.5) * 0.5**0.5, *[width] * layers)


def _layer(layer: Scope, x: Value) -> Value:
    width = layer.config.keys.integer("embedding_length_per_layer_input", 0, least=0)
    if width and not layer.number:
        layer.shared["inputs"] = _layer_inputs(replace(layer, prefix=""), x, width)
    x = x + layer.norm(_attention(layer, layer.norm(x, "attn_norm")), "post_attention_norm")
    x = x + layer.norm(_feed_forward(layer, x), "post_ffw_norm")
    if width:
        gate = layer.config.activation(layer.g, layer.linear(x, "inp_gate", width))
        x = x + layer.norm(layer.linear(gate * layer.shared["inputs"][layer.number], "proj", x.width), "post_norm")
    return x * layer.weight("layer_output_scale.weight", 1) if "layer_output_scale.weight" in layer else x


def _sliding(config: Fields) -> list[bool]:
    return [*sliding_layers(config, lambda layer: (layer + 1) % 6 != 0, layer_types=True)[:-1], False]


def _full_heads(config: Fields) -> dict[str, Any]:
    """The fields that the full layers have otherwise."""
    if "per_layer_config" not in config:
        kv_heads = config.get("num_global_key_value_heads") if config.flag("attention_k_eq_v") else None
        return {"head_dim": config.get("global_head_dim", 512)} | (
            {"num_key_value_heads": kv_heads} if kv_heads else {}
        )
    stated = {number.lstrip("0") or "0": fields for number, fields in config.mapping("per_layer_config").items()}
    full = stated.get(str(config.integer("num_hidden_layers") - 1), {})
    expected = {str(layer): full for layer, is_sliding in enumerate(_sliding(config)) if full and not is_sliding}
    if stated != expected or not isinstance(full, dict) or full.keys() - {"head_dim", "num_key_value_heads"}:
        raise config.unsupported("per_layer_config", "It may only give all full layers a head size and KV heads.")
    return full


def _common(config: Fields) -> dict[str, Any]:
    config.choice("use_bidirectional_attention", ("vision",), "vision")
    by_kind = config.with_defaults({"rope_parameters": _ROPES}).section("rope_parameters")
    ropes = gemma3.common_fields(config, by_kind.mapping("full_attention"), by_kind.mapping("sliding_attention"))
    return ropes | _full_heads(config) | {"per_layer_config": None}


def _choices(config: Fields) -> Choices:
    sliding, names = _sliding(config), ("num_attention_heads", "num_key_value_heads", "head_dim")
    _, kv_heads, head_width = read_heads(config, config.integer("hidden_size"), *names)
    shared = config.integer("num_kv_shared_layers", 0, least=0, most=len(sliding) - 1)
    hidden, factor = config.integer("intermediate_size"), 1 + config.flag("use_double_wide_mlp")
    full_kv_heads = _full_heads(config).get("num_key_value_heads") or kv_heads
    keys = gemma3.cap_keys(config) | {
        "attention.sliding_window": config.integer("sliding_window"),
        "attention.sliding_window_pattern": sliding,
        "attention.head_count_kv": [kv_heads if is_sliding else full_kv_heads for is_sliding in sliding],
        **dict.fromkeys(
            ("attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"), head_width
        ),
        "attention.shared_kv_layers": shared,
        "feed_forward_length": [hidden] * (len(sliding) - shared) + [hidden * factor] * shared,
        "embedding_length_per_layer_input": config.integer("hidden_size_per_layer_input", 0, least=0),
    }
    if (rows := config.integer("vocab_size_per_layer_input")) != config.integer("vocab_size"):
        keys["woodstar.layer_input_rows"] = rows
    if config.flag("enable_moe_block"):
        keys |= expert_keys(config, "num_experts", used_key="top_k_experts")
        keys["expert_feed_forward_length"] = config.integer("moe_intermediate_size")
    tensors = {f"blk.{layer}.layer_output_scale.weight" for layer in range(len(sliding))}
    has_values = (is_sliding or not config.flag("attention_k_eq_v") for is_sliding in sliding)
    tensors |= {f"blk.{layer}.attn_v.weight" for layer, has in enumerate(has_values) if has}
    return Choices(keys, biases_if(config, "attention_bias", ATTENTION), tensors=tensors)


GEMMA4 = replace(
    gemma3.GEMMA3,
    name="gemma4",
    architecture="gemma4",
    layer=_layer,
    free_keys={"rope.freq_base_swa", "attention.key_length_swa", "attention.head_count_kv", "feed_forward_length"},
    assumed_keys=lambda keys: gemma3.assumed_keys(keys) | {"attention.scale": 1},
    rope_types=("default", "linear", "yarn", "proportional"),
    other_types=("gemma4_text",),
    defaults={
        **gemma3.GEMMA3.defaults,
        "vocab_size": 262144,
        "num_hidden_layers": 30,
        "sliding_window": 512,
        "vocab_size_per_layer_input": 262144,
        "hidden_size_per_layer_input": 256,
    },
    read_common=_common,
    read_choices=_choices,
    renames={".experts.": ".mlp.experts."},
    names={
        **gemma3.GEMMA3.names,
        "per_layer_token_embd": "model.embed_tokens_per_layer",
        "per_layer_model_proj": "model.per_layer_model_projection",
        "per_layer_proj_norm": "model.per_layer_projection_norm",
        "inp_gate": "per_layer_input_gate",
        "proj": "per_layer_projection",
        "post_norm": "post_per_layer_input_norm",
        "layer_output_scale.weight": "layer_scalar",
        "ffn_gate_inp": "router.proj",
        "ffn_gate_inp.scale": "router.scale",
        "ffn_down_exps.scale": "router.per_expert_scale",
        "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
        "post_ffw_norm_1": "post_feedforward_layernorm_1",
        "post_ffw_norm_2": "post_feedforward_layernorm_2",
    },
    norms_lack_one=False,
)
