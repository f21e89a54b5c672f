"""Inception Score (Salimans et al., 2016)."""

import numpy as np
from scipy.special import entr, log_softmax

from metrics.features import Array

SPLIT_COUNT = 10
MIN_IMAGE_COUNT = 2 * SPLIT_COUNT
"""Two per split: a split of one image always scores 1."""
_BLOCK_SIZE = 1024


def compute_inception_score(logits: Array, seed: int) -> float:
    """Return the mean score of ten shuffled splits of (N, classes) logits."""
    return score_distributions(compute_distributions(logits), seed)


def compute_distributions(logits: Array) -> Array:
    """Return (N, classes + 1): each image's class probabilities, then their entropy."""
    rows = np.empty((len(logits), logits.shape[1] + 1))
    for start in range(0, len(logits), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        log_probabilities = log_softmax(logits[block].astype(np.float64), axis=1)
        rows[block, :-1] = np.exp(log_probabilities)
        rows[block, -1] = -(rows[block, :-1] * log_probabilities).sum(axis=1)
    return rows


def score_distributions(rows: Array, seed: int, mask: Array | None = None) -> float:
    """Return the score of rows from `compute_distributions`, or of those where `mask` is true."""
    indices = np.arange(len(rows)) if mask is None else np.flatnonzero(mask)
    order = indices[np.random.RandomState(seed).permutation(len(indices))]
    splits = np.split(order, np.arange(1, SPLIT_COUNT) * len(order) // SPLIT_COUNT)
    weights = np.zeros((SPLIT_COUNT, len(rows)))
    for split_weights, split in zip(weights, splits, strict=True):
        split_weights[split] = 1 / len(split)
    means = weights @ rows  # It copies no rows, which a jackknife would do for every group.
    # The mean divergence from the marginal is the marginal's entropy minus the mean entropy.
    return float(np.exp(entr(means[:, :-1]).sum(axis=1) - means[:, -1]).mean())
