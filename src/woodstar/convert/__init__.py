"""One view of a model's weights, whatever their format: GGUF's names and layouts, converted as they are read."""

from pathlib import Path

from woodstar.convert import encoders
from woodstar.convert.folder import read_folder
from woodstar.convert.gguf_layouts import usual_layout
from woodstar.convert.mixed import Ternary, mixed_types
from woodstar.convert.ollama import text_model
from woodstar.convert.recipes import fixed_types, stored_types
from woodstar.convert.rounding import with_types
from woodstar.errors import WoodstarError
from woodstar.families.registry import TEXT_ONLY_KEY, config_of
from woodstar.formats.checkpoint import Checkpoint, require_known_types
from woodstar.formats.gguf import read_gguf
from woodstar.formats.quants import explicit_quant
from woodstar.progress import note_text_only

__all__ = ["open_checkpoint", "open_model"]


def open_checkpoint(path: Path, quant: str) -> Checkpoint:
    """`open_model`, for what works only on models that generate."""
    if isinstance(checkpoint := open_model(path, quant), encoders.EncoderCheckpoint):
        raise WoodstarError(
            f"{path} is an encoder, and this is only for models that generate text. "
            "Run it with `woodstar serve`, or with LLM.embed or LLM.rerank."
        )
    return checkpoint


def open_model(path: Path, quant: str) -> Checkpoint:
    """Open a GGUF file or a Hugging Face folder. A folder's metadata has no `tokenizer.*` keys.

    `quant` is one of QUANTS. Every tensor has one of BLOCK_TYPES. Vectors and routers are f32.
    """
    quant = explicit_quant(quant, path)
    checkpoint = _read_folder(path) if path.is_dir() else _read_file(path)
    if isinstance(checkpoint, encoders.EncoderCheckpoint):
        return encoders.in_type(checkpoint, quant)
    if quant == "original":
        return with_types(checkpoint, stored_types(checkpoint.tensors))
    if quant == "mixed":
        return with_types(checkpoint, mixed_types(checkpoint, Ternary()))
    return with_types(checkpoint, fixed_types(checkpoint.tensors, quant))


def _read_folder(folder: Path) -> Checkpoint:
    encoder = encoders.read_encoder_config(folder)
    return encoders.read_encoder_folder(folder, encoder) if encoder else read_folder(folder)


def _read_file(path: Path) -> Checkpoint:
    checkpoint = text_model(read_gguf(path))
    require_known_types(path, checkpoint.tensors)
    is_encoder = str(checkpoint.metadata.get("general.architecture")) == encoders.GGUF_ARCHITECTURE
    if is_encoder:
        return encoders.read_encoder_gguf(checkpoint)
    if TEXT_ONLY_KEY in checkpoint.metadata:
        config_of(checkpoint)  # which refuses a projector's file, and a family that has no text model here
        note_text_only(path)
    return usual_layout(checkpoint)
