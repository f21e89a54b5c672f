"""Defects to apply to a grayscale line, from mild at strength 1/3 to obvious at strength 1.

The random numbers do not depend on the strength, so a seed gives the same defect at each.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageOps

from metrics.preprocessing.ink import find_ink_box

Perturbation = Callable[[Image.Image, float, np.random.Generator], Image.Image]

# In heights of the ink, so that margins have no effect.
_BLUR_RADIUS = 0.04
_MAX_SHIFT = 0.25
_TARGET_GAP = 0.5
_MIN_WORD_GAP = 0.2


def blur_line(image: Image.Image, strength: float, _: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(strength * _BLUR_RADIUS * _get_ink_height(image)))


def shift_words(image: Image.Image, strength: float, rng: np.random.Generator) -> Image.Image:
    """Move each word up or down, in an image that is made taller to fit them."""
    words, _ = _split_words(image)
    max_shift = strength * _MAX_SHIFT * _get_ink_height(image)
    margin = round(max_shift)
    output = Image.new("L", (image.width, image.height + 2 * margin), 255)
    for left, right in words:
        top = margin + round(max_shift * rng.uniform(-1, 1))
        output.paste(image.crop((left, 0, right, image.height)), (left, top))
    return output


def equalize_gaps(image: Image.Image, strength: float, _: np.random.Generator) -> Image.Image:
    """Move every word gap towards one width, the same for all writers."""
    words, gaps = _split_words(image)
    gap_changes = np.rint(strength * (_TARGET_GAP * _get_ink_height(image) - gaps)).astype(int)
    offsets = [0, *gap_changes.cumsum().tolist()]
    output = Image.new("L", (image.width + offsets[-1], image.height), 255)
    for (left, right), offset in zip(words, offsets, strict=True):
        output.paste(image.crop((left, 0, right, image.height)), (left + offset, 0))
    return output


def flip_last_third(image: Image.Image, strength: float, _: np.random.Generator) -> Image.Image:
    """Flip the end of the line vertically: a third of the line at full strength."""
    left, top, right, bottom = find_ink_box(image) or (0, 0, *image.size)
    box = (right - int(strength * (right - left) / 3), top, right, bottom)
    output = image.copy()
    output.paste(ImageOps.flip(image.crop(box)), box)
    return output


def _get_ink_height(image: Image.Image) -> int:
    _, top, _, bottom = find_ink_box(image) or (0, 0, *image.size)
    return bottom - top


def _split_words(image: Image.Image) -> tuple[list[tuple[int, int]], NDArray[np.intp]]:
    """Return the column range of each word, and the widths of the gaps between them.

    A gap is any wide run of blank columns. This differs from `segment_words` on purpose, so that no
    metric is tested on a defect that was made with its own segmentation.
    """
    darkest = np.asarray(image).min(axis=0)
    ink_columns = np.flatnonzero(darkest < (int(darkest.min()) + 255) / 2)
    gaps = np.diff(ink_columns) - 1
    min_gap = _MIN_WORD_GAP * _get_ink_height(image)
    is_word_gap = gaps >= min_gap
    margin = int(min_gap / 2)  # It keeps the antialiased edges of a word's strokes with the word.
    lefts = [0, *(ink_columns[1:][is_word_gap] - margin).tolist()]
    rights = [*(ink_columns[:-1][is_word_gap] + 1 + margin).tolist(), image.width]
    return list(zip(lefts, rights, strict=True)), gaps[is_word_gap]
