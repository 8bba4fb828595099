"""Latent attention: all heads' keys and values are projections of one short vector, and only that is cached."""

from typing import NamedTuple, Self

from woodstar.families.blocks import attend, join_heads
from woodstar.families.builder import Value
from woodstar.families.config import Config
from woodstar.families.scope import Scope


class LatentSizes(NamedTuple):
    """A head's query and key have a `plain` part and a `turned` one, which RoPE rotates and all heads' keys share."""

    latent: int
    plain: int
    turned: int
    value: int

    @classmethod
    def read(cls, config: Config) -> Self:
        keys, turned = config.keys, 2 * len(config.rope.frequencies)
        latent = keys.integer("attention.kv_lora_rank", most=config.head_width - turned)
        plain = keys.integer("attention.key_length_mla", least=turned + 1) - turned
        return cls(latent, plain, turned, keys.integer("attention.value_length_mla"))


def latent_attention(layer: Scope, x: Value) -> Value:
    """The projection to each head's keys is applied to its query instead, and that to its values after attending."""
    g, config, sizes = layer.g, layer.config, LatentSizes.read(layer.config)
    epsilon = config.own_keys.number("latent_norm_epsilon", config.epsilon, allow_zero=True)
    query_width = config.heads * (sizes.plain + sizes.turned)
    if rank := config.keys.integer("attention.q_lora_rank", 0, least=0):
        compressed = layer.norm(layer.linear(x, "attn_q_a", rank), "attn_q_a_norm", epsilon)
        q = layer.linear(compressed, "attn_q_b", query_width)
    else:
        q = layer.linear(x, "attn_q", query_width)
    plain, turned = g.split(g.reshape(q, config.heads, sizes.plain + sizes.turned), sizes.plain, sizes.turned)
    absorbed = g.linear(plain, layer.weight("attn_k_b.weight", config.heads, sizes.latent, sizes.plain))

    both = g.reshape(layer.linear(x, "attn_kv_a_mqa", sizes.latent + sizes.turned), 1, sizes.latent + sizes.turned)
    latent, turned_key = g.split(both, sizes.latent, sizes.turned)
    latent = layer.norm(latent, "attn_kv_a_norm", epsilon)
    attended = attend(layer, g.concat(turned, absorbed), g.concat(turned_key, latent), latent)
    values = g.linear(attended, layer.weight("attn_v_b.weight", config.heads, sizes.value, sizes.latent))
    return join_heads(layer, values)
