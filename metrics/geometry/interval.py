"""The Geometry Score and its 95% interval, from living times that are sampled per set.

The score is the squared norm of the difference between two mean living times. That difference
varies with the landmarks, which the draws measure, and with the writers, whose main effect is on
the hole count. The size of that effect is estimated between random halves of the writers.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from operator import call

import numpy as np

from metrics.allocator import raise_malloc_threshold
from metrics.features import Array
from metrics.geometry import score
from metrics.statistics.jackknife import get_t_quantile

Job = Callable[[], Array]
MapFunction = Callable[[Callable[[Job], Array], list[Job]], Iterable[Array]]

MIN_DRAW_COUNT = 20
"""The minimum number of landmark draws for a confidence interval."""

_MAX_SPLIT_COUNT = 20
_POINTS_PER_JOB = 10_000
_MAX_DRAWS_PER_JOB = 16
_MIN_STD = 0.1  # In holes. The draws of a collapsed set may have no variance.


def sample_living_times(
    squared_distances: Array,
    groups: Array | None,
    draw_count: int,
    rng: np.random.Generator,
    map_function: MapFunction = map,
) -> Array:
    """Return one set's living times: (1, draws, 100), or (2, draws, 100) for an interval.

    Index 0 holds draws from all tiles. Index 1 holds draws from random halves of the writers,
    ordered by half, and needs `groups`, the writer group of each tile. The two sets must have
    equally many tiles, in random order, and equally seeded `rng`s.
    `map_function` runs the batches of draws, and may do so in parallel.
    """
    raise_malloc_threshold()
    jobs = _create_jobs(squared_distances, None, draw_count, rng)
    if groups is not None and draw_count >= MIN_DRAW_COUNT:
        split_rngs = rng.spawn(_count_splits(draw_count))
        halves = [half for split_rng in split_rngs for half in _split_tiles(groups, split_rng)]
        for half, draws in zip(halves, np.array_split(range(draw_count), len(halves)), strict=True):
            jobs += _create_jobs(squared_distances, half, len(draws), rng)
    return np.vstack(list(map_function(call, jobs))).reshape(-1, draw_count, score.MAX_HOLE_COUNT)


def compute_score(generated: Array, real: Array) -> float:
    """Return the Geometry Score of two results of `sample_living_times`."""
    return float(np.square(generated[0].mean(axis=0) - real[0].mean(axis=0)).sum())


def compute_interval(generated: Array, real: Array, group_count: int) -> tuple[float, float]:
    """Return the 95% interval of the score expected from new writers."""
    if group_count < 2 or min(len(generated), len(real)) < 2:
        raise ValueError(
            f"an interval needs 2 writer groups and {MIN_DRAW_COUNT} draws that were sampled with "
            f"groups; got group_count={group_count} and {real.shape[1]} draws"
        )
    differences = generated[0] - real[0]
    difference, draw_count = differences.mean(axis=0), len(differences)
    landmark_covariance = np.cov(differences.T) / draw_count
    covariance = landmark_covariance + _estimate_writer_covariance(generated, real)
    quantile = get_t_quantile(1 / (1 / (group_count - 1) + 1 / _count_splits(draw_count)))

    # A squared norm has variance 4 d'Cd + 2 tr C². With the measured d, the first term already
    # includes the second, which is then only a lower bound.
    variance = max(4 * difference @ covariance @ difference, 2 * np.square(covariance).sum())
    value = compute_score(generated, real)
    if variance == 0:
        return value, value
    # The margin applies to the norm, which is closer to normally distributed than its square.
    margin = quantile * np.sqrt(variance / max(value, covariance.trace())) / 2
    low, high = np.square((np.sqrt(value) + np.array([-margin, margin])).clip(min=0))
    # Landmark noise gives even identically distributed sets a positive expected score.
    noise_score = landmark_covariance.trace() * (1 - quantile * np.sqrt(2 / draw_count))
    return float(min(value, max(low, noise_score))), float(high)


def _create_jobs(
    distances: Array, subset: Array | None, draw_count: int, rng: np.random.Generator
) -> list[Job]:
    """Sample landmarks from `subset` of the tiles, or from all. Return a job per batch of draws."""
    point_count = len(distances if subset is None else subset)
    landmarks = score.sample_landmarks(point_count, draw_count, rng)

    def run_job(batch: Array) -> Array:
        rows = distances[batch] if subset is None else distances[subset[batch]].take(subset, axis=2)
        return score.compute_living_times(rows, score.get_default_gamma(point_count))

    size = min(math.ceil(_POINTS_PER_JOB / point_count), _MAX_DRAWS_PER_JOB)
    return [partial(run_job, landmarks[i : i + size]) for i in range(0, draw_count, size)]


def _count_splits(draw_count: int) -> int:
    return min(_MAX_SPLIT_COUNT, draw_count // 4)


def _split_tiles(groups: Array, rng: np.random.Generator) -> Array:
    """Split the tiles in half by group. One group may be cut, since size affects hole counts."""
    # A group has the same sort key in both sets, whichever other groups they contain.
    order = rng.random(groups.max() + 1)[groups].argsort(kind="stable")
    count = (len(groups) + 1) // 2
    return np.sort([order[:count], order[-count:]])


def _estimate_writer_covariance(generated: Array, real: Array) -> Array:
    """Return the covariance of the difference over new writers. Effects on both sets cancel."""
    counts = np.column_stack([_count_holes(times[1]) for times in (generated, real)])
    halves = np.array_split(counts, 2 * _count_splits(len(counts)))
    means = np.array([half.mean(axis=0) for half in halves])
    residuals = np.vstack([half - mean for half, mean in zip(halves, means, strict=True)])
    draw_covariance = residuals.T @ residuals / (len(counts) - len(halves))
    # Half the difference between two halves has the variance of the whole over sets of writers.
    shifts = (means[::2] - means[1::2]) / 2
    noise_covariance = draw_covariance * np.mean([1 / len(half) for half in halves]) / 2
    # Hole counts depend on the tile count, so shifts are divided by the std of one draw.
    stds = np.sqrt(draw_covariance.diagonal()).clip(min=_MIN_STD)
    covariance = (shifts.T @ shifts / len(shifts) - noise_covariance) / np.outer(stds, stds)
    variances, axes = np.linalg.eigh(covariance)
    effects = axes.T @ np.array([_estimate_slopes(generated[0]), -_estimate_slopes(real[0])])
    return np.asarray(effects.T * variances.clip(min=0) @ effects)


def _estimate_slopes(times: Array) -> Array:
    """Return the change in mean living times per standard deviation of a draw's hole count."""
    counts = _count_holes(times)
    standardized = (counts - counts.mean()) / max(counts.std(), _MIN_STD)
    return np.asarray(standardized @ times / len(times))


def _count_holes(times: Array) -> Array:
    """Return each draw's mean hole count, with counts clipped at `MAX_HOLE_COUNT`."""
    return np.asarray((1 - times.cumsum(axis=1)).sum(axis=1))
