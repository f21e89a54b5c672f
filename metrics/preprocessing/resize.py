"""OpenCV's area and torch's bilinear resizing, with float output. Pillow has neither."""

import numpy as np

from metrics.features import Array


def resize_area(pixels: Array, size: int) -> Array:
    """Resize to `size` x `size` as OpenCV's INTER_AREA does."""
    is_downscale = min(pixels.shape[:2]) >= size
    compute_weights = _compute_area_weights if is_downscale else _compute_two_tap_weights
    rows, columns = (compute_weights(input_size, size) for input_size in pixels.shape[:2])
    return (rows @ pixels.T.swapaxes(-1, -2) @ columns.T).swapaxes(-1, -2).T.astype(np.float32)


def resize_bilinear(pixels: Array, size: int) -> Array:
    """Resize to `size` x `size` as torch does by default, without antialiasing."""
    for axis in (1, 0):
        input_size = pixels.shape[axis]
        centers = ((np.arange(size) + 0.5) * input_size / size - 0.5).clip(0, input_size - 1)
        lower, upper = (pixels.take(f(centers).astype(int), axis) for f in (np.floor, np.ceil))
        fraction = (centers % 1).reshape(-1, *[1] * (pixels.ndim - axis - 1))
        pixels = lower * (1 - fraction) + upper * fraction
    return pixels.astype(np.float32)


def _compute_area_weights(input_size: int, output_size: int) -> Array:
    """Return the fraction of each output pixel that each input pixel covers."""
    edges = np.arange(output_size + 1) * input_size / output_size
    coverage = (edges[:, None] - np.arange(input_size)).clip(0, 1)
    return np.diff(coverage, axis=0) * output_size / input_size


def _compute_two_tap_weights(input_size: int, output_size: int) -> Array:
    """If either axis grows, OpenCV gives the second input pixel all the remaining weight."""
    outputs = np.arange(output_size)
    first = outputs * input_size // output_size
    first_weights = _compute_area_weights(input_size, output_size)[outputs, first]
    weights = np.zeros((output_size, input_size))
    weights[outputs, first] = first_weights
    weights[outputs, np.minimum(first + 1, input_size - 1)] += 1 - first_weights
    return weights
