"""Continuing a line's background beyond its polygon."""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

_CELLS_PER_HEIGHT = 4
_SAMPLES_PER_CELL = 4  # along each axis
_MIN_TOLERANCE = 4  # in gray levels
_MIN_LIGHT_INK_SKEW = 1  # in gray levels
_QUANTILE = 0.8  # A tight polygon may be more than half ink.
_TOLERANCE_IN_EXCESSES = 6
_SIGMA = 0.7  # in cells
_PRIOR_WEIGHT = 0.01


def fill_outside(line: Image.Image, mask: Image.Image) -> Image.Image:
    """Replace the pixels outside the 1-bit `mask` with a continuation of the background."""
    background = _estimate_background(line, mask)
    background.paste(line, mask=mask)
    return background


def _estimate_background(line: Image.Image, mask: Image.Image) -> Image.Image:
    row_count, size = _CELLS_PER_HEIGHT, _SAMPLES_PER_CELL
    column_count = max(round(row_count * line.width / line.height), 1)
    levels, inside = (
        np.asarray(image.resize((column_count * size, row_count * size), Image.Resampling.NEAREST))
        .reshape(row_count, size, column_count, size)
        .transpose(2, 0, 1, 3)
        .reshape(column_count, row_count, -1)
        for image in (line, mask)
    )
    if not inside.any():
        return line.copy()
    # Ink pulls a column's mean away from its median. `sign` makes the ink the lower values.
    columns = levels.reshape(column_count, -1)
    sign = -1 if columns.mean() > np.median(columns, axis=1).mean() + _MIN_LIGHT_INK_SKEW else 1
    values = np.where(inside, levels, np.nan).astype(np.float32) * sign

    # A high quantile of a square window is a first estimate, for each column of cells.
    padded = np.pad(values, ((row_count // 2,) * 2, (0, 0), (0, 0)), constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, row_count + 1, axis=0)
    windows = np.sort(windows.reshape(column_count, -1), axis=1)  # NaN is sorted last.
    counts = np.isfinite(windows).sum(axis=1)
    known = np.flatnonzero(counts)
    quantiles = windows[known, (_QUANTILE * counts[known]).astype(int)]
    estimates = np.interp(np.arange(column_count), known, quantiles)

    # Samples close to it are background. A cell gets their local mean or, if far, its column's.
    residuals = values - estimates[:, None, None]
    excess = residuals[residuals >= 0]  # No ink is on this side.
    tolerance = max(_TOLERANCE_IN_EXCESSES * excess.mean(), _MIN_TOLERANCE)
    for _ in range(2):  # The first pass is centered on the quantile, and so is biased.
        is_background = np.abs(values - estimates[:, None, None]) <= tolerance
        sums = gaussian_filter(np.where(is_background, values, 0).mean(axis=2), _SIGMA)
        weights = gaussian_filter(is_background.mean(axis=2), _SIGMA)
        if len(known := np.flatnonzero(weights.any(axis=1))):
            column_means = sums[known].sum(axis=1) / weights[known].sum(axis=1)
            estimates = np.interp(np.arange(column_count), known, column_means)
    cells = (sums + _PRIOR_WEIGHT * estimates[:, None]) / (weights + _PRIOR_WEIGHT)
    coarse = Image.fromarray((sign * cells.T).round().astype(np.uint8))
    return coarse.resize(line.size, Image.Resampling.BILINEAR)
