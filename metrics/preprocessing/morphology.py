"""Morphology on 2-D arrays of gray levels or booleans."""

import math
from bisect import bisect_left
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Window = tuple[slice, slice]

WHITE = 255


def dilate(values: NDArray[Any], radius: int, axes: tuple[int, ...] = (0, 1)) -> NDArray[Any]:
    """Return the maximum within `radius` along `axes`. Windows are clipped at the border."""
    return _filter_extreme(np.maximum, values, radius, axes)


def erode(values: NDArray[Any], radius: int, axes: tuple[int, ...] = (0, 1)) -> NDArray[Any]:
    """Return the minimum within `radius` along `axes`. Windows are clipped at the border."""
    return _filter_extreme(np.minimum, values, radius, axes)


def apply_closing(pixels: Pixels, radius: int) -> Pixels:
    """Return `pixels` without the dark structure that is thinner than `2 * radius + 1`."""
    return erode(dilate(pixels, radius), radius)


def _filter_extreme(
    combine: np.ufunc, values: NDArray[Any], radius: int, axes: tuple[int, ...]
) -> NDArray[Any]:
    for axis in sorted(axes, reverse=True):  # Filtering axis 0 last leaves a contiguous result.
        axis_radius = min(radius, values.shape[axis] - 1)
        if axis_radius < 1 or not values.size:
            continue
        padded = _pad_with_edges(values, axis_radius, axis)
        # NumPy is fastest on one long row, and the padding keeps the image's rows apart in it.
        flat, stride = padded.ravel(), math.prod(padded.shape[axis + 1 :])
        size, window_size = 1, 2 * axis_radius + 1
        while size < window_size:  # Each pass doubles the window.
            shift = min(size, window_size - size)
            flat = combine(flat[: -shift * stride], flat[shift * stride :])
            size += shift
        values = np.ndarray(values.shape, values.dtype, flat, strides=padded.strides)
    return values


def _pad_with_edges(values: NDArray[Any], margin: int, axis: int) -> NDArray[Any]:
    """Return a C-contiguous `np.pad` in mode "edge", without that function's overhead."""
    shape = list(values.shape)
    shape[axis] += 2 * margin
    padded = np.empty(shape, values.dtype)
    source, target = values.swapaxes(0, axis), padded.swapaxes(0, axis)
    target[:margin], target[margin:-margin], target[-margin:] = source[0], source, source[-1]
    return padded


def find_bounds(mask: Mask) -> Window | None:
    """Return the rows and columns of the bounding box of `mask`, or None if it is empty."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return None
    return slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)


def get_border(values: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def get_corners(values: NDArray[Any]) -> NDArray[Any]:
    return values[[0, 0, -1, -1], [0, -1, 0, -1]]


def compute_quantile(levels: Pixels, fraction: float) -> int:
    """Return a quantile of gray levels by bisection, which is faster than a histogram."""
    levels, rank = levels.ravel(), max(1, fraction * levels.size)
    return bisect_left(range(WHITE), rank, key=lambda level: int(np.count_nonzero(levels <= level)))


def estimate_stroke_width(mask: Mask) -> float:
    """Return twice the area over the perimeter: the width of long strokes, in pixels."""
    area = np.count_nonzero(mask)
    horizontal_runs = area - np.count_nonzero(mask[:, 1:] & mask[:, :-1])
    vertical_runs = area - np.count_nonzero(mask[1:] & mask[:-1])
    return max(1.0, area / max(1.0, float(np.hypot(horizontal_runs, vertical_runs))))
