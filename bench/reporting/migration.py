"""Recovering `label_parts` and `sample_images` for records that predate those fields."""

import re
from pathlib import Path

from PIL import Image, ImageOps

from bench.evaluation.record import LabelParts

_TAG_PATTERN = re.compile(r"smoke|small|released|modified|fine-tuned|stitched words|\w+ evaluation")
# The geometry of such a record's samples.png, in pixels.
_LEFT_MARGIN, _COLUMN_GAP = 24, 72
_HEADER_HEIGHT, _CAPTION_HEIGHT, _IMAGE_HEIGHT, _ROW_STRIDE = 44, 22, 64, 98


def parse_label(label: str, variant: str) -> LabelParts:
    """Return the title, and the tags that `run` appended to it other than `variant`.

    Parentheses that hold anything but known tags came from the user, and stay in the title.
    """
    title, _, suffix = " ".join(label.split()).rpartition(" (")
    tags = [tag for tag in suffix.removesuffix(")").split(", ") if tag != variant]
    if title and all(map(_TAG_PATTERN.fullmatch, tags)):
        return {"title": title, "tags": tags}
    return {"title": label, "tags": []}


def crop_sample_images(path: Path) -> list[list[Image.Image]]:
    """Return the (reference, real, generated) images of each row of a samples.png."""
    with Image.open(path) as file:
        grid = file.convert("L")
    column_stride, remainder = divmod(grid.width + _LEFT_MARGIN, 3)
    width = column_stride - _COLUMN_GAP
    if remainder or (grid.height - _HEADER_HEIGHT) % _ROW_STRIDE or width <= 0:
        raise ValueError(f"its size, {grid.width}x{grid.height}, is not that of a sample grid")

    def crop_image(left: int, top: int) -> Image.Image:
        cell = grid.crop((left, top, left + width, top + _IMAGE_HEIGHT))
        ink_box = ImageOps.invert(cell).getbbox()
        return cell.crop((0, 0, ink_box[2] if ink_box else 1, _IMAGE_HEIGHT))

    return [
        [crop_image(left, top) for left in range(_LEFT_MARGIN, grid.width, column_stride)]
        for top in range(_HEADER_HEIGHT + _CAPTION_HEIGHT, grid.height, _ROW_STRIDE)
    ]
