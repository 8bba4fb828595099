"""Ranking models: `Program`, and the scoring of files of rows."""

from woodstar.ranking.program import Program

__all__ = ["Program"]
