"""GGUF files from Ollama's converter, which keeps a multimodal model in one file and has a few names of its own."""

from dataclasses import replace
from typing import Any

from woodstar.families.fields import MAX_LAYERS, Fields
from woodstar.families.registry import TEXT_ONLY_KEY
from woodstar.formats.checkpoint import Checkpoint

_OTHER_SENSES = ("v.", "a.", "mm.", "model.vision_tower.")  # the starts of those tensors' names
_OTHER_SENSES_KEYS = ("vision.", "audio.", "mm.")
_DRAFTING = "mtp."
_ENDINGS = {".ssm_dt": ".ssm_dt.bias", ".ffn_gate_inp.per_expert_scale": ".ffn_down_exps.scale"}
_GEMMA3_KEYS = {
    "rope.global.freq_base": "rope.freq_base",
    "rope.local.freq_base": "rope.freq_base_swa",
    "rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast",
    "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
    "rope.scaling.extrapolation_factor": "rope.scaling.yarn_ext_factor",
}
_GEMMA3_1B_LAYERS, _GEMMA3_LARGER_LAYERS = 26, (34, 48, 62)


def text_model(checkpoint: Checkpoint) -> Checkpoint:
    """As llama.cpp's converter would have written it. A file from that converter stays as it is."""
    architecture = str(checkpoint.metadata.get("general.architecture"))
    prefix, is_multimodal = f"{architecture}.", any(name.startswith(_OTHER_SENSES) for name in checkpoint.tensors)
    keys, changes = Fields(checkpoint.metadata, checkpoint.path, prefix), {}
    if architecture == "gemma3":
        changes = _gemma3_changes(keys, is_multimodal)
    elif architecture in ("qwen35", "qwen35moe"):
        changes = _qwen3_5_changes(keys)
    stated = {**checkpoint.metadata, **{prefix + key: value for key, value in changes.items()}}
    stated[TEXT_ONLY_KEY] = is_multimodal or None
    dropped = tuple(prefix + key for key in _OTHER_SENSES_KEYS)
    metadata = {key: value for key, value in stated.items() if value is not None and not key.startswith(dropped)}

    def usual(name: str) -> str:
        renamed = next((name.removesuffix(old) + new for old, new in _ENDINGS.items() if name.endswith(old)), name)
        return name if renamed in checkpoint.tensors else renamed  # a file with both is refused for the unused one

    kept = (name for name in checkpoint.tensors if not name.startswith((*_OTHER_SENSES, _DRAFTING)))
    return replace(checkpoint, metadata=metadata, tensors={usual(name): checkpoint.tensors[name] for name in kept})


def _gemma3_changes(keys: Fields, is_multimodal: bool) -> dict[str, Any]:
    """None removes a key. Ollama's own loader makes the same corrections to the published files."""
    epsilon = "attention.layer_norm_rms_epsilon"
    if not (is_multimodal or epsilon not in keys or any(key in keys for key in _GEMMA3_KEYS)):
        return {}
    usual: dict[str, Any] = {epsilon: 1e-6, "rope.freq_base": 1e6}
    changes: dict[str, Any] = dict.fromkeys(_GEMMA3_KEYS)
    if keys.integer("attention.sliding_window", 0, least=0) < keys.integer("context_length"):
        layers = keys.integer("block_count")
        if is_multimodal or layers in _GEMMA3_LARGER_LAYERS:
            usual |= {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
        if layers == _GEMMA3_1B_LAYERS:
            changes["final_logit_softcapping"] = None  # its file states one that the model does not have
    usual |= {new: keys.get(old) for old, new in _GEMMA3_KEYS.items() if old in keys}
    return changes | {key: value for key, value in usual.items() if key not in keys}


def _qwen3_5_changes(keys: Fields) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if isinstance(keys.get(key := "attention.head_count_kv"), list):  # with 0 for a recurrent layer
        changes[key] = max(keys.integers(key, keys.integer("block_count", most=MAX_LAYERS), least=0))
    if keys.get("feed_forward_length") == 0:  # in a model with experts
        changes["feed_forward_length"] = None
    return changes
