"""A Hugging Face folder's tensors, under GGUF's names and in its layouts."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from woodstar.convert.folder_config import FolderConfig, read_folder_config
from woodstar.convert.views import from_array, interleave_halves, outputs_between, stack
from woodstar.families.config import Config
from woodstar.families.registry import config_of
from woodstar.families.rope import DIVISORS
from woodstar.families.tensors import EMBEDDING, OUTPUT, Shape, refuse_unused, require_tensor, tensor_shapes
from woodstar.formats.checkpoint import Checkpoint, Tensor, require_known_types
from woodstar.formats.safetensors import read_weights
from woodstar.formats.source_file import damaged

# GGUF's names and transformers' usual ones. A family's `renames` lead from its own names to these.
_MODEL_NAMES = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_LAYER_NAMES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    "ffn_gate_shexp": "mlp.shared_expert.gate_proj",
    "ffn_up_shexp": "mlp.shared_expert.up_proj",
    "ffn_down_shexp": "mlp.shared_expert.down_proj",
}
_EXPERT_NAMES = {"ffn_gate_exps": "gate_proj", "ffn_up_exps": "up_proj", "ffn_down_exps": "down_proj"}

_COMPARED_BYTES = 4 << 20  # at a time


def read_folder(folder: Path) -> Checkpoint:
    stated = read_folder_config(folder)
    config = config_of(Checkpoint(folder / "config.json", stated.metadata, {}))
    stored = _StoredTensors(folder, config.family.renames)

    tensors = {} if stated.rope_divisors is None else {DIVISORS: from_array(stated.rope_divisors)}
    for name, shape in tensor_shapes(config, stated.outputs, _optional_tensors(stated, config)).items():
        if name.startswith("blk."):
            tensors[name] = _layer_tensor(stored, name, shape, config)
        elif name == EMBEDDING and stated.tied:
            tensors |= _tied_tensors(stored, shape)
        else:
            tensors[name] = stored.take(_model_name(name), shape)
    refuse_unused(folder, config.family.name, stored.unused())
    return Checkpoint(folder, stated.metadata, tensors)


class _StoredTensors:
    """Finds a folder's tensors by their usual names. Messages give the names as they are stored."""

    def __init__(self, folder: Path, renames: Mapping[str, str]) -> None:
        self._folder = folder
        # Old checkpoints hold RoPE's frequencies, which transformers ignores and works out anew.
        self._tensors = {
            name: tensor for name, tensor in read_weights(folder).items() if not name.endswith("rotary_emb.inv_freq")
        }
        require_known_types(folder, self._tensors)
        self._stored_names: dict[str, str] = {}
        for name in self._tensors:
            usual = name if name.startswith(("model.", "lm_head.")) else f"model.{name}"  # saved without its head
            for own, common in renames.items():
                usual = usual.replace(own, common)
            if self._stored_names.setdefault(usual, name) != name:
                raise damaged(folder, f"{name!r:.80} and {self._stored_names[usual]!r:.80} name the same tensor")
        self._taken: set[str] = set()

    def __contains__(self, usual: str) -> bool:
        return usual in self._stored_names

    def take(self, usual: str, shape: Shape) -> Tensor:
        name = self._stored_names.get(usual, usual)
        self._taken.add(name)
        return require_tensor(self._folder, self._tensors, name, shape)

    def unused(self) -> set[str]:
        return self._tensors.keys() - self._taken


def _optional_tensors(stated: FolderConfig, config: Config) -> set[str]:
    """Those that config.json calls for."""
    names = {f"blk.{layer}.{part}.bias" for layer in range(config.layers) for part in stated.choices.biases}
    names |= {f"blk.{layer}.ffn_gate.weight" for layer in stated.choices.dense_layers}
    return names if stated.tied else names | {OUTPUT}


def _model_name(name: str) -> str:
    part, kind = name.split(".")
    return f"{_MODEL_NAMES[part]}.{kind}"


def _layer_tensor(stored: _StoredTensors, name: str, shape: Shape, config: Config) -> Tensor:
    _, layer, part, kind = name.split(".")
    if part in _EXPERT_NAMES:
        return _expert_tensor(stored, f"model.layers.{layer}.mlp.experts", _EXPERT_NAMES[part], shape)
    tensor = stored.take(f"model.layers.{layer}.{_LAYER_NAMES[part]}.{kind}", shape)
    if part in ("attn_q", "attn_k") and config.family.pairs == "neighbours":
        return interleave_halves(tensor, config.head_width)
    return tensor


def _expert_tensor(stored: _StoredTensors, stem: str, projection: str, shape: Shape) -> Tensor:
    """Experts come one by one, or stacked with each one's gate rows before its up rows."""
    experts, height, width = shape
    if f"{stem}.gate_up_proj" not in stored:
        return stack([stored.take(f"{stem}.{i}.{projection}.weight", (height, width)) for i in range(experts)])
    if projection == "down_proj":
        return stored.take(f"{stem}.down_proj", shape)
    start = 0 if projection == "gate_proj" else height
    return outputs_between(stored.take(f"{stem}.gate_up_proj", (experts, 2 * height, width)), start, start + height)


def _tied_tensors(stored: _StoredTensors, shape: Shape) -> dict[str, Tensor]:
    """As in transformers, either name will do for a tied table, and two tables that differ are not tied."""
    embedding_name, output_name = _model_name(EMBEDDING), _model_name(OUTPUT)
    if output_name not in stored:
        return {EMBEDDING: stored.take(embedding_name, shape)}
    output = stored.take(output_name, shape)
    if embedding_name not in stored:
        return {EMBEDDING: output}
    embedding = stored.take(embedding_name, shape)
    return {EMBEDDING: embedding} if _are_equal(embedding, output) else {EMBEDDING: embedding, OUTPUT: output}


def _are_equal(a: Tensor, b: Tensor) -> bool:
    step = max(1, _COMPARED_BYTES // a.row_bytes)
    ranges = ((start, min(start + step, a.rows)) for start in range(0, a.rows, step))
    return a.type == b.type and all(np.array_equal(a.read_rows(*rows), b.read_rows(*rows)) for rows in ranges)
