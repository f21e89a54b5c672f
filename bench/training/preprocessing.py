"""Load an image as a network's input: cropped, and resized to the network's height."""

from collections.abc import Callable

from PIL.Image import Image

from bench.data.samples import SampleInfo
from diffbrush.core.config import BaseModelConfig
from diffbrush.core.contracts import DataSummary
from diffbrush.core.image_ops import crop_to_width
from metrics.preprocessing.ink import resize_to_height
from metrics.preprocessing.straightening import straighten_line

ImageLoader = Callable[[SampleInfo, int], Image]
"""Returns a sample as a network's input of the given height."""


def load_ink_crop(sample: SampleInfo, height: int) -> Image:
    """Crop all four margins, so they affect no style reference or evaluation model's input."""
    return resize_to_height(sample.load_preprocessed().crop(), height)


def load_line_crop(sample: SampleInfo, height: int) -> Image:
    """Crop only the left and right margins, which preserves the text's vertical position."""
    return resize_to_height(sample.load_preprocessed().crop_ends(), height)


def load_straight_line(sample: SampleInfo, height: int) -> Image:
    """Return the ink crop, level and with its letters at a standard size."""
    # At twice the height, shifting the columns blurs the strokes less.
    return straighten_line(load_ink_crop(sample, 2 * height), height)


def get_image_loader(config: BaseModelConfig, data: DataSummary) -> ImageLoader:
    """Return the function that loads whole lines as a model with `config` is trained on them."""
    if config.get_span_width(data):
        return load_straight_line
    return load_ink_crop if config.trim_lines else load_line_crop


def get_reference_loader(config: BaseModelConfig, data: DataSummary) -> ImageLoader:
    """Return the function that loads the style references of a trained model."""
    if (span_width := config.get_span_width(data)) is None:
        return load_ink_crop
    return lambda sample, height: crop_to_width(
        load_straight_line(sample, height), height, span_width
    )
