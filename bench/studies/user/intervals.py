"""95% confidence intervals for a proportion of responses that are correlated within participants.

Each is a Wilson interval at the effective sample size. Unlike mean ± margin, it stays within
[0, 1] and keeps its coverage for rare choices. `rates` has shape (participants, questions), and
`response_count` is the number of binary responses behind it.
"""

import numpy as np

from metrics.features import Array
from metrics.statistics.jackknife import get_t_quantile

Interval = tuple[float, float]


def compute_participant_interval(rates: Array, response_count: int) -> Interval:
    """Return the interval of the mean for new participants on the same questions."""
    variance = rates.mean(axis=1).var(ddof=1) / len(rates)
    return _compute_wilson_interval(rates.mean(), variance, len(rates) - 1, response_count)


def compute_crossed_interval(rates: Array, response_count: int, strata: Array) -> Interval:
    """Return the interval of the mean for new participants and new questions.

    `strata` labels each question. New questions have the same count per stratum.
    """
    participant_count, question_count = rates.shape
    blocks = [rates[:, strata == stratum] for stratum in np.unique(strata)]
    participant_dof, question_dof = participant_count - 1, question_count - len(blocks)
    centered = np.hstack([block - block.mean(axis=1, keepdims=True) for block in blocks])
    question_effects = centered.mean(axis=0)
    # Mean squares of a two-way ANOVA with random participant and question effects.
    participant_ms = question_count * rates.mean(axis=1).var(ddof=1)
    question_ms = participant_count * np.square(question_effects).sum() / question_dof
    residual_ms = np.square(centered - question_effects).sum() / (participant_dof * question_dof)
    participant_interval = compute_participant_interval(rates, response_count)
    if question_ms <= residual_ms:
        return participant_interval
    total = participant_ms + question_ms - residual_ms
    # Satterthwaite's approximation.
    dof = total**2 / (participant_ms**2 / participant_dof + question_ms**2 / question_dof)
    dof = max(dof, min(participant_dof, question_dof))
    low, high = _compute_wilson_interval(rates.mean(), total / rates.size, dof, response_count)
    return min(low, participant_interval[0]), max(high, participant_interval[1])


def _compute_wilson_interval(
    proportion: float, variance: float, degrees_of_freedom: float, response_count: int
) -> Interval:
    binary_variance = proportion * (1 - proportion)
    # Few participants can agree by chance, so cap the effective sample size at `response_count`.
    inverse_size = max(variance / binary_variance if binary_variance else 0, 1 / response_count)
    weight = get_t_quantile(degrees_of_freedom) ** 2 * inverse_size
    center, margin = proportion + weight / 2, np.sqrt(weight * binary_variance + weight**2 / 4)
    low, high = np.clip(np.array([center - margin, center + margin]) / (1 + weight), 0, 1)
    return float(low), float(high)
