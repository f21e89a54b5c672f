"""Cropping the padding of a batch's images, and rejecting padding that would be scored."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from bench.support.errors import InputError
from metrics.features import Array

_WHITE = 255
_MIN_PADDING_CONTRAST = 16
_MIN_INK_CONTRAST = 64
_MAX_POLYGON_MARGIN = 2
_SIGNED_ZERO_LEVELS = (127, 128)  # of 0 in [-1, 1], truncated or rounded
_MAX_BORDER_FRACTION = 1 / 8
_MAX_EDGE_BLUR = 3  # columns, in a batch that was resized after padding


class _Axis(NamedTuple):
    """The terms for one axis in error messages."""

    parameter: str
    unit: str
    start: str
    end: str


_HORIZONTAL = _Axis("widths", "columns", "left", "right")
_VERTICAL = _Axis("heights", "rows", "top", "bottom")


def crop_padding(
    image: Image.Image, width: int | None, height: int | None, name: str
) -> Image.Image:
    """Return the top left `width` x `height` pixels. None stands for the image's full size.

    Raises InputError if padding remains. An axis whose full size is given explicitly is not
    checked, so that an image that really has a constant border can be scored.
    """
    pixels = np.asarray(image.convert("L"))
    cropped = pixels[:height, :width]
    _check_axis(pixels, cropped, width, _HORIZONTAL, name)
    _check_axis(pixels.T, cropped.T, height, _VERTICAL, name)
    return image.crop((0, 0, width or image.width, height or image.height))


def has_constant_border(image: Image.Image) -> bool:
    """Return whether `image` has a border that may be padding, even if `crop_padding` keeps it."""
    pixels = np.asarray(image.convert("L"))
    return any(_count_border_columns(np.rot90(pixels, turns)) for turns in range(4))


def _check_axis(pixels: Array, cropped: Array, size: int | None, axis: _Axis, name: str) -> None:
    """Raise InputError unless the columns of `cropped` have all of the writing and no padding."""
    full_size = pixels.shape[1]
    if size == full_size:
        return
    start_hint = (
        f"`{axis.parameter}` crops only at the {axis.end}, so give a list of cropped images."
    )
    if size is not None:
        if size > full_size:
            raise InputError(
                f"{name} has {full_size:,} {axis.unit}, but `{axis.parameter}` gives {size:,}. "
                "Give each image's size in pixels, before padding."
            )
        if _is_padded_at_start(pixels, size):
            raise InputError(f"{name} is padded at the {axis.start}. {start_hint}")
    end_hint = f"Give each image's size before padding as `{axis.parameter}`."
    sides = (axis.start, cropped, start_hint), (axis.end, cropped[:, ::-1], end_hint)
    for side, columns, hint in sides:
        if count := _count_padding_columns(columns):
            raise InputError(
                f"{name} has {count:,} {axis.unit} of padding at the {side}, with the gray level "
                f"{columns[0, 0]} of {_WHITE}, which would change its scores. {hint} If they are "
                f"part of the image, give its full size in `{axis.parameter}`."
            )


def _is_padded_at_start(pixels: Array, size: int) -> bool:
    """Return whether cropping to `size` columns would keep the padding and cut the writing."""
    full_size = pixels.shape[1]
    columns = np.flatnonzero((pixels != pixels[0, 0]).any(axis=0))
    if not columns.size or np.ptp(pixels[:, size:]) <= _MIN_INK_CONTRAST:
        return False
    # A generator may draw beyond `size`, after an ordinary margin or after a blank line.
    start, end = int(columns[0]), int(columns[-1]) + 1
    return start > _MAX_BORDER_FRACTION * full_size and start != size and end - start <= size


def _count_padding_columns(pixels: Array) -> int:
    """Count the columns of the leading border, unless a generator could have drawn it.

    Saturated outputs give thin borders, and wide ones with a ragged or gradual edge.
    """
    count, level = _count_border_columns(pixels), int(pixels[0, 0])
    if not count or level in _SIGNED_ZERO_LEVELS:
        return count
    content = pixels[(pixels != level).any(axis=1), count:]
    contrasts = np.abs(np.median(content, axis=0) - level)
    is_sharp = 2 * contrasts[:_MAX_EDGE_BLUR].max() > np.median(contrasts)
    return count if is_sharp and count > _MAX_BORDER_FRACTION * min(pixels.shape) else 0


def _count_border_columns(pixels: Array) -> int:
    """Count the leading columns of one constant level that is not the background's.

    White is never padding: preprocessing crops it, and the reference programs score it.
    """
    level = int(pixels[0, 0])
    if level == _WHITE or np.ptp(pixels[:, 0]):
        return 0
    is_content = pixels != level
    columns, rows = is_content.any(axis=0), is_content.any(axis=1)
    if not columns.any():
        return 0
    count, content = int(columns.argmax()), pixels[rows][:, columns]
    if level == 0:
        # Preprocessing also removes the black around light ink, and that outside a line's polygon.
        is_polygon_fill = count <= _MAX_POLYGON_MARGIN and content[0, 0] == content[-1, 0] == 0
        is_padding = np.median(content) > _MIN_INK_CONTRAST and not is_polygon_fill
    else:
        is_padding = abs(np.median(content) - level) > _MIN_PADDING_CONTRAST
    return count if is_padding else 0
