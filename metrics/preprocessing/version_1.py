"""Version 1 of the preprocessing, which assumes a clean white background.

It must never change: stored plans, checkpoints and training directories hash its crops, and the
protocols that reproduce other programs order their samples by them.
"""

import numpy as np
from PIL import Image

from metrics.preprocessing.morphology import WHITE, find_bounds
from metrics.preprocessing.pipeline import PreprocessedImage

_MAX_INK_LEVEL = 235


def preprocess_image_version_1(image: Image.Image) -> PreprocessedImage:
    gray = image.convert("L")
    pixels = np.asarray(gray)
    darkest = int(pixels.min())
    window = find_bounds(pixels < darkest + (WHITE - darkest) * 2 // 3)
    if darkest > _MAX_INK_LEVEL or window is None:
        return PreprocessedImage(gray, None)
    rows, columns = window
    return PreprocessedImage(
        gray, (columns.start, rows.start, columns.stop, rows.stop), line_count=1
    )
