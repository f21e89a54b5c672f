"""Cropping, resizing and binarizing the writing in an image."""

import numpy as np
from PIL import Image

from metrics.preprocessing.morphology import WHITE
from metrics.preprocessing.morphology import Pixels as Pixels
from metrics.preprocessing.pipeline import Box, preprocess_image

MAX_ASPECT_RATIO = 128  # Without a limit, a stray dash would be resized to millions of pixels.


def find_ink_box(image: Image.Image) -> Box | None:
    """Return the bounding box of the writing, or None for a blank image."""
    return preprocess_image(image).box


def crop_to_ink(image: Image.Image) -> Image.Image:
    """Return the writing without margins, in grayscale on white, or a white square if blank."""
    return preprocess_image(image).crop()


def crop_side_margins(image: Image.Image) -> Image.Image:
    """Return the line in grayscale on white, without its left and right margins."""
    return preprocess_image(image).crop_ends()


def resize_to_height(image: Image.Image, height: int) -> Image.Image:
    width = min(max(1, round(image.width * height / image.height)), MAX_ASPECT_RATIO * height)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def pad_to_width(pixels: Pixels, width: int) -> Pixels:
    """Pad (H, W) pixels with white on the right, to at least `width`."""
    return np.pad(pixels, ((0, 0), (0, max(0, width - pixels.shape[1]))), constant_values=WHITE)


def binarize_image(image: Image.Image) -> Image.Image:
    """Apply Otsu's threshold. A color pixel has the level of its lightest channel."""
    gray = np.atleast_3d(np.asarray(image)).max(axis=2)
    histogram = np.bincount(gray.ravel(), minlength=256).astype(np.float64)
    counts, sums = histogram.cumsum(), (histogram * np.arange(256)).cumsum()
    count_products = counts * (counts[-1] - counts)
    if not count_products.any():
        return Image.new("L", image.size, WHITE if gray.flat[0] > 127 else 0)
    between_variance = (sums * counts[-1] - sums[-1] * counts) ** 2 / np.maximum(count_products, 1)
    return Image.fromarray(np.where(gray > between_variance.argmax(), WHITE, 0).astype(np.uint8))
