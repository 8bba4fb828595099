"""Benchmarks of ranking models."""
