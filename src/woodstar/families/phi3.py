"""Phi-3 and Phi-4: fused projections, and LongRoPE over part of each head."""

from typing import Any

from woodstar.families.blocks import gated, layer_with
from woodstar.families.builder import Value
from woodstar.families.family import QKV, Choices, Family, Source, window_keys
from woodstar.families.fields import Fields
from woodstar.families.scope import Scope
from woodstar.formats.checkpoint import Tensor
from woodstar.formats.views import outputs_between


def _fused_mlp(layer: Scope, x: Value) -> Value:
    hidden = layer.config.mlp_widths[layer.number]
    gate, up = layer.g.split(layer.linear(x, "ffn_up", 2 * hidden), hidden, hidden)
    return layer.linear(gated(layer, gate, up), "ffn_down", x.width)


def _part_of_qkv(source: Source) -> Tensor:
    config = source.config
    query, key = config.heads * config.head_width, config.kv_heads[0] * config.head_width
    start = (0, query, query + key)[QKV.index(source.part)]
    fused = source.read(query + 2 * key, config.width, name="self_attn.qkv_proj.weight")
    return outputs_between(fused, start, start + source.shape[0])


def _common(config: Fields) -> dict[str, Any]:
    """Early configs have other names for LongRoPE."""
    section = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    rope = config.section(section)
    is_renamed = rope.get("rope_type", rope.get("type")) in ("su", "yarn")
    return {section: config.get(section) | {"rope_type": "longrope"}} if is_renamed else {}


PHI3 = Family(
    name="phi3",
    architecture="phi3",
    layer=layer_with(feed=_fused_mlp),
    pairs="halves",
    free_keys={"rope.dimension_count"},
    rope_types=("default", "longrope"),
    defaults={
        "vocab_size": 32064,
        "hidden_size": 3072,
        "intermediate_size": 8192,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
    },
    read_common=_common,
    read_choices=lambda config: Choices(window_keys(config, lambda _: True)),
    names={"ffn_up": "mlp.gate_up_proj"},
    conversions=dict.fromkeys(QKV, _part_of_qkv),
)
