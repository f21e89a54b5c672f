"""Benchmarks behind `htgbench speed`. A *peer* is another program that computes the same result."""
