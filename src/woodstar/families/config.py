"""A decoder's settings, read from GGUF's metadata."""

from dataclasses import dataclass
from typing import Any

from woodstar.families.activations import ACTIVATIONS, Activation
from woodstar.families.family import Family
from woodstar.families.fields import MAX_EXPERTS, MAX_HEAD_WIDTH, MAX_LAYERS, Fields
from woodstar.families.rope import Rope, read_rope

# Keys that ask for another graph, with the values that don't. The first of those stands for a missing key.
_FIXED_KEYS: dict[str, tuple[Any, ...]] = {
    "attention.causal": (True,),
    "expert_gating_func": (1, 0),  # softmax, or not set
    "expert_group_count": (0, 1),
    "expert_weights_scale": (1, 0),
    "nextn_predict_layers": (0,),
}


@dataclass(frozen=True, kw_only=True)
class Config:
    family: Family
    context: int
    layers: int
    width: int
    epsilon: float

    heads: int
    kv_heads: int
    head_width: int
    windows: tuple[int | None, ...]  # for each layer
    clip: float | None  # bounds q, k and v
    rope: Rope

    activation: Activation
    mlp_width: int
    experts: int  # 0 in a dense model
    experts_used: int
    expert_width: int
    shared_expert_width: int
    renormalize: bool

    embedding_scale: float
    attention_scale: float
    residual_scale: float
    logit_divisor: float


def read_config(family: Family, keys: Fields) -> Config:
    for key, values in {**_FIXED_KEYS, **family.fixed_keys}.items():
        keys.choice(key, values, values[0])
    context = keys.integer("context_length")
    layers, width = keys.integer("block_count", most=MAX_LAYERS), keys.integer("embedding_length")
    heads, kv_heads, head_width = read_heads(
        keys, width, "attention.head_count", "attention.head_count_kv", "attention.key_length"
    )
    for key in "attention.value_length", "rope.dimension_count":
        if keys.integer(key, head_width) != head_width:
            raise keys.unsupported(key, f"In this family it is the head size, {head_width}.")

    experts = keys.integer("expert_count", 0, least=0, most=MAX_EXPERTS)
    experts_used = keys.integer("expert_used_count", most=experts) if experts else 0
    expert_width = keys.integer("expert_feed_forward_length", 0, least=0)
    mlp_width = keys.integer("feed_forward_length", expert_width or None)
    if experts and not expert_width:
        # Early files of models with a shared expert give only its width, which the chosen experts' widths add up to.
        expert_width = mlp_width // experts_used if family.shared_expert else mlp_width

    return Config(
        family=family,
        context=context,
        layers=layers,
        width=width,
        epsilon=keys.number("attention.layer_norm_rms_epsilon", allow_zero=True),
        heads=heads,
        kv_heads=kv_heads,
        head_width=head_width,
        windows=_read_windows(keys, layers),
        clip=keys.number_or("attention.clamp_kqv", 0) or None,
        rope=read_rope(keys, head_width, context),
        activation=ACTIVATIONS[keys.choice("hidden_activation", ACTIVATIONS, "silu")],
        mlp_width=mlp_width,
        experts=experts,
        experts_used=experts_used,
        expert_width=expert_width,
        shared_expert_width=keys.integer("expert_shared_feed_forward_length", 0, least=0) or mlp_width,
        renormalize=keys.flag("expert_weights_norm", family.renormalize),
        embedding_scale=keys.number_or("embedding_scale", 1),
        attention_scale=keys.number_or("attention.scale", head_width**-0.5),
        residual_scale=keys.number_or("residual_scale", 1),
        logit_divisor=keys.number_or("logit_scale", 1),
    )


def read_heads(fields: Fields, width: int, heads_key: str, kv_heads_key: str, size_key: str) -> tuple[int, int, int]:
    """The query heads, the KV heads and their size, which both formats state alike under their own keys."""
    heads = fields.integer(heads_key)
    kv_heads = fields.integer(kv_heads_key, heads)
    if heads % kv_heads:
        raise fields.invalid(kv_heads_key, f"a divisor of the {heads} attention heads")
    head_width = fields.integer(size_key, width // heads, most=MAX_HEAD_WIDTH)
    if head_width % 2:
        raise fields.invalid(size_key, f"even for RoPE, which a head size of {head_width} is not")
    return heads, kv_heads, head_width


def _read_windows(keys: Fields, layers: int) -> tuple[int | None, ...]:
    window = keys.integer("attention.sliding_window", 0, least=0) or None
    if window is None or "attention.sliding_window_pattern" not in keys:
        return (window,) * layers
    pattern = keys.per_layer("attention.sliding_window_pattern", layers, (False, True))
    return tuple(window if sliding else None for sliding in pattern)
