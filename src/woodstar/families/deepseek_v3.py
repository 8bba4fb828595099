"""DeepSeek-V3, and models of its form: latent attention, and experts that are chosen by groups, beside shared ones."""

import math
from typing import Any

import numpy as np

from woodstar.families.blocks import experts, is_dense, layer_with, mlp, router, scaled
from woodstar.families.builder import Value
from woodstar.families.family import Choices, Family, Source, aliased, biases_if, expert_keys
from woodstar.families.fields import MAX_LAYERS, Fields
from woodstar.families.latent import LatentSizes, latent_attention
from woodstar.families.rope import yarn_magnitude
from woodstar.families.scope import Scope
from woodstar.formats.checkpoint import Tensor
from woodstar.formats.views import interleave_halves, outputs_between, reshaped, transposed
from woodstar.runtime.plan import MAX_EXPERT_GROUPS

_SIGMOID = 2  # among GGUF's gating functions
_LATENT_EPSILON = 1e-6  # transformers' latent norms ignore rms_norm_eps
_LOG_MULTIPLIER = "rope.scaling.yarn_log_multiplier"


def _feed_forward(layer: Scope, x: Value) -> Value:
    if is_dense(layer):
        return mlp(layer, x)
    g, config, keys = layer.g, layer.config, layer.config.keys
    keys.choice("expert_gating_func", (_SIGMOID,))
    groups = keys.integer("expert_group_count", 1, least=0, most=MAX_EXPERT_GROUPS) or 1
    used = keys.integer("expert_group_used_count", most=groups) if groups > 1 else 1
    name, zeros = "exp_probs_b.bias", np.zeros(config.experts, np.float32)
    bias = layer.weight(name, config.experts) if name in layer else g.constant(zeros)
    scores = g.apply("sigmoid", router(layer, x))
    shares, chosen = g.grouped_top_k(scores, bias, config.experts_used, groups=groups, groups_used=used)
    if config.renormalize:
        shares = shares / (g.sum(shares) + 1e-20)
    mixed = experts(layer, x, (scaled(shares, keys.number_or("expert_weights_scale", 1)), chosen))
    if shared := keys.integer("expert_shared_count", 0, least=0):
        return mixed + mlp(layer, x, shared * config.expert_width, "_shexp")
    layer.pass_over("ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp")  # which are empty
    return mixed


def _assumed_keys(keys: Fields) -> dict[str, Any]:
    """With a multiplier, YaRN's magnitude goes into the scores' scale and not into the angles."""
    multiplier, factor = keys.number_or(_LOG_MULTIPLIER, 0), max(keys.number_or("rope.scaling.factor", 1), 1)
    scale = keys.integer("attention.key_length_mla") ** -0.5 * (1 + multiplier * math.log(factor)) ** 2
    return {"attention.scale": scale} | ({"rope.scaling.yarn_attn_factor": 1} if multiplier else {})


def _half_of_kv(source: Source) -> Tensor:
    heads, sizes = source.config.heads, LatentSizes.read(source.config)
    rows = sizes.plain + sizes.value
    both = reshaped(
        source.read(heads * rows, sizes.latent, name="self_attn.kv_b_proj.weight"), heads, rows, sizes.latent
    )
    if source.part == "attn_v_b":
        return outputs_between(both, sizes.plain, rows)
    return transposed(outputs_between(both, 0, sizes.plain))


def _with_turned_part(source: Source) -> Tensor:
    tensor, sizes = source.read(), LatentSizes.read(source.config)
    if source.fields.flag("rope_interleave"):
        return tensor
    plain = sizes.latent if source.part == "attn_kv_a_mqa" else sizes.plain
    return interleave_halves(tensor, plain + sizes.turned, plain)


