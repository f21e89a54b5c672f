"""Significance tests of a paired difference, and their adjustment for multiple tests."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from metrics.features import Array
from metrics.statistics.jackknife import get_t_quantile
from metrics.statistics.sampling_error import SamplingError

# To first order, skewness shifts the 97.5% quantile of t by a factor of 1 + 0.8 * skewness
# (Johnson, 1978). These weights replace 0.8, and were calibrated by simulation. A small sample
# that misses the long tail also underestimates the skewness, so that side needs more. With heavy
# symmetric tails the sample skewness is noise, so the other side takes less.
_LONG_TAIL_WEIGHT = 1.5
_SMALL_SAMPLE_WEIGHT = 10
_SHORT_TAIL_WEIGHT = 1 / 3


@dataclass(frozen=True)
class PairedTestResult:
    p: float
    """The two-sided p-value. It is under 0.05 exactly if the interval excludes 0."""
    low: float
    """With `high`, the 95% interval of the difference."""
    high: float


def run_paired_t_test(differences: Sequence[float] | Array) -> PairedTestResult:
    """Test the mean of two or more paired differences by Student's t-test."""
    standard_error = float(np.std(differences, ddof=1) / np.sqrt(len(differences)))
    mean = float(np.mean(differences))
    return _run_t_test(mean, standard_error, standard_error, len(differences) - 1)


def run_skew_adjusted_t_test(difference: float, error: SamplingError) -> PairedTestResult:
    """Run a t-test whose interval is longer on the side of the writers' long tail.

    It equals Student's test if `error.skewness` is 0.
    """
    skewness = abs(error.skewness)
    long_tail_weight = _LONG_TAIL_WEIGHT + _SMALL_SAMPLE_WEIGHT / len(error.writer_terms)
    long_side = error.standard_error * (1 + long_tail_weight * skewness)
    short_side = error.standard_error / (1 + _SHORT_TAIL_WEIGHT * skewness)
    lower, upper = (short_side, long_side) if error.skewness > 0 else (long_side, short_side)
    return _run_t_test(difference, lower, upper, error.degrees_of_freedom)


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values to control the family-wise error rate (Holm, 1979)."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    scaled = np.take(p_values, order) * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted.tolist()


def _run_t_test(
    difference: float, lower_error: float, upper_error: float, degrees_of_freedom: float
) -> PairedTestResult:
    """Test `difference`, given the standard errors below and above it."""
    error_toward_zero = lower_error if difference > 0 else upper_error
    if error_toward_zero:
        p = 2 * float(stdtr(degrees_of_freedom, -abs(difference) / error_toward_zero))
    else:
        p = float(not difference)
    quantile = get_t_quantile(degrees_of_freedom)
    return PairedTestResult(
        p, difference - quantile * lower_error, difference + quantile * upper_error
    )
