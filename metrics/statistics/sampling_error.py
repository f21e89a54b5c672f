"""Estimates of how a difference between two scores would vary with other writers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import hadamard

from metrics.features import Array
from metrics.statistics.jackknife import MIN_WRITER_COUNT

_MIXING_THRESHOLD = 3  # standard deviations


@dataclass(frozen=True)
class SamplingError:
    standard_error: float
    degrees_of_freedom: float
    writer_terms: Array
    """Three or more terms, one per writer or group, whose mean varies like the difference."""

    @property
    def skewness(self) -> float:
        """The skewness of the difference: that of the terms over the square root of their count."""
        if not self.standard_error:
            return 0.0
        count = len(self.writer_terms)
        standardized = (self.writer_terms - self.writer_terms.mean()) / self.standard_error
        return float((standardized**3).sum() / (count * (count - 1) * (count - 2)))


@dataclass(frozen=True)
class SwapEstimate:
    error: SamplingError
    sets_differ: bool
    """Whether mixing the sets changes the sum of their scores, as it does if their defects differ.

    `error` is then too small: it omits the variation of the real set and of what both sets share.
    """


def compute_pseudo_values(value: float, leave_one_out_values: Sequence[float] | Array) -> Array:
    """Return the jackknife's terms, centered on `value`. Those of a mean are its summands."""
    deviations = np.mean(leave_one_out_values) - np.asarray(leave_one_out_values)
    return np.asarray(value + (len(deviations) - 1) * deviations)


def estimate_mean_error(terms: Array, weights: Array | None = None) -> SamplingError:
    """Return the error of the mean of `terms`.

    `weights` are the writers' weights in the score, and only lower the degrees of freedom.
    """
    standard_error = float(terms.std(ddof=1) / np.sqrt(len(terms)))
    dof = len(terms) - 1 if weights is None else _get_effective_dof(weights)
    return SamplingError(standard_error, dof, terms)


def estimate_crossed_error(terms: Array, weights: Array) -> SamplingError:
    """Return the error of the mean of (evaluation models, writers) terms, both random effects.

    The variance is the sum of the two mean squares minus that of the interaction, which both
    contain. The degrees of freedom are Satterthwaite's. `weights` are the writers'.
    """
    model_count, writer_count = terms.shape
    model_means, writer_means = terms.mean(axis=1), terms.mean(axis=0)
    residuals = terms - model_means[:, None] - writer_means + terms.mean()
    interaction_dof = (model_count - 1) * (writer_count - 1)
    dofs = np.array([model_count - 1, _get_effective_dof(weights), interaction_dof])
    components = np.array(
        [
            model_means.var(ddof=1) / model_count,
            writer_means.var(ddof=1) / writer_count,
            -np.square(residuals).sum() / interaction_dof / terms.size,
        ]
    )
    variance = max(components.sum(), *components[:2])  # Neither effect has negative variance.
    dof = variance**2 / (np.square(components) / dofs).sum() if variance else 0
    return SamplingError(float(np.sqrt(variance)), max(dof, dofs[:2].min()), writer_means)


def estimate_swap_error(
    score_swapped: Callable[[Array], tuple[float, float]], group_count: int
) -> SwapEstimate:
    """Estimate the error of a difference of set-level scores by balanced repeated replication.

    `score_swapped(mask)` returns both scores after the sets exchange the masked groups of writers.
    Each row of a Hadamard matrix swaps about half of them, which cancels the true difference and
    leaves its noise. For a mean over groups, the result equals that of `estimate_mean_error`.
    A jackknife would count FID's second-order terms twice, and the noise of IS's splits and of
    GS's landmarks once per group.
    """
    signs = hadamard(1 << group_count.bit_length())[:, 1 : group_count + 1]  # Row 0 swaps nothing.
    first, second = np.array([score_swapped(row < 0) for row in signs]).T
    differences, sums = first - second, first + second
    residuals = differences - signs.mean(axis=1) * differences[0]
    variance = np.square(residuals).mean() * group_count / (group_count - 1)
    terms = group_count * differences @ signs / len(signs)
    mixing_effect = abs(sums[0] - sums[1:].mean())
    threshold = _MIXING_THRESHOLD * sums[1:].std(ddof=1)
    return SwapEstimate(
        SamplingError(float(np.sqrt(variance)), group_count - 1, terms),
        sets_differ=bool(mixing_effect > threshold and not np.allclose(sums, sums[0], 1e-9, 0)),
    )


def _get_effective_dof(weights: Array) -> float:
    """Return Kish's effective sample size minus 1, and at least that of the smallest sample."""
    return max(float(weights.sum() ** 2 / np.square(weights).sum()), MIN_WRITER_COUNT) - 1
