"""Brings the layouts that different converters give a GGUF file's tensors to the one that families use."""

import re
from dataclasses import replace
from itertools import accumulate

import numpy as np

from woodstar.families.decoder import survey
from woodstar.families.fields import MAX_LAYERS, Fields
from woodstar.families.registry import config_of
from woodstar.families.tensors import require_tensor
from woodstar.formats.checkpoint import Checkpoint, Tensor
from woodstar.formats.views import outputs_between, stack

_BLOCK_TENSOR = re.compile(r"blk\.([0-9]{1,9})\.(.+)\.(weight|bias)")
# Tensors that hold several projections' outputs, one after another.
_FUSED = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
}
_PER_LAYER_KEYS = ("_pattern", ".recurrent_layers", ".head_count_kv", ".feed_forward_length")


def usual_layout(checkpoint: Checkpoint) -> Checkpoint:
    checkpoint = _without_drafting_layers(checkpoint)
    path, stored = checkpoint.path, checkpoint.tensors
    tensors = dict(stored)
    fused: dict[str, list[str]] = {}

    def substitute(old: list[str], new: dict[str, Tensor]) -> None:
        # A file that has both forms keeps them, and is refused for the tensors that go unused.
        if tensors.keys().isdisjoint(new):
            tensors.update(new)
            for name in old:
                del tensors[name]

    for name, tensor in stored.items():
        match = _BLOCK_TENSOR.fullmatch(name)
        if not match:
            continue
        layer, part, kind = match.groups()
        if part == "ffn_gate_inp_shexp" and len(tensor.shape) == 1:
            tensors[name] = replace(tensor, shape=(1, *tensor.shape))
        elif part in _FUSED:
            fused[name] = fused_parts(name)
        elif part in ("ffn_gate.0", "ffn_up.0", "ffn_down.0") and len(tensor.shape) == 2:
            # Early Mixtral files have a tensor for each expert.
            stem = f"blk.{layer}.{part.removesuffix('.0')}"
            names = [f"{stem}.{expert}.{kind}" for expert in range(config_of(checkpoint).experts or 1)]
            matrices = [require_tensor(path, stored, each, tensor.shape) for each in names]
            substitute(names, {f"{stem}_exps.{kind}": stack(matrices)})

    shapes = survey(config_of(checkpoint), 1, set(tensors).union(*fused.values())).shapes if fused else {}
    for name, parts in fused.items():
        if all(part in shapes for part in parts):
            first = shapes[parts[0]]
            axis = max(len(first) - 2, 0)
            ends = list(accumulate((shapes[part][axis] for part in parts), initial=0))
            whole = require_tensor(path, stored, name, (*first[:axis], ends[-1], *first[axis + 1 :]))
            substitute([name], {part: outputs_between(whole, *ends[i : i + 2]) for i, part in enumerate(parts)})
    return replace(checkpoint, tensors=tensors)


def fused_parts(name: str) -> list[str]:
    """The tensors that one of this name is cut into, if a family has them."""
    layer, part, kind = match.groups() if (match := _BLOCK_TENSOR.fullmatch(name)) else ("", "", "")
    return [f"blk.{layer}.{each}.{kind}" for each in _FUSED.get(part, ())]


def _without_drafting_layers(checkpoint: Checkpoint) -> Checkpoint:
    """A file may end with layers that predict further tokens. They change no logit."""
    prefix = f"{checkpoint.metadata.get('general.architecture')}."
    keys = Fields(checkpoint.metadata, checkpoint.path, prefix)
    if not keys.get("nextn_predict_layers"):
        return checkpoint
    count = keys.integer("block_count", most=MAX_LAYERS)
    layers = count - keys.integer("nextn_predict_layers", most=count - 1)
    for stem in (drafting := tuple(f"blk.{layer}." for layer in range(layers, count))):
        # To drop one of the model's own layers would go unnoticed. Some files keep the count, but not the tensors.
        parts = [name.removeprefix(stem) for name in checkpoint.tensors if name.startswith(stem)]
        if parts and not any(part.startswith("nextn.") for part in parts):
            raise keys.invalid(
                "nextn_predict_layers", f"the number of last layers with nextn tensors; {stem}* has none"
            )
    metadata = {
        key: value[:layers]
        if key.startswith(prefix) and key.endswith(_PER_LAYER_KEYS) and isinstance(value, list | np.ndarray)
        else value
        for key, value in checkpoint.metadata.items()
    }
    metadata |= {f"{prefix}block_count": layers, f"{prefix}nextn_predict_layers": 0}
    tensors = {name: tensor for name, tensor in checkpoint.tensors.items() if not name.startswith(drafting)}
    return replace(checkpoint, metadata=metadata, tensors=tensors)
