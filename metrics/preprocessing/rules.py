"""Removing rules: the thin, straight, printed lines of ruled paper."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from metrics.preprocessing.background import MAX_INK_LEVEL
from metrics.preprocessing.morphology import WHITE, Pixels, dilate, erode, estimate_stroke_width

_MAX_RULES = 12
_MAX_SLOPE = 0.06
_MAX_SLOPE_COUNT = 241
_BLOCK_WIDTH = 8
_MAX_RULE_LEVEL = 250
_NOISE_MARGIN = 8
_BINS_PER_ROW = 8
_MAX_BREAK = 2
_MIN_LENGTH = 64
_MIN_LENGTH_IN_THICKNESSES = 40
_MIN_SEGMENT_IN_THICKNESSES = 20
# As fractions of the width of all the ink.
_MIN_COVERAGE = 0.5
_MIN_SPAN = 0.7
_MIN_ISOLATED = 0.08
_FULL_COVERAGE = 0.9
_MAX_WORD_ASPECT = 8
_MIN_CROSSING_COUNT = 4


@dataclass(frozen=True)
class Rule:
    centers: NDArray[np.floating]
    """The row of the rule's center in each column."""
    radius: int
    """The rule lies within this many rows of its center."""
    isolated_columns: NDArray[np.intp]
    """The columns with no stroke within `radius`."""


