import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

from bench.data.page_xml.geometry import cut_line
from bench.data.page_xml.layout import TextLine
from bench.data.page_xml.repair import orient_baselines, widen_baseline_bands
from tests.bench.data.page_xml.helpers import make_box

NO_BASELINE = np.empty((0, 2))
LENGTH, ASCENT, DESCENT = 400, 40, 12
DOTS = np.array([(x, y) for x in (8, 60, 200, 290, 392) for y in (-32, -10, 5)])[1:]
"""Positions along and below the baseline. One corner is missing, so that a flip shows."""


def make_line(polygon, baseline=NO_BASELINE, rotation=0, text="text"):
    return TextLine("l", text, np.array(polygon, float), np.array(baseline, float), rotation)


def make_rotation(degrees):
    """Return OpenCV's counterclockwise rotation, from line coordinates to a 600x600 page."""
    matrix = cv2.getRotationMatrix2D((300, 300), degrees, 1)
    return lambda points: cv2.transform(np.add([points], (100.0, 300.0)), matrix)[0]


def make_arc(radius):
    def map_points(points):
        along, below = np.array(points, float).T
        angle, distance = (along - LENGTH / 2) / radius, radius - below
        return np.column_stack([np.sin(angle), -np.cos(angle)]) * distance[:, None] + (
            300,
            300 + radius,
        )

    return map_points


def draw_dotted_line(map_points):
    page = Image.new("L", (600, 600), 255)
    for center in map_points(DOTS):
        ImageDraw.Draw(page).circle(center.round().tolist(), 2, fill=0)
    along = np.linspace(0, LENGTH, 21)
    polygon = [*((x, -ASCENT) for x in along), *((x, DESCENT) for x in along[::-1])]
    return page, map_points(polygon), map_points([(x, 0) for x in along])


def measure_dot_error(image):
    """Return the largest distance in pixels of a dot from its position in the straight line."""
    labels, count = ndimage.label(np.asarray(image) < 128)
    assert count == len(DOTS)
    centers = np.array(ndimage.center_of_mass(labels > 0, labels, range(1, count + 1)))[:, ::-1]
    offsets = (centers - centers.mean(axis=0))[:, None] - (DOTS - DOTS.mean(axis=0))
    return np.linalg.norm(offsets, axis=2).min(axis=0).max()


@pytest.mark.parametrize("degrees", [0, 3, -12, 45, 90, -90, 150, 180])
def test_rotated_line_is_upright_and_not_sheared(degrees):
    page, polygon, baseline = draw_dotted_line(make_rotation(degrees))
    assert measure_dot_error(cut_line(page, make_line(polygon, baseline))) < 1


@pytest.mark.parametrize("radius", [1500, -1500])
def test_curved_line_is_straight(radius):
    page, polygon, baseline = draw_dotted_line(make_arc(radius))
    sagitta = np.ptp(baseline[:, 1])
    assert measure_dot_error(cut_line(page, make_line(polygon, baseline))) < sagitta / 5


def test_backward_baseline_does_not_turn_the_line_over():
    page, polygon, baseline = draw_dotted_line(make_rotation(5))
    assert measure_dot_error(cut_line(page, make_line(polygon, baseline[::-1]))) < 1


def test_jagged_baseline_does_not_bend_letters():
    page, polygon, baseline = draw_dotted_line(make_rotation(0))
    baseline[:, 1] += np.resize([3, -3], len(baseline))
    assert measure_dot_error(cut_line(page, make_line(polygon, baseline))) < 1


@pytest.mark.parametrize(("degrees", "stated"), [(8, 0), (90, 90), (-90, 270), (180, 180)])
def test_line_without_a_baseline_follows_its_polygon_and_region(degrees, stated):
    page, polygon, _ = draw_dotted_line(make_rotation(degrees))
    assert measure_dot_error(cut_line(page, make_line(polygon, rotation=stated))) < 1


