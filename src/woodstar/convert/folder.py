"""A Hugging Face folder's tensors, under GGUF's names and in its layouts."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from woodstar.convert.folder_config import FolderConfig, read_folder_config
from woodstar.families.config import Config
from woodstar.families.decoder import survey
from woodstar.families.family import Choices
from woodstar.families.fields import Fields
from woodstar.families.registry import TEXT_ONLY_KEY, config_of
from woodstar.families.tensors import EMBEDDING, OUTPUT, Shape, is_expert_stack, refuse_unused, require_tensor
from woodstar.formats.checkpoint import Checkpoint, Tensor, require_known_types
from woodstar.formats.safetensors import BYTES, read_weights
from woodstar.formats.source_file import damaged
from woodstar.formats.views import computed, from_array, interleave_halves, outputs_between, stack
from woodstar.progress import note_text_only

# GGUF's names and transformers' usual ones, within a layer if they are a layer's. A family's `names` add to these, and
# its `renames` lead to these from names that come in several spellings.
_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "post_attention_norm": "post_attention_layernorm",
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

_LAYER_TENSOR = re.compile(r"blk\.([0-9]+)\.(.+)")
_TEXT_MODEL = re.compile(r"(model\.)?language_model\.")  # within a multimodal one
_COMPARED_BYTES = 4 << 20  # at a time


def read_folder(folder: Path) -> Checkpoint:
    stated = read_folder_config(folder)
    config = config_of(Checkpoint(folder / "config.json", stated.metadata, {}))
    shapes, passed_over, _ = survey(config, stated.outputs, _optional_tensors(stated, config))
    is_multimodal = TEXT_ONLY_KEY in stated.metadata
    stored = _StoredTensors(folder, config.family.renames, stated.choices, is_multimodal)

    tensors = {name: from_array(np.array(values, np.float32)) for name, values in stated.rope_divisors.items()}
    for name, shape in shapes.items():
        if name == EMBEDDING and stated.tied:
            tensors |= _tied_tensors(stored, shape)
        else:
            tensors[name] = _Source.of(name, shape, stored, config, stated.fields).converted()
    spare = (_Source.of(name, (), stored, config, stated.fields).usual_name() for name in passed_over)
    refuse_unused(folder, config.family.name, stored.unused(spare))
    if is_multimodal:
        note_text_only(folder)
    return Checkpoint(folder, stated.metadata, tensors)


class _StoredTensors:
    """Finds a folder's tensors by their usual names. Messages give the names as they are stored."""

    def __init__(self, folder: Path, renames: Mapping[str, str], choices: Choices, is_multimodal: bool) -> None:
        self._folder = folder
        self._tensors: dict[str, Tensor] = {}
        self._stored_names: dict[str, str] = {}
        self._taken: set[str] = set()
        weights, drafting = read_weights(folder), (f"model.layers.{layer}." for layer in choices.drafting_layers)
        ignored = (*choices.ignored, *(stem for stem in drafting if f"{stem}enorm.weight" in weights))
        for name, tensor in weights.items():
            usual = _usual_name(name, renames, is_multimodal)
            # Old checkpoints hold RoPE's frequencies, which transformers ignores and works out anew.
            if usual is None or usual.startswith(ignored) or usual.endswith("rotary_emb.inv_freq"):
                continue
            if self._stored_names.setdefault(usual, name) != name:
                raise damaged(folder, f"{name!r:.80} and {self._stored_names[usual]!r:.80} name the same tensor")
            self._tensors[name] = tensor
        packed = {name for name in self._tensors if name.endswith(("_proj_blocks", "_proj_scales"))}
        require_known_types(folder, {name: tensor for name, tensor in self._tensors.items() if name not in packed})
        if wrong := [name for name in packed if self._tensors[name].type != BYTES]:
            raise damaged(folder, f"{min(wrong)!r:.80} is part of an MXFP4 tensor, but does not hold bytes")

    def __contains__(self, usual: str) -> bool:
        return usual in self._stored_names

    def take(self, usual: str, shape: Shape) -> Tensor:
        name = self._stored_names.get(usual, usual)
        self._taken.add(name)
        return require_tensor(self._folder, self._tensors, name, shape)

    def unused(self, spare: Iterable[str]) -> set[str]:
        return self._tensors.keys() - self._taken - {self._stored_names.get(usual) for usual in spare}


def _usual_name(name: str, renames: Mapping[str, str], is_multimodal: bool) -> str | None:
    """None for what belongs to images or sound."""
    if is_multimodal and (prefix := _TEXT_MODEL.match(name)):
        name = name[prefix.end() :]
    elif is_multimodal and not name.startswith(("lm_head.", "model.layers.", "model.embed_tokens.", "model.norm.")):
        return None
    usual = name if name.startswith(("model.", "lm_head.")) else f"model.{name}"  # saved without its head
    for own, common in renames.items():
        usual = usual.replace(own, common)
    return usual


def _optional_tensors(stated: FolderConfig, config: Config) -> set[str]:
    """Those that config.json calls for."""
    names = {f"blk.{layer}.{part}.bias" for layer in range(config.layers) for part in stated.choices.biases}
    names |= {f"blk.{layer}.ffn_gate.weight" for layer in stated.choices.dense_layers}
    return names.union(stated.choices.tensors, () if stated.tied else (OUTPUT,))


@dataclass
class _Source:
    """See `families.family.Source`. GGUF's name is `part` and `ending`, and the folder's names start with `prefix`."""

    part: str
    ending: str
    shape: Shape
    prefix: str
    stored: _StoredTensors
    config: Config
    fields: Fields

    @classmethod
    def of(cls, name: str, shape: Shape, stored: _StoredTensors, config: Config, fields: Fields) -> Self:
        layer = _LAYER_TENSOR.fullmatch(name)
        within = layer[2] if layer else name
        part = within.rpartition(".")[0] or within
        return cls(
            part, within[len(part) :], shape, f"model.layers.{layer[1]}." if layer else "", stored, config, fields
        )

    def usual_name(self) -> str:
        names = {**_NAMES, **self.config.family.names}
        return self.prefix + (names.get(self.part + self.ending) or names[self.part] + self.ending)

    def read(self, *shape: int, name: str | None = None) -> Tensor:
        return self.stored.take(self.prefix + name if name else self.usual_name(), shape or self.shape)

    def has(self, name: str) -> bool:
        return self.prefix + name in self.stored

    def converted(self) -> Tensor:
        family, name = self.config.family, self.part + self.ending
        if conversion := family.conversions.get(name) or family.conversions.get(self.part):
            return conversion(self)
        if is_expert_stack(name):
            return _expert_tensor(self.stored, f"{self.prefix}mlp.experts", _EXPERT_NAMES[self.part], self.shape)
        if self.part in ("attn_q", "attn_k") and family.pairs == "neighbours":
            return interleave_halves(self.read(), self.config.head_width)
        if self.part.endswith("norm") and family.norms_lack_one:
            return computed(self.read(), lambda gain: gain + np.float32(1))
        return self.read()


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
    embedding_name, output_name = "model.embed_tokens.weight", "lm_head.weight"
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
