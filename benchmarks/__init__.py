"""Run each from the repository's root, as `python -m benchmarks.speed`. docs/performance.md has the method."""
