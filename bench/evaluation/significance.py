"""Every decision on whether two scores differ significantly.

| Caller | Data | Test |
|---|---|---|
| `compare` | per-sample statistics | `compare_scores`, then Holm's method within each metric |
| `ablate` | one value per training seed | `compute_paired_difference` |
| `report` | values per seed or writer, or intervals | `is_significantly_different` |

All use `SIGNIFICANCE_LEVEL`, and `ablate` and `report` share Student's paired t-test. Only
`compare` adjusts for skewness and for multiple tests, so it can disagree with the other two.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from bench.evaluation.score import Score, ScoreStatistics, get_no_interval_reason
from metrics.features import Array, Features
from metrics.statistics import paired_tests, sampling_error
from metrics.statistics.jackknife import MIN_WRITER_COUNT, assign_writer_groups, get_t_quantile
from metrics.statistics.sampling_error import SamplingError, SwapEstimate, compute_pseudo_values

SIGNIFICANCE_LEVEL = 0.05
"""The complement of the intervals' 95% confidence level."""


@dataclass(frozen=True)
class PairedDifference:
    """A first value minus a second, with the 95% interval, which one pair does not have."""

    difference: float
    low: float | None
    high: float | None

    @property
    def is_significant(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


@dataclass(frozen=True)
class ScoreDifference:
    """A first score minus a second, with the 95% interval and p-value of a single test."""

    difference: float
    low: float | None
    """With `high`, None if there are too few writers for a test. `p` is then 1."""
    high: float | None
    p: float
    writers: int
    """The writer count."""


class Estimate(Protocol):
    """A reported value, with what is known about its variance."""

    @property
    def value(self) -> float: ...
    @property
    def low(self) -> float | None: ...
    @property
    def high(self) -> float | None: ...
    @property
    def by_seed(self) -> Mapping[int, float]: ...
    @property
    def by_writer(self) -> Mapping[str, float]: ...


def compute_paired_difference(first: Sequence[float], second: Sequence[float]) -> PairedDifference:
    """Return the mean of `first - second`, with Student's t interval if there are several pairs."""
    differences = np.subtract(first, second)
    mean = float(differences.mean())
    if len(differences) == 1:
        return PairedDifference(mean, None, None)
    result = paired_tests.run_paired_t_test(differences)
    return PairedDifference(mean, result.low, result.high)


def is_significantly_different(
    first: Estimate, second: Estimate, *, are_fractions: bool = False
) -> bool:
    """Test paired by seed, or else paired by writer, or else by the two intervals.

    `are_fractions` means that both are fractions of one total, so their errors are negatively
    correlated. Returns False if there is no variance information.
    """
    lower, higher = sorted((first, second), key=lambda estimate: estimate.value)
    seeds = sorted(lower.by_seed.keys() & higher.by_seed.keys())
    writers = sorted(lower.by_writer.keys() & higher.by_writer.keys())
    if len(seeds) > 1:
        values = [[estimate.by_seed[seed] for seed in seeds] for estimate in (higher, lower)]
    elif len(writers) >= MIN_WRITER_COUNT:
        values = [[estimate.by_writer[name] for name in writers] for estimate in (higher, lower)]
    elif lower.high is not None and higher.low is not None:
        margins = lower.high - lower.value, higher.value - higher.low
        # The sum is exact for two fractions, and conservative for more.
        return higher.value - lower.value > (
            sum(margins) if are_fractions else math.hypot(*margins)
        )
    else:
        return False
    # The shared pairs can favor `lower`, which is no evidence that `higher` is higher.
    paired = compute_paired_difference(*values)
    return paired.is_significant and paired.difference > 0


def compare_scores(first: Score, second: Score) -> ScoreDifference:
    """Test two scores of one metric on the same real set, paired by writer."""
    rows = [_get_statistics(score).rows for score in (first, second)]
    difference = first.value - second.value
    writers, row_counts = np.unique(np.concatenate([r.writers for r in rows]), return_counts=True)
    if get_no_interval_reason(*rows):
        return ScoreDifference(difference, None, None, 1.0, int(np.count_nonzero(writers)))
    if first.per_writer:
        terms = _compute_writer_terms(first, writers) - _compute_writer_terms(second, writers)
        if first.retrained_statistics:
            difference = float(terms.mean())
            error = sampling_error.estimate_crossed_error(terms, row_counts)
        else:
            error = sampling_error.estimate_mean_error(terms[0], row_counts)
    else:
        error = _estimate_set_level_error(first, second)
    result = paired_tests.run_skew_adjusted_t_test(difference, error)
    return ScoreDifference(difference, result.low, result.high, result.p, len(writers))


def _get_statistics(score: Score) -> ScoreStatistics:
    assert score.statistics, "The scorer must call Score.add_interval or set Score.statistics."
    return score.statistics


def _compute_writer_terms(score: Score, writers: Array) -> Array:
    """Return (evaluation models, writers) jackknife terms, whose mean is each model's score."""
    terms = []
    for model in (_get_statistics(score), *score.retrained_statistics):
        rows = model.rows
        values = [model.statistic(rows[rows.writers != writer]) for writer in writers]
        terms.append(compute_pseudo_values(model.statistic(rows), values))
    return np.array(terms)


def _estimate_set_level_error(first: Score, second: Score) -> SamplingError:
    """Use swaps between the sets, unless the sets have different defects."""
    first_statistics, second_statistics = _get_statistics(first), _get_statistics(second)
    swaps = _swap_writers(first_statistics, second_statistics)
    if not swaps.sets_differ:
        return swaps.error
    if _has_paired_jackknives(first_statistics, second_statistics):
        values = np.subtract(first_statistics.jackknife_values, second_statistics.jackknife_values)
        terms = compute_pseudo_values(first.value - second.value, values)
        return sampling_error.estimate_mean_error(terms)
    margin = math.hypot(_get_margin(first), _get_margin(second))
    unpaired_error = margin / get_t_quantile(swaps.error.degrees_of_freedom)
    return replace(swaps.error, standard_error=max(swaps.error.standard_error, unpaired_error))


def _has_paired_jackknives(first: ScoreStatistics, second: ScoreStatistics) -> bool:
    has_values = bool(first.jackknife_values and second.jackknife_values)
    return has_values and set(first.rows.writers) == set(second.rows.writers)


def _get_margin(score: Score) -> float:
    return 0.0 if score.low is None or score.high is None else (score.high - score.low) / 2


def _swap_writers(first: ScoreStatistics, second: ScoreStatistics) -> SwapEstimate:
    pooled = Features(
        np.concatenate([first.rows.values, second.rows.values]),
        np.concatenate([first.rows.writers, second.rows.writers]),
    )
    group_count, (writer_groups,) = assign_writer_groups(pooled)
    groups = 2 * writer_groups + np.repeat([0, 1], [len(first.rows), len(second.rows)])
    # IS and GS depend on the row order, so that order must not reveal a row's set.
    order = groups.argsort(kind="stable")
    score_subset = first.make_subset_scorer(pooled[order], groups[order])

    def score_swapped(is_swapped: Array) -> tuple[float, float]:
        group_mask = np.column_stack([~is_swapped, is_swapped]).ravel()
        return score_subset(group_mask), score_subset(~group_mask)

    return sampling_error.estimate_swap_error(score_swapped, group_count)
