"""Jackknife intervals and split-half samples, over writers because their lines correlate."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from metrics.features import Array, Features

MAX_GROUP_COUNT = 20
MIN_WRITER_COUNT = 3
"""The minimum for a confidence interval or a significance test over writers."""


def assign_writer_groups(*feature_sets: Features) -> tuple[int, list[Array]]:
    """Group the writers round-robin. Return the group count, and the group of each row by set."""
    writers = np.unique(np.concatenate([features.writers for features in feature_sets]))
    indices = [np.searchsorted(writers, features.writers) for features in feature_sets]
    return min(MAX_GROUP_COUNT, len(writers)), [index % MAX_GROUP_COUNT for index in indices]


def compute_jackknife_margin(leave_one_out_scores: Sequence[float] | Array) -> float:
    """Return the half-width of a 95% interval, given the score without each group in turn.

    A percentile bootstrap is unsuitable, because repeated rows bias FID and HWD upwards.
    """
    degrees_of_freedom = len(leave_one_out_scores) - 1
    standard_error = float(np.sqrt(degrees_of_freedom * np.var(leave_one_out_scores)))
    return get_t_quantile(degrees_of_freedom) * standard_error


def get_t_quantile(degrees_of_freedom: float) -> float:
    """Return the 97.5% quantile of Student's t distribution."""
    return float(stdtrit(degrees_of_freedom, 0.975))


def sample_split_halves(
    generated: Features, real: Features, rng: np.random.Generator, *, by_writer: bool
) -> tuple[Features, Features, Features]:
    """Return a generated sample and two disjoint real samples, all of one size.

    With `by_writer`, each writer has the same row count in all three.
    """
    if by_writer:
        strata = [
            (np.flatnonzero(generated.writers == writer), np.flatnonzero(real.writers == writer))
            for writer in np.unique(real.writers)
        ]
    else:
        strata = [(np.arange(len(generated)), np.arange(len(real)))]
    indices = [np.empty((3, 0), int)]
    for generated_rows, real_rows in strata:
        count = min(len(generated_rows), len(real_rows) // 2)
        first, second = rng.permutation(real_rows)[: 2 * count].reshape(2, count)
        indices.append(np.stack([rng.permutation(generated_rows)[:count], first, second]))
    sample, first_half, second_half = np.hstack(indices)
    return generated[sample], real[first_half], real[second_half]
