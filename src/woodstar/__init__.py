"""Woodstar runs language models on a CPU."""
