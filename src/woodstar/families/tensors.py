"""The one table of a decoder's tensors, under GGUF's names."""

from collections.abc import Collection, Container, Mapping
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.families.config import Config
from woodstar.families.rope import DIVISORS
from woodstar.formats.checkpoint import Tensor

Shape = tuple[int, ...]

EMBEDDING = "token_embd.weight"
OUTPUT = "output.weight"


def tensor_shapes(config: Config, outputs: int, present: Container[str]) -> dict[str, Shape]:
    """Every tensor that the model uses.

    `present` decides what is optional: biases, an output layer of its own, RoPE's divisors, and a plain MLP in place
    of a layer's experts.
    """
    width = config.width
    shapes: dict[str, Shape] = {EMBEDDING: (outputs, width)}

    def optional(name: str, *shape: int) -> None:
        if name in present:
            shapes[name] = shape

    def linear(name: str, rows: int, columns: int) -> None:
        shapes[f"{name}.weight"] = rows, columns
        optional(f"{name}.bias", rows)

    def mlp(block: str, suffix: str, hidden: int) -> None:
        linear(f"{block}.ffn_gate{suffix}", hidden, width)
        linear(f"{block}.ffn_up{suffix}", hidden, width)
        linear(f"{block}.ffn_down{suffix}", width, hidden)

    optional(DIVISORS, config.head_width // 2)
    query_width, kv_width = config.heads * config.head_width, config.kv_heads * config.head_width
    for layer in range(config.layers):
        block = f"blk.{layer}"
        shapes[f"{block}.attn_norm.weight"] = (width,)
        linear(f"{block}.attn_q", query_width, width)
        linear(f"{block}.attn_k", kv_width, width)
        linear(f"{block}.attn_v", kv_width, width)
        if config.family.qk_norm:
            per_head = config.family.qk_norm == "head"
            shapes[f"{block}.attn_q_norm.weight"] = (config.head_width if per_head else query_width,)
            shapes[f"{block}.attn_k_norm.weight"] = (config.head_width if per_head else kv_width,)
        linear(f"{block}.attn_output", width, query_width)

        shapes[f"{block}.ffn_norm.weight"] = (width,)
        if not config.experts or f"{block}.ffn_gate.weight" in present:
            mlp(block, "", config.mlp_width)
            continue
        shapes[f"{block}.ffn_gate_inp.weight"] = config.experts, width
        shapes[f"{block}.ffn_gate_exps.weight"] = config.experts, config.expert_width, width
        shapes[f"{block}.ffn_up_exps.weight"] = config.experts, config.expert_width, width
        shapes[f"{block}.ffn_down_exps.weight"] = config.experts, width, config.expert_width
        if config.family.shared_expert:
            shapes[f"{block}.ffn_gate_inp_shexp.weight"] = 1, width
            mlp(block, "_shexp", config.shared_expert_width)

    shapes["output_norm.weight"] = (width,)
    optional(OUTPUT, outputs, width)
    optional("output.bias", outputs)
    return shapes


def require_tensor(path: Path, tensors: Mapping[str, Tensor], name: str, shape: Shape) -> Tensor:
    if name not in tensors:
        raise WoodstarError(
            f"{path} lacks the tensor {name}, of shape {list(shape)}, which its settings call for. Get the model again."
        )
    if tensors[name].shape != shape:
        raise WoodstarError(
            f"{path}: the tensor {name} has shape {list(tensors[name].shape)}, but the model's settings call for "
            f"{list(shape)}. The weights and the settings do not belong together: get the model again."
        )
    return tensors[name]


def refuse_unused(path: Path, family: str, unused: Collection[str]) -> None:
    """To leave out a part of a model would give wrong answers."""
    if unused:
        others = f" and {len(unused) - 1} more" if len(unused) > 1 else ""
        raise WoodstarError(
            f"{path} has the tensor {min(unused)!r:.80}{others}, which a {family} model with its settings does not "
            "use. Either the settings do not belong to these weights, or it is a variant that Woodstar cannot run."
        )
