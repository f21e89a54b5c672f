"""Decoding image files, so that every lossless encoding of an image gives the same pixels."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from bench.support.errors import CorruptFileError

_FORMATS = {
    "PNG": (".png",),
    "JPEG": (".jpg", ".jpeg", ".jfif"),
    "TIFF": (".tif", ".tiff"),
    "BMP": (".bmp",),
    "WEBP": (".webp",),
    "GIF": (".gif",),
    "PPM": (".pgm", ".pbm", ".ppm", ".pnm"),
}
SUFFIXES = tuple(suffix for suffixes in _FORMATS.values() for suffix in suffixes)
UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".avif", ".jp2", ".jxl")
MAX_PIXELS = 50_000_000
MAX_PAGE_PIXELS = 89_000_000  # Pillow warns of a decompression bomb from 89.5 million.

_DECODE_ERRORS = (OSError, ValueError, SyntaxError, LookupError, TypeError, EOFError, struct.error)
_TOO_LARGE_MESSAGE = "it has more than {:,} pixels"


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def open_image(path: Path, *, verify: bool = True) -> Image.Image:
    """Decode a file to an upright, opaque 8-bit image: mode "RGB" if it has color, else "L".

    `verify` also checks a PNG's checksums, which decoding skips.
    """
    if verify:
        with open_raw_image(path) as image:
            image.verify()
    with open_raw_image(path) as image:
        return _convert_mode(ImageOps.exif_transpose(image))


@contextmanager
def open_raw_image(path: Path, *, is_page: bool = False) -> Iterator[Image.Image]:
    """Open a file without decoding or converting it. Errors become CorruptFileError.

    With `is_page`, the file may be JPEG 2000 and have up to `MAX_PAGE_PIXELS`.
    """
    formats = [*_FORMATS, "JPEG2000"] if is_page else list(_FORMATS)
    max_pixels = MAX_PAGE_PIXELS if is_page else MAX_PIXELS
    # Pillow detects formats by content, and would pass PostScript named .png to Ghostscript.
    with _wrap_decode_errors(path, max_pixels), Image.open(path, formats=formats) as image:
        _check_size(image, max_pixels)
        yield image


def normalize_image(image: Image.Image, name: Path, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Return a copy of `image` as `open_image` would convert it. Errors call it `name`."""
    with _wrap_decode_errors(name, max_pixels):
        _check_size(image, max_pixels)
        return _convert_mode(ImageOps.exif_transpose(image))


@contextmanager
def _wrap_decode_errors(path: Path, max_pixels: int) -> Iterator[None]:
    try:
        yield
    except (*_DECODE_ERRORS, Image.DecompressionBombError) as error:
        cause = {
            Image.DecompressionBombError: _TOO_LARGE_MESSAGE.format(max_pixels),
            UnidentifiedImageError: f"it is corrupt, or is none of {', '.join(_FORMATS)}",
        }.get(type(error), error)
        raise CorruptFileError(
            f"Cannot read the image {path}: {cause}. Replace or remove it."
        ) from None


def _check_size(image: Image.Image, max_pixels: int) -> None:
    if image.width * image.height > max_pixels:
        raise ValueError(_TOO_LARGE_MESSAGE.format(max_pixels))
    if 0 in image.size:
        raise ValueError("it has no pixels")


def _convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Keep the high byte, as Pillow does for 16-bit color. Values below 256 are kept unscaled."""
    values = np.asarray(image)
    low, high = values.min(), values.max()
    if image.mode == "F" or low < 0 or 2**8 <= high < 2**14 or high >= 2**16:
        raise ValueError(f"its range is unclear, with {values.dtype} values from {low} to {high}")
    gray = (values >> 8 if high >= 2**8 else values).astype(np.uint8)
    if "transparency" in image.info:
        gray[values == image.info["transparency"]] = 255
    return Image.fromarray(gray)


def _convert_mode(image: Image.Image) -> Image.Image:
    """Composite `image` onto white, and return it in mode "RGB" if it has color, else in "L"."""
    if image.mode.startswith(("I", "F")):
        return _convert_to_8_bit(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode in ("1", "L"):
        return image.convert("L")
    rgb = image.convert("RGB")
    red, green, blue = rgb.split()
    return red if red.tobytes() == green.tobytes() == blue.tobytes() else rgb
