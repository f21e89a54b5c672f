"""Matching a page image to the coordinate system of its XML."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageOps

from bench.data.image_io import MAX_PAGE_PIXELS, normalize_image, open_raw_image
from bench.data.page_xml.layout import PageLayout
from bench.support.errors import InputError
from metrics.features import Array

_MAX_ASPECT_ERROR = 0.01
_THUMBNAIL_SIZE = 1024
_INVERSE_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
"""By EXIF orientation, the transpose from the upright image back to the stored pixels."""


class PageSizeError(InputError):
    """The XML's coordinates cannot be mapped onto the image."""


@dataclass(frozen=True)
class PageImage:
    path: Path
    size: tuple[int, int]
    """In the orientation that the XML describes."""
    scale: tuple[float, float]
    """Pixels per unit of the XML's x and y."""

    @classmethod
    def from_header(cls, path: Path, xml_path: Path, layout: PageLayout) -> "PageImage":
        with open_raw_image(path, is_page=True) as image:
            # The method of the base class does not decode a PNG to look for trailing EXIF data.
            orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
            size, dpi = image.size, image.info.get("dpi", (0, 0))
            is_transposed = orientation in (5, 6, 7, 8)
            # Pillow already reports the upright size of a TIFF.
            upright_size = size[::-1] if is_transposed and image.format != "TIFF" else size
        if layout.size:
            for width, height in (upright_size, upright_size[::-1])[: 1 + is_transposed]:
                scale = width / layout.size[0], height / layout.size[1]
                if abs(scale[0] / scale[1] - 1) <= _MAX_ASPECT_ERROR + 1 / min(size):
                    return cls(path, (width, height), scale)
            raise PageSizeError(
                f"{xml_path} describes a page of {layout.size[0]:g}x{layout.size[1]:g}, but {path} "
                f"is {size[0]}x{size[1]}. Use the image that was annotated, at any scale but "
                "neither cropped nor rotated."
            )
        if not layout.units_per_inch:
            return cls(path, upright_size, (1, 1))
        if min(dpi) > 1:
            scale = float(dpi[0]) / layout.units_per_inch, float(dpi[1]) / layout.units_per_inch
            return cls(path, upright_size, scale)
        raise PageSizeError(
            f"{xml_path} does not measure in pixels, and {path} states no resolution. Add WIDTH "
            "and HEIGHT to the XML's Page element."
        )

    def load_grayscale(self, polygons: Sequence[Array]) -> Image.Image:
        """Decode the image in the orientation that `polygons`, which are in pixels, describe."""
        with open_raw_image(self.path, is_page=True) as image:
            image.draft("L", None)
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            if image.mode in ("L", "RGB") and not image.has_transparency_data:
                # The common case avoids the copies that `normalize_image` makes of a large image.
                upright = image if image.mode == "L" else image.convert("L")
                ImageOps.exif_transpose(upright, in_place=True)
            else:
                upright = normalize_image(image, self.path, MAX_PAGE_PIXELS).convert("L")
        if orientation not in _INVERSE_TRANSPOSES:
            return upright
        # Some annotation tools apply the EXIF orientation, and others ignore it.
        stored = upright.transpose(_INVERSE_TRANSPOSES[orientation])
        candidates = [page for page in (upright, stored) if page.size == self.size]
        return max(candidates, key=lambda page: _measure_enclosed_detail(page, polygons))


def _measure_enclosed_detail(page: Image.Image, polygons: Sequence[Array]) -> float:
    """Return the sum of squared horizontal gradients inside `polygons`. Writing makes it high."""
    factor = max(max(page.size) // _THUMBNAIL_SIZE, 1)
    thumbnail = page.reduce(factor)
    mask = Image.new("1", thumbnail.size)
    for polygon in polygons:
        ImageDraw.Draw(mask).polygon((polygon / factor).ravel().tolist(), fill=1)
    gradients = np.diff(np.asarray(thumbnail, float), axis=1)
    return float((gradients[np.asarray(mask)[:, 1:]] ** 2).sum())