def _choices(config: Fields) -> Choices:
    layers, dense = config.integer("num_hidden_layers"), config.integer("first_k_dense_replace", least=0)
    latent, turned = config.integer("kv_lora_rank"), config.integer("qk_rope_head_dim")
    head_width = config.integer("qk_nope_head_dim") + turned
    rope = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    strength = (
        0 if rope.get("rope_type", rope.get("type", "default")) == "default" else rope.number_or("mscale_all_dim", 0)
    )
    keys = expert_keys(config, aliased(config, "n_routed_experts", "num_local_experts")) | {
        "attention.q_lora_rank": config.integer("q_lora_rank", 0, least=0),
        "attention.kv_lora_rank": latent,
        "attention.key_length": latent + turned,
        "attention.value_length": latent,
        "attention.key_length_mla": head_width,
        "attention.value_length_mla": config.integer("v_head_dim"),
        "attention.scale": head_width**-0.5 * (yarn_magnitude(rope.number("factor"), strength) ** 2 if strength else 1),
        _LOG_MULTIPLIER: 0.1 * strength,
        "leading_dense_block_count": dense,
        "expert_feed_forward_length": config.integer("moe_intermediate_size"),
        "expert_shared_count": config.integer("n_shared_experts", least=0),
        "expert_gating_func": _SIGMOID,
        "expert_group_count": (groups := config.integer("n_group", 1, most=MAX_EXPERT_GROUPS)),
        "expert_group_used_count": config.integer("topk_group", 1, most=groups),
        "expert_weights_norm": config.flag("norm_topk_prob"),
        "expert_weights_scale": config.number("routed_scaling_factor"),
    }
    if config.get("rms_norm_eps") != _LATENT_EPSILON:
        keys["woodstar.latent_norm_epsilon"] = _LATENT_EPSILON
    predicting = aliased(config, "num_mtp_layers", "num_nextn_predict_layers")
    return Choices(
        keys,
        (*biases_if(config, "attention_bias", ("attn_q_a", "attn_kv_a_mqa", "attn_output")), "exp_probs_b"),
        dense_layers=range(min(dense, layers)),
        drafting_layers=range(layers, layers + config.integer(predicting, 1, least=0, most=MAX_LAYERS)),
    )


DEEPSEEK_V3 = Family(
    name="deepseek_v3",
    architecture="deepseek2",
    layer=layer_with(latent_attention, _feed_forward),
    pairs="neighbours",
    renormalize=False,
    fixed_keys={"attention.temperature_scale": (0,)},
    free_keys={
        *("attention.value_length", "rope.dimension_count", _LOG_MULTIPLIER),
        *("expert_gating_func", "expert_group_count", "expert_weights_scale"),
    },
    assumed_keys=_assumed_keys,
    defaults={
        "vocab_size": 129280,
        "hidden_size": 7168,
        "intermediate_size": 18432,
        "moe_intermediate_size": 2048,
        "num_hidden_layers": 61,
        "num_attention_heads": 128,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-6,
        "q_lora_rank": 1536,
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "v_head_dim": 128,
        "rope_interleave": True,
        "first_k_dense_replace": 3,
        "n_routed_experts": 256,
        "n_shared_experts": 1,
        "num_experts_per_tok": 8,
        "n_group": 8,
        "topk_group": 4,
        "norm_topk_prob": True,
        "routed_scaling_factor": 2.5,
    },
    read_common=lambda config: {"num_key_value_heads": 1, "head_dim": config.integer("qk_rope_head_dim")},
    read_choices=_choices,
    renames={".shared_experts.": ".shared_expert."},
    names={
        "attn_q_a": "self_attn.q_a_proj",
        "attn_q_a_norm": "self_attn.q_a_layernorm",
        "attn_q_b": "self_attn.q_b_proj",
        "attn_kv_a_mqa": "self_attn.kv_a_proj_with_mqa",
        "attn_kv_a_norm": "self_attn.kv_a_layernorm",
        "exp_probs_b.bias": "mlp.gate.e_score_correction_bias",
    },
    conversions={
        **dict.fromkeys(("attn_k_b", "attn_v_b"), _half_of_kv),
        **dict.fromkeys(("attn_q", "attn_q_b", "attn_kv_a_mqa"), _with_turned_part),
    },
)
