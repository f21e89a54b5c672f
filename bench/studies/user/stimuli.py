"""Stimulus normalization: remove every difference between images except their handwriting."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from bench.data.samples import Sample
from bench.studies.user.strokes import Darkness, extract_strokes
from metrics.preprocessing.ink import crop_to_ink

STIMULUS_VERSION = 2
"""Version 1 kept background texture, word boxes, dust and printed rules."""

_MAX_HEIGHT = 64  # the line height in the papers
_MIN_HEIGHT = 16
_MAX_ASPECT = 16  # Generators train at this width/height, so only real lines would be wider.
_OVERSAMPLING = 3
_MIN_INK_DARKNESS = 100
_MIN_HAIRLINE_CONTRAST = 0.6
_MIN_PIXEL_DARKNESS = 20


def compute_common_height(sources: Iterable[Sequence[Sample]]) -> int:
    """Return a height that 75% of each source's ink reaches, so that little is enlarged."""
    heights = ([sample.ink_height for sample in samples if not sample.blank] for samples in sources)
    quartiles = [np.percentile(values, 25) for values in heights if values]
    return int(np.clip(min(quartiles, default=_MAX_HEIGHT), _MIN_HEIGHT, _MAX_HEIGHT))


def normalize_stimuli(samples: Iterable[Sample], height: int) -> dict[Sample, bytes]:
    """Return each sample's gray pixels, centered in rows of one width for all."""
    images = {sample: normalize_stimulus(sample.load_image(), height) for sample in samples}
    size = (max(image.width for image in images.values()), height)
    stimuli = {}
    for sample, image in images.items():
        padded = Image.new("L", size, 255)
        padded.paste(image, ((size[0] - image.width) // 2, 0))
        stimuli[sample] = padded.tobytes()
    return stimuli


def normalize_stimulus(image: Image.Image, height: int) -> Image.Image:
    """Redraw the strokes of `image` on pure white, cropped and `height` pixels high."""
    writing = crop_to_ink(image)
    # Segment at one resolution for all sources, but never enlarged: that would roughen outlines.
    scaled = writing.resize(
        _fit_size(writing, min(height, writing.height)), Image.Resampling.BICUBIC
    )
    strokes = extract_strokes(scaled, _fit_size(writing, _OVERSAMPLING * height))
    # Bicubic overshoot would darken the ink of a sharper source.
    strokes = strokes.clip(0, 255 - int(np.asarray(writing).min()))
    if not strokes.any():
        return Image.new("L", (height, height), 255)
    return _render_strokes(strokes, height)


def _fit_size(image: Image.Image, height: int) -> tuple[int, int]:
    return max(1, round(height * min(image.width / image.height, _MAX_ASPECT))), height


def _render_strokes(strokes: Darkness, height: int) -> Image.Image:
    layer = Image.fromarray(strokes)
    layer = layer.crop(layer.getbbox())
    darkness = np.asarray(layer.resize(_fit_size(layer, height), Image.Resampling.BILINEAR))
    darkness = _darken_hairlines(darkness * max(1.0, _MIN_INK_DARKNESS / darkness.max()))
    return Image.fromarray((255 - darkness.round()).astype(np.uint8))


def _darken_hairlines(darkness: Darkness) -> Darkness:
    """Make each pixel white or adjacent to dark ink. Faint pixels resemble background."""
    darkness = np.where(darkness < _MIN_PIXEL_DARKNESS, np.float32(0), darkness)
    min_peak = _MIN_HAIRLINE_CONTRAST * darkness.max()
    for _ in range(3):  # A pixel's darkest neighbor may have had a lower gain, so repeat.
        darkness *= np.maximum(1, min_peak / np.maximum(ndimage.maximum_filter(darkness, 3), 1))
    return darkness
