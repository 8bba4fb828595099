"""The blocks that decoders are made of. Activations are [tokens, width] unless a comment says otherwise."""

from collections.abc import Callable

from woodstar.families.builder import Value
from woodstar.families.scope import Scope

Block = Callable[[Scope, Value], Value]
Gating = Callable[[Scope, Value, Value], Value]  # joins an MLP's gate and up
Routing = tuple[Value, Value]  # the weights and numbers of each token's experts: [tokens, k] each


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


def _angles(layer: Scope) -> tuple[Value, Value]:
    """The cos and sin of each token's angles, [tokens, pairs] each. Layers with the same RoPE share them."""
    g, config = layer.g, layer.config
    rope = config.sliding_rope if layer.window and config.sliding_rope else config.rope
    if rope not in layer.shared:
        frequencies = g.constant(rope.frequencies)
        if rope.long is not None:
            is_long = g.is_long(rope.long.limit)
            frequencies = is_long * g.constant(rope.long.frequencies) + (is_long * -1 + 1) * frequencies
        angles = g.positions * frequencies
        layer.shared[rope] = tuple(scaled(g.apply(name, angles), rope.magnitude) for name in ("cos", "sin"))
    cos, sin = layer.shared[rope]
    return cos, sin


def rotated(layer: Scope, x: Value) -> Value:
    """[tokens, heads, head width]"""
    return layer.g.rope(x, *_angles(layer), layer.config.family.pairs) if layer.config.rotated[layer.number] else x


def heads(layer: Scope, x: Value, part: str, count: int, *, normed: bool = True) -> Value:
    """-> [tokens, count, head width]"""
    g, config = layer.g, layer.config
    qk_norm = config.family.qk_norm if normed else None
    y = layer.linear(x, part, count * layer.head_width)
    if qk_norm == "projection":
        y = layer.norm(y, f"{part}_norm")
    if config.clip is not None:
        y = g.clip(y, -config.clip, config.clip)
    y = g.reshape(y, count, layer.head_width)
    return layer.norm(y, f"{part}_norm") if qk_norm == "head" else y


def keys_and_values(layer: Scope, x: Value) -> tuple[Value, Value]:
    return heads(layer, x, "attn_k", layer.kv_heads), heads(layer, x, "attn_v", layer.kv_heads, normed=False)


def attend(layer: Scope, q: Value, k: Value, v: Value, sinks: Value | None = None) -> Value:
    """-> [tokens, heads, value width]"""
    q, k = rotated(layer, q), rotated(layer, k)
    return layer.g.attention(q, k, v, scale=layer.config.attention_scale, window=layer.window, sinks=sinks)


def join_heads(layer: Scope, attended: Value) -> Value:
    joined = layer.g.reshape(attended, layer.config.heads * attended.width)
    return layer.linear(joined, "attn_output", layer.config.width)


def attention(layer: Scope, x: Value, *, has_sinks: bool = False) -> Value:
    q = heads(layer, x, "attn_q", layer.config.heads)
    sinks = layer.weight("attn_sinks.weight", layer.config.heads) if has_sinks else None
    return join_heads(layer, attend(layer, q, *keys_and_values(layer, x), sinks))


def gated(layer: Scope, gate: Value, up: Value) -> Value:
    return layer.config.activation(layer.g, gate) * up


def mlp(layer: Scope, x: Value, hidden: int | None = None, suffix: str = "") -> Value:
    hidden = hidden or layer.config.mlp_widths[layer.number]
    gate, up = layer.linear(x, f"ffn_gate{suffix}", hidden), layer.linear(x, f"ffn_up{suffix}", hidden)
    return layer.linear(gated(layer, gate, up), f"ffn_down{suffix}", x.width)


def router(layer: Scope, x: Value) -> Value:
    """-> [tokens, experts]"""
    return layer.linear(x, "ffn_gate_inp", layer.config.experts)


def best_experts(layer: Scope, scores: Value) -> Routing:
    g, config = layer.g, layer.config
    if not config.renormalize:
        return g.top_k(g.softmax(scores), config.experts_used)
    # A softmax over the best scores is the full softmax, renormalised.
    best, chosen = g.top_k(scores, config.experts_used)
    return g.softmax(best), chosen


def experts(layer: Scope, x: Value, routing: Routing, gating: Gating = gated) -> Value:
    """Send each token to its experts and mix their answers."""
    g, config, (shares, chosen) = layer.g, layer.config, routing

    def linear(y: Value, part: str, outputs: int) -> Value:  # -> [tokens, k, outputs]
        product = g.expert_linear(y, layer.weight(f"{part}.weight", config.experts, outputs, y.width), chosen)
        if f"{part}.bias" not in layer:
            return product
        return product + g.choose(layer.weight(f"{part}.bias", config.experts, outputs), chosen)

    gate, up = (linear(x, part, config.expert_width) for part in ("ffn_gate_exps", "ffn_up_exps"))
    return g.weighted_sum(linear(gating(layer, gate, up), "ffn_down_exps", x.width), shares)


def is_dense(layer: Scope) -> bool:
    return not layer.config.experts or "ffn_gate.weight" in layer


def feed_forward(layer: Scope, x: Value) -> Value:
    """An MLP, or experts and perhaps a shared one behind a gate."""
    if is_dense(layer):
        return mlp(layer, x)
    mixed = experts(layer, x, best_experts(layer, router(layer, x)))
    if not layer.config.family.shared_expert:
        return mixed
    share = layer.g.apply("sigmoid", layer.linear(x, "ffn_gate_inp_shexp", 1))
    return mixed + mlp(layer, x, layer.config.shared_expert_width, "_shexp") * share


def layer_with(mix: Block = attention, feed: Block = feed_forward, *, second_norm: str = "ffn_norm") -> Block:
    """The usual layer: two residual branches, each behind a norm. `mix` is the one that looks at earlier tokens."""

    def run(layer: Scope, x: Value) -> Value:
        x = x + scaled(mix(layer, layer.norm(x, "attn_norm")), layer.config.residual_scale)
        return x + scaled(feed(layer, layer.norm(x, second_norm)), layer.config.residual_scale)

    return run
