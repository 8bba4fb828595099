"""The values of the `quant` option. A warm start needs them, so they are kept apart from the conversions."""

from pathlib import Path

# llama.cpp's recipes, with the type of most of their matrices and GGUF's number for such a file.
FIXED_RECIPES = {
    "f32": ("f32", 0),
    "f16": ("f16", 1),
    "bf16": ("bf16", 32),
    "q8_0": ("q8_0", 7),
    "q6_k": ("q6_k", 18),
    "q5_1": ("q5_1", 9),
    "q5_0": ("q5_0", 8),
    "q5_k_m": ("q5_k", 17),
    "q5_k_s": ("q5_k", 16),
    "q4_1": ("q4_1", 3),
    "q4_0": ("q4_0", 2),
    "q4_k_m": ("q4_k", 15),
    "q4_k_s": ("q4_k", 14),
    "iq4_nl": ("iq4_nl", 25),
    "iq4_xs": ("iq4_xs", 30),
    "q3_k_m": ("q3_k", 12),
    "q3_k_l": ("q3_k", 13),
    "q3_k_s": ("q3_k", 11),
    "q2_k": ("q2_k", 10),
    "q2_k_s": ("q2_k", 21),
    "tq2_0": ("tq2_0", 37),
}
RECIPES = ("original", *FIXED_RECIPES, "mixed")
QUANTS = ("auto", *RECIPES)


def explicit_quant(quant: str, path: Path) -> str:
    """What "auto" stands for with this Hugging Face folder or GGUF file. Any other value stays as it is."""
    if quant != "auto":
        return quant
    return "q8_0" if path.is_dir() else "original"
