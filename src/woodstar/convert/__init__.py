"""One view of a model's weights, whatever their format: GGUF's names and layouts, converted as they are read."""

from pathlib import Path

from woodstar.convert.folder import read_folder
from woodstar.convert.gguf_layouts import usual_layout
from woodstar.convert.mixed import Ternary, mixed_types
from woodstar.convert.recipes import fixed_types, stored_types
from woodstar.convert.rounding import with_types
from woodstar.formats.checkpoint import Checkpoint, require_known_types
from woodstar.formats.gguf import read_gguf
from woodstar.formats.quants import explicit_quant

__all__ = ["open_checkpoint"]


def open_checkpoint(path: Path, quant: str) -> Checkpoint:
    """Open a GGUF file or a Hugging Face folder. A folder's metadata has no `tokenizer.*` keys.

    `quant` is one of QUANTS. Every tensor has one of BLOCK_TYPES. Vectors and routers are f32.
    """
    quant = explicit_quant(quant, path)
    checkpoint = read_folder(path) if path.is_dir() else _read_file(path)
    if quant == "original":
        return with_types(checkpoint, stored_types(checkpoint.tensors))
    if quant == "mixed":
        return with_types(checkpoint, mixed_types(checkpoint, Ternary()))
    return with_types(checkpoint, fixed_types(checkpoint.tensors, quant))


def _read_file(path: Path) -> Checkpoint:
    checkpoint = read_gguf(path)
    require_known_types(path, checkpoint.tensors)
    return usual_layout(checkpoint)
