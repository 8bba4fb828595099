"""Language models: loading, scheduling and generating."""

from woodstar.llm.api import LLM
from woodstar.llm.results import Completion, Piece, Usage

__all__ = ["LLM", "Completion", "Piece", "Usage"]
