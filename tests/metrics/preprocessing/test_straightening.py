import numpy as np
import pytest
from PIL import Image

from metrics.preprocessing.straightening import fit_center_line, straighten_line


def draw_strokes(centers, stroke_height, image_height):
    """Draw a vertical stroke in every eighth column, centred on the row `centers[column]`."""
    distances = np.abs(np.arange(image_height)[:, None] - centers)
    is_ink = (distances < stroke_height / 2) & (np.arange(len(centers)) % 8 < 2)
    return Image.fromarray(np.where(is_ink, 0, 255).astype(np.uint8))


def to_ink(image):
    return 1 - np.asarray(image) / 255


@pytest.mark.parametrize("seed", range(5))
def test_center_line_and_deviation_match_the_closed_form(seed):
    slope, curvature = np.random.default_rng(seed).uniform(-10, 10, 2)
    positions = np.linspace(-1, 1, 1000)
    expected = 32 + slope * positions + curvature * positions**2
    centers, deviation = fit_center_line(to_ink(draw_strokes(expected, 20, 64)))
    assert centers == pytest.approx(expected, abs=0.5)
    assert deviation == pytest.approx(20 / 4, rel=0.03)  # that of a uniform distribution


@pytest.mark.parametrize("stroke_height", [14, 20, 30])
def test_sloped_strokes_of_any_size_fill_the_middle_half(stroke_height):
    line = draw_strokes(np.linspace(22, 42, 1000), stroke_height, 64)
    ink = to_ink(straighten_line(line, 32))
    assert ink.shape[1] == pytest.approx(1000 * 16 / stroke_height, rel=0.03)
    for part in np.array_split(ink, 4, axis=1):
        profile = part.mean(axis=1)
        assert np.flatnonzero(profile > profile.max() / 2).tolist() == list(range(8, 24))


def test_printed_rule_does_not_move_the_center_line():
    ink = to_ink(draw_strokes(np.full(800, 25.0), 20, 64))
    ink[55:58] = 1
    assert fit_center_line(ink)[0] == pytest.approx(25, abs=0.3)


@pytest.mark.parametrize("size", [(1, 1), (1, 64), (64, 64), (3000, 1)])
@pytest.mark.parametrize("level", [0, 255])
def test_flat_images_get_the_requested_height(size, level):
    assert straighten_line(Image.new("L", size, level), 32).height == 32
