"""An encoder's Hugging Face folder or GGUF file, under GGUF's names and in the wanted type."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from woodstar.convert.recipes import fixed_types, stored_types
from woodstar.convert.rounding import with_types
from woodstar.convert.sentence_modules import MODULES, read_modules, score_activation
from woodstar.errors import WoodstarError
from woodstar.families.encoder import HADAMARD, SPREAD, Encoder, Shape, Step
from woodstar.families.encoder_families import ENCODER_FAMILIES
from woodstar.families.fields import MAX_LAYERS, Fields
from woodstar.families.tensors import refuse_unused, require_tensor
from woodstar.formats.checkpoint import Checkpoint, Tensor, require_known_types
from woodstar.formats.json_file import read_json_object
from woodstar.formats.safetensors import read_weights
from woodstar.formats.source_file import damaged
from woodstar.formats.views import as_f32, computed, outputs_between
from woodstar.progress import note

GGUF_ARCHITECTURE = "bert"
# llama.cpp's pooling types. 0 is none, and 4 is for a cross-encoder.
_GGUF_POOLING = {0: "mean", 1: "mean", 2: "cls", 3: "lasttoken", 4: "cls"}
_BODY = ("embeddings.", "encoder.", "transformer.")  # any other tensor belongs to a head
_BUFFERS = ("embeddings.position_ids", "embeddings.token_type_ids")


@dataclass(frozen=True, kw_only=True)
class EncoderCheckpoint(Checkpoint):
    encoder: Encoder


def read_encoder_config(folder: Path) -> Encoder | None:
    """What config.json says, if that is an encoder's."""
    path = folder / "config.json"
    stated = read_json_object(path)
    name = stated.get("model_type")
    is_encoder = isinstance(name, str) and name in ENCODER_FAMILIES
    return ENCODER_FAMILIES[str(name)].read_config(str(name), stated, path) if is_encoder else None


def read_encoder_folder(folder: Path, encoder: Encoder) -> EncoderCheckpoint:
    family, path = ENCODER_FAMILIES[encoder.family], folder / "config.json"
    config = Fields(read_json_object(path), path)
    stored = read_weights(folder)
    # Checkpoints from TensorFlow's days call a norm's gain and bias gamma and beta.
    stored_names = {
        name.removeprefix(family.prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): name for name in stored
    }
    if len(stored_names) < len(stored):
        raise damaged(folder, "it has a tensor under two names")

    def take(shapes: Iterable[tuple[str, Shape]]) -> dict[str, Tensor]:
        found = {}
        for name, shape in shapes:
            part, _, kind = name.rpartition(".")
            *_, layer, part = part.split(".") if part.startswith("blk.") else ("", part)
            usual = f"{family.names[part].format(layer)}.{kind}"
            found[name] = require_tensor(folder, stored, stored_names.pop(usual, usual), shape)
        return found

    tensors = take(encoder.body_shapes())
    unused = [name for usual, name in stored_names.items() if usual.startswith(_BODY) and usual not in _BUFFERS]
    refuse_unused(folder, encoder.family, unused)
    encoder, module_tensors = read_modules(folder, encoder)
    if module_tensors is not None:
        tensors |= module_tensors
    elif "ForSequenceClassification" in str(config.get("architectures")):
        head = stored.get(stored_names.get(f"{family.names['cls.output']}.weight", ""))
        encoder, shapes = _with_classifier(folder, encoder, head, family.classifier_activation)
        tensors |= take(shapes)
    elif encoder.scores_pairs:
        raise config.invalid("architectures", "a ForSequenceClassification model, as this is a cross-encoder")
    else:
        note(f"{folder} has no {MODULES} to say how it pools, so an embedding is the mean of a text's tokens.")
    if encoder.scores_pairs:
        _require_one_score(folder, encoder.outputs)
        encoder = replace(encoder, steps=(*encoder.steps, Step("activation", activation=score_activation(folder))))
    require_known_types(folder, tensors)
    return EncoderCheckpoint(folder, {}, tensors, encoder=encoder)


