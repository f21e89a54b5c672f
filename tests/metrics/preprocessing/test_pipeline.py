"""The preprocessing step gives the same writing on any background."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from scipy import ndimage

from baselines.controls import Font
from bench.studies.sensitivity.backgrounds import (
    BACKGROUND_CHANGES,
    add_rule,
    add_shadow,
    fill_outside_polygon,
    stain_background,
)
from diffbrush.core.contracts import Request
from metrics.preprocessing.ink import crop_side_margins, crop_to_ink, find_ink_box
from metrics.preprocessing.morphology import dilate, erode
from metrics.preprocessing.pipeline import preprocess_image
from metrics.preprocessing.version_1 import preprocess_image_version_1
from tests.helpers import render_line
from tests.metrics.helpers import compress_jpeg, measure_line_layout, seeds

TEXT = "the quick fox jumps in"


def assert_same_writing(actual, expected, mean_error=2.0):
    """Compare crops, whose boxes may differ by the one antialiased pixel at variant edge."""
    actual, expected = (np.asarray(crop_to_ink(image), float) for image in (actual, expected))
    assert np.abs(np.subtract(actual.shape, expected.shape)).max() <= 2
    padded = np.pad(actual, 3, constant_values=255)
    windows = np.lib.stride_tricks.sliding_window_view(padded, expected.shape)
    assert np.abs(windows - expected).mean(axis=(2, 3)).min() <= mean_error


def scale_levels(image, factor):
    return image.point(lambda level: round(level * factor))


def add_margin(image, level=255, width=20):
    return ImageOps.expand(image, width, level)


def binarize(image):
    return image.point(lambda level: 255 * (level > 128))


def render_font(text):
    return Font().generate([Request(text, [], 0)])[0]


@given(seeds, st.integers(0, 40), st.sampled_from([(0,), (1,), (0, 1)]))
def test_morphology_equals_scipy(seed, radius, axes):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(256, size=rng.integers(1, 50, 2), dtype=np.uint8)
    size = [2 * radius + 1 if axis in axes else 1 for axis in (0, 1)]
    for function, reference in ((dilate, ndimage.maximum_filter), (erode, ndimage.minimum_filter)):
        assert np.array_equal(
            function(pixels, radius, axes), reference(pixels, size, mode="nearest")
        )


@given(seeds)
def test_clean_white_line_equals_version_1(seed):
    image = render_line(TEXT, seed)
    assert crop_to_ink(image) == preprocess_image_version_1(image).crop()


@pytest.mark.parametrize("text", ["H", "EEEE", "Hello, HE.", "i", "...", "-", "三", "T_T", "किताबें"])
def test_tightly_cropped_binary_glyphs_are_not_detected_as_fill_or_rules(text):
    image = preprocess_image_version_1(render_font(text)).crop()
    writing = preprocess_image(add_margin(image))
    assert writing.crop() == image
    assert writing.line_count == 1


@pytest.mark.parametrize("name", BACKGROUND_CHANGES)
@given(seed=seeds)
def test_background_change_keeps_the_writing(name, seed):
    image = render_line(TEXT, seed)
    assert_same_writing(BACKGROUND_CHANGES[name](image, np.random.default_rng(seed)), image)


@given(seeds, st.integers(60, 254), st.tuples(*[st.integers(0, 60)] * 4))
def test_margin_of_gray_background_changes_no_pixel(seed, level, margins):
    tight = scale_levels(crop_to_ink(render_line(TEXT, seed)), level / 255)
    assert crop_to_ink(add_margin(tight, level, margins)) == crop_to_ink(tight)


@given(seeds)
def test_inversion_changes_no_pixel(seed):
    image = render_line(TEXT, seed)
    assert crop_to_ink(ImageOps.invert(image)) == crop_to_ink(image)


@pytest.mark.parametrize("invert", [False, True])
def test_mask_of_0_and_1_equals_mask_of_0_and_255(invert):
    mask = binarize(ImageOps.invert(render_line()) if invert else render_line())
    assert (
        crop_to_ink(scale_levels(mask, 1 / 255))
        == crop_to_ink(mask)
        == crop_to_ink(binarize(render_line()))
    )


@pytest.mark.parametrize("color", ["wheat", "lightblue", "peru"])
def test_colored_background_becomes_white(color):
    assert_same_writing(ImageOps.colorize(render_line(TEXT), "black", color), render_line(TEXT))


@pytest.mark.parametrize(
    ("background", "padding"), [(185, 255), (100, 255), (255, 0), (185, 0), (255, 128)]
)
@pytest.mark.parametrize("margins", [(0, 0, 300, 0), (5, 5, 5, 5), (40, 3, 9, 70)])
def test_padding_of_another_level_is_removed(background, padding, margins):
    image = add_margin(render_line(TEXT), width=4)
    assert_same_writing(add_margin(scale_levels(image, background / 255), padding, margins), image)


def test_white_fill_around_a_narrow_sloping_strip_of_gray_background_is_removed():
    image = add_margin(render_line(TEXT), width=6)
    rotated, on_gray = (
        source.rotate(12, expand=True, fillcolor=255)
        for source in (image, scale_levels(image, 0.7))
    )
    assert_same_writing(on_gray, rotated)


def test_majority_black_fill_is_not_detected_as_inversion():
    image = add_margin(render_line(TEXT), width=6)
    on_white, on_black = (image.rotate(20, expand=True, fillcolor=level) for level in (255, 0))
    assert np.median(on_black) == 0
    assert_same_writing(on_black, on_white)


@pytest.mark.parametrize("transform", [binarize, compress_jpeg])
def test_black_fill_is_removed_from_binarized_and_jpeg_lines(transform):
    filled = fill_outside_polygon(render_line(TEXT), np.random.default_rng(0))
    assert_same_writing(transform(filled), transform(add_margin(render_line(TEXT))), mean_error=3)


@pytest.mark.parametrize("level", [0, 1, 30, 128, 185, 235, 255])
@pytest.mark.parametrize("noise", [0, 2, 5])
@pytest.mark.parametrize("shaded", [False, True])
def test_plain_background_is_blank(level, noise, shaded):
    rng = np.random.default_rng(level)
    image = Image.new("L", (600, 80), level)
    if shaded:
        image = scale_levels(add_shadow(Image.new("L", (600, 80), 255), rng), level / 255)
    pixels = np.asarray(image) + rng.normal(0, noise, image.size[::-1])
    assert find_ink_box(Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))) is None


def test_ruled_paper_without_writing_is_blank():
    assert find_ink_box(add_rule(Image.new("L", (600, 64), 255), np.random.default_rng(0))) is None


@pytest.mark.parametrize("text", ["mini", "ionic union", "juice"])
@given(seed=seeds)
def test_dots_are_kept(text, seed):
    image = render_line(text, seed)
    assert find_ink_box(image) == preprocess_image_version_1(image).box


@pytest.mark.parametrize(
    "text", ["été", "Ärger", "àçü", "ăn ở", "was so .", "no more...", "'a' run,", "so !"]
)
def test_accents_and_punctuation_are_kept(text):
    image = render_font(text)
    assert find_ink_box(image) == preprocess_image_version_1(image).box


@pytest.mark.parametrize("position", [(2, 2), (200, 5), (-6, 70), (100, -6)])
@pytest.mark.parametrize("ink_level", [0, 200])
def test_black_dust_moves_neither_the_box_nor_the_training_line(position, ink_level):
    image = render_line(TEXT).point(lambda level: ink_level + level * (255 - ink_level) // 255)
    image = add_margin(image, width=90)
    dusty = image.copy()
    x, y = np.mod(position, image.size).tolist()
    dusty.paste(0, (x, y, x + 3, y + 3))
    assert find_ink_box(dusty) == find_ink_box(image) == preprocess_image_version_1(image).box
    assert crop_side_margins(dusty) == crop_side_margins(image)


def test_pencil_word_beside_black_ink_is_kept():
    pen = render_line("the quick")
    pencil = render_line("brown").point(lambda level: 195 + level * 60 // 255)
    image = Image.new("L", (pen.width + pencil.width + 20, pen.height), 255)
    image.paste(pen)
    image.paste(pencil, (pen.width + 20, 0))
    assert find_ink_box(image)[2] == pytest.approx(pen.width + 20 + find_ink_box(pencil)[2], abs=3)


@pytest.mark.parametrize("level", [0, 120, 200])
@pytest.mark.parametrize("row_count", [1, 3])
def test_opaque_rules_do_not_join_words(level, row_count):
    image = add_margin(render_line(TEXT))
    ruled = image.copy()
    for y in (62, 8, 98)[:row_count]:
        ImageDraw.Draw(ruled).line((0, y, ruled.width, y + 2), level, 2)
    np.testing.assert_allclose(
        measure_line_layout(ruled)[1], measure_line_layout(image)[1], atol=0.1
    )
    assert np.abs(np.subtract(find_ink_box(ruled), find_ink_box(image))).max() <= 2


def test_generator_artifacts_are_kept():
    image = render_line(TEXT)
    stained = stain_background(image, 1, np.random.default_rng(0))
    for degraded in (stained, image.filter(ImageFilter.GaussianBlur(2))):
        writing = preprocess_image(degraded)
        output, source, clean = (
            np.asarray(variant.crop(writing.box), float)
            for variant in (writing.image, degraded, image)
        )
        assert np.abs(output - source).mean() < 0.25 * np.abs(source - clean).mean()


@pytest.mark.parametrize("line_count", [1, 2, 3, 8])
@pytest.mark.parametrize("angle", [0, 4])
def test_text_lines_are_counted(line_count, angle):
    page = Image.new("L", (800, 64 * line_count), 255)
    for index in range(line_count):
        page.paste(render_line(TEXT, index), (0, 64 * index))
    page = page.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor=255)
    actual = preprocess_image(page).line_count
    assert (actual > 1) == (line_count > 1)
    assert actual == pytest.approx(line_count, rel=0.25)


def test_slivers_of_neighboring_lines_are_not_counted():
    page = Image.new("L", (800, 150), 255)
    for index in range(3):
        page.paste(crop_to_ink(render_line(TEXT, index)), (0, 50 * index))
    assert preprocess_image(page.crop((0, 18, 800, 118))).line_count == 1


def draw_lines(image, rows=(), columns=(), level=150):
    pixels = np.array(image)
    pixels[list(rows)] = np.minimum(pixels[list(rows)], level)
    pixels[:, list(columns)] = np.minimum(pixels[:, list(columns)], level)
    return Image.fromarray(pixels)


@pytest.mark.parametrize(
    "lines",
    [
        {"rows": (40, 62)},
        {"rows": (25, 42, 59, 76)},
        {"columns": (6, 7)},
        {"rows": range(10, 100, 25), "columns": range(3, 400, 25)},
    ],
    ids=["two rules", "four rules", "margin rule", "squared paper"],
)
def test_ruling_does_not_enlarge_the_box(lines):
    image = add_margin(render_line(TEXT))
    assert (
        np.abs(np.subtract(find_ink_box(draw_lines(image, **lines)), find_ink_box(image))).max()
        <= 2
    )


def test_page_on_squared_paper_has_multiple_lines():
    page = Image.new("L", (600, 640), 255)
    for index in range(10):
        page.paste(render_line(TEXT, index), (20, 64 * index))
    ruled = draw_lines(page, range(5, 640, 20), range(5, 600, 20))
    assert preprocess_image(ruled).line_count > 1


def test_baseline_of_a_joined_word_is_kept():
    """Arabic letters rise from one straight stroke of the pen."""
    image = Image.new("L", (220, 60), 255)
    image.paste(0, (10, 40, 210, 43))
    for left, top in ((10, 10), (60, 28), (90, 28), (150, 8), (207, 26)):
        image.paste(0, (left, top, left + 3, 43))
    assert preprocess_image(image).image == image


def test_inverted_short_word_is_detected():
    word = crop_to_ink(render_line("of")).resize((60, 60))
    assert crop_to_ink(ImageOps.invert(word)) == crop_to_ink(word)


@pytest.mark.slow
def test_real_pages_have_multiple_lines(reference_data_directory):
    """Two of them have a black redaction bar."""
    paths = sorted((reference_data_directory / "data/pages").rglob("*.[jp][pn]g"))
    assert [preprocess_image(Image.open(path)).line_count > 1 for path in paths] == [True] * 7


def test_rule_as_heavy_as_the_pen_is_erased_where_strokes_cross_it():
    word = crop_to_ink(render_line("the quick"))
    ruled = draw_lines(word, rows=range(word.height // 2, word.height // 2 + 4), level=0)
    assert not (np.asarray(crop_to_ink(ruled)) < 128).all(axis=1).any()
