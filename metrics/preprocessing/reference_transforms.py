"""The transforms of reference implementations, with their exact rounding and padding."""

from functools import partial

import numpy as np
from PIL import Image, ImageOps

from metrics.features import Array
from metrics.preprocessing.ink import MAX_ASPECT_RATIO, Pixels, binarize_image
from metrics.preprocessing.resize import resize_area, resize_bilinear
from metrics.preprocessing.transforms import (
    HWD_HEIGHT,
    Transform,
    compute_ink_fraction,
    define_transform,
    resize_for_trocr,
)

_GANWRITING_SIZE = 64
_INCEPTION_SIZE = 299
_NEAREST = Image.Resampling.NEAREST

_define_reference = partial(define_transform, is_reference=True, uses_preprocessing=False)

# The HWD package (Pippi et al., 2023).


@_define_reference("package_line")
def resize_stored_line(image: Image.Image, _: np.random.Generator) -> Pixels:
    """Resize the stored image, with its margins, to height 32 by nearest neighbor."""
    padding = max(0, image.height - image.width)
    image = ImageOps.expand(image, (padding // 2, 0, padding - padding // 2, 0), "white")
    return np.asarray(_resize_nearest(image, HWD_HEIGHT))


@_define_reference("package_line_trimmed", uses_preprocessing=True)
def resize_cropped_line(ink: Image.Image, rng: np.random.Generator) -> Pixels:
    return resize_stored_line(ink, rng)


@_define_reference("left_square")
def crop_left_square(image: Image.Image, _: np.random.Generator) -> Pixels:
    """Return the leftmost square at 32x32. A narrow image is padded with black."""
    return _crop_square(image, 0)


@_define_reference("left_square_binary")
def crop_binarized_left_square(image: Image.Image, _: np.random.Generator) -> Pixels:
    return _crop_square(binarize_image(image), 0)


def compute_left_square_ink_fraction(image: Image.Image, _: np.random.Generator) -> float:
    return _compute_left_ink_fraction(image, image.height)


@_define_reference("package_tiles")
def split_into_whole_squares(image: Image.Image, _: np.random.Generator) -> Pixels:
    """Return every whole square of the image at 32x32, in grayscale."""
    gray = image.convert("L")
    return np.stack(
        [_crop_square(gray, index) for index in range(max(1, image.width // image.height))]
    )


@_define_reference("package_reading")
def resize_stored_line_for_trocr(image: Image.Image, _: np.random.Generator) -> Pixels:
    """Resize the stored image to height 64 by nearest neighbor, and then to 384x384."""
    return resize_for_trocr(_resize_nearest(image, 64))


def _resize_nearest(image: Image.Image, height: int) -> Image.Image:
    return image.resize((max(1, int(height * image.width / image.height)), height), _NEAREST)


def _crop_square(image: Image.Image, index: int) -> Pixels:
    size = image.height
    square = image.crop((index * size, 0, (index + 1) * size, size))
    return np.asarray(square.resize((HWD_HEIGHT, HWD_HEIGHT), _NEAREST))


# GANwriting (Kang et al., 2020), whose script One-DM uses too.


@_define_reference("left_columns")
def crop_left_columns(image: Image.Image, _: np.random.Generator) -> Array:
    """Resize the first 64 columns to 64x64. Color channels are in OpenCV's order, BGR."""
    columns = np.asarray(image)[:, :_GANWRITING_SIZE]
    return resize_area(columns[..., ::-1] if columns.ndim == 3 else columns, _GANWRITING_SIZE)


@_define_reference("left_columns_binary")
def crop_binarized_left_columns(image: Image.Image, rng: np.random.Generator) -> Array:
    return crop_left_columns(binarize_image(image), rng)


def compute_left_columns_ink_fraction(image: Image.Image, _: np.random.Generator) -> float:
    return _compute_left_ink_fraction(image, _GANWRITING_SIZE)


def _compute_left_ink_fraction(image: Image.Image, width: int) -> float:
    ink = np.asarray(binarize_image(image))
    return compute_ink_fraction(ink[:, :width], ink)


# TS-GAN (Davis et al., 2020).


@_define_reference("full_width")
def pad_full_width(image: Image.Image, _: np.random.Generator) -> Pixels:
    """Keep the stored image. Inception resizes it to height 299 and pools over its full width."""
    min_width = -(-image.height * 75 // _INCEPTION_SIZE)  # Inception has no output below 75 pixels.
    padding = max(0, min_width - image.width)
    image = ImageOps.expand(image, (0, 0, padding, 0), "white")
    width = min(image.width, MAX_ASPECT_RATIO * image.height)
    return np.asarray(image.resize((width, image.height)))


@_define_reference("full_width_binary")
def pad_binarized_full_width(image: Image.Image, rng: np.random.Generator) -> Pixels:
    return pad_full_width(binarize_image(image), rng)


# pytorch-fid, and CONSTANT's use of it.


@_define_reference("squeezed")
def resize_to_square(image: Image.Image, _: np.random.Generator) -> Array:
    """Resize the stored image to 299x299."""
    return resize_bilinear(np.asarray(image), _INCEPTION_SIZE)


@_define_reference("squeezed_trimmed", uses_preprocessing=True)
def resize_ink_to_square(ink: Image.Image, rng: np.random.Generator) -> Array:
    return resize_to_square(ink, rng)


@_define_reference("squeezed_trimmed_binary", uses_preprocessing=True)
def resize_binarized_ink_to_square(ink: Image.Image, rng: np.random.Generator) -> Array:
    return resize_to_square(binarize_image(ink), rng)


def make_black_padded_resize(width: int) -> Transform:
    """Return a transform that crops or pads with black to `width`, and resizes to 299x299."""

    @_define_reference(f"squeezed_on_black_{width}")
    def pad_and_resize(image: Image.Image, rng: np.random.Generator) -> Array:
        return resize_to_square(image.crop((0, 0, width, image.height)), rng)

    return pad_and_resize
