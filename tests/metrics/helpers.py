import io

import numpy as np
from hypothesis import strategies as st
from PIL import Image

from bench.evaluation.protocols import PROTOCOLS
from metrics.hwd import compute_writer_hwds
from metrics.layout import measure_layout
from metrics.preprocessing.ink import crop_to_ink

CORE_HEIGHT = 20
_WORD_WIDTH = 84

seeds = st.integers(0, 2**31)
texts = st.lists(st.text("abC,", min_size=1, max_size=4), max_size=4).map(" ".join)


def compute_hwd(generated, real):
    return np.mean(list(compute_writer_hwds(generated, real).values()))


def measure_line_layout(image):
    return measure_layout(crop_to_ink(image))


def sample_gaussian_sets(first_count, second_count, dimension, seed=0):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(2, dimension, dimension)) / dimension**0.5
    return (
        rng.normal(size=(first_count, dimension)) @ mixing[0],
        rng.normal(size=(second_count, dimension)) @ mixing[1] + 0.3,
    )


def list_transforms(*protocol_names):
    """Return the distinct transforms that these protocols use for HWD, FID, bFID and GS."""
    protocols = (PROTOCOLS[name] for name in protocol_names)
    transforms = (
        transform
        for p in protocols
        for transform in (
            p.style_transform,
            p.inception_transform,
            p.binary_transform,
            p.tile_transform,
        )
    )
    return list(dict.fromkeys(transforms))


def apply_transform(transform, image):
    return transform(image, np.random.default_rng(0))


def compress_jpeg(image, quality=90):
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer)


def draw_comb_words(gaps, drops=None, slant=0.0):
    """Draw words of eleven vertical strokes, `gaps` apart and `drops` below a horizontal line."""
    image = Image.new("L", (100 + (len(gaps) + 1) * _WORD_WIDTH + sum(gaps), 120), 255)
    left = 50
    for gap, drop in zip([*gaps, 0], drops or [0] * (len(gaps) + 1), strict=True):
        for height in range(CORE_HEIGHT):
            for offset in range(0, _WORD_WIDTH, 8):
                x, y = left + offset + round(slant * height), 69 + drop - height
                image.paste(0, (x, y, x + 4, y + 1))
        left += _WORD_WIDTH + gap
    return image


def load_iam_line(root, line_id):
    form_id = line_id.rsplit("-", 1)[0]
    with Image.open(root / f"data/iam/lines/{line_id[:3]}/{form_id}/{line_id}.png") as image:
        return image.copy()


def list_iam_test_lines(root):
    """Return the writer, the id and the text of each line."""
    rows = (root / "data/iam/splits/diffbrush-test-labels.txt").read_text().splitlines()
    return [row.replace(",", " ", 1).split(" ", 2) for row in rows]
