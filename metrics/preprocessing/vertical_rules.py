"""Removing vertical rules: the lines of squared paper, a margin rule, or the edge of a scan."""

import numpy as np

from metrics.preprocessing.background import MAX_INK_LEVEL
from metrics.preprocessing.morphology import WHITE, Pixels, dilate

_MIN_HEIGHT = 32
_MIN_ASPECT = 3
_MIN_GRID_RULE_COUNT = 6


def remove_vertical_rules(pixels: Pixels) -> Pixels:
    """Return dark writing on white without the straight lines that span all of its rows."""
    height, width = pixels.shape
    if height < _MIN_HEIGHT or width < _MIN_ASPECT * height:
        return pixels
    is_ink = pixels <= MAX_INK_LEVEL
    is_spanning = dilate(is_ink, 1, (1,)).all(axis=0)
    if not is_spanning.any():
        return pixels
    is_spanning &= is_ink.mean(axis=0) > 0.3
    runs = np.flatnonzero(np.diff(is_spanning, prepend=False, append=False)).reshape(-1, 2)
    gaps = np.diff(runs[:, 0])
    is_grid = len(runs) >= _MIN_GRID_RULE_COUNT and np.mean(abs(gaps - np.median(gaps)) <= 2) > 0.7

    # A tall letter can also span every row, but then other ink lies near the top or bottom.
    other_ink = is_ink & ~dilate(is_spanning, 2, (0,))
    other_columns, edge_height = np.flatnonzero(other_ink.any(axis=0)), height // 10
    if not len(other_columns):
        return pixels
    if not is_grid:
        if other_ink[:edge_height].any() or other_ink[-edge_height:].any():
            return pixels
        runs = runs[(runs[:, 1] + 2 < other_columns[0]) | (runs[:, 0] - 3 > other_columns[-1])]

    padded = np.pad(pixels, ((0, 0), (1, 1)), constant_values=WHITE)
    result = pixels.copy()
    for start, stop in runs:
        if stop - start <= height // 4:
            neighbors = np.maximum(padded[:, start], padded[:, stop + 1])[:, None]
            result[:, start:stop] = np.maximum(neighbors, pixels[:, start:stop])
    return result
