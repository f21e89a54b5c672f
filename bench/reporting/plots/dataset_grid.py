"""The sample grid of a dataset, which shows a user what was read."""

from pathlib import Path

from PIL import Image, ImageOps

from bench.data.dataset import Dataset
from bench.data.samples import ImageSet
from bench.reporting.plots.sample_grid import draw_captioned_rows
from diffbrush.core.glyphs import render_text
from diffbrush.core.text_order import to_visual_order
from metrics.preprocessing.ink import resize_to_height

_ROW_COUNT = 24
_IMAGE_HEIGHT, _MAX_IMAGE_WIDTH = 64, 1400
_MAX_CAPTION_LENGTH = 200
_BORDER_LEVEL = 190


def draw_dataset_samples(dataset: Dataset, seed: int, path: Path) -> None:
    """Draw random lines, spread over the writers, each with its writer, split and text."""
    samples = ImageSet([*dataset.train, *dataset.test]).select_subset(_ROW_COUNT, seed)
    rows = []
    for sample in samples:
        # The image is not preprocessed, and the border shows its extent.
        image = resize_to_height(sample.load_image(), _IMAGE_HEIGHT).convert("RGB")
        image.thumbnail((_MAX_IMAGE_WIDTH, _IMAGE_HEIGHT))
        text, _ = render_text(to_visual_order(sample.text[:_MAX_CAPTION_LENGTH]))
        rows.append((sample.writer, ImageOps.expand(image, 1, (_BORDER_LEVEL,) * 3)))
        rows.append((f"({sample.split})", Image.fromarray((255 * text).astype("uint8"))))
    draw_captioned_rows(rows).save(path)