def remove_rules(pixels: Pixels) -> Pixels:
    """Return dark writing on white without its rules. Strokes that cross a rule are restored."""
    for _ in range(_MAX_RULES):
        # Halftoning and thresholding break a faint rule into dots, so those are joined first.
        rule = _find_rule(dilate(erode(pixels, _MAX_BREAK // 2, (1,)), _MAX_BREAK // 2, (1,)))
        if rule is None:
            break
        pixels = _remove_rule(pixels, rule)
    return pixels


def _find_rule(pixels: Pixels) -> Rule | None:
    is_ink = pixels <= MAX_INK_LEVEL
    columns = np.flatnonzero(is_ink.any(axis=0))
    if not len(columns) or (ink_width := int(np.ptp(columns)) + 1) < _MIN_LENGTH:
        return None
    # Only ink that is unbroken across a block can be part of a rule.
    block_count = pixels.shape[1] // _BLOCK_WIDTH
    blocks = dilate(is_ink, 1, axes=(0,))[:, : block_count * _BLOCK_WIDTH]
    is_unbroken = np.ascontiguousarray(blocks).view(np.uint64) == 0x0101010101010101
    min_blocks = _MIN_COVERAGE * ink_width / _BLOCK_WIDTH
    if np.count_nonzero(is_unbroken.any(axis=0)) < min_blocks:
        return None
    # Each vertical run votes once, so that a band of dense writing does not outvote a rule.
    edges = np.diff(is_unbroken.T, axis=1, prepend=False, append=False)
    block_indices, rows = np.nonzero(edges)
    middles = (rows[::2] + rows[1::2] - 1) / 2
    is_thin = rows[1::2] - rows[::2] <= max(7, ink_width / 100)
    if np.count_nonzero(is_thin) < _MIN_ISOLATED * ink_width / _BLOCK_WIDTH:
        return None
    x = (block_indices[::2][is_thin] + 0.5) * _BLOCK_WIDTH
    line, vote_count = _find_hough_line(x, middles[is_thin], ink_width)
    if vote_count < 0.75 * _MIN_ISOLATED * ink_width / _BLOCK_WIDTH:
        return None
    centers = np.polyval(line, np.arange(pixels.shape[1]))
    near_rows = np.rint(centers).astype(np.intp) + np.arange(-1, 2)[:, None]
    if not _is_continuous(_sample_band(pixels, near_rows).min(axis=0), ink_width, thickness=1):
        return None
    # Between the letters of small writing, only a narrow band is free of strokes.
    wide_fit = _fit_rule(pixels, centers, ink_width, radius=max(4, ink_width // 300))
    return wide_fit or _fit_rule(pixels, centers, ink_width, radius=2)


def _find_hough_line(
    x: NDArray[np.floating], y: NDArray[np.floating], ink_width: int
) -> tuple[list[float], int]:
    """Return the slope and intercept from a Hough transform, and their vote count."""
    slope_count = min(2 * round(_MAX_SLOPE * ink_width / 2) + 1, _MAX_SLOPE_COUNT)
    slopes = np.linspace(-_MAX_SLOPE, _MAX_SLOPE, slope_count)
    bins = np.rint(y - slopes[:, None] * (x - x.mean())).astype(np.intp)
    lowest, bin_count = bins.min(), int(np.ptp(bins)) + 2
    indices = bins - lowest + bin_count * np.arange(slope_count)[:, None]
    votes = np.bincount(indices.ravel(), minlength=slope_count * bin_count)
    pairs = votes[:-1] + votes[1:]
    slope_index, bin_index = divmod(int(pairs.argmax()), bin_count)
    slope = float(slopes[slope_index])
    return [slope, lowest + bin_index + 0.5 - slope * x.mean()], int(pairs.max())


def _sample_band(pixels: Pixels, rows: NDArray[np.intp]) -> NDArray[np.float32]:
    """Return the level at `rows[i, column]` in each column. Outside the image is white."""
    levels = pixels[rows.clip(0, len(pixels) - 1), np.arange(pixels.shape[1])]
    return np.where((rows >= 0) & (rows < len(pixels)), levels, WHITE).astype(np.float32)


def _fit_rule(
    pixels: Pixels, centers: NDArray[np.floating], ink_width: int, radius: int
) -> Rule | None:
    """Refine a candidate on the columns with no stroke within `radius` rows, or reject it."""
    rows = np.rint(centers).astype(np.intp) + np.arange(-radius, radius + 1)[:, None]
    darkness = WHITE - _sample_band(pixels, rows)
    peaks, masses = darkness.max(axis=0), darkness.sum(axis=0)
    is_inked = peaks >= WHITE - MAX_INK_LEVEL
    is_isolated = is_inked & (darkness[[0, -1]].max(axis=0) < peaks / 4)
    if np.count_nonzero(is_isolated) < _MIN_ISOLATED * ink_width:
        return None
    typical_mass = np.median(masses[is_isolated])
    x = np.flatnonzero(is_isolated & (masses < 1.5 * typical_mass))
    y = (darkness * rows).sum(axis=0)[x] / masses[x]
    thickness = float(np.median(masses[x] / peaks[x]))
    tolerance = 0.6 + thickness / 10
    is_inlier = np.abs(y - centers[x]) < 2
    for _ in range(3):  # A parabola follows a page that is slightly bent.
        if np.count_nonzero(is_inlier) < _MIN_ISOLATED * ink_width:
            return None
        curve = np.polynomial.Polynomial.fit(x[is_inlier], y[is_inlier], 2)
        is_inlier = np.abs(y - curve(x)) < tolerance
    x, centers = x[is_inlier], curve(np.arange(len(centers)))
    if len(x) < _MIN_ISOLATED * ink_width or is_inlier.mean() < 0.75:
        return None
    levels = _sample_band(pixels, np.rint(centers).astype(np.intp)[None])[0]
    covered = np.flatnonzero(levels <= MAX_INK_LEVEL)
    is_broken = len(covered) < _FULL_COVERAGE * ink_width
    may_be_baseline = is_broken or _is_joined_word(pixels, centers, thickness, covered)
    if (
        not _is_continuous(levels, ink_width, thickness)
        or (may_be_baseline and _is_pen_stroke(pixels, typical_mass))
        or _is_headline(pixels, centers, thickness, covered)
    ):
        return None
    return Rule(centers, radius, x)


def _is_continuous(levels: NDArray[np.float32], ink_width: int, thickness: float) -> bool:
    """Return whether `levels`, sampled along a line, have long ink runs.

    Writing has gaps between its letters. A rule has gaps only where a polygon crop cut it off.
    """
    covered = np.flatnonzero(levels <= MAX_INK_LEVEL)
    segment_count = 1 + np.count_nonzero(np.diff(covered) > 1)
    return bool(
        len(covered) >= _MIN_COVERAGE * ink_width
        and np.ptp(covered) >= max(_MIN_SPAN * ink_width, _MIN_LENGTH_IN_THICKNESSES * thickness)
        and len(covered) >= _MIN_SEGMENT_IN_THICKNESSES * thickness * segment_count
    )


def _is_joined_word(
    pixels: Pixels, centers: NDArray[np.floating], thickness: float, columns: NDArray[np.intp]
) -> bool:
    """Return whether the line is an Arabic word's baseline: seldom crossed, ending in a letter."""
    if len(columns) >= _MAX_WORD_ASPECT * len(pixels):
        return False
    end_width, radius = round(3 * thickness), round(thickness / 2 + 1.5)
    ends = pixels[:, np.concatenate([columns[:end_width], columns[-end_width:]])]
    has_bare_ends = (np.count_nonzero(ends <= MAX_INK_LEVEL, axis=0) <= thickness + 3).all()
    sides = _sample_band(pixels, np.rint(centers).astype(np.intp) + np.array([[-radius], [radius]]))
    is_crossed = sides.max(axis=0) <= MAX_INK_LEVEL
    crossing_count = np.count_nonzero(is_crossed[1:] & ~is_crossed[:-1])
    return bool(not has_bare_ends and crossing_count < _MIN_CROSSING_COUNT)


def _is_pen_stroke(pixels: Pixels, cross_section: float) -> bool:
    """Return whether a line is as heavy as the pen's strokes, as the baseline of Arabic is."""
    is_ink = pixels <= MAX_INK_LEVEL
    pen_cross_section = estimate_stroke_width(is_ink) * (WHITE - pixels[is_ink].mean())
    # The estimate is up to sqrt(2) too wide for a mix of horizontal and vertical strokes.
    return bool(cross_section > 0.7 * pen_cross_section)


def _is_headline(
    pixels: Pixels, centers: NDArray[np.floating], thickness: float, columns: NDArray[np.intp]
) -> bool:
    """Detect a Devanagari or Bengali headline, which unlike a rule ends with each word."""
    centers, is_ink = centers[columns], (pixels <= MAX_INK_LEVEL).take(columns, axis=1)
    positions = np.flatnonzero(dilate(is_ink, 1, (0,)))
    rows, indices = np.divmod(positions, len(columns))
    offsets, min_offset = rows - centers[indices], -centers.max()
    # Ink that keeps its offset in nearly every column is a parallel rule, and not a letter.
    bins = np.rint(offsets - min_offset).astype(np.intp)
    is_parallel = dilate(np.bincount(bins) >= _FULL_COVERAGE * len(columns), 1, (0,))[bins]
    is_letter = is_ink.ravel()[positions] & (~is_parallel | (np.abs(offsets) < thickness + 3))
    is_above, is_below = (is_letter & (sign * offsets > thickness + 1) for sign in (-1, 1))
    touches_below = (is_below & (offsets < thickness + 3)).any()
    if not touches_below or np.count_nonzero(is_below) <= 4 * np.count_nonzero(is_above):
        return False
    has_letter = np.bincount(indices[is_below], minlength=len(columns)) > 0
    return bool(dilate(has_letter, round(3 * thickness), axes=(0,)).mean() > 0.95)


def _remove_rule(pixels: Pixels, rule: Rule) -> Pixels:
    """Divide by a translucent rule, and interpolate across an opaque one."""
    offsets = np.arange(-rule.radius - 1, rule.radius + 2)[:, None]
    rows = np.rint(rule.centers).astype(np.intp) + offsets
    band = _sample_band(pixels, rows)
    typical, darkest = _estimate_rule_levels(band, rows - rule.centers, rule.isolated_columns)
    in_rule = darkest < WHITE
    in_rule[[0, -1]], in_rule[rule.radius + 1] = False, True

    columns = np.arange(band.shape[1])
    top, bottom = in_rule.argmax(axis=0) - 1, len(band) - in_rule[::-1].argmax(axis=0)
    above, below = band[top, columns], band[bottom, columns]
    fraction = ((np.arange(len(band))[:, None] - top) / (bottom - top)).clip(0, 1)
    interpolated = above * (1 - fraction) + below * fraction

    has_ink = band < darkest - _NOISE_MARGIN
    # Away from any stroke, a short dark run is only a dot of a halftoned rule.
    is_near_stroke = dilate(np.minimum(above, below) <= MAX_INK_LEVEL, rule.radius, (0,))
    has_ink &= is_near_stroke | dilate(erode(has_ink, 2, (1,)), 2, (1,))
    is_crossed = np.maximum(above, below) < (band.min() + WHITE) / 2
    is_translucent = (has_ink & (typical == typical.min(axis=0))).any(axis=0)[is_crossed]
    divided = band * WHITE / np.maximum(typical, 1)
    if 4 * np.count_nonzero(is_translucent) >= 3 * len(is_translucent):
        uncovered = np.maximum(interpolated, divided)
    else:
        uncovered = np.where(band > darkest + 32, np.maximum(interpolated, band), interpolated)
    restored = np.where(has_ink, divided, uncovered)

    result = pixels.copy()
    in_rule &= (rows >= 0) & (rows < len(pixels))
    result[rows[in_rule], np.nonzero(in_rule)[1]] = np.rint(restored[in_rule]).clip(0, WHITE)
    return result


def _estimate_rule_levels(
    band: NDArray[np.float32], distances: NDArray[np.floating], isolated_columns: NDArray[np.intp]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the median and the 5th-percentile level of the rule alone, at each pixel of `band`."""
    bins = np.rint(_BINS_PER_ROW * distances).astype(np.intp)
    bins -= bins.min()
    isolated_bins, isolated_levels = bins[1:-1, isolated_columns], band[1:-1, isolated_columns]
    # One sort orders the levels within every bin.
    keys = np.sort(isolated_bins * (WHITE + 1) + isolated_levels.astype(np.intp), axis=None)
    counts = np.bincount(isolated_bins.ravel())
    observed_bins = np.flatnonzero(counts)
    ranks = (counts.cumsum() - counts)[:, None] + counts[:, None] // [2, 20]
    quantiles = keys[ranks[observed_bins]] % (WHITE + 1)
    quantiles[quantiles[:, 0] >= _MAX_RULE_LEVEL] = WHITE
    typical, darkest = (
        np.interp(np.arange(bins.max() + 1), observed_bins, profile).astype(np.float32)
        for profile in quantiles.T
    )
    return typical[bins], erode(darkest, 1, (0,))[bins]
