"""Normalisation of a line's slope, curvature and letter size, for training a generator."""

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import map_coordinates

from metrics.preprocessing.line_normalization import Ink, to_ink_array

VERSION = 1
"""Incremented by any change to the pixels that `straighten_line` returns."""

_HEIGHT_PER_DEVIATION = 8.0
"""The output's height, in mean absolute deviations of the strokes from the centre line."""
_ZOOM_RANGE = 0.6, 2.5
_ASPECT_PER_DEGREE = 5  # In a shorter stretch of text, ascenders look like a slope.
_MAX_DEGREE = 3
_REWEIGHTING_COUNT = 3
_OUTLIER_DEVIATIONS = 2.0


def straighten_line(image: Image.Image, height: int) -> Image.Image:
    """Return a grayscale ink crop at `height`, level, with its letters at a standard size.

    Columns are only shifted vertically, so the slant is kept.
    """
    ink = to_ink_array(image)
    centers, deviation = fit_center_line(ink)
    zoom = np.clip(image.height / (_HEIGHT_PER_DEVIATION * deviation + 1e-6), *_ZOOM_RANGE)
    row_count = max(1, round(image.height / zoom))
    rows = centers + np.arange(row_count)[:, None] - (row_count - 1) / 2
    columns = np.broadcast_to(np.arange(image.width), rows.shape)
    level_ink = map_coordinates(ink, [rows, columns], order=1, mode="grid-constant")
    level = Image.fromarray((255 * (1 - level_ink)).round().astype(np.uint8))
    width = max(1, round(image.width * height / row_count))
    return level.resize((width, height), Image.Resampling.BICUBIC)


def fit_center_line(ink: Ink) -> tuple[NDArray[np.floating], float]:
    """Return the row of the letters' bodies in each column, and the strokes' mean distance to it.

    This is a robust polynomial fit to the vertical stroke edges, which printed rules do not have.
    """
    height, width = ink.shape
    edges = np.abs(np.diff(ink, axis=1, prepend=0)) + 1e-6
    rows, positions = np.arange(height, dtype=np.float32)[:, None], np.linspace(-1, 1, width)
    degree = min(_MAX_DEGREE, width // (_ASPECT_PER_DEGREE * height))
    weights = edges
    for _ in range(_REWEIGHTING_COUNT):
        masses = weights.sum(axis=0)
        centroids = (weights * rows).sum(axis=0) / masses
        coefficients = legendre.legfit(positions, centroids, degree, w=np.sqrt(masses))
        centers = legendre.legval(positions, coefficients).astype(np.float32)
        distances = np.abs(rows - centers)
        deviation = float(np.average(distances, weights=edges))
        weights = edges / (1 + (distances / (_OUTLIER_DEVIATIONS * deviation + 1e-6)) ** 4)
    return centers, deviation
