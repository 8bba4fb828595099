"""Language models: loading, scheduling and generating."""

from woodstar.llm.api import LLM
from woodstar.llm.results import Completion, Logprob, Piece, ToolCall, Usage

__all__ = ["LLM", "Completion", "Logprob", "Piece", "ToolCall", "Usage"]
