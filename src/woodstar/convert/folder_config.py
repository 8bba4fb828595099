"""Translates a Hugging Face config.json to GGUF's metadata, reading it as transformers does."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.families.activations import ACTIVATIONS
from woodstar.families.config import read_heads
from woodstar.families.family import Choices
from woodstar.families.fields import MAX_LAYERS, Fields
from woodstar.families.registry import FAMILIES, FAMILY_KEY
from woodstar.families.rope import periods, yarn_magnitude
from woodstar.formats.blocks import Floats
from woodstar.formats.json_file import read_json_object
from woodstar.formats.safetensors import INDEX_NAME, SINGLE_NAME


@dataclass(frozen=True)
class FolderConfig:
    metadata: dict[str, Any]
    choices: Choices
    outputs: int
    tied: bool
    rope_divisors: Floats | None


def read_folder_config(folder: Path) -> FolderConfig:
    path = folder / "config.json"
    stated = read_json_object(path)
    family = FAMILIES[Fields(stated, path).choice("model_type", FAMILIES)]
    config = Fields({"rope_theta": 10000, **family.defaults, **stated}, path)
    _refuse_variants(config, folder)

    width, outputs = config.integer("hidden_size"), config.integer("vocab_size")
    heads, kv_heads, head_width = read_heads(config, width, "num_attention_heads", "num_key_value_heads", "head_dim")
    rope_keys, rope_divisors = _read_rope(config, head_width)
    keys = {
        "vocab_size": outputs,
        "context_length": config.integer("max_position_embeddings"),
        "block_count": config.integer("num_hidden_layers", most=MAX_LAYERS),
        "embedding_length": width,
        "feed_forward_length": config.integer("intermediate_size"),
        "hidden_activation": config.choice("hidden_act", ACTIVATIONS, "silu"),
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head_width,
        "attention.value_length": head_width,
        "attention.layer_norm_rms_epsilon": config.number("rms_norm_eps", allow_zero=True),
        **rope_keys,
    }
    choices = family.read_choices(config)
    metadata = {
        "general.architecture": family.architecture,
        FAMILY_KEY: family.name,
        **{f"{family.architecture}.{key}": value for key, value in {**keys, **choices.keys}.items()},
    }
    return FolderConfig(metadata, choices, outputs, config.flag("tie_word_embeddings"), rope_divisors)


def _refuse_variants(config: Fields, folder: Path) -> None:
    for key in "quantization_config", "quantization":  # MLX writes the second
        if config.get(key):
            section = config.section(key)
            is_bitsandbytes = "load_in_4bit" in section or "load_in_8bit" in section
            method = section.get("quant_method", "bitsandbytes" if is_bitsandbytes else "an unnamed method")
            raise WoodstarError(
                f"{folder} is already quantized, with {method!r:.40} (see {key} in config.json), which Woodstar does "
                "not read. Use the unquantized model, or a GGUF file of it."
            )
    if config.get("per_layer_config"):
        raise config.unsupported("per_layer_config", "All layers must have the same settings.")
    config.choice("is_causal", (True,), True)
    config.choice("transformers_weights", (SINGLE_NAME, INDEX_NAME), SINGLE_NAME)


def _read_rope(config: Fields, head_width: int) -> tuple[dict[str, Any], Floats | None]:
    """transformers 4 wrote rope_theta and rope_scaling; version 5 puts both in rope_parameters."""
    section = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    rope = config.section(section)
    if any(isinstance(value, dict) for value in config.get(section, {}).values()):
        raise config.unsupported(section, "All layers must have the same RoPE settings.")
    theta = (rope if "rope_theta" in rope else config).number("rope_theta")
    # Beside rope_scaling, transformers drops rope_parameters, and would run on another theta without a word.
    parameters = config.section("rope_parameters")
    if "rope_theta" not in rope and parameters.get("rope_theta", theta) != theta:
        raise config.invalid("rope_scaling", "merged into rope_parameters, which has the model's rope_theta")
    (rope if "partial_rotary_factor" in rope else config).choice("partial_rotary_factor", (1,), 1)

    keys: dict[str, Any] = {"rope.freq_base": theta, "rope.dimension_count": head_width}
    kind = rope.choice(
        "rope_type" if "rope_type" in rope else "type", ("default", "linear", "llama3", "yarn"), "default"
    )
    if kind == "default":
        return keys, None
    if kind == "linear":
        return keys | {"rope.scaling.type": kind, "rope.scaling.factor": rope.number("factor")}, None

    context, key = config.integer("max_position_embeddings"), "original_max_position_embeddings"
    original = (config if key in config else rope).number(key, context)
    if kind == "llama3":
        return keys, _llama3_divisors(rope, theta, head_width, original)
    return keys | _yarn_keys(rope, original, context), None


def _llama3_divisors(rope: Fields, theta: float, head_width: int, original: float) -> Floats:
    """Pairs that turn often within the original context keep their speed, slow ones are slowed, and the rest blend."""
    factor, low, high = (rope.number(key) for key in ("factor", "low_freq_factor", "high_freq_factor"))
    if high < low:
        raise rope.invalid("high_freq_factor", f"at least low_freq_factor, {low}")
    turns = original / (2 * math.pi * periods(theta, head_width).astype(np.float64))
    kept = np.clip((turns - low) / (high - low), 0, 1) if high > low else turns > low
    divisors: Floats = (1 / ((1 - kept) / factor + kept)).astype(np.float32)
    return divisors


def _yarn_keys(rope: Fields, original: float, context: int) -> dict[str, Any]:
    factor = rope.number("factor", context / original)
    strength, overall = rope.number_or("mscale", 0), rope.number_or("mscale_all_dim", 0)
    usual = yarn_magnitude(factor)
    if strength and overall:
        usual = yarn_magnitude(factor, strength) / yarn_magnitude(factor, overall)
    return {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": factor,
        "rope.scaling.original_context_length": original,
        "rope.scaling.yarn_attn_factor": rope.number("attention_factor", usual),
        "rope.scaling.yarn_beta_fast": rope.number_or("beta_fast", 32),
        "rope.scaling.yarn_beta_slow": rope.number_or("beta_slow", 1),
        "rope.scaling.yarn_truncate": "truncate" not in rope or rope.flag("truncate"),
    }
