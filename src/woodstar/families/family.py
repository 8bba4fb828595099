"""What a family's file declares, and the readers of config.json that several families share."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from woodstar.families.builder import RopePairs
from woodstar.families.fields import MAX_EXPERTS, Fields

QKV = ("attn_q", "attn_k", "attn_v")
ATTENTION = (*QKV, "attn_output")
MLP = ("ffn_gate", "ffn_up", "ffn_down")


@dataclass(frozen=True)
class Choices:
    """What a config.json chooses, beyond the fields that every family reads alike.

    `keys` are GGUF's, without the architecture in front. GGUF shows the rest by the tensors that are there: `biases`
    lists the projections that have one, and `dense_layers` the layers with a plain MLP in a model with experts.
    """

    keys: Mapping[str, Any] = field(default_factory=dict)
    biases: Collection[str] = ()
    dense_layers: Collection[int] = ()


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str  # config.json's model_type
    architecture: str  # GGUF's general.architecture

    # The graph.
    pairs: RopePairs  # in GGUF's order of the q and k rows; Hugging Face's always turns halves
    qk_norm: Literal["head", "projection"] | None = None  # what one RMSNorm of q or k spans
    renormalize: bool = True  # the chosen experts' weights, unless the file says otherwise
    shared_expert: bool = False
    # GGUF keys that would change this family's graph in llama.cpp, with the values that don't.
    fixed_keys: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)

    # Hugging Face folders.
    defaults: Mapping[str, Any]  # what transformers takes for a field that config.json leaves out
    read_choices: Callable[[Fields], Choices]
    renames: Mapping[str, str] = field(default_factory=dict)  # parts of its tensor names, and their usual spelling


def biases_if(config: Fields, key: str, projections: tuple[str, ...]) -> tuple[str, ...]:
    return projections if config.flag(key) else ()


def window_keys(config: Fields, sliding: Callable[[int], bool], *, layer_types: bool = False) -> dict[str, Any]:
    """`sliding` picks the layers that have a window, unless the family reads `layer_types` and the config has it."""
    layers = config.integer("num_hidden_layers")
    if layer_types and config.get("layer_types") is not None:
        kinds = config.per_layer("layer_types", layers, ("full_attention", "sliding_attention"))
        pattern = [kind == "sliding_attention" for kind in kinds]
    else:
        pattern = [config.get("sliding_window") is not None and sliding(layer) for layer in range(layers)]
    if not any(pattern):
        return {}
    return {"attention.sliding_window": config.integer("sliding_window"), "attention.sliding_window_pattern": pattern}


def expert_keys(config: Fields, count_key: str, *, least: int = 1) -> dict[str, Any]:
    count = config.integer(count_key, least=least, most=MAX_EXPERTS)
    if not count:
        return {}
    return {"expert_count": count, "expert_used_count": config.integer("num_experts_per_tok", most=count)}


def aliased(config: Fields, key: str, alias: str) -> str:
    """transformers knows some fields by a second name, which wins when both are there."""
    return alias if alias in config else key
