"""One view of a model's weights, whatever their format: GGUF's names and layouts, converted as they are read."""

from pathlib import Path

from woodstar.convert.folder import read_folder
from woodstar.convert.gguf_layouts import usual_layout
from woodstar.convert.recipes import apply_recipe
from woodstar.errors import WoodstarError
from woodstar.formats.checkpoint import Checkpoint, require_known_types
from woodstar.formats.gguf import read_gguf

__all__ = ["QUANTS", "open_checkpoint"]

QUANTS = ("auto", "original", "f32", "f16", "q8_0", "q4_0")


def open_checkpoint(path: Path, quant: str) -> Checkpoint:
    """Open a GGUF file or a Hugging Face folder. A folder's metadata has no `tokenizer.*` keys.

    Every tensor has one of BLOCK_TYPES. Vectors and routers are f32.
    """
    if quant not in QUANTS:
        raise WoodstarError(f"quant is {quant!r}, but it must be one of {', '.join(QUANTS)}.")
    if path.is_dir():
        return apply_recipe(read_folder(path), "q8_0" if quant == "auto" else quant)
    checkpoint = read_gguf(path)
    require_known_types(path, checkpoint.tensors)
    return apply_recipe(usual_layout(checkpoint), "original" if quant == "auto" else quant)
