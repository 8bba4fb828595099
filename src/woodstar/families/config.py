"""A decoder's settings, read from GGUF's metadata."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from woodstar.families.activations import ACTIVATIONS, Activation
from woodstar.families.fields import MAX_EXPERTS, MAX_HEAD_WIDTH, MAX_LAYERS, Fields
from woodstar.families.rope import Rope, read_rope

if TYPE_CHECKING:
    from woodstar.families.family import Family

# Keys that ask for another graph, with the values that don't. The first of those stands for a missing key.
_FIXED_KEYS: dict[str, tuple[Any, ...]] = {
    "attention.causal": (True,),
    "expert_gating_func": (1, 0),  # softmax, or not set
    "expert_group_count": (0, 1),
    "expert_weights_scale": (1, 0),
    "nextn_predict_layers": (0,),
    "attention.key_length_swa": (None,),
    "rope.freq_base_swa": (None,),
    "rope.scaling.yarn_log_multiplier": (0,),
}


@dataclass(frozen=True, kw_only=True)
class Config:
    family: "Family"
    keys: Fields  # for the blocks that only some families have, which read their own
    own_keys: Fields  # those under `woodstar.`
    context: int
    layers: int
    width: int
    epsilon: float

    heads: int
    kv_heads: tuple[int, ...]  # a tuple has an entry for each layer
    head_width: int
    sliding_head_width: int
    windows: tuple[int | None, ...]
    clip: float | None  # bounds q, k and v
    rope: Rope
    sliding_rope: Rope | None  # if the layers with a window have their own
    rotated: tuple[bool, ...]

    activation: Activation
    mlp_widths: tuple[int, ...]
    experts: int  # 0 in a dense model
    experts_used: int
    expert_width: int
    shared_expert_width: int
    renormalize: bool

    embedding_scale: float
    attention_scale: float
    residual_scale: float
    logit_divisor: float
    logit_cap: float | None


def read_config(family: "Family", keys: Fields, own_keys: Fields) -> Config:
    for key, values in {**_FIXED_KEYS, **family.fixed_keys}.items():
        if key not in family.free_keys:
            keys.choice(key, values, values[0])
    context = keys.integer("context_length")
    layers, width = keys.integer("block_count", most=MAX_LAYERS), keys.integer("embedding_length")
    keys = keys.with_defaults(family.assumed_keys(keys))

    def for_each_layer(key: str, default: int | None, least: int = 1) -> tuple[int, ...]:
        is_free = key in family.free_keys
        return keys.integers(key, layers, default, least=least) if is_free else (keys.integer(key, default),) * layers

    heads = keys.integer("attention.head_count")
    kv_heads = for_each_layer("attention.head_count_kv", heads, least=0)
    _require_groups(keys, "attention.head_count_kv", heads, *kv_heads)
    head_width = _read_head_width(keys, "attention.key_length", width // heads)
    sliding_head_width = _read_head_width(keys, "attention.key_length_swa", head_width)
    sizes = dict.fromkeys(("attention.value_length", "rope.dimension_count"), head_width)
    sizes |= dict.fromkeys(("attention.value_length_swa", "rope.dimension_count_swa"), sliding_head_width)
    for key, size in sizes.items():
        if key not in family.free_keys and keys.integer(key, size) != size:
            raise keys.unsupported(key, f"In this family it is the head size, {size}.")
    turned_width = _read_head_width(keys, "rope.dimension_count", head_width, most=head_width)
    sliding_rope, rotated = None, [True] * layers
    if "rope.freq_base_swa" in family.free_keys:
        sliding_keys = own_keys.under("sliding.").updated({"rope.freq_base": keys.number("rope.freq_base_swa")})
        sliding_rope = read_rope(sliding_keys, sliding_head_width, context)
    if keys.get("attention.rope_pattern") is not None:
        rotated = keys.per_layer("attention.rope_pattern", layers, (False, True))

    experts = keys.integer("expert_count", 0, least=0, most=MAX_EXPERTS)
    experts_used = keys.integer("expert_used_count", most=experts) if experts else 0
    expert_width = keys.integer("expert_feed_forward_length", 0, least=0)
    mlp_widths = for_each_layer("feed_forward_length", expert_width or None)
    mlp_width = mlp_widths[0]
    if experts and not expert_width:
        # Early files of models with a shared expert give only its width, which the chosen experts' widths add up to.
        expert_width = mlp_width // experts_used if family.shared_expert else mlp_width

    return Config(
        family=family,
        keys=keys,
        own_keys=own_keys,
        context=context,
        layers=layers,
        width=width,
        epsilon=keys.number("attention.layer_norm_rms_epsilon", allow_zero=True),
        heads=heads,
        kv_heads=kv_heads,
        head_width=head_width,
        sliding_head_width=sliding_head_width,
        windows=_read_windows(keys, layers),
        clip=keys.number_or("attention.clamp_kqv", 0) or None,
        rope=read_rope(keys, turned_width, context, allows_long="longrope" in family.rope_types),
        sliding_rope=sliding_rope,
        rotated=tuple(rotated),
        activation=ACTIVATIONS[keys.activation("hidden_activation", "silu")],
        mlp_widths=mlp_widths,
        experts=experts,
        experts_used=experts_used,
        expert_width=expert_width,
        shared_expert_width=keys.integer("expert_shared_feed_forward_length", 0, least=0) or mlp_width,
        renormalize=keys.flag("expert_weights_norm", family.renormalize),
        embedding_scale=keys.number_or("embedding_scale", 1),
        attention_scale=keys.number_or("attention.scale", head_width**-0.5),
        residual_scale=keys.number_or("residual_scale", 1),
        logit_divisor=keys.number_or("logit_scale", 1),
        logit_cap=keys.number_or("final_logit_softcapping", 0) or None,
    )


def read_heads(fields: Fields, width: int, heads_key: str, kv_heads_key: str, size_key: str) -> tuple[int, int, int]:
    """The query heads, the KV heads and their size."""
    heads = fields.integer(heads_key)
    kv_heads = fields.integer(kv_heads_key, heads)
    _require_groups(fields, kv_heads_key, heads, kv_heads)
    return heads, kv_heads, _read_head_width(fields, size_key, width // heads)


def _require_groups(fields: Fields, key: str, heads: int, *kv_heads: int) -> None:
    if any(count and heads % count for count in kv_heads):
        raise fields.invalid(key, f"a divisor of the {heads} attention heads")


def _read_head_width(fields: Fields, key: str, default: int, most: int = MAX_HEAD_WIDTH) -> int:
    width = fields.integer(key, default, most=most)
    if width % 2:
        raise fields.invalid(key, f"even for RoPE, which a head size of {width} is not")
    return width


def _read_windows(keys: Fields, layers: int) -> tuple[int | None, ...]:
    window, key = keys.integer("attention.sliding_window", 0, least=0) or None, "attention.sliding_window_pattern"
    if window is None or key not in keys:
        return (window,) * layers
    if isinstance(keys.get(key), list):
        return tuple(window if sliding else None for sliding in keys.per_layer(key, layers, (False, True)))
    period = keys.integer(key, least=0)  # of the layers without a window
    return tuple(None if period and (layer + 1) % period == 0 else window for layer in range(layers))
