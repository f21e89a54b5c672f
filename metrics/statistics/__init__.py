"""Confidence intervals and significance tests, with the writer as the sampling unit."""
