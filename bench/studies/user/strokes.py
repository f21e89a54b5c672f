"""Stroke segmentation: separating handwriting from all else that a scan or a generator adds."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from metrics.preprocessing.morphology import Mask

Darkness = NDArray[np.float32]
"""255 minus the gray level."""

_MIN_STROKE_CONTRAST = 0.2  # relative to the ink's darkness: a hairline
_MIN_COMPONENT_CONTRAST = 0.35  # a component must reach this somewhere
_MAX_BACKGROUND_CONTRAST = 0.25
_MIN_DOT_MASS = 0.35  # relative to a square of ink as wide as a stroke
_MAX_SPECK_SIZE = 2.5  # stroke widths
_MAX_DOT_DISTANCE = 0.45  # image heights from the nearest stroke


def extract_strokes(image: Image.Image, size: tuple[int, int]) -> Darkness:
    """Return the strokes of a gray-on-white `image`, enlarged to `size` (width, height).

    Outside the strokes the result is exactly 0. A stroke ends at half its peak darkness and has
    that peak up to its outline, so no halo, ringing or edge blur of the input remains.
    """
    darkness = _subtract_background(255 - np.asarray(image, np.float32))
    ink_darkness = _estimate_ink_darkness(darkness)
    peak = _upsample(ndimage.maximum_filter(darkness, 3), size)
    enlarged = _upsample(darkness, size)
    mask = enlarged > np.maximum(peak / 2, _MIN_STROKE_CONTRAST * ink_darkness)
    if mask.any():
        mask = _remove_dust(mask, enlarged / ink_darkness)
    return np.where(mask, peak, np.float32(0))


def _upsample(values: Darkness, size: tuple[int, int]) -> Darkness:
    return np.asarray(Image.fromarray(values).resize(size, Image.Resampling.BICUBIC))


def _estimate_ink_darkness(darkness: Darkness) -> float:
    """Return the typical darkness at a stroke's center. Weights make blank area irrelevant."""
    values = np.sort(darkness, axis=None)
    weights = np.square(values, dtype=np.float64).cumsum()
    return float(values[np.searchsorted(weights, 0.7 * weights[-1])])


def _subtract_background(darkness: Darkness) -> Darkness:
    """Divide out any tint that is wider than a stroke, such as IAM's word boxes."""
    limit = _MAX_BACKGROUND_CONTRAST * _estimate_ink_darkness(darkness)
    window = max(5, len(darkness) // 6) | 1
    background = np.minimum(ndimage.grey_opening(darkness, window), limit)
    return (darkness - background) * 255 / (255 - background)


def _remove_dust(mask: Mask, contrast: Darkness) -> Mask:
    """Drop components that are faint, smaller than the pen's tip, or small and isolated."""
    stroke_width = 2 * mask.sum() / max(1, _measure_perimeter(mask))
    labels, count = ndimage.label(mask, np.ones((3, 3)))
    ids, values = labels[mask], contrast[mask]
    is_dark = np.bincount(ids, values > _MIN_COMPONENT_CONTRAST, count + 1) > 0
    is_kept = is_dark & (np.bincount(ids, values, count + 1) >= _MIN_DOT_MASS * stroke_width**2)
    sizes = [max(axis.stop - axis.start for axis in box) for box in ndimage.find_objects(labels)]
    is_stroke = is_kept & (np.array([0, *sizes]) > _MAX_SPECK_SIZE * stroke_width)
    if is_stroke.any():
        window = 2 * round(_MAX_DOT_DISTANCE * len(mask)) + 1
        is_near = ndimage.maximum_filter(is_stroke[labels], window)
        is_kept &= np.bincount(ids, is_near[mask], count + 1) > 0
    return is_kept[labels]


def _measure_perimeter(mask: Mask) -> float:
    """Use Crofton's formula on the row and column crossings."""
    padded = np.pad(mask, 1)
    return np.pi / 4 * sum(np.count_nonzero(np.diff(padded, axis=axis)) for axis in (0, 1))
