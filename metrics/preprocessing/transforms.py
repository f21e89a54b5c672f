"""Transforms from an image to a metric's input: (H, W) grayscale or (H, W, 3) color pixels."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from metrics.features import Array
from metrics.preprocessing.ink import (
    Pixels,
    binarize_image,
    crop_to_ink,
    pad_to_width,
    resize_to_height,
)

TransformFunction = Callable[[Image.Image, np.random.Generator], Array]

HWD_HEIGHT = 32
_LINE_HEIGHT = 64
_FOLDED_WIDTH = 1024
_FOLD_COUNT = 4
_WORD_GAP = 32
_TROCR_SIZE = 384


@dataclass(frozen=True)
class Transform:
    """Maps an image to values from 0 to 255. A tiling transform stacks its tiles along axis 0."""

    id: str
    """Stored in signatures and feature cache keys, so it never changes."""
    function: TransformFunction
    is_seeded: bool = False
    """Whether the output depends on the random generator."""
    uses_preprocessing: bool = True
    """Whether `function` takes the result of `crop_to_ink`, and not the image as stored."""
    is_reference: bool = False
    """Whether it reproduces another program. If not, it is versioned with protocol `lines`."""

    def __call__(self, image: Image.Image, rng: np.random.Generator) -> Array:
        return self.function(crop_to_ink(image) if self.uses_preprocessing else image, rng)


def define_transform(transform_id: str, **flags: bool) -> Callable[[TransformFunction], Transform]:
    """Return a decorator that makes a function a transform with this id and these flags."""
    return lambda function: Transform(transform_id, function, **flags)


@define_transform("whole_line")
def resize_whole_line(ink: Image.Image, _: np.random.Generator) -> Pixels:
    """Resize the ink to height 32, and pad its width to a multiple of VGG's stride, 32."""
    line = np.asarray(resize_to_height(ink, HWD_HEIGHT))
    return pad_to_width(line, math.ceil(line.shape[1] / HWD_HEIGHT) * HWD_HEIGHT)


@define_transform("folded")
def fold_line(ink: Image.Image, _: np.random.Generator) -> Pixels:
    """Repeat or shrink the line to 1024x64, and stack its quarters into a 256x256 square."""
    return _fold_into_square(_resize_ink(ink))


@define_transform("folded_binary")
def fold_binarized_line(ink: Image.Image, _: np.random.Generator) -> Pixels:
    return _fold_into_square(binarize_image(_resize_ink(ink)))


@define_transform("random_crop", is_seeded=True)
def crop_random_square(ink: Image.Image, rng: np.random.Generator) -> Pixels:
    """Crop one 64x64 square from the ink, resized to height 64."""
    return crop_random_window(np.asarray(_resize_ink(ink)), _LINE_HEIGHT, rng)


@define_transform("random_crop_binary", is_seeded=True)
def crop_random_binarized_square(ink: Image.Image, rng: np.random.Generator) -> Pixels:
    return crop_random_window(np.asarray(binarize_image(_resize_ink(ink))), _LINE_HEIGHT, rng)


@define_transform("random_tile", is_seeded=True)
def crop_random_tile(ink: Image.Image, rng: np.random.Generator) -> Pixels:
    return crop_random_square.function(ink, rng)[None]


@define_transform("tiles")
def split_into_tiles(ink: Image.Image, _: np.random.Generator) -> Pixels:
    """Return the minimum number of evenly spaced 64x64 squares that cover the ink."""
    return crop_covering_windows(np.asarray(_resize_ink(ink)), _LINE_HEIGHT)


@define_transform("reading")
def resize_ink_for_trocr(ink: Image.Image, _: np.random.Generator) -> Pixels:
    """Resize the ink to 384x384."""
    return resize_for_trocr(ink)


def resize_for_trocr(image: Image.Image) -> Pixels:
    return np.asarray(image.resize((_TROCR_SIZE, _TROCR_SIZE), Image.Resampling.BILINEAR))


def compute_random_crop_ink_fraction(ink: Image.Image, rng: np.random.Generator) -> float:
    """Return the fraction of the ink that `crop_random_square` keeps with the same `rng`."""
    line = np.asarray(binarize_image(_resize_ink(ink)))
    return compute_ink_fraction(crop_random_window(line, _LINE_HEIGHT, rng), line)


def compute_ink_fraction(part: Pixels, whole: Pixels) -> float:
    """Return the ratio of the black pixel counts of binarized images, or 1 if `whole` is blank."""
    ink_area = np.count_nonzero(whole == 0)
    return np.count_nonzero(part == 0) / ink_area if ink_area else 1.0


def crop_covering_windows(line: Pixels, width: int) -> Pixels:
    line = pad_to_width(line, width)
    starts = np.linspace(0, line.shape[1] - width, math.ceil(line.shape[1] / width))
    return np.stack([line[:, start : start + width] for start in starts.round().astype(int)])


def crop_random_window(line: Pixels, width: int, rng: np.random.Generator) -> Pixels:
    line = pad_to_width(line, width)
    start = int(rng.integers(line.shape[1] - width + 1))
    return line[:, start : start + width]


def _resize_ink(ink: Image.Image) -> Image.Image:
    return resize_to_height(ink, _LINE_HEIGHT)


def _fold_into_square(line: Image.Image) -> Pixels:
    if line.width > _FOLDED_WIDTH:
        line = line.resize((_FOLDED_WIDTH, _LINE_HEIGHT), Image.Resampling.BICUBIC)
    period = pad_to_width(np.asarray(line), line.width + _WORD_GAP)
    row = period[:, np.arange(_FOLDED_WIDTH) % period.shape[1]]
    return np.vstack(np.hsplit(row, _FOLD_COUNT))
