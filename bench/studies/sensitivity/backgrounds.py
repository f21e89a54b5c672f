"""Changes to the background of a grayscale line on white. They keep the writing intact."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from metrics.preprocessing.ink import find_ink_box

BackgroundChange = Callable[[Image.Image, np.random.Generator], Image.Image]

_MARGIN = 20
_TINT_LEVEL = 185
_STAIN_SIZE = 1 / 16  # in image heights
_MAX_STAIN_DARKNESS = 0.45


def tint_background(image: Image.Image, _: np.random.Generator) -> Image.Image:
    """Return the line with a margin, on a background of level 185."""
    return _apply_reflectance(_add_margin(image), np.array(_TINT_LEVEL / 255))


def add_dust(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Return the line with a margin that has one gray pixel."""
    padded = _add_margin(image)
    padded.putpixel((int(rng.integers(padded.width)), int(rng.integers(_MARGIN // 2))), 128)
    return padded


def fill_outside_polygon(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Return the line inside a jagged polygon, with black outside it."""
    padded = _add_margin(image)
    x = np.linspace(0, padded.width - 1, 2 + padded.width // image.height)
    top, bottom = rng.integers(_MARGIN - 2, size=(2, len(x)))
    outline = [*zip(x, top, strict=True), *zip(x[::-1], padded.height - 1 - bottom, strict=True)]
    mask = Image.new("1", padded.size)
    ImageDraw.Draw(mask).polygon(np.ravel(outline).tolist(), fill=1)
    return Image.composite(padded, Image.new("L", padded.size, 0), mask)


def add_rule(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Return the line with a gray, slightly sloping rule through the lower half of its ink."""
    padded = _add_margin(image)
    _, top, _, bottom = find_ink_box(padded) or (0, 0, *padded.size)
    rows, columns = np.ogrid[: padded.height, : padded.width]
    middle_row = top + rng.uniform(0.5, 0.8) * (bottom - top)
    center = middle_row + rng.uniform(-0.003, 0.003) * (columns - padded.width / 2)
    thickness = max(1, (bottom - top) / 48)
    coverage = ((thickness + 1) / 2 - np.abs(rows - center)).clip(0, 1)
    return _apply_reflectance(padded, 1 - rng.uniform(0.3, 0.6) * coverage)


def add_shadow(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Return the line as in a phone photo: a soft, oblique shadow edge halves the brightness."""
    padded = _add_margin(image)
    rows, columns = np.ogrid[: padded.height, : padded.width]
    distances = columns - rng.uniform(0.2, 0.8) * padded.width + rng.uniform(-1, 1) * rows
    edge = np.tanh(rng.choice([-1, 1]) * distances / image.height)
    return _apply_reflectance(padded, (0.675 + 0.225 * edge) * (1 - 0.1 * rows / padded.height))


def invert_polarity(image: Image.Image, _: np.random.Generator) -> Image.Image:
    return ImageOps.invert(image)


def stain_background(image: Image.Image, strength: float, rng: np.random.Generator) -> Image.Image:
    """Add stains about a stroke wide, which resemble a generator's artifacts."""
    size = max(1.0, _STAIN_SIZE * image.height)
    noise = rng.normal(size=(int(image.height / size) + 1, int(image.width / size) + 1))
    field = Image.fromarray(noise.astype(np.float32)).resize(image.size, Image.Resampling.BICUBIC)
    stains = (np.asarray(field) - 1).clip(0, 1)
    return _apply_reflectance(image, 1 - strength * _MAX_STAIN_DARKNESS * stains)


def _add_margin(image: Image.Image) -> Image.Image:
    return ImageOps.expand(image, _MARGIN, 255)


def _apply_reflectance(image: Image.Image, reflectance: NDArray[np.floating]) -> Image.Image:
    return Image.fromarray((np.asarray(image) * reflectance).round().astype(np.uint8))


BACKGROUND_CHANGES: dict[str, BackgroundChange] = {
    "grey paper": tint_background,
    "dust": add_dust,
    "polygon fill": fill_outside_polygon,
    "printed rule": add_rule,
    "shadow": add_shadow,
    "inverted": invert_polarity,
}