def read_encoder_gguf(checkpoint: Checkpoint) -> EncoderCheckpoint:
    path, stored = checkpoint.path, dict(checkpoint.tensors)
    keys = Fields(checkpoint.metadata, path, f"{GGUF_ARCHITECTURE}.")
    Fields(checkpoint.metadata, path).choice("general.type", ("model",), "model")
    keys.choice("attention.causal", (False,), False)
    width, heads = keys.integer("embedding_length"), keys.integer("attention.head_count")
    if width % heads:
        raise keys.invalid("attention.head_count", f"a divisor of the width, {width}")
    # A table of one row is saved as a vector.
    for name in stored.keys() & {"token_types.weight", "cls.output.weight"}:
        stored[name] = replace(stored[name], shape=(stored[name].rows, stored[name].shape[-1]))
    for name in [name for name in stored if ".attn_qkv." in name]:
        require_tensor(path, stored, name, (3 * width, width) if name.endswith(".weight") else (3 * width,))
        fused = stored.pop(name)
        for index, part in enumerate("qkv"):
            stored[name.replace("qkv", part)] = outputs_between(fused, index * width, (index + 1) * width)

    def rows(name: str) -> int:
        return stored[name].rows if name in stored else 0

    encoder = Encoder(
        family=GGUF_ARCHITECTURE,
        layers=keys.integer("block_count", most=MAX_LAYERS),
        width=width,
        heads=heads,
        mlp_width=keys.integer("feed_forward_length"),
        epsilon=keys.number("attention.layer_norm_epsilon", allow_zero=True),
        activation="gelu",
        ids=max(rows("token_embd.weight"), 1),
        positions=keys.integer("context_length"),
        roles=rows("token_types.weight"),
        pooling=(_GGUF_POOLING[keys.choice("pooling_type", _GGUF_POOLING, 0)],),
        steps=(Step("normalize"),),  # the file doesn't say, and llama.cpp's programs do
    )
    shapes = list(encoder.body_shapes())
    if "cls.output.weight" in stored and "cls.weight" not in stored:
        raise WoodstarError(
            f"{path} is a cross-encoder without its pooler, which llama.cpp's converter drops, so its scores would be "
            "wrong. Use the model's Hugging Face folder."
        )
    if "cls.weight" in stored:
        # Of the models that are saved as bert, only DistilBERT has no roles.
        activation = ENCODER_FAMILIES["bert" if encoder.roles else "distilbert"].classifier_activation
        encoder, head_shapes = _with_classifier(path, encoder, stored.get("cls.output.weight"), activation)
        shapes += head_shapes
    elif not keys.get("pooling_type"):
        note(f"{path} does not say how it pools, so an embedding is the mean of a text's tokens.")
    tensors = {name: require_tensor(path, stored, name, shape) for name, shape in shapes}
    refuse_unused(path, encoder.family, stored.keys() - tensors.keys())
    return EncoderCheckpoint(path, checkpoint.metadata, tensors, encoder=encoder)


def _with_classifier(
    path: Path, encoder: Encoder, last: Tensor | None, activation: str
) -> tuple[Encoder, list[tuple[str, Shape]]]:
    """The cross-encoder, and the tensors of its head."""
    if last is not None:
        _require_one_score(path, last.rows)
    encoder = replace(encoder, scores_pairs=True, pooling=("cls",), steps=())
    shapes: list[tuple[str, Shape]] = []
    for step in Step("dense", "cls", encoder.width, activation), Step("dense", "cls.output", 1):
        shapes += encoder.step_shapes(step)
        encoder = replace(encoder, steps=(*encoder.steps, step))
    return encoder, shapes


def _require_one_score(path: Path, outputs: int) -> None:
    if outputs != 1:
        raise WoodstarError(
            f"{path} is a classifier with {outputs:,} labels. Of such models Woodstar runs only rerankers, which give "
            "one score."
        )


def in_type(checkpoint: EncoderCheckpoint, quant: str) -> EncoderCheckpoint:
    """Only the layers and the table of tokens are quantized. The rest is small, and no later layer evens out errors."""
    if quant == "mixed":
        raise WoodstarError(f"{checkpoint.path} is an encoder, and quant mixed is for models with experts.")
    large = {name: x for name, x in checkpoint.tensors.items() if name.startswith(("blk.", "token_embd."))}
    small = {name: as_f32(x) for name, x in checkpoint.tensors.items() if name not in large}
    types = stored_types(large) if quant == "original" else fixed_types(large, quant)
    matrices = [name for name in large if name.endswith(tuple(f".{part}.weight" for part in SPREAD))]
    spreads = all(large[name].type.block_values == 1 < types[name].type.block_values for name in matrices)
    large |= {name: _for_spread_input(large[name]) for name in matrices if spreads}
    converted = with_types(Checkpoint(checkpoint.path, {}, large), types).tensors
    return replace(checkpoint, tensors={**converted, **small}, encoder=replace(checkpoint.encoder, spreads=spreads))


def _for_spread_input(matrix: Tensor) -> Tensor:
    """The matrix that gives the same products when its input has been through Hadamard's transform."""
    return computed(matrix, lambda rows: np.matmul(rows.reshape(-1, 32), HADAMARD / 32).reshape(rows.shape))
