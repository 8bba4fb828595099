"""What a family's file declares, and the readers of config.json that several families share."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from woodstar.families.blocks import Block, layer_with
from woodstar.families.builder import RopePairs
from woodstar.families.config import Config
from woodstar.families.fields import MAX_EXPERTS, MAX_LAYERS, Fields
from woodstar.families.tensors import Shape
from woodstar.formats.checkpoint import Tensor
from woodstar.formats.views import reshaped

QKV = ("attn_q", "attn_k", "attn_v")
ATTENTION = (*QKV, "attn_output")
MLP = ("ffn_gate", "ffn_up", "ffn_down")


@dataclass(frozen=True)
class Choices:
    """What a config.json chooses, beyond the fields that every family reads alike.

    `keys` are GGUF's, without the architecture in front, or else start with `woodstar.`. GGUF shows the rest by the
    tensors that are there: `biases` lists the parts that have one, `dense_layers` the layers with a plain MLP in a
    model with experts, and `tensors` any other optional ones. A folder's tensors whose names start with one of
    `ignored` are no part of the model, and neither are those of `drafting_layers`, if they are layers of that kind.
    """

    keys: Mapping[str, Any] = field(default_factory=dict)
    biases: Collection[str] = ()
    dense_layers: Collection[int] = ()
    tensors: Collection[str] = ()
    ignored: tuple[str, ...] = ()
    drafting_layers: Collection[int] = ()


class Source(Protocol):
    """A folder, as the conversion of one tensor sees it. `part` and `shape` are GGUF's; `fields` are config.json's."""

    part: str
    shape: Shape
    config: Config
    fields: Fields

    def read(self, *shape: int, name: str | None = None) -> Tensor:
        """The folder's tensor for this one, or else another of its layer. By default it has this one's shape."""

    def has(self, name: str) -> bool: ...


def _nothing(_: Fields) -> Mapping[str, Any]:
    return {}


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str  # config.json's model_type
    architecture: str  # GGUF's general.architecture

    # The graph.
    layer: Block = layer_with()  # noqa: RUF009
    output_norm: str = "output_norm"
    pairs: RopePairs  # in GGUF's order of the q and k rows; Hugging Face's always turns halves
    qk_norm: Literal["head", "projection"] | None = None  # what one RMSNorm of q or k spans
    renormalize: bool = True  # the chosen experts' weights, unless the file says otherwise
    shared_expert: bool = False

    # GGUF's keys.
    # Those that would change this family's graph in llama.cpp, with the values that don't.
    fixed_keys: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    free_keys: Collection[str] = ()  # those that `config.py` holds to one value in other families
    assumed_keys: Callable[[Fields], Mapping[str, Any]] = _nothing  # what llama.cpp takes where a file does not say

    # Hugging Face folders.
    other_types: tuple[str, ...] = ()  # of its text model alone, or of a multimodal model that holds it
    rope_types: tuple[str, ...] = ("default", "linear", "llama3", "yarn")
    defaults: Mapping[str, Any]  # what transformers takes for a field that config.json leaves out
    # The fields that all families read alike, where this one spells them otherwise. None removes one.
    read_common: Callable[[Fields], Mapping[str, Any]] = _nothing
    read_choices: Callable[[Fields], Choices]
    renames: Mapping[str, str] = field(default_factory=dict)  # parts of its tensor names, and their usual spelling
    # These two go by GGUF's name within a layer, with or without its ending.
    names: Mapping[str, str] = field(default_factory=dict)  # those that `convert/folder.py` lacks or has otherwise
    conversions: Mapping[str, Callable[[Source], Tensor]] = field(default_factory=dict)
    norms_lack_one: bool = False  # a norm's gain is 1 more than what a folder stores


def read_taps(source: Source) -> Tensor:
    """A folder's convolution has an axis of one input channel."""
    channels, taps = source.shape
    return reshaped(source.read(channels, 1, taps), channels, taps)


def biases_if(config: Fields, key: str, projections: tuple[str, ...]) -> tuple[str, ...]:
    return projections if config.flag(key) else ()


def all_but_every(period: int, layers: int) -> list[bool]:
    """False for the last layer of each period."""
    return [(layer + 1) % period != 0 for layer in range(layers)]


def sliding_layers(config: Fields, sliding: Callable[[int], bool], *, layer_types: bool = False) -> list[bool]:
    """`sliding` picks the layers that have a window, unless the family reads `layer_types` and the config has it."""
    layers = config.integer("num_hidden_layers", most=MAX_LAYERS)
    if layer_types and config.get("layer_types") is not None:
        kinds = config.per_layer("layer_types", layers, ("full_attention", "sliding_attention"))
        return [kind == "sliding_attention" for kind in kinds]
    return [config.get("sliding_window") is not None and sliding(layer) for layer in range(layers)]


def window_keys(config: Fields, sliding: Callable[[int], bool], *, layer_types: bool = False) -> dict[str, Any]:
    if not any(pattern := sliding_layers(config, sliding, layer_types=layer_types)):
        return {}
    return {"attention.sliding_window": config.integer("sliding_window"), "attention.sliding_window_pattern": pattern}


def expert_keys(
    config: Fields, count_key: str, *, least: int = 1, used_key: str = "num_experts_per_tok"
) -> dict[str, Any]:
    count = config.integer(count_key, least=least, most=MAX_EXPERTS)
    if not count:
        return {}
    return {"expert_count": count, "expert_used_count": config.integer(used_key, most=count)}


def aliased(config: Fields, key: str, alias: str) -> str:
    """transformers knows some fields by a second name, which wins when both are there."""
    return alias if alias in config else key
