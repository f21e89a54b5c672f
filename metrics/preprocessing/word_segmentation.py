"""Segmenting a handwritten line into words, and finding their baselines, without its text."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from metrics.features import Array
from metrics.preprocessing.ink import binarize_image

_SLANTS = np.arange(-6, 15) / 10  # in columns to the right per row up
_SLANT_SAMPLE_SIZE = 2000  # in ink pixels
_MIN_SLANT_ROW_COUNT = 24

# In core heights.
_MAX_DOT_HEIGHT = 0.35
_WORD_GAP_THRESHOLD_RANGE = (0.5, 1.25)
_MIN_WORD_HEIGHT = 0.6
_WINDOW_ABOVE_BASELINE = 0.7
_WINDOW_BELOW_BASELINE = 0.4

_MIN_WORD_AREA = 0.1  # as a fraction of the ink area of the line's median word


@dataclass(frozen=True)
class Word:
    """In pixels of the cropped line. `left` and `right` are measured after deslanting."""

    left: float
    right: float
    baseline: float


@dataclass(frozen=True)
class SegmentedLine:
    words: list[Word]
    core_height: float
    """About the x-height, in pixels. It does not depend on the words' positions."""


def segment_words(ink: Image.Image) -> SegmentedLine:
    """Deslant a result of `crop_to_ink`, and split it at its wide gaps. Punctuation is ignored."""
    rows, columns = np.divmod(np.flatnonzero(np.asarray(binarize_image(ink)) == 0), ink.width)
    if not len(rows):
        return SegmentedLine([], 1.0)
    slant = _estimate_slant(rows, columns)
    deslanted = _remove_slant(rows, columns, slant)
    order = deslanted.argsort(kind="stable")
    rows, columns, deslanted = rows[order], columns[order], deslanted[order]

    # A segment is the ink between two blank columns: a letter, joined letters or a dot.
    starts = np.flatnonzero(np.diff(deslanted, prepend=-2) > 1)
    areas = np.diff(starts, append=len(rows))
    core_height = _estimate_core_height(rows, starts, areas)
    heights = np.maximum.reduceat(rows, starts) - np.minimum.reduceat(rows, starts) + 1
    is_kept = np.repeat(heights >= _MAX_DOT_HEIGHT * core_height, areas)
    rows, columns, deslanted = rows[is_kept], columns[is_kept], deslanted[is_kept]

    word_starts = _find_word_starts(deslanted, core_height)
    groups = list(zip(np.split(rows, word_starts), np.split(columns, word_starts), strict=True))
    min_area = _MIN_WORD_AREA * np.median([len(rows) for rows, _ in groups])
    words = [
        _measure_word(rows, columns, slant, core_height)
        for rows, columns in groups
        if len(rows) >= min_area and np.ptp(rows) + 1 >= _MIN_WORD_HEIGHT * core_height
    ]
    return SegmentedLine(words, core_height)


def _estimate_slant(rows: Array, columns: Array) -> float:
    """Return the slant whose removal maximizes the sum of squares of the column profile."""
    # Subsample whole rows: any other sample would favor some slants.
    step = max(1, min(len(rows) // _SLANT_SAMPLE_SIZE, np.ptp(rows) // _MIN_SLANT_ROW_COUNT))
    is_sampled = (rows - rows[0]) % step == 0
    rows, columns = rows[is_sampled], columns[is_sampled]

    def score_slant(slant: float) -> int:
        profile = np.bincount(_remove_slant(rows, columns, slant))
        return int(profile @ profile)

    return float(max(sorted(_SLANTS, key=abs), key=score_slant))


def _remove_slant(rows: Array, columns: Array, slant: float) -> Array:
    """Return each pixel's non-negative column after shearing."""
    shifts = np.rint(slant * np.arange(rows.max() + 1)).astype(int)
    return columns + (shifts - shifts.min())[rows]


def _estimate_core_height(rows: Array, starts: Array, areas: Array) -> float:
    """Return the height of a uniform band with the segments' median absolute row deviation."""
    centers = np.repeat(np.add.reduceat(rows, starts) / areas, areas)
    return max(1.0, 4 * float(np.median(np.abs(rows - centers))))


def _find_word_starts(sorted_columns: Array, core_height: float) -> Array:
    """Return the indices that follow a gap over half as wide as the line's typical gap."""
    blank_counts = np.diff(sorted_columns) - 1
    gaps = blank_counts[blank_counts > 0]
    # Gaps are weighted by width, so that the many narrow ones between letters do not dominate.
    typical_gap = np.median(np.repeat(gaps, gaps)) if len(gaps) else 0
    threshold = np.clip(typical_gap / 2, *np.multiply(_WORD_GAP_THRESHOLD_RANGE, core_height))
    return np.flatnonzero(blank_counts > threshold) + 1


def _measure_word(rows: Array, columns: Array, slant: float, core_height: float) -> Word:
    baseline = _find_baseline(rows, core_height)
    # Shear about the word's baseline, so that a vertical shift does not change its columns.
    deslanted = columns + slant * (rows + 0.5 - baseline)
    return Word(float(deslanted.min()), float(deslanted.max() + 1), baseline)


def _find_baseline(rows: Array, core_height: float) -> float:
    """Return the subpixel row that maximizes the ink just above it minus the ink just below."""
    cumulative_ink = np.bincount(rows + 1).cumsum()
    edges = np.arange(len(cumulative_ink))
    candidates = np.arange(rows.min(), edges[-1] + 0.125, 0.25)
    offsets = core_height * np.array([[-_WINDOW_ABOVE_BASELINE], [0], [_WINDOW_BELOW_BASELINE]])
    top, middle, bottom = np.interp(candidates + offsets, edges, cumulative_ink)
    return float(candidates[np.argmax((middle - top) - (bottom - middle))])
