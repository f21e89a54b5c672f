"""The preprocessing steps, in order: polarity, polygon fill, background, rules, dust, crop."""

import hashlib
from dataclasses import dataclass
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached
from PIL import Image

from metrics.preprocessing.background import MAX_INK_LEVEL, is_single_mark, normalize_background
from metrics.preprocessing.components import segment_writing
from metrics.preprocessing.fill import find_fill
from metrics.preprocessing.morphology import WHITE, Pixels, dilate, find_bounds
from metrics.preprocessing.pages import count_text_lines
from metrics.preprocessing.polarity import is_inverted
from metrics.preprocessing.rules import remove_rules
from metrics.preprocessing.vertical_rules import remove_vertical_rules

VERSION = 2
"""Incremented by any change to the pixels or the box that `preprocess_image` returns."""

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, as Pillow's `crop` takes them."""

_CACHE_BYTES = 2**28
_BLANK_SIZE = (64, 64)
_MAX_BLOT_SIZE = 32  # A larger flat area on white is background.


@dataclass(frozen=True)
class PreprocessedImage:
    image: Image.Image
    """Grayscale on white, at the size of the input."""
    box: Box | None
    """None for a blank image."""
    line_count: int = 0
    background_level: int = WHITE
    is_inverted: bool = False

    def crop(self) -> Image.Image:
        """Return the writing without margins. A blank image gives a white square."""
        return self.image.crop(self.box) if self.box else Image.new("L", _BLANK_SIZE, WHITE)

    def crop_ends(self) -> Image.Image:
        """Return the line without its left and right margins."""
        left, _, right, _ = self.box or (0, 0, *self.image.size)
        return self.image.crop((left, 0, right, self.image.height))


# Every metric, and every task that shares a style reference, processes the same images again.
@cached(
    LRUCache(_CACHE_BYTES, lambda writing: writing.image.width * writing.image.height + 1024),
    key=lambda image: (image.mode, image.size, hashlib.sha256(image.tobytes()).digest()),
    lock=Lock(),
)
def preprocess_image(image: Image.Image) -> PreprocessedImage:
    """Return `run_pipeline(image)`, memoized by the pixels."""
    return run_pipeline(image)


def run_pipeline(image: Image.Image) -> PreprocessedImage:
    """Return the writing in an image of mode L or RGB, on any background and in either polarity."""
    pixels = np.asarray(image.convert("L"))
    if pixels.max() == 1:  # a mask of 0 and 1
        pixels = pixels * np.uint8(WHITE)
    output = np.full_like(pixels, WHITE)

    # Strip flat margins first, so that no estimate depends on their size. `target` is always the
    # view of `output` that corresponds to `content`.
    content, target = _strip_margin(pixels, output, WHITE)
    inverted = is_inverted(content)
    if inverted:
        content, target = _strip_margin(WHITE - content, target, WHITE)
    is_flat = np.ptp(content) < WHITE - MAX_INK_LEVEL
    if is_flat and (content.size == pixels.size or min(content.shape) > _MAX_BLOT_SIZE):
        return PreprocessedImage(Image.fromarray(output), None, 0, int(content.max()), inverted)
    if is_flat:
        target[:], level = content, WHITE
    else:
        fill = find_fill(content)
        if fill is None:
            content, target = _strip_tinted_margin(content, target)
        normalized, level = normalize_background(content, fill)
        target[:] = remove_rules(remove_vertical_rules(normalized))

    segmentation = segment_writing(target)
    window = segmentation and find_bounds(segmentation.writing)
    if not segmentation or not window:
        return PreprocessedImage(Image.new("L", image.size, WHITE), None, 0, level, inverted)
    segmentation.dust[window] = False  # Inside the box it may be a generator's artifact.
    if segmentation.dust.any():
        inside = target[window].copy()
        target[dilate(segmentation.dust, 1)] = WHITE
        target[window] = inside
    # The memory offset of the view `target` gives its position in `output`.
    top, left = divmod(target.ctypes.data - output.ctypes.data, output.shape[1])
    rows, columns = window
    box = (left + columns.start, top + rows.start, left + columns.stop, top + rows.stop)
    line_count = count_text_lines(segmentation.writing[window], segmentation.letter_height)
    return PreprocessedImage(Image.fromarray(output), box, line_count, level, inverted)


def _strip_margin(pixels: Pixels, target: Pixels, level: int) -> tuple[Pixels, Pixels]:
    """Crop both arrays to the part of `pixels` that is not at `level`."""
    window = find_bounds(pixels != level)
    return (pixels[window], target[window]) if window else (pixels, target)


def _strip_tinted_margin(pixels: Pixels, target: Pixels) -> tuple[Pixels, Pixels]:
    """Strip a margin of flat, tinted background, unless too little is left to estimate it."""
    level = int(pixels.max())
    if level == WHITE or 8 * np.count_nonzero(pixels == level) < pixels.size:
        return pixels, target
    stripped = _strip_margin(pixels, target, level)
    return (pixels, target) if is_single_mark(stripped[0]) else stripped
