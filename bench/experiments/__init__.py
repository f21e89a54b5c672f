"""Experiments that chain training, generation and scoring: runs, ablations and comparisons."""
