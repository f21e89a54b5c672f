"""Classifying the connected components of dark marks on white as writing or dust."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from metrics.preprocessing.background import MAX_INK_LEVEL
from metrics.preprocessing.morphology import (
    WHITE,
    Mask,
    Pixels,
    compute_quantile,
    dilate,
    erode,
    estimate_stroke_width,
)

_MIN_AREA = 3
_PENCIL_LEVEL = 215  # Beside darker ink, a letter counts as writing up to this level.

# Summed darkness, relative to a square dot of the stroke's width and darkness.
_MIN_MARK_MASS = 0.25
_MIN_LETTER_MASS = 1.5
# In letter heights.
_MIN_LETTER_HEIGHT = 0.45
_MAX_LETTER_HEIGHT = 10
_MAX_VERTICAL_DISTANCE = 1.0
_MAX_HORIZONTAL_DISTANCE = 2.0
_MAX_CHAIN_LENGTH = 4  # Marks may follow other marks, as in an ellipsis.


@dataclass(frozen=True)
class Segmentation:
    writing: Mask
    dust: Mask
    letter_height: float
    """The median height of the components, weighted by their strokes, in pixels."""


def segment_writing(pixels: Pixels) -> Segmentation | None:
    """Return the writing and the dust, or None if there is no writing.

    A letter always counts as writing. A dot, accent or punctuation mark counts if it is
    near a letter, and has enough ink for the stroke width.
    """
    is_ink = pixels <= MAX_INK_LEVEL
    labels, count = ndimage.label(is_ink, np.ones((3, 3), bool))
    positions = np.flatnonzero(is_ink)
    ids = labels.ravel()[positions].astype(np.intp) - 1  # each ink pixel's component
    areas = np.bincount(ids, minlength=count)
    if areas.max(initial=0) < _MIN_AREA:
        return None
    rows = positions // pixels.shape[1]
    columns, levels = positions - rows * pixels.shape[1], pixels.ravel()[positions]
    masses = np.bincount(ids, WHITE - levels, count)
    tops, bottoms = _find_extents(rows, ids, count)
    heights = bottoms - tops + 1
    order = heights.argsort()
    # Weighted by horizontal runs and by height, so that no blot, dash or speckle dominates.
    run_counts = np.bincount(ids, np.diff(positions, prepend=-2) > 1, count)
    weights = (run_counts * np.minimum(heights, 16))[order].cumsum()
    letter_height = float(heights[order][np.searchsorted(weights, weights[-1] / 2)])
    is_tall = heights >= _MIN_LETTER_HEIGHT * letter_height

    # Only letters set the thresholds: black dust must not raise them past faint pencil.
    letter_levels = levels[is_tall[ids]]
    darkest = int(letter_levels.min())
    threshold = darkest + (WHITE - darkest) * 2 // 3
    pencil_threshold = max(_PENCIL_LEVEL, darkest + (WHITE - darkest) * 4 // 5)
    is_stroke = pixels < (darkest + WHITE) // 2
    in_blot = (heights > _MAX_LETTER_HEIGHT * letter_height)[ids]
    is_stroke[rows[in_blot], columns[in_blot]] = False  # such as a redaction bar on a page
    stroke_width = estimate_stroke_width(is_stroke)
    typical_darkness = WHITE - compute_quantile(letter_levels, 0.25)
    relative_masses = masses / (typical_darkness * stroke_width**2)
    darkest_levels, _ = _find_extents(levels.astype(np.intp), ids, count)

    lefts, rights = _find_extents(columns, ids, count)
    # A faint and narrow component is the edge of a scan, or of a box on a form.
    is_pencil = (darkest_levels < pencil_threshold) & (4 * (rights - lefts) > heights)
    is_dark = darkest_levels < threshold
    is_letter = is_tall & (relative_masses >= _MIN_LETTER_MASS) & (is_dark | is_pencil)
    is_letter[np.where(is_tall, masses, 0).argmax()] = True
    is_mark = is_dark & (relative_masses >= _MIN_MARK_MASS)
    is_mark &= (areas > 1) | (stroke_width < 1.2)
    is_kept = _attach_marks(rows, columns, ids, is_letter, is_mark, pixels.shape[1], letter_height)

    dust = np.zeros_like(is_ink)
    in_dust = ~is_kept[ids]
    dust[rows[in_dust], columns[in_dust]] = True
    strong = (pixels < threshold) & is_ink & ~dust
    # Faint pixels beside a strong stroke are only its soft edge.
    faint = (pixels < pencil_threshold) & is_ink & ~dust & ~dilate(strong, round(stroke_width) + 2)
    return Segmentation(strong | faint, dust, letter_height)


def _find_extents(
    values: NDArray[np.intp], groups: NDArray[np.integer], group_count: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return each group's minimum and maximum. An empty group's minimum exceeds its maximum."""
    minima, maxima = np.full(group_count, 2**30, np.intp), np.full(group_count, -(2**30), np.intp)
    np.minimum.at(minima, groups, values)
    np.maximum.at(maxima, groups, values)
    return minima, maxima


def _attach_marks(
    rows: NDArray[np.intp],
    columns: NDArray[np.intp],
    ids: NDArray[np.intp],
    is_letter: Mask,
    is_mark: Mask,
    width: int,
    letter_height: float,
) -> Mask:
    """Return whether each component is a letter, or a mark near a letter or near such a mark."""
    is_kept, in_mark = is_letter.copy(), (is_mark & ~is_letter)[ids]
    if not in_mark.any():
        return is_kept
    in_letter = is_letter[ids]
    tops, bottoms = _find_extents(rows[in_letter], columns[in_letter], width)
    rows, columns, ids = rows[in_mark], columns[in_mark], ids[in_mark]

    def find_limits(radius: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        return erode(tops, radius, (0,))[columns], dilate(bottoms, radius, (0,))[columns]

    margin = _MAX_VERTICAL_DISTANCE * letter_height
    letter_tops, letter_bottoms = find_limits(round(letter_height / 2))
    for _ in range(_MAX_CHAIN_LENGTH):
        kept_tops, kept_bottoms = find_limits(round(_MAX_HORIZONTAL_DISTANCE * letter_height))
        is_near = rows >= np.minimum(letter_tops - margin, kept_tops - margin / 4)
        is_near &= rows <= np.maximum(letter_bottoms + margin / 2, kept_bottoms + 1)
        is_added = ~is_kept & (np.bincount(ids, is_near, len(is_kept)) > 0)
        if not is_added.any():
            break
        is_kept |= is_added
        in_added = is_added[ids]
        np.minimum.at(tops, columns[in_added], rows[in_added])
        np.maximum.at(bottoms, columns[in_added], rows[in_added])
    return is_kept
