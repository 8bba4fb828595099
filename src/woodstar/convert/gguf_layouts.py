"""Brings the layouts that different converters give a GGUF file's tensors to the one that families use."""

import re
from dataclasses import replace

from woodstar.convert.views import outputs_between, stack
from woodstar.families.registry import config_of
from woodstar.families.tensors import require_tensor
from woodstar.formats.checkpoint import Checkpoint, Tensor

_BLOCK_TENSOR = re.compile(r"(blk\.[0-9]+)\.(.+)\.(weight|bias)")


def usual_layout(checkpoint: Checkpoint) -> Checkpoint:
    path, stored = checkpoint.path, checkpoint.tensors
    tensors = dict(stored)
    config = None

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
        block, part, kind = match.groups()
        if part == "ffn_gate_inp_shexp" and len(tensor.shape) == 1:
            tensors[name] = replace(tensor, shape=(1, *tensor.shape))
        elif part == "attn_qkv":
            config = config or config_of(checkpoint)
            query, key = config.heads * config.head_width, config.kv_heads * config.head_width
            require_tensor(path, stored, name, (query + 2 * key, config.width)[: 2 if kind == "weight" else 1])
            bounds = {"q": (0, query), "k": (query, query + key), "v": (query + key, query + 2 * key)}
            substitute([name], {f"{block}.attn_{x}.{kind}": outputs_between(tensor, *bounds[x]) for x in "qkv"})
        elif part == "ffn_gate_up_exps" and kind == "weight":
            config = config or config_of(checkpoint)
            hidden = config.expert_width
            require_tensor(path, stored, name, (config.experts, 2 * hidden, config.width))
            gate, up = outputs_between(tensor, 0, hidden), outputs_between(tensor, hidden, 2 * hidden)
            substitute([name], {f"{block}.ffn_gate_exps.weight": gate, f"{block}.ffn_up_exps.weight": up})
        elif part in ("ffn_gate.0", "ffn_up.0", "ffn_down.0") and len(tensor.shape) == 2:
            # Early Mixtral files have a tensor for each expert.
            config = config or config_of(checkpoint)
            stem = f"{block}.{part.removesuffix('.0')}"
            names = [f"{stem}.{expert}.{kind}" for expert in range(config.experts or 1)]
            matrices = [require_tensor(path, stored, each, tensor.shape) for each in names]
            substitute(names, {f"{stem}_exps.{kind}": stack(matrices)})
    return replace(checkpoint, tensors=tensors)
