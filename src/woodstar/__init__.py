"""Woodstar runs language models and ranking models on a CPU.

The names in `__all__` are the public API; every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from woodstar.errors import WoodstarError

if TYPE_CHECKING:
    from woodstar.bundle import compile
    from woodstar.compiler.patterns import Pattern
    from woodstar.llm import LLM, Completion, Logprob, Piece, ToolCall, Usage
    from woodstar.ranking import Program
    from woodstar.vocab import Vocab, VocabSlot

__all__ = [
    "LLM",
    "Completion",
    "Logprob",
    "Pattern",
    "Piece",
    "Program",
    "ToolCall",
    "Usage",
    "Vocab",
    "VocabSlot",
    "WoodstarError",
    "compile",
]

_HOMES = {
    "Pattern": "woodstar.compiler.patterns",
    "Program": "woodstar.ranking",
    "Vocab": "woodstar.vocab",
    "VocabSlot": "woodstar.vocab",
    "compile": "woodstar.bundle",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `woodstar --help` doesn't wait for NumPy.
    if name not in __all__:
        raise AttributeError(f"module 'woodstar' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "woodstar.llm")), name)


def __dir__() -> list[str]:
    return __all__
