"""Normalisation of a line's slant, letter size and ink intensity, for a small recogniser."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_SHEARS = np.linspace(-0.5, 1, 13)
_MIN_INK = 0.1
_HEIGHT_PER_DEVIATION = 6.75
"""The output's height, in mean absolute deviations of the strokes' rows."""
_ZOOM_RANGE = 0.5, 2.0
_INK_INTENSITY = 0.5

Ink = NDArray[np.floating]
"""(H, W), with background 0 and black 1."""


def normalize_line(image: Image.Image, height: int, width_scale: float = 1) -> Image.Image:
    """Return a grayscale ink crop at `height`, upright, with its letters at a standard size."""
    ink = to_ink_array(image)
    if ink.max() < _MIN_INK:
        return Image.new("L", (height, height), 255)
    shear, (center, deviation) = estimate_shear(ink), locate_stroke_rows(ink)
    zoom = np.clip(image.height / (_HEIGHT_PER_DEVIATION * deviation + 1e-6), *_ZOOM_RANGE)
    row_count = image.height / zoom
    top, margin = center - row_count / 2, abs(shear) * image.height / 2
    left = shear * (image.height / 2 - top) - margin
    size = round(image.width + 2 * margin), round(row_count)
    coefficients = 1, -shear, left, 0, 1, top
    upright = image.transform(
        size, Image.Transform.AFFINE, coefficients, Image.Resampling.BICUBIC, fillcolor=255
    )
    width = max(1, round(width_scale * size[0] * height / size[1]))
    ink = to_ink_array(upright.resize((width, height), Image.Resampling.BICUBIC))
    ink *= _INK_INTENSITY * ink.sum() / max(np.square(ink).sum(), 1e-6)
    return Image.fromarray((255 * (1 - ink)).clip(0).round().astype(np.uint8))


def estimate_shear(ink: Ink) -> float:
    """Return the tangent of the slant to the right: undoing it sharpens the column sums most."""
    height, width = ink.shape
    rows, columns = np.nonzero(ink >= _MIN_INK)
    weights, bin_count = ink[rows, columns], width + 2 * height + 2

    def measure_sharpness(shear: float) -> float:
        fractions, indices = np.modf(columns + shear * (rows - height / 2) + height)
        sums = np.bincount(indices.astype(int), weights * (1 - fractions), bin_count)
        sums += np.bincount(indices.astype(int) + 1, weights * fractions, bin_count)
        # Without smoothing, a shear of 0 would be favoured, since it interpolates nothing.
        return np.square(np.diff(np.convolve(sums, [0.25, 0.5, 0.25]))).sum()

    return float(max(_SHEARS, key=measure_sharpness))


def locate_stroke_rows(ink: Ink) -> tuple[float, float]:
    """Return the mean and the mean absolute deviation of the rows of vertical stroke edges.

    Unlike the ink's bounding box, these barely depend on ascenders or on printed rules.
    """
    weights = np.abs(np.diff(ink, axis=1)).sum(axis=1) + 1e-6
    rows = np.arange(len(ink)) + 0.5
    center = np.average(rows, weights=weights)
    return float(center), float(np.average(np.abs(rows - center), weights=weights))


def to_ink_array(image: Image.Image) -> Ink:
    return 1 - np.asarray(image, np.float32) / 255
