"""What sentence-transformers keeps beside a model: the modules that follow it, as versions 2 to 6 save them."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.families.encoder import Encoder, Step
from woodstar.families.fields import Fields
from woodstar.families.tensors import refuse_unused, require_tensor
from woodstar.formats.checkpoint import Tensor
from woodstar.formats.inside import inside
from woodstar.formats.json_file import read_json_list, read_json_object
from woodstar.formats.safetensors import read_weights
from woodstar.formats.source_file import damaged

MODULES = "modules.json"
MODEL_SETTINGS = "config_sentence_transformers.json"
MAX_MODULES = 32

# Older files have a flag for each mode. Several modes are joined in this order.
_POOLING_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_TORCH_ACTIVATIONS = {
    "Identity": "linear",
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
    "ReLU": "relu",
    "ReLU6": "relu6",
    "LeakyReLU": "leaky_relu",
    "GELU": "gelu",
    "SiLU": "silu",
    "Hardswish": "hardswish",
}
_AFTER_POOLING = ("Dense", "Normalize", "LayerNorm", "Dropout")


def optional_settings(path: Path) -> Fields:
    return Fields(read_json_object(path) if path.exists() else {}, path)


def read_modules(folder: Path, encoder: Encoder) -> tuple[Encoder, dict[str, Tensor] | None]:
    """The encoder with its pooling and steps, and their tensors; None for those if no module follows the model."""
    kinds = "SentenceTransformer", "CrossEncoder"
    kind = optional_settings(folder / MODEL_SETTINGS).choice("model_type", kinds, kinds[0])
    encoder = replace(encoder, scores_pairs=kind == "CrossEncoder")
    modules = _list_modules(folder)
    if not modules:
        return encoder, None
    encoder, tensors = _with_pooling(encoder, modules[0][1] / "config.json"), {}
    for number, (module, place) in enumerate(modules[1:]):
        if step := _read_step(module, f"step.{number}", place):
            if shapes := dict(encoder.step_shapes(step)):
                stored = read_weights(place)
                own = "linear." if step.kind == "dense" else "norm."
                for name, shape in shapes.items():
                    rest = name.removeprefix(f"{step.name}.")
                    tensors[name] = require_tensor(place, stored, theirs := rest if "." in rest else own + rest, shape)
                    del stored[theirs]
                refuse_unused(place, module, stored)
            encoder = replace(encoder, steps=(*encoder.steps, step))
    return encoder, tensors


def score_activation(folder: Path) -> str:
    """What a cross-encoder's logit goes through. Each generation of files has its own place for that."""
    config = optional_settings(folder / "config.json")
    places = (
        (optional_settings(folder / MODEL_SETTINGS), "activation_fn"),
        (config.section("sentence_transformers"), "activation_fn"),
        (config, "sbert_ce_default_activation_function"),
    )
    return next((_activation(fields, key) for fields, key in places if fields.get(key)), "sigmoid")


def _list_modules(folder: Path) -> list[tuple[str, Path]]:
    """The class and the folder of each module after the model itself."""
    path = folder / MODULES
    if not path.exists():
        return []
    entries: list[Any] = read_json_list(path)
    if not 0 < len(entries) <= MAX_MODULES:
        raise damaged(path, f"it lists {len(entries):,} modules, not 1 to {MAX_MODULES}")
    modules = []
    for number, entry in enumerate(entries):
        match entry:
            case {"type": str(kind), "path": str(place)}:
                module = kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else ""
            case _:
                raise damaged(path, f"its module {number} has no type and path")
        if module not in (("Transformer",), ("Pooling",), _AFTER_POOLING)[min(number, 2)]:
            raise WoodstarError(
                f"{path}: module {number} is {kind!r:.100}, which Woodstar does not support there. It runs a "
                f"Transformer, a Pooling, and then any of {', '.join(_AFTER_POOLING)}."
            )
        # Only such folders are downloaded, and watched for changes.
        if not re.fullmatch(r"[0-9]+_\w+" if number else r"\.?", place):
            wanted = f"a folder named like {number}_{module}" if number else "the model's own folder"
            raise WoodstarError(f"{path}: module {number} is in {place!r:.80}, but it must be in {wanted}.")
        modules.append((module, inside(folder, place)))
    return modules[1:]


def _with_pooling(encoder: Encoder, path: Path) -> Encoder:
    config = Fields(read_json_object(path), path)
    flagged = [mode for mode, flag in _POOLING_FLAGS.items() if config.flag(f"pooling_mode_{flag}")]
    stated = config.get("pooling_mode", flagged or "mean")
    modes = stated if isinstance(stated, list) else [stated]
    if not 0 < len(modes) <= len(_POOLING_FLAGS) or any(mode not in list(_POOLING_FLAGS) for mode in modes):
        raise config.unsupported("pooling_mode", f"It supports: {', '.join(_POOLING_FLAGS)}.")
    return replace(encoder, pooling=tuple(modes), pools_prompt=config.flag("include_prompt", True))


def _read_step(module: str, name: str, place: Path) -> Step | None:
    config = optional_settings(place / "config.json")
    config.choice("module_input_name", ("sentence_embedding", "scores"), "sentence_embedding")
    config.choice("module_output_name", ("sentence_embedding", "scores"), "sentence_embedding")
    if module == "Dense":
        activation = _activation(config, "activation_function") if config.get("activation_function") else "tanh"
        outputs = config.integer("out_features")
        return Step("dense", name, outputs, activation, config.flag("bias", True), config.flag("use_residual"))
    return {"Normalize": Step("normalize"), "LayerNorm": Step("layer_norm", name)}.get(module)


def _activation(config: Fields, key: str) -> str:
    stated = str(config.get(key))
    if not stated.startswith("torch.nn.") or stated.rpartition(".")[2] not in _TORCH_ACTIVATIONS:
        raise config.unsupported(key, f"It supports torch.nn's {', '.join(_TORCH_ACTIVATIONS)}.")
    return _TORCH_ACTIVATIONS[stated.rpartition(".")[2]]
