"""Finding fill: the constant level outside a line's bounding polygon, or in its padding."""

import numpy as np
from scipy import ndimage

from metrics.preprocessing.morphology import (
    Mask,
    Pixels,
    compute_quantile,
    dilate,
    erode,
    get_border,
    get_corners,
)

_MIN_SHAPE = (16, 32)
_MIN_BORDER_FRACTION = 0.1
_MIN_BACKGROUND_FRACTION = 0.1
_MIN_CONTRAST = 16
_MAX_BLACK = 32
_TOLERANCE = 2
_BLACK_TOLERANCE = 24  # JPEG ringing


def find_fill(pixels: Pixels) -> Mask | None:
    """Return the mask of the fill around the line, or None if its background reaches the border."""
    if np.less(pixels.shape, _MIN_SHAPE).any():
        return None
    corners, border = get_corners(pixels), get_border(pixels)
    for level in np.unique(corners).tolist():
        tolerance = _BLACK_TOLERANCE if level <= _MAX_BLACK else _TOLERANCE
        if (
            _match_level(corners, level, tolerance).sum() >= 2
            and _match_level(border, level, tolerance).mean() >= _MIN_BORDER_FRACTION
        ):
            matches = _match_level(pixels, level, tolerance)
            if np.count_nonzero(matches) / matches.size > 1 - _MIN_BACKGROUND_FRACTION:
                continue
            median = compute_quantile(pixels[~matches], 0.5)
            if median > level + _MIN_CONTRAST:
                fill = _find_dark_fill(matches)
                if fill is None or (level > _MAX_BLACK and _is_shadow(pixels, fill, level)):
                    return None
                return dilate(fill, 1)  # with its antialiased edge
            if median < level - _MIN_CONTRAST and _is_background(pixels, ~matches, median):
                return matches
    return None


def _match_level(pixels: Pixels, level: int, tolerance: int) -> Mask:
    return (pixels >= max(0, level - tolerance)) & (pixels <= min(255, level + tolerance))


def _find_dark_fill(matches: Mask) -> Mask | None:
    """Separate the fill from ink of the same level by thickness, since the two may touch."""
    radius = max(2, round(_measure_enclosed_thickness(matches)))
    margin = 2 * radius + 1
    # The fill continues outside the image, so that slivers along the border survive the opening.
    opened = dilate(erode(np.pad(matches, margin, constant_values=True), radius), radius)
    labels, _ = ndimage.label(opened)
    fill = (labels == labels[0, 0])[margin:-margin, margin:-margin]
    is_thick = erode(np.pad(fill, 1), radius).any()
    is_frame = erode(np.pad(fill[[0, -1]], 1), 8 * radius, axes=(1,))[1:3].any(axis=1).all()
    if not (is_thick or is_frame):  # the outer strokes of a tightly cropped binary image
        return None
    for _ in range(2 * radius):  # The opening cut off the fill's acute corners.
        fill = dilate(fill, 1) & matches
    return fill


def _is_shadow(pixels: Pixels, region: Mask, level: int) -> bool:
    """Return whether `region` is shadow and not gray fill: its edge is soft, or touches writing."""
    outline = pixels[dilate(region, 2) & ~dilate(region, 1)]
    return not len(outline) or compute_quantile(outline, 0.2) < level + _MIN_CONTRAST


def _measure_enclosed_thickness(mask: Mask) -> float:
    """Return the median length of the vertical runs that touch neither the top nor the bottom."""
    edges = np.diff(mask.T, axis=1, prepend=False, append=False)
    starts, ends = (np.flatnonzero(edges) % edges.shape[1]).reshape(-1, 2).T
    lengths = (ends - starts)[(starts > 0) & (ends < len(mask))]
    return float(np.median(lengths)) if len(lengths) else 1.0


def _is_background(pixels: Pixels, region: Mask, level: int) -> bool:
    """Return whether `region` is background inside a lighter fill, and not ink: solid and flat."""
    columns = region.any(axis=0)
    if level < 2 * _MAX_BLACK or columns.mean() < 0.97:
        return False
    levels = pixels[region]
    return bool(
        np.count_nonzero(erode(region, 4)) > 0.5 * len(levels)
        and np.count_nonzero(_match_level(levels, level, _MIN_CONTRAST)) / len(levels) > 0.6
    )
