"""Alignment and spacing: how well word baselines and word gaps match the writer's real lines.

Lengths are in core heights. A line's core height is about its x-height.
"""

import numpy as np
from PIL import Image

from metrics.features import Array, Features
from metrics.preprocessing.word_segmentation import segment_words

MAX_WORD_COUNT = 32
"""Only this many words of a line are measured, from the left."""

_MIN_WORD_WIDTH = 1.5
_MIN_PENALTY = 1.0  # A word this far from its baseline is on another line.


def measure_layout(ink: Image.Image) -> Array:
    """Return (2, 32): the baseline offsets and the word gaps, in core heights, padded with NaN.

    `ink` is a result of `crop_to_ink`. For a line of fewer than two words, all values are NaN.
    """
    measurements = np.full((2, MAX_WORD_COUNT), np.nan)
    line = segment_words(ink)
    words = line.words[:MAX_WORD_COUNT]
    if len(words) > 1:
        lefts, rights, baselines = np.array([(w.left, w.right, w.baseline) for w in words]).T
        # A single letter or a large quotation mark has no reliable baseline. Keep at least two.
        widths = rights - lefts
        is_reliable = widths >= min(_MIN_WORD_WIDTH * line.core_height, np.sort(widths)[-2])
        offsets = _compute_offsets((lefts + widths / 2)[is_reliable], baselines[is_reliable])
        measurements[0, : len(offsets)] = offsets
        measurements[1, : len(words) - 1] = lefts[1:] - rights[:-1]
    return measurements / line.core_height


def compute_writer_distances(generated: Features, real: Features) -> dict[str, float]:
    """Return the distance for each writer who is in both sets and has any real measurement.

    A feature row is one of the two rows from `measure_layout`.
    """
    return {
        str(writer): _compute_distance(generated.select_writer(writer), real.select_writer(writer))
        for writer in np.intersect1d(generated.writers, real.writers)
        if not np.isnan(real.select_writer(writer)).all()
    }


def _compute_offsets(centers: Array, baselines: Array) -> Array:
    """Return the absolute residuals of the baselines from their least-squares line."""
    count = len(centers)
    # A sloping line would fit two words exactly, so two get a horizontal one.
    design = np.vander(centers - centers.mean(), 2 if count > 2 else 1)
    fitted = design @ np.linalg.lstsq(design, baselines, rcond=None)[0]
    # Correct for the degrees of freedom that the fit uses.
    return np.abs(baselines - fitted) * np.sqrt(count / (count - design.shape[1]))


def _compute_distance(generated: Array, real: Array) -> float:
    """Return the 1-Wasserstein distance, plus a penalty for excess lines without measurements.

    The penalty is the cost of closing every real gap, and at least one core height. Without it,
    blank lines and merged words would not affect the metric.
    """
    from scipy.stats import wasserstein_distance  # scipy.stats is slow to import.

    generated_values, real_values = (rows[~np.isnan(rows)] for rows in (generated, real))
    penalty = max(_MIN_PENALTY, float(real_values.mean()))
    if not len(generated_values):
        return penalty
    generated_fraction, real_fraction = (
        np.mean(~np.isnan(rows).all(axis=1)) for rows in (generated, real)
    )
    missing_fraction = max(0.0, float(1 - generated_fraction / real_fraction))
    distance = float(wasserstein_distance(generated_values, real_values))
    return distance + missing_fraction * max(0.0, penalty - distance)
