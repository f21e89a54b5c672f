"""Counting the lines of text in an image, to distinguish a page from a line."""

import numpy as np
from scipy import ndimage

from metrics.preprocessing.morphology import Mask, estimate_stroke_width

# In letter heights. Strips are narrow enough that a sloping line stays in one band.
_MIN_PAGE_HEIGHT = 2.2
_MIN_PAGE_WIDTH = 4
_STRIP_WIDTH = 10
_MIN_BAND_HEIGHT = 0.4
_MIN_DENSE_HEIGHT = 0.25
# As fractions of a strip's highest row density.
_MIN_BAND_DENSITY = 0.2
_MIN_PEAK_DENSITY = 0.35
_MIN_CROSSINGS = 4
# For pages whose rules join the letters into one component, and for skewed pages.
_FALLBACK_LETTER_HEIGHT = 10  # in stroke widths
_FALLBACK_STRIP_WIDTH = 8
_MIN_FALLBACK_LINE_COUNT = 5


def count_text_lines(writing: Mask, letter_height: float) -> int:
    """Return the median number of dense bands of rows, over vertical strips of cropped writing."""
    line_count = _count_median_bands(writing, letter_height, _STRIP_WIDTH, offset_quantile=None)
    if line_count > 1:
        return line_count
    letter_height = min(letter_height, _FALLBACK_LETTER_HEIGHT * estimate_stroke_width(writing))
    if len(writing) < 2 * _MIN_FALLBACK_LINE_COUNT * letter_height:
        return 1
    line_count = _count_median_bands(writing, letter_height, _FALLBACK_STRIP_WIDTH, 0.2)
    return line_count if line_count >= _MIN_FALLBACK_LINE_COUNT else 1


def _count_median_bands(
    writing: Mask, letter_height: float, strip_width: int, offset_quantile: float | None
) -> int:
    height, width = writing.shape
    if height < _MIN_PAGE_HEIGHT * letter_height or width < _MIN_PAGE_WIDTH * letter_height:
        return 1
    strips = np.array_split(writing, max(1, round(width / (strip_width * letter_height))), axis=1)
    counts = [_count_bands(strip, letter_height, offset_quantile) for strip in strips]
    return max(1, sorted(counts)[(len(counts) - 1) // 2])


def _count_bands(strip: Mask, letter_height: float, offset_quantile: float | None) -> int:
    # Strokes are counted rather than pixels, so that the bar of a T is not a dense row.
    crossings = np.count_nonzero(strip[:, 1:] & ~strip[:, :-1], axis=1).astype(float)
    if offset_quantile is not None:  # Vertical rules add the same count to every row.
        crossings = np.maximum(crossings - np.quantile(crossings, offset_quantile), 0)
    density = ndimage.uniform_filter1d(crossings, max(1, round(letter_height / 3)))
    labels, _ = ndimage.label(density > _MIN_BAND_DENSITY * density.max())
    count = 0
    for (rows,) in ndimage.find_objects(labels):
        peak = density[rows].max()
        # A band that is still dense at the top or bottom edge is part of a neighboring line.
        edge = max(crossings[0] * (rows.start == 0), crossings[-1] * (rows.stop == len(strip)))
        is_line = rows.stop - rows.start >= _MIN_BAND_HEIGHT * letter_height and edge < peak / 3
        # Smoothing spreads a dashed rule over as many rows as a line of small letters has.
        dense_row_count = np.count_nonzero(crossings[rows] > peak / 2)
        is_line &= dense_row_count >= _MIN_DENSE_HEIGHT * letter_height
        count += bool(is_line and peak >= max(_MIN_CROSSINGS, _MIN_PEAK_DENSITY * density.max()))
    return count
