"""The type that each tensor gets for a value of `quant`. The fixed recipes give the types that llama.cpp's do."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from woodstar.families.tensors import EMBEDDING, OUTPUT
from woodstar.formats.blocks import BLOCK_TYPES, BlockType
from woodstar.formats.checkpoint import Tensor, layer_of
from woodstar.formats.encoding import F32, bits_per_value
from woodstar.formats.quants import FIXED_RECIPES

# These are small, and an error in a router changes which experts run.
_EXACT = re.compile(r"\.bias$|\.ffn_gate_inp|conv1d\.|\.conv\.")
# For rows that are no multiple of 256: a type of 32 values that is no worse.
_FALLBACKS = {"q6_k": "q8_0", "q5_k": "q5_1", "q4_k": "q5_0"} | dict.fromkeys(
    ("iq4_xs", "q3_k", "q2_k", "tq2_0"), "iq4_nl"
)


class Choice(NamedTuple):
    type: BlockType
    reason: str


def is_matrix(name: str, tensor: Tensor) -> bool:
    """Whether it may have another type than f32."""
    return len(tensor.shape) > 1 and all(tensor.shape) and not _EXACT.search(name)


def count_layers(tensors: Mapping[str, Tensor]) -> int:
    return 1 + max((layer_of(name) or 0 for name in tensors), default=0)


def output_name(tensors: Mapping[str, Tensor]) -> str:
    return OUTPUT if OUTPUT in tensors else EMBEDDING


def fitted(tensor: Tensor, type_name: str, reason: str) -> Choice:
    """The named type, or the nearest whose blocks divide the tensor's rows."""
    wanted, columns = BLOCK_TYPES[type_name], tensor.shape[-1]
    if columns % wanted.block_values == 0:
        return Choice(wanted, reason)
    instead = tensor.type if columns % 32 else BLOCK_TYPES[_FALLBACKS[type_name]]
    return Choice(instead, f"{reason}, but rows of {columns} do not divide into {type_name}'s blocks")


def not_widened(tensor: Tensor, choice: Choice) -> Choice:
    """More bits cannot bring back what an earlier quantization lost."""
    both_quantized = min(tensor.type.block_values, choice.type.block_values) > 1
    if both_quantized and tensor.type != choice.type and bits_per_value(tensor.type) <= bits_per_value(choice.type):
        return Choice(tensor.type, f"already no larger than {choice.type.name}")
    return choice


def stored_types(tensors: Mapping[str, Tensor]) -> dict[str, Choice]:
    return {
        name: Choice(tensor.type, "as stored") if is_matrix(name, tensor) else Choice(F32, "small, and kept exact")
        for name, tensor in tensors.items()
    }


def fixed_types(tensors: Mapping[str, Tensor], recipe: str) -> dict[str, Choice]:
    body, _ = FIXED_RECIPES[recipe]
    choices, model = stored_types(tensors), _Model.of(tensors)
    for name, tensor in tensors.items():
        if is_matrix(name, tensor):
            raised = _raised_type(name, recipe, model) if BLOCK_TYPES[body].block_values > 1 else None
            if raised and bits_per_value(BLOCK_TYPES[raised]) > bits_per_value(BLOCK_TYPES[body]):
                choice = fitted(tensor, raised, f"{recipe} gives it more bits")
            else:
                choice = fitted(tensor, body, recipe)
            choices[name] = not_widened(tensor, choice)
    return choices


@dataclass(frozen=True)
class _Model:
    """What the recipes ask about."""

    output: str
    layers: int
    shares_values: bool  # among at least four query heads
    has_eight_experts: bool

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor]) -> "_Model":
        def rows(part: str) -> int:
            return next((x.rows for name, x in tensors.items() if name.endswith(f".{part}.weight")), 0)

        shares_values = 0 < 4 * rows("attn_k") <= rows("attn_q")
        return cls(output_name(tensors), count_layers(tensors), shares_values, rows("ffn_gate_inp") == 8)


def _raised_type(name: str, recipe: str, model: _Model) -> str | None:
    """Errors in the output layer, the values and the projections back into the residual cost the most."""
    layer, layers, eighth = layer_of(name), model.layers, model.layers // 8
    if layer is None:
        return "q6_k" if name == model.output else "q4_k" if recipe == "tq2_0" else None
    is_favoured = layer < eighth or layer >= 7 * layers // 8 or (layer - eighth) % 3 == 2
    types: dict[str, str | None] = dict.fromkeys(("q4_k_m", "q5_k_m"), "q6_k" if is_favoured else None)
    part = name.split(".")[2]
    if part in ("attn_k", "attn_v") and model.has_eight_experts:
        return "q8_0"
    if part == "attn_v":
        types |= {"q2_k": "q3_k", "q3_k_m": "q5_k" if layer < 2 else "q4_k", "q3_k_l": "q5_k"}
        types |= {"q4_k_s": "q5_k" if layer < 4 else None}
        if model.shares_values:
            types |= {"q2_k": "q4_k", "q2_k_s": "q4_k", "iq4_nl": "q5_k", "iq4_xs": "q5_k"}
    elif part.startswith("ffn_down"):
        types |= {"q2_k": "q3_k", "q3_k_m": "q5_k" if layer < layers // 16 else "q4_k", "q3_k_l": "q5_k"}
        if layer < eighth:
            types |= {"q2_k_s": "q4_k", "q4_k_s": "q5_k", "iq4_nl": "q5_k", "iq4_xs": "q5_k"}
    elif part == "attn_output" and model.has_eight_experts:
        types = dict.fromkeys(("q2_k", "q3_k_s", "q3_k_m", "q4_k_s", "q4_k_m", "iq4_nl", "iq4_xs"), "q5_k")
    elif part == "attn_output":
        types = {"q2_k": "q3_k", "q3_k_m": "q4_k", "q3_k_l": "q5_k"}
    elif part == "attn_qkv":
        types = {"q3_k_m": "q4_k", "q3_k_l": "q4_k", "q4_k_m": "q5_k", "q5_k_m": "q6_k"}
    else:
        return None
    return types.get(recipe)
