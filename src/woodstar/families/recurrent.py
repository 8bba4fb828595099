"""The blocks that remember earlier tokens in a state of fixed size, in the place of attention."""

from typing import NamedTuple, Self

from woodstar.families.builder import Value
from woodstar.families.fields import MAX_HEAD_WIDTH, Fields
from woodstar.families.scope import Scope
from woodstar.runtime.plan import MAX_TAPS

MAX_HEADS = 4096


def _convolved(layer: Scope, x: Value, part: str, taps_key: str) -> Value:
    taps = layer.weight(f"{part}.weight", x.width, layer.config.keys.integer(taps_key, most=MAX_TAPS))
    return layer.biased(layer.g.convolve(x, taps), part)


def short_convolution(layer: Scope, x: Value) -> Value:
    """A convolution over the last few tokens, with a gate before it and one after."""
    before, after, inner = layer.g.split(layer.linear(x, "shortconv.in_proj", 3 * x.width), *[x.width] * 3)
    mixed = _convolved(layer, before * inner, "shortconv.conv", "shortconv.l_cache")
    return layer.linear(after * mixed, "shortconv.out_proj", x.width)


class DeltaSizes(NamedTuple):
    key_heads: int
    key_width: int
    heads: int
    value_width: int

    @classmethod
    def read(cls, keys: Fields) -> Self:
        key_heads, heads = keys.integer("ssm.group_count"), keys.integer("ssm.time_step_rank", most=MAX_HEADS)
        values = keys.integer("ssm.inner_size", most=heads * MAX_HEAD_WIDTH)
        if heads % key_heads:
            raise keys.invalid("ssm.group_count", f"a divisor of the {heads} value heads")
        if values % heads:
            raise keys.invalid("ssm.inner_size", f"a multiple of the {heads} value heads")
        return cls(key_heads, keys.integer("ssm.state_size", most=MAX_HEAD_WIDTH), heads, values // heads)

    @property
    def keys(self) -> int:
        return self.key_heads * self.key_width

    @property
    def values(self) -> int:
        return self.heads * self.value_width


def gated_delta_net(layer: Scope, x: Value) -> Value:
    """Each head keeps a matrix that maps keys to values, which every token fades and then corrects."""
    g, sizes = layer.g, DeltaSizes.read(layer.config.keys)
    qkv = layer.linear(x, "attn_qkv", 2 * sizes.keys + sizes.values)
    qkv = layer.config.activation(g, _convolved(layer, qkv, "ssm_conv1d", "ssm.conv_kernel"))
    strength = g.apply("sigmoid", layer.linear(x, "ssm_beta", sizes.heads))
    time = g.apply("softplus", layer.linear(x, "ssm_alpha", sizes.heads) + layer.weight("ssm_dt.bias", sizes.heads))
    decay = g.apply("exp", time * layer.weight("ssm_a", sizes.heads))
    answers = g.delta_rule(qkv, decay, strength, key_heads=sizes.key_heads, key_width=sizes.key_width)
    normed = g.reshape(layer.norm(answers, "ssm_norm"), sizes.values)
    return layer.linear(normed * g.apply("silu", layer.linear(x, "attn_gate", sizes.values)), "ssm_out", x.width)