@pytest.mark.parametrize("baseline", [NO_BASELINE, [(10, 40), (110, 40)], [(50, 40), (55, 42)]])
@pytest.mark.parametrize("bottom", [50, 120])
def test_upright_box_is_an_exact_crop(baseline, bottom):
    pixels = np.random.default_rng(0).integers(0, 256, (200, 200), np.uint8)
    cut = cut_line(Image.fromarray(pixels), make_line(make_box(10, 20, 110, bottom), baseline))
    np.testing.assert_array_equal(cut, pixels[20 : bottom + 1, 10:111])


@pytest.mark.parametrize("ink_level", [0, 255])
def test_fill_continues_an_unevenly_lit_background(ink_level):
    rows, columns = np.mgrid[:100, :600]
    background = 90 + columns / 6 + rows / 20
    pixels = background + np.random.default_rng(0).normal(0, 2, background.shape)
    pixels[:, columns[0] % 20 < 4] = ink_level  # The strokes continue outside the polygon.
    polygon = [(0, 0), (50, 0), (90, 35), (599, 30), (599, 99), (500, 70), (0, 75)]
    line = make_line(polygon, [(0, 60), (599, 60)])
    cut = np.asarray(cut_line(Image.fromarray(pixels.round().astype(np.uint8)), line))
    inside = cv2.fillPoly(np.zeros_like(cut), [np.array(polygon)], 1) > 0
    outside = ~ndimage.binary_dilation(inside, iterations=2)
    assert np.abs(cut - background)[outside].max() < 6  # three times the noise
    core = ndimage.binary_erosion(inside, iterations=2)
    np.testing.assert_array_equal(cut[core], pixels.round()[core])


def test_fill_of_a_polygon_that_is_mostly_ink_is_the_background():
    pixels = np.full((60, 300), 200, np.uint8)
    pixels[20:40, np.arange(300) % 11 < 7] = 30
    polygon = [(0, 0), (4, 20), (299, 20), (299, 39), (4, 39), (0, 59)]
    cut = np.asarray(cut_line(Image.fromarray(pixels), make_line(polygon, [(0, 39), (299, 39)])))
    np.testing.assert_array_equal(cut, pixels)


def test_area_beyond_the_page_is_filled():
    line = make_line(make_box(-10, -8, 210, 40), [(-10, 30), (210, 26)])
    assert cut_line(Image.new("L", (200, 100), 180), line).getextrema() == (180, 180)


def test_any_baseline_keeps_all_ink_of_the_polygon():
    rng = np.random.default_rng(0)
    page, polygon, _ = draw_dotted_line(make_rotation(0))
    for _ in range(40):
        baseline = rng.uniform((100, 230), (500, 340), (rng.integers(1, 7), 2))
        cut = np.asarray(cut_line(page, make_line(polygon, baseline)))
        assert ndimage.label(cut < 128)[1] == len(DOTS)


def test_baselines_in_right_to_left_reading_order_are_reversed():
    leftward, rightward = [(100, 9), (0, 9)], [(0, 9), (100, 9)]

    def get_directions(*baselines):
        lines = [make_line(make_box(0, 0, 100, 20), points, text="שלום") for points in baselines]
        return [line.chord[0] for line in orient_baselines(lines)]

    assert get_directions(leftward, leftward, rightward) == [100, 100, -100]
    assert get_directions(rightward, rightward, leftward) == [100, 100, -100]


def test_only_a_band_along_the_baseline_is_widened():
    lines = [
        make_line(make_box(0, y - ascent, 900, y + 5), [(0, y), (900, y)], text="x" * length)
        for y, ascent, length in [(100, 60, 30), (200, 10, 30), (300, 10, 90), (400, 60, 5)]
    ]
    expected = [line.polygon for line in lines]
    expected[1] = make_box(0, 130, 900, 230)
    np.testing.assert_allclose([line.polygon for line in widen_baseline_bands(lines)], expected)
