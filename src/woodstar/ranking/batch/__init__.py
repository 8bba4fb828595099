"""Scoring a file of rows: reading it, laying its columns out as a model's inputs, writing and comparing the results."""
