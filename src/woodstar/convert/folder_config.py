"""Translates a Hugging Face config.json to GGUF's metadata, reading it as transformers does."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.families.config import read_heads
from woodstar.families.family import Choices, Family
from woodstar.families.fields import MAX_LAYERS, Fields
from woodstar.families.registry import FAMILY_KEY, MODEL_TYPES, TEXT_ONLY_KEY
from woodstar.families.rope import DIVISORS, LONG_DIVISORS, SHORT_DIVISORS, UNTURNED, periods, yarn_magnitude
from woodstar.formats.json_file import read_json_object
from woodstar.formats.safetensors import INDEX_NAME, SINGLE_NAME

Divisors = dict[str, tuple[float, ...]]  # by the name of their tensor

# What a multimodal model's own fields say of its text model too.
_OUTER_FIELDS = ("tie_word_embeddings", "quantization_config", "quantization", "transformers_weights")


@dataclass(frozen=True)
class FolderConfig:
    metadata: dict[str, Any]
    choices: Choices
    outputs: int
    tied: bool
    rope_divisors: Divisors
    fields: Fields = field(compare=False)


def read_folder_config(folder: Path) -> FolderConfig:
    path = folder / "config.json"
    stated = read_json_object(path)
    outer = Fields(stated, path)
    family = MODEL_TYPES[outer.choice("model_type", MODEL_TYPES)]
    if is_multimodal := bool(family.other_types and outer.get("text_config") is not None):
        stated = outer.mapping("text_config") | {
            key: stated[key] for key in _OUTER_FIELDS if outer.get(key) is not None
        }
        Fields(stated, path).choice("model_type", (family.name, *family.other_types), family.name)
    own = Fields({"rope_theta": 10000, **family.defaults, **stated}, path)
    config = own.updated(family.read_common(own))
    _refuse_variants(config, folder)

    width, outputs = config.integer("hidden_size"), config.integer("vocab_size")
    heads, kv_heads, head_width = read_heads(config, width, "num_attention_heads", "num_key_value_heads", "head_dim")
    rope = _read_rope(config, family, _rope_section(config), head_width)
    keys = {
        "vocab_size": outputs,
        "context_length": config.integer("max_position_embeddings"),
        "block_count": config.integer("num_hidden_layers", most=MAX_LAYERS),
        "embedding_length": width,
        "feed_forward_length": config.integer("intermediate_size"),
        "hidden_activation": config.activation("hidden_act", "silu"),
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head_width,
        "attention.value_length": head_width,
        "attention.layer_norm_rms_epsilon": config.number("rms_norm_eps", allow_zero=True),
        **rope.keys,
        **(_sliding_rope_keys(config, family, head_width) if "rope.freq_base_swa" in family.free_keys else {}),
    }
    choices = family.read_choices(own)
    metadata: dict[str, Any] = {"general.architecture": family.architecture, FAMILY_KEY: family.name}
    for key, value in {**keys, **choices.keys, **({TEXT_ONLY_KEY: True} if is_multimodal else {})}.items():
        metadata[key if key.startswith("woodstar.") else f"{family.architecture}.{key}"] = value
    return FolderConfig(metadata, choices, outputs, config.flag("tie_word_embeddings"), rope.divisors, own)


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


class _Rope(NamedTuple):
    keys: dict[str, Any]
    divisors: Divisors


def _rope_section(config: Fields) -> Fields:
    """transformers 4 wrote rope_theta and rope_scaling; version 5 puts both in rope_parameters."""
    section = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    if any(isinstance(value, dict) for value in config.mapping(section).values()):
        raise config.unsupported(section, "All layers must have the same RoPE settings.")
    # Beside rope_scaling, transformers drops rope_parameters, and would run on another theta without a word.
    rope, theta = config.section(section), config.get("rope_theta")
    if "rope_theta" not in rope and config.section("rope_parameters").get("rope_theta", theta) != theta:
        raise config.invalid("rope_scaling", "merged into rope_parameters, which has the model's rope_theta")
    return rope


def _sliding_rope_keys(config: Fields, family: Family, head_width: int) -> dict[str, Any]:
    """GGUF has a key only for their theta."""
    rope = config.section("sliding_rope_parameters")
    _rope_type(rope, ("default", "linear", "yarn"))
    keys = _read_rope(config, family, rope, head_width).keys
    scaling = {f"woodstar.sliding.{key}": value for key, value in keys.items() if key.startswith("rope.scaling.")}
    return {"rope.freq_base_swa": keys["rope.freq_base"], **scaling}


def _rope_type(rope: Fields, types: tuple[str, ...]) -> str:
    return rope.choice("rope_type" if "rope_type" in rope else "type", types, "default")


def _read_rope(config: Fields, family: Family, rope: Fields, head_width: int) -> _Rope:
    theta, kind = (rope if "rope_theta" in rope else config).number("rope_theta"), _rope_type(rope, family.rope_types)
    holder, key = rope if "partial_rotary_factor" in rope else config, "partial_rotary_factor"
    is_partial = kind == "proportional" or "rope.dimension_count" in family.free_keys
    share = holder.number(key, 1) if is_partial else holder.choice(key, (1,), 1)
    turned = head_width if kind == "proportional" else int(head_width * share)
    if share > 1 or turned % 2 or not turned:
        raise holder.invalid(key, f"a share that picks an even number of a head's {head_width} values")

    keys: dict[str, Any] = {"rope.freq_base": theta, "rope.dimension_count": turned}
    if kind == "linear" or (kind == "proportional" and "factor" in rope):
        keys |= {"rope.scaling.type": "linear", "rope.scaling.factor": rope.number("factor")}
    divisors: Divisors = {}
    if "proportional" in family.rope_types:  # llama.cpp wants the tensor even if every pair turns
        pairs = int(share * head_width // 2)
        divisors[DIVISORS] = (1.0,) * pairs + (UNTURNED,) * (head_width // 2 - pairs)
    if kind in ("default", "linear", "proportional"):
        return _Rope(keys, divisors)

    context, key = config.integer("max_position_embeddings"), "original_max_position_embeddings"
    original = (config if key in config else rope).number(key, context)
    if kind == "llama3":
        return _Rope(keys, {DIVISORS: _llama3_divisors(rope, theta, turned, original)})
    keys["rope.scaling.original_context_length"] = int(original) if original.is_integer() else original
    if kind == "yarn":
        return _Rope(keys | _yarn_keys(rope, original, context), divisors)
    factor = rope.number("factor", context / original)
    usual = math.sqrt(1 + math.log(factor) / math.log(original)) if min(factor, original) > 1 else 1
    return _Rope(
        keys | {"rope.scaling.attn_factor": rope.number("attention_factor", usual)},
        {
            SHORT_DIVISORS: rope.numbers("short_factor", turned // 2),
            LONG_DIVISORS: rope.numbers("long_factor", turned // 2),
        },
    )


def _llama3_divisors(rope: Fields, theta: float, head_width: int, original: float) -> tuple[float, ...]:
    """Pairs that turn often within the original context keep their speed, slow ones are slowed, and the rest blend."""
    factor, low, high = (rope.number(key) for key in ("factor", "low_freq_factor", "high_freq_factor"))
    if high < low:
        raise rope.invalid("high_freq_factor", f"at least low_freq_factor, {low}")
    turns = original / (2 * math.pi * periods(theta, head_width).astype(np.float64))
    kept = np.clip((turns - low) / (high - low), 0, 1) if high > low else turns > low
    return tuple(1 / ((1 - kept) / factor + kept))


def _yarn_keys(rope: Fields, original: float, context: int) -> dict[str, Any]:
    factor = rope.number("factor", context / original)
    strength, overall = rope.number_or("mscale", 0), rope.number_or("mscale_all_dim", 0)
    usual = yarn_magnitude(factor)
    if strength and overall:
        usual = yarn_magnitude(factor, strength) / yarn_magnitude(factor, overall)
    return {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": factor,
        "rope.scaling.yarn_attn_factor": rope.number("attention_factor", usual),
        "rope.scaling.yarn_beta_fast": rope.number_or("beta_fast", 32.0),
        "rope.scaling.yarn_beta_slow": rope.number_or("beta_slow", 1.0),
        "rope.scaling.yarn_truncate": "truncate" not in rope or rope.flag("truncate"),
    }
