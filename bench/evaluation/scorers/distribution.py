"""The metrics that compare two feature distributions, pooled or per writer."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bench.evaluation.evaluator import ScoringTask
from bench.evaluation.score import Score, SubsetScorer
from bench.support.errors import format_truncated_list
from metrics.features import Array, Features
from metrics.fid import (
    GaussianEstimator,
    compute_fid,
    compute_frechet_distance,
    compute_writer_fids,
)
from metrics.hwd import compute_writer_hwds
from metrics.inception_score import MIN_IMAGE_COUNT, compute_distributions, score_distributions
from metrics.kid import KernelSums, compute_kid
from metrics.statistics.jackknife import assign_writer_groups

WriterDistances = Callable[[Features, Features], dict[str, float]]
"""Maps the generated and the real rows to a distance for each writer who can be measured."""

_INCEPTION_FEATURE_COUNT = 2048


def score_hwd(task: ScoringTask) -> Score:
    generated, real = map(task.extract_features, task.inputs.select_shared_writers())
    return score_per_writer(task, compute_writer_hwds, generated, real)


def score_writer_fid(task: ScoringTask) -> Score:
    return score_per_writer(task, compute_writer_fids, *_extract_sets(task), min_rows_per_writer=2)


def score_fid(task: ScoringTask) -> Score:
    generated, real = _extract_sets(task)
    score = compute_fid_score(generated, real, task.seed)
    if min(len(generated), len(real)) < _INCEPTION_FEATURE_COUNT:
        score.warnings.append(
            f"The sample is small for FID, which is inflated below {_INCEPTION_FEATURE_COUNT:,} "
            "images in each set. Compare it only at the same counts, or use kid."
        )
    return score


def score_kid(task: ScoringTask) -> Score:
    return compute_kid_score(*_extract_sets(task), task.seed)


def score_is(task: ScoringTask) -> Score:
    generated, real = map(task.evaluator.extractor.compute_logits, _extract_sets(task))
    return compute_is_score(generated, real, task.seed)


def score_per_writer(
    task: ScoringTask,
    distances: WriterDistances,
    generated: Features,
    real: Features,
    min_rows_per_writer: int = 1,
) -> Score:
    """Return `compute_writer_mean_score`, with a warning about the writers that it leaves out."""
    score = compute_writer_mean_score(distances, generated, real, task.seed, min_rows_per_writer)
    shared_writers = set(task.inputs.generated.writers) & set(task.inputs.real.writers)
    if excluded := sorted(shared_writers.difference(score.per_writer or ())):
        score.warnings.append(
            f"{task.metric.name} leaves out the writers with too little to measure: "
            f"{format_truncated_list(excluded)}."
        )
    return score


def compute_writer_mean_score(
    distances: WriterDistances,
    generated: Features,
    real: Features,
    seed: int,
    min_rows_per_writer: int = 1,
) -> Score:
    """Score the mean of the writers' `distances`, which need `min_rows_per_writer` in each set."""
    per_writer = distances(generated, real)
    writer_rows = Features(np.array(list(per_writer.values())), np.array(list(per_writer)))
    sample_count = int(np.isin(generated.writers, writer_rows.writers).sum())
    score = _create_score(float(writer_rows.values.mean()), sample_count)
    score.per_writer = per_writer
    score.add_interval(lambda rows: float(rows.values.mean()), writer_rows)

    def compute_mean(first: Features, second: Features) -> float | None:
        values = list(distances(first, second).values())
        return float(np.mean(values)) if values else None

    # The baseline uses, and counts, only the writers whose real rows suffice for two halves.
    row_counts = Counter(real.writers)
    writers = [writer for writer in per_writer if row_counts[writer] >= 2 * min_rows_per_writer]
    splittable = real[np.isin(real.writers, writers)]
    score.add_real_baseline(
        compute_mean, generated, splittable, seed, min_row_count=1, by_writer=True
    )
    return score


def compute_fid_score(generated: Features, real: Features, seed: int) -> Score:
    _, (generated_groups, real_groups) = assign_writer_groups(generated, real)
    generated_estimator = GaussianEstimator(generated.values)
    real_estimator = GaussianEstimator(real.values)
    real_gaussian = real_estimator.fit()

    def score_without(group: int) -> float:
        return compute_frechet_distance(
            generated_estimator.fit(generated_groups == group),
            real_estimator.fit(real_groups == group),
        )

    def score_rows(rows: Features, _: Features) -> float:
        return compute_frechet_distance(GaussianEstimator(rows.values).fit(), real_gaussian)

    def compute_distance(first: Features, second: Features) -> float:
        return compute_fid(first.values, second.values)

    value = compute_frechet_distance(generated_estimator.fit(), real_gaussian)
    score = _create_score(value, len(generated))
    score.add_interval(score_rows, generated, real, min_row_count=2, fast_jackknife=score_without)
    score.add_real_baseline(compute_distance, generated, real, seed, min_row_count=2)
    return score


def compute_kid_score(generated: Features, real: Features, seed: int) -> Score:
    _, (generated_groups, real_groups) = assign_writer_groups(generated, real)
    sums = KernelSums(generated.values, real.values, (generated_groups, real_groups))

    def compute_distance(first: Features, second: Features) -> float:
        return compute_kid(first.values, second.values)

    def make_subset_scorer(rows: Features, groups: Array) -> SubsetScorer:
        # The real rows form one extra group, which is in every subset.
        extra_group = np.full(len(real), groups.max() + 1)
        pooled_sums = KernelSums(rows.values, real.values, (groups, extra_group))
        return lambda group_mask: pooled_sums.compute_subset_kid(np.append(group_mask, True))

    score = _create_score(sums.compute_kid(), len(generated))
    score.add_interval(
        compute_distance, generated, real, min_row_count=2, fast_jackknife=sums.compute_kid
    )
    assert score.statistics
    score.statistics = replace(score.statistics, fast_subset_scorer=make_subset_scorer)
    score.add_real_baseline(compute_distance, generated, real, seed, min_row_count=2)
    return score


def compute_is_score(generated: Features, real: Features, seed: int) -> Score:
    """Score the logits in `generated`. Those in `real` only give the real-data baseline."""

    def score_rows(rows: Features, _: Features | None = None) -> float:
        return score_distributions(rows.values, seed)

    generated, real = (
        Features(compute_distributions(logits.values), logits.writers)
        for logits in (generated, real)
    )
    score = _create_score(score_rows(generated), len(generated))
    _, (groups,) = assign_writer_groups(generated)
    score.add_interval(
        score_rows,
        generated,
        min_row_count=MIN_IMAGE_COUNT,
        fast_jackknife=lambda group: score_distributions(generated.values, seed, groups != group),
    )
    score.add_real_baseline(score_rows, generated, real, seed, min_row_count=MIN_IMAGE_COUNT)
    return score


def _extract_sets(task: ScoringTask) -> tuple[Features, Features]:
    return task.extract_features(task.inputs.generated), task.extract_features(task.inputs.real)


def _create_score(value: float, sample_count: int) -> Score:
    return Score(value, sample_count, signature_parts={"scored": sample_count})
