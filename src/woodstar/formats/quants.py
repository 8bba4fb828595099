"""The values of the `quant` option. A warm start needs them, so they are kept apart from the conversions."""

from pathlib import Path

QUANTS = ("auto", "original", "f32", "f16", "q8_0", "q4_0")


def explicit_quant(quant: str, path: Path) -> str:
    """What "auto" stands for with this Hugging Face folder or GGUF file. Any other value stays as it is."""
    if quant != "auto":
        return quant
    return "q8_0" if path.is_dir() else "original"
