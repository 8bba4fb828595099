"""The blocks that decoders are made of. Activations are [tokens, width] unless a comment says otherwise."""

from collections.abc import Mapping

from woodstar.families.builder import Builder, Value
from woodstar.families.config import Config
from woodstar.families.rope import Rope


class Weights:
    """The weights whose names start with a prefix."""

    def __init__(self, values: Mapping[str, Value], prefix: str = "") -> None:
        self._values = values
        self._prefix = prefix

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._values

    def __getitem__(self, name: str) -> Value:
        return self._values[self._prefix + name]


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


def norm(g: Builder, x: Value, weights: Weights, name: str, config: Config) -> Value:
    return g.rms_norm(x, weights[f"{name}.weight"], config.epsilon)


def linear(g: Builder, x: Value, weights: Weights, name: str) -> Value:
    product = g.linear(x, weights[f"{name}.weight"])
    return product + weights[f"{name}.bias"] if f"{name}.bias" in weights else product


def rotation(g: Builder, rope: Rope) -> tuple[Value, Value]:
    """The cos and sin of each token's angles: [tokens, head width / 2] each."""
    angles = g.positions * g.constant(rope.frequencies)
    return scaled(g.apply("cos", angles), rope.magnitude), scaled(g.apply("sin", angles), rope.magnitude)


def attention(
    g: Builder, x: Value, layer: Weights, config: Config, turn: tuple[Value, Value], window: int | None
) -> Value:
    def heads(name: str, count: int, qk_norm: str | None) -> Value:
        y = linear(g, x, layer, name)
        if qk_norm == "projection":
            y = norm(g, y, layer, f"{name}_norm", config)
        if config.clip is not None:
            y = g.clip(y, -config.clip, config.clip)
        y = g.reshape(y, count, config.head_width)  # [tokens, heads, head width]
        return norm(g, y, layer, f"{name}_norm", config) if qk_norm == "head" else y

    family = config.family
    q = heads("attn_q", config.heads, family.qk_norm)
    k = heads("attn_k", config.kv_heads, family.qk_norm)
    v = heads("attn_v", config.kv_heads, None)
    q, k = g.rope(q, *turn, family.pairs), g.rope(k, *turn, family.pairs)
    mixed = g.attention(q, k, v, scale=config.attention_scale, window=window)
    return linear(g, g.reshape(mixed, config.heads * config.head_width), layer, "attn_output")


def mlp(g: Builder, x: Value, layer: Weights, config: Config, suffix: str = "") -> Value:
    gate, up = linear(g, x, layer, f"ffn_gate{suffix}"), linear(g, x, layer, f"ffn_up{suffix}")
    return linear(g, config.activation(g, gate) * up, layer, f"ffn_down{suffix}")


def route(g: Builder, x: Value, layer: Weights, config: Config) -> tuple[Value, Value]:
    """The weights and numbers of each token's best experts: [tokens, k] each."""
    scores = linear(g, x, layer, "ffn_gate_inp")  # [tokens, experts]
    if not config.renormalize:
        return g.top_k(g.softmax(scores), config.experts_used)
    # A softmax over the best scores is the full softmax, renormalised.
    best, chosen = g.top_k(scores, config.experts_used)
    return g.softmax(best), chosen


def experts(g: Builder, x: Value, layer: Weights, config: Config) -> Value:
    """Send each token to its best experts and mix their answers."""
    shares, chosen = route(g, x, layer, config)
    gate = g.expert_linear(x, layer["ffn_gate_exps.weight"], chosen)  # [tokens, k, hidden]
    up = g.expert_linear(x, layer["ffn_up_exps.weight"], chosen)
    answers = g.expert_linear(config.activation(g, gate) * up, layer["ffn_down_exps.weight"], chosen)
    mixed = g.weighted_sum(answers, shares)
    if not config.family.shared_expert:
        return mixed
    share = g.apply("sigmoid", linear(g, x, layer, "ffn_gate_inp_shexp"))  # [tokens, 1]
    return mixed + mlp(g, x, layer, config, "_shexp") * share
