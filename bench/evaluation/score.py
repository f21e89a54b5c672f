"""A score with its confidence interval and its real-data baseline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from bench.evaluation.record import Confusion, RealBaseline, ScoreRecord
from bench.evaluation.registry import MetricSpec
from bench.support.hashing import create_rng
from metrics.features import Array, Features
from metrics.statistics.jackknife import (
    MIN_WRITER_COUNT,
    assign_writer_groups,
    compute_jackknife_margin,
    sample_split_halves,
)

SubsetScorer = Callable[[Array], float]
"""Maps a boolean mask over groups to the score of the rows in those groups."""


@dataclass(frozen=True)
class ScoreStatistics:
    """The per-sample data of a score, from which paired tests recompute it for other writers."""

    rows: Features
    """The rows of the generated set."""
    statistic: Callable[[Features], float]
    jackknife_values: Sequence[float] = ()
    """The score without each group of writers. Empty if there is no jackknife interval."""
    fast_subset_scorer: Callable[[Features, Array], SubsetScorer] | None = None
    """A faster equivalent of `make_subset_scorer`."""

    def make_subset_scorer(self, rows: Features, groups: Array) -> SubsetScorer:
        """Return a scorer for subsets of `rows`. `groups` holds each row's group index."""
        if self.fast_subset_scorer:
            return self.fast_subset_scorer(rows, groups)
        return lambda group_mask: self.statistic(rows[group_mask[groups]])


@dataclass
class Score:
    value: float
    n: int
    """The number of scored images or, for GS, of tiles in each set."""
    low: float | None = None
    """With `high`, the 95% confidence interval over writers."""
    high: float | None = None
    real_baseline: RealBaseline | None = None
    reasons: dict[str, str] = field(default_factory=dict)
    """Why there is no "interval", or no real-data baseline ("floor")."""
    per_writer: dict[str, float] | None = None
    confusions: list[Confusion] | None = None
    warnings: list[str] = field(default_factory=list)
    signature_parts: dict[str, object] = field(default_factory=dict)
    """The settings of this metric that affect `value`. The evaluator adds the common ones."""
    signature: str = ""
    """Set by the evaluator."""
    model_hash: str | None = None
    """The weights hash of the model, trained on real data, behind `value` or `real_baseline`."""
    statistics: ScoreStatistics | None = None
    retrained_statistics: list[ScoreStatistics] = field(default_factory=list)
    """Those of the additional recognisers that were trained on the generated images."""

    def to_record(self) -> ScoreRecord:
        record: ScoreRecord = {
            "value": self.value,
            "n": self.n,
            "low": self.low,
            "high": self.high,
            "floor": self.real_baseline,
            "signature": self.signature,
            "reasons": self.reasons,
        }
        if self.model_hash:
            record["evaluator"] = self.model_hash
        return record

    def add_interval(
        self,
        statistic: Callable[..., float],
        *feature_sets: Features,
        min_row_count: int = 1,
        fast_jackknife: Callable[[int], float] | None = None,
    ) -> None:
        """Set the interval by a jackknife over groups of writers, and set `statistics`.

        Args:
            statistic: Computes the score from `feature_sets`.
            feature_sets: The generated rows, then any others.
            min_row_count: The number of rows that `statistic` needs in each set.
            fast_jackknife: Returns the score without the group of this index, if that can be
                computed faster than by `statistic`.
        """
        group_count, groups = assign_writer_groups(*feature_sets)

        def score_without(group: int) -> float:
            pairs = zip(feature_sets, groups, strict=True)
            return statistic(*(rows[row_groups != group] for rows, row_groups in pairs))

        jackknife_values = []
        if reason := get_no_interval_reason(*feature_sets):
            self.reasons["interval"] = reason
        elif any(len(rows) - np.bincount(rows).max() < min_row_count for rows in groups):
            self.reasons["interval"] = "too few images remain after leaving out a writer"
        else:
            jackknife_values = list(map(fast_jackknife or score_without, range(group_count)))
            margin = compute_jackknife_margin(jackknife_values)
            self.low, self.high = self.value - margin, self.value + margin
        generated, *others = feature_sets
        self.statistics = ScoreStatistics(
            generated, lambda rows: statistic(rows, *others), jackknife_values
        )

    def add_real_baseline(
        self,
        distance: Callable[[Features, Features], float | None],
        generated: Features,
        real: Features,
        seed: int,
        *,
        min_row_count: int,
        by_writer: bool = False,
    ) -> None:
        """Score half of `real`, and as many rows of `generated`, against the other half.

        `distance` needs `min_row_count` rows in each set, and returns None if it is undefined.
        With `by_writer`, each writer's rows are always split separately.
        """
        generated_subset, real_subset, reference = sample_baseline_sets(
            generated, real, seed, min_row_count=min_row_count, by_writer=by_writer
        )
        if len(real_subset) >= min_row_count:
            real_value = distance(real_subset, reference)
            generated_value = distance(generated_subset, reference)
            if real_value is not None and generated_value is not None:
                self.real_baseline = RealBaseline(
                    real=float(real_value), generated=float(generated_value), n=len(real_subset)
                )
                return
        scope = " of each writer" if by_writer else ""
        self.reasons["floor"] = f"there are too few real images{scope} to split in half"

    def clip_interval(self, metric: MetricSpec) -> None:
        if self.low is not None and metric.min_value is not None:
            self.low = max(self.low, metric.min_value)
        if self.high is not None and metric.max_value is not None:
            self.high = min(self.high, metric.max_value)


def get_no_interval_reason(*feature_sets: Features) -> str | None:
    """Return why the writers of `feature_sets` cannot be resampled, or None if they can."""
    if any((rows.writers == "").any() for rows in feature_sets):
        return "it resamples writers, and the images have none"
    if min(len(set(rows.writers)) for rows in feature_sets) < MIN_WRITER_COUNT:
        return f"it needs at least {MIN_WRITER_COUNT} writers"
    return None


def sample_baseline_sets(
    generated: Features, real: Features, seed: int, *, min_row_count: int, by_writer: bool = False
) -> tuple[Features, Features, Features]:
    """Return a generated subset and two disjoint real subsets, all of one size.

    Each writer's rows are split separately if `by_writer` is set, or if that keeps enough rows.
    """
    if by_writer or set(generated.writers) == set(real.writers):
        subsets = sample_split_halves(generated, real, create_rng("floor", seed), by_writer=True)
        pooled_count = min(len(generated), len(real) // 2)
        if by_writer or len(subsets[0]) >= max(min_row_count, pooled_count / 2):
            return subsets
    return sample_split_halves(generated, real, create_rng("floor", seed), by_writer=False)
