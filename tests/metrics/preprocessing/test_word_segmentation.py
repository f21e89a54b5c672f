from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from bench.data.datasets.synthetic_writer import FONTS, SyntheticWriter
from metrics.preprocessing.ink import crop_to_ink, find_ink_box
from metrics.preprocessing.word_segmentation import segment_words
from tests.helpers import render_line
from tests.metrics.helpers import CORE_HEIGHT, draw_comb_words, list_iam_test_lines, load_iam_line

TEXT = "the quick brown fox jumps over"


def segment_line(image):
    return segment_words(crop_to_ink(image))


def is_word(text):
    return any(map(str.isalnum, text))


def test_synthetic_words_are_located_exactly():
    line = segment_line(draw_comb_words([30, 40], drops=[0, 7, -4]))
    assert line.core_height == CORE_HEIGHT
    assert [(word.left, word.right) for word in line.words] == [(0, 84), (114, 198), (238, 322)]
    assert [word.baseline for word in line.words] == [24, 31, 20]


@pytest.mark.parametrize("slant", [-0.5, 0.5, 1.2])
def test_gaps_are_measured_along_slant(slant):
    first, second = segment_line(draw_comb_words([16], drops=[0, 6], slant=slant)).words
    assert second.left - first.right == pytest.approx(16, abs=1.5)


def test_descender_does_not_move_baseline():
    image = draw_comb_words([30])
    ImageDraw.Draw(image).rectangle((50, 70, 53, 95), 0)
    assert [word.baseline for word in segment_line(image).words] == [CORE_HEIGHT] * 2


@pytest.mark.parametrize(
    "box", [(163, 66, 166, 69), (163, 66, 164, 76), (155, 59, 175, 61)], ids=[".", ",", "-"]
)
def test_punctuation_is_not_a_word(box):
    image = draw_comb_words([60])
    ImageDraw.Draw(image).rectangle(box, 0)
    assert len(segment_line(image).words) == 2


def test_outlier_gap_does_not_merge_other_words():
    assert len(segment_line(draw_comb_words([30, 400, 30])).words) == 4


@pytest.mark.parametrize("font", FONTS)
def test_baselines_match_synthetic_writer_without_drift(font):
    rng = np.random.default_rng(0)
    for _ in range(5):
        writer = replace(SyntheticWriter.sample_style(font, rng), drift=0, word_gap=40)
        image = writer.render_text(TEXT, rng)
        expected = 42 + writer.pen_width / 2 - find_ink_box(image)[1]
        baselines = [word.baseline for word in segment_line(image).words]
        assert baselines == pytest.approx([expected] * 6, abs=2.5)


@pytest.mark.parametrize(
    "degrade",
    [
        lambda image: image.point(lambda level: 30 + level // 2),
        lambda image: image.point(lambda level: 190 + level // 4),
        lambda image: image.filter(ImageFilter.GaussianBlur(2)),
        lambda image: image.rotate(4, Image.Resampling.BICUBIC, expand=True, fillcolor=255),
    ],
    ids=["gray background", "faint", "blurred", "skewed"],
)
def test_segmentation_is_robust_to_degradation(degrade):
    clean, degraded = segment_line(render_line(TEXT)), segment_line(degrade(render_line(TEXT)))
    assert len(clean.words) == len(degraded.words) == 6
    assert degraded.core_height == pytest.approx(clean.core_height, rel=0.1)


@pytest.mark.parametrize("level", [255, 240, 160])
def test_blank_image_has_no_words(level):
    assert segment_line(Image.new("L", (200, 64), level)).words == []


def test_single_word_is_not_split():
    assert len(segment_line(render_line("handwriting")).words) == 1


@pytest.mark.slow
def test_word_counts_match_iam_transcriptions(reference_data_directory):
    errors = []
    for _, line_id, text in list_iam_test_lines(reference_data_directory)[::6]:
        words = segment_line(load_iam_line(reference_data_directory, line_id)).words
        errors.append(abs(len(words) - sum(map(is_word, text.split()))))
    assert np.mean(np.equal(errors, 0)) > 0.53
    assert np.mean(np.less_equal(errors, 1)) > 0.8


def iter_annotated_lines(root):
    """Yield IAM's test lines, each with its words' (left, right) in pixels of the cropped line."""
    line_ids = {line_id for _, line_id, _ in list_iam_test_lines(root)}
    for path in sorted((root / "data/iam/xml").glob("*.xml")):
        for element in ElementTree.parse(path).iter("line"):
            if element.get("id") in line_ids and element.get("segmentation") == "ok":
                image = load_iam_line(root, element.get("id"))
                left, right = get_column_range(element)
                words = [word for word in element.iter("word") if len(word)]
                ranges = [get_column_range(word) for word in words if is_word(word.get("text"))]
                scale = image.width / (right - left)
                yield image, (np.array(ranges) - left) * scale - find_ink_box(image)[0]


def get_column_range(element):
    components = [(int(part.get("x")), int(part.get("width"))) for part in element.iter("cmp")]
    return min(x for x, _ in components), max(x + width for x, width in components)


@pytest.mark.slow
def test_gaps_match_iam_word_boxes(reference_data_directory):
    matched_widths, detected_count, true_count = [], 0, 0
    for image, word_ranges in iter_annotated_lines(reference_data_directory):
        line = segment_line(image)
        gaps = np.ravel([(word.left, word.right) for word in line.words])[1:-1].reshape(-1, 2)
        true_gaps = word_ranges.ravel()[1:-1].reshape(-1, 2)
        detected_count, true_count = detected_count + len(gaps), true_count + len(true_gaps)
        for true_gap in true_gaps:
            matches = gaps[abs(gaps.mean(axis=1) - true_gap.mean()) < line.core_height]
            if len(matches):
                matched_widths.append(np.diff([matches[0], true_gap]).ravel() / line.core_height)
    assert len(matched_widths) / detected_count > 0.9
    assert len(matched_widths) / true_count > 0.87
    assert np.corrcoef(np.transpose(matched_widths))[0, 1] > 0.78
