"""Estimating the background of dark writing, and normalizing it to white."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from metrics.preprocessing.morphology import (
    WHITE,
    Mask,
    Pixels,
    apply_closing,
    compute_quantile,
    dilate,
    estimate_stroke_width,
)

MAX_INK_LEVEL = 235
"""On a white background, nothing lighter than this is ink."""

_MIN_BACKGROUND = 32  # Dividing by less would turn quantization noise into ink.
_MIN_RADIUS = 8
_STROKE_RADIUS = 3  # in stroke widths
_MAX_MARK_AREA = 1024
_MAX_MARK_WIDTH = 24
_MIN_MARK_BACKGROUND = 160  # A mark with nothing this light is ink from edge to edge.
_NOISE_SIGMAS = 3


def normalize_background(pixels: Pixels, fill: Mask | None) -> tuple[Pixels, int]:
    """Return `pixels` divided by their background, and the background's median level.

    Dirt at the scale of a stroke is kept, so that it affects scores. Clean white is unchanged.
    """
    if fill is not None:
        if fill.all():
            return np.full_like(pixels, WHITE), int(pixels.max())
        pixels = np.where(fill, np.uint8(compute_quantile(pixels[~fill], 0.5)), pixels)

    if is_single_mark(pixels):  # It has too little background for a local estimate.
        level = int(pixels.max()) if pixels.max() >= _MIN_MARK_BACKGROUND else WHITE
        return _normalize_levels(pixels, np.full_like(pixels, level)), level

    radius = max(_MIN_RADIUS, min(pixels.shape) // 4)
    envelope = _estimate_envelope(pixels, radius)
    level = compute_quantile(envelope[::2, ::2], 0.5)
    ratio = _normalize_levels(pixels, envelope) if envelope.min() < WHITE else pixels

    is_background = _find_background(ratio, fill)
    if np.count_nonzero(is_background & (ratio < WHITE)) > 0.01 * np.count_nonzero(is_background):
        ratio = _remove_shading(ratio, envelope, is_background, cell_size=max(2, radius // 4))
    return (ratio if fill is None else np.where(fill, np.uint8(WHITE), ratio)), level


def _estimate_envelope(pixels: Pixels, blot_radius: int) -> Pixels:
    """Estimate the background by morphological closing, which preserves sharp shadow edges."""
    darkness = apply_closing(pixels, blot_radius) - pixels
    stroke_width = estimate_stroke_width(darkness > darkness.max() // 2)
    stroke_radius = min(round(_STROKE_RADIUS * stroke_width) + 2, min(pixels.shape))
    envelope = apply_closing(pixels, stroke_radius)
    if stroke_radius >= blot_radius or envelope.min() == WHITE:
        return envelope
    # A wide window that is clipped at the border would treat a shadow's dark end as a blot.
    extended = np.pad(envelope, blot_radius, "edge")
    return apply_closing(extended, blot_radius)[blot_radius:-blot_radius, blot_radius:-blot_radius]


def is_single_mark(pixels: Pixels) -> bool:
    """Return whether the image is only large enough for a letter or a punctuation mark."""
    return pixels.size <= _MAX_MARK_AREA or pixels.shape[1] <= _MAX_MARK_WIDTH


def _normalize_levels(pixels: Pixels, background: Pixels) -> Pixels:
    levels = _compute_amplification(background)
    levels *= background - pixels
    return _quantize(np.subtract(WHITE, levels, out=levels))


def _compute_amplification(background: Pixels) -> NDArray[np.float32]:
    """Return the factor that makes `background` white."""
    if background.min() < _MIN_BACKGROUND:
        background = np.maximum(background, _MIN_BACKGROUND)
    return np.divide(WHITE, background, dtype=np.float32)


def _quantize(values: NDArray[np.floating]) -> Pixels:
    """Round to gray levels. `values` is overwritten: a new array costs more than the arithmetic."""
    values += 0.5
    return values.clip(0, WHITE, out=values).astype(np.uint8)


def _find_background(ratio: Pixels, fill: Mask | None) -> Mask:
    """Return the pixels that are clear of the strokes and of their soft edges."""
    median = compute_quantile(ratio[::2, ::2], 0.6)
    # The envelope lies about three standard deviations of the noise above the median.
    threshold = min(2 * median - WHITE - 8, MAX_INK_LEVEL)
    is_ink = ratio < threshold
    is_background = ~dilate(is_ink, max(2, round(estimate_stroke_width(is_ink) / 2)))
    return is_background if fill is None else is_background & ~fill


def _remove_shading(ratio: Pixels, envelope: Pixels, is_background: Mask, cell_size: int) -> Pixels:
    """Divide by the local background mean (a normalized convolution), and clip noise to white."""

    def blur(values: NDArray[np.generic]) -> NDArray[np.float32]:
        cells = np.asarray(Image.fromarray(values.astype(np.float32)).reduce(cell_size))
        return ndimage.uniform_filter(cells, 3)

    prior_weight = 0.01  # Inside a blot there is no background to average.
    prior = prior_weight * compute_quantile(ratio[is_background], 0.5)
    means = (blur(ratio * is_background) + prior) / (blur(is_background) + prior_weight)
    height, width = ratio.shape
    box = (0, 0, width / cell_size, height / cell_size)
    gains = Image.fromarray(WHITE / np.maximum(means, 1))
    flat = ratio * np.asarray(gains.resize((width, height), Image.Resampling.BILINEAR, box))
    # Noise is measured on the light side, which holds no faint ink and no dirt.
    amplification = _compute_amplification(envelope)
    excess = flat - WHITE
    excess /= amplification
    excess *= 4
    sigma = compute_quantile(_quantize(excess)[is_background], 0.84) / 4
    if sigma:
        white_point = WHITE - _NOISE_SIGMAS * (amplification * sigma)
        flat *= WHITE / white_point.clip(1, WHITE, out=white_point)
    return _quantize(flat)
