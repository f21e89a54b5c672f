"""Detecting light writing on a dark background."""

import numpy as np
from PIL import Image

from metrics.preprocessing.morphology import WHITE, Pixels, apply_closing, get_border, get_corners

_RADII = (1, 2, 4, 8)
_ANALYSIS_SIZE = 128
_MIN_SIZE = 8
_MIN_WORD_SIZE = 30


def is_inverted(pixels: Pixels) -> bool:
    """Return whether the strokes are lighter than the background. `pixels` has no white margin.

    Black polygon fill also makes an image mostly dark, so the ink is the thinner of the two tones.
    """
    is_dark = pixels < (int(pixels.min()) + int(pixels.max())) / 2
    if min(pixels.shape) < _MIN_SIZE or 2 * np.count_nonzero(is_dark) < pixels.size:
        return False
    is_wide = pixels.shape[1] > 2 * pixels.shape[0]
    # A tightly cropped letter or punctuation mark can be mostly ink, but not in its corners.
    if not is_wide and np.count_nonzero(get_corners(is_dark)) < 3:
        return False
    factor = -(-min(pixels.shape) // _ANALYSIS_SIZE)
    reduced = np.asarray(Image.fromarray(pixels).reduce(factor))
    # Without a white margin, the outer strokes of a tight crop would count as thick.
    is_word = is_wide or min(pixels.shape) >= _MIN_WORD_SIZE
    margin = 0 if is_word and get_border(is_dark).mean() > 0.5 else 2 * max(_RADII) + 1
    padded = np.pad(reduced, margin, constant_values=WHITE)
    return _measure_thin_structure(WHITE - reduced) > _measure_thin_structure(padded)


def _measure_thin_structure(pixels: Pixels) -> float:
    """Sum the black top-hat transforms at several radii, weighting the thinnest most."""
    return sum(float((apply_closing(pixels, r) - pixels).sum()) / r**2 for r in _RADII)
