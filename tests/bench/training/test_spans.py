import numpy as np
import pytest
from PIL import Image

from bench.training.spans import Span, SpanLimits, cut_spans

CELL_WIDTH = 10


def draw_cells(text):
    """Return a line with one black cell per letter, and each character's centre."""
    row = np.repeat([255 if character == " " else 0 for character in text], CELL_WIDTH)
    image = Image.fromarray(np.tile(row, (8, 1)).astype(np.uint8))
    return image, CELL_WIDTH * (np.arange(len(text)) + 0.5)


def list_span_texts(text, max_width, max_length=None):
    image, centers = draw_cells(text)
    spans = cut_spans(image, text, centers, SpanLimits(max_width, max_length))
    return [text[span.start : span.stop] for span in spans]


@pytest.mark.parametrize("text", ["aa bb cc dd", "aaaaaaaaaaaa b", "一二三四五六七八九十"])
@pytest.mark.parametrize("max_length", [1, 5, 8])
def test_length_limit_equals_a_width_limit_for_cells_of_one_width(text, max_length):
    expected = list_span_texts(text, max_length * CELL_WIDTH)
    assert list_span_texts(text, 1000, max_length) == expected


def test_last_span_is_extended_to_the_left():
    assert list_span_texts("aa bb cc dd", 80) == ["aa bb cc", "bb cc dd"]


def test_line_that_fits_is_one_span():
    image, centers = draw_cells("aa b")
    assert cut_spans(image, "aa b", centers, SpanLimits(40)) == [Span(0, 4, 0, 40)]


def test_text_without_spaces_is_cut_between_characters_but_not_before_a_mark():
    assert list_span_texts("一二三四五", 30) == ["一二三", "三四五"]
    assert list_span_texts("abc\u0301de", 30) == ["ab", "c\u0301d", "de"]


@pytest.mark.parametrize("seed", range(20))
def test_spans_cover_every_letter_with_exactly_its_columns(seed):
    rng = np.random.default_rng(seed)
    text = " ".join("x" * length for length in rng.integers(1, 12, rng.integers(1, 12)))
    image, centers = draw_cells(text)
    max_width, covered = int(rng.integers(20, 200)), set()
    for start, stop, left, right in cut_spans(image, text, centers, SpanLimits(max_width)):
        assert (left, right) == (CELL_WIDTH * start, CELL_WIDTH * stop)
        assert right - left <= max_width
        assert text[start] == text[stop - 1] == "x"
        covered.update(range(start, stop))
    assert covered >= {index for index, character in enumerate(text) if character != " "}


@pytest.mark.parametrize("seed", range(20))
def test_any_alignment_gives_nonempty_crops_inside_the_image(seed):
    rng, text = np.random.default_rng(seed), "a bb ccc dddd e"
    image = Image.fromarray(rng.choice([0, 255], (2, rng.integers(1, 60))).astype(np.uint8))
    centers = np.sort(rng.uniform(-0.5, 1.5, len(text)).clip(0, 1.02)) * image.width
    for start, stop, left, right in cut_spans(image, text, centers, SpanLimits(8)):
        assert start < stop
        assert 0 <= left < right <= image.width
