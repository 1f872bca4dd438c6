"""Benchmarks and examples. Run each from the repository's root: python -m experiments.NAME."""
