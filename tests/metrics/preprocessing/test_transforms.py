import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from bench.evaluation.protocols import PROTOCOLS
from metrics.preprocessing.ink import binarize_image, crop_to_ink, find_ink_box
from metrics.preprocessing.transforms import compute_random_crop_ink_fraction, fold_line
from tests.helpers import make_hatching, render_line
from tests.metrics.helpers import apply_transform, list_transforms

LINE = render_line()


def parametrize_transforms(*protocol_names):
    return pytest.mark.parametrize(
        "transform", list_transforms(*protocol_names), ids=lambda t: t.id
    )


@parametrize_transforms("lines", "diffbrush")
@given(margins=st.tuples(*[st.integers(0, 200)] * 4))
def test_transform_ignores_white_margins(transform, margins):
    padded = ImageOps.expand(LINE, margins, 255)
    assert np.array_equal(apply_transform(transform, LINE), apply_transform(transform, padded))


@parametrize_transforms("lines")
@pytest.mark.parametrize("word_count", [2, 20])
def test_lines_transform_depends_on_last_letter(transform, word_count):
    prefix = "high way " * (word_count // 2)
    first, second = (apply_transform(transform, render_line(prefix + letter)) for letter in "bd")
    assert not np.array_equal(first, second)


@parametrize_transforms(*PROTOCOLS)
@given(width=st.integers(1, 300), height=st.integers(1, 90), level=st.sampled_from([0, 128, 255]))
def test_transform_of_blank_image_is_valid_network_input(transform, width, height, level):
    pixels = apply_transform(transform, Image.new("L", (width, height), level))
    assert pixels.min() >= 0 and pixels.max() <= 255
    if transform.id.startswith("full_width"):
        assert pixels.shape[1] * 299 / pixels.shape[0] >= 75
    else:
        assert min(pixels.shape[-2:]) >= 32


def test_fold_line_stacks_four_quarters():
    pixels = np.maximum(make_hatching(1024, 64), np.arange(1024) // 16).astype(np.uint8)
    square = apply_transform(fold_line, Image.fromarray(pixels))
    assert np.array_equal(square[128:192], pixels[:, 512:768])


def test_fold_line_repeats_short_line_after_gap():
    square = apply_transform(fold_line, Image.fromarray(make_hatching(96, 64)))
    assert square[:64].min(axis=0).tolist() == ([0] * 96 + [255] * 32) * 2


def test_ink_fraction_of_random_crop_excludes_margins():
    image = ImageOps.expand(Image.fromarray(make_hatching(1000, 60)), 20, 255)
    fraction = compute_random_crop_ink_fraction(crop_to_ink(image), np.random.default_rng(0))
    assert fraction == pytest.approx(60 / 1000, abs=1e-3)


def test_ink_box_ignores_light_background():
    image = Image.new("L", (50, 20), 225)
    image.paste(30, (10, 5, 14, 9))
    assert find_ink_box(image) == (10, 5, 14, 9)
    assert find_ink_box(Image.new("L", (5, 5), 250)) is None


def test_binarize_image_minimizes_within_class_variance():
    gray = np.asarray(LINE)

    def compute_scatter(threshold):
        classes = gray[gray <= threshold], gray[gray > threshold]
        return sum(levels.var() * levels.size for levels in classes)

    threshold = min(range(gray.min(), 255), key=compute_scatter)
    assert np.array_equal(np.asarray(binarize_image(LINE)) == 255, gray > threshold)
