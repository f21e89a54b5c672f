import numpy as np
import pytest
from PIL import Image, ImageOps

from bench.studies.sensitivity.perturbations import (
    blur_line,
    equalize_gaps,
    flip_last_third,
    shift_words,
)
from tests.helpers import make_hatching, render_line

PERTURBATIONS = [blur_line, shift_words, equalize_gaps, flip_last_third]
STRENGTHS = (1 / 3, 2 / 3, 1)


def apply_perturbation(perturb, image, strength=1):
    return np.asarray(perturb(image, strength, np.random.default_rng(0)))


def draw_blocks(*gaps):
    """Draw black 50x60 words that touch the edges of the image."""
    row = np.repeat([0, *[255, 0] * len(gaps)], [50, *[run for gap in gaps for run in (gap, 50)]])
    return Image.fromarray(np.tile(row.astype(np.uint8), (60, 1)))


def measure_gaps(pixels):
    gaps = np.diff(np.flatnonzero(pixels.min(axis=0) == 0)) - 1
    return gaps[gaps > 0].tolist()


@pytest.mark.parametrize("perturb", PERTURBATIONS)
def test_perturbation_is_deterministic_and_does_not_modify_input(perturb):
    image = render_line()
    output = apply_perturbation(perturb, image)
    assert image == render_line()
    assert np.array_equal(output, apply_perturbation(perturb, image))
    assert not np.array_equal(output, image)


@pytest.mark.parametrize("perturb", PERTURBATIONS)
@pytest.mark.parametrize("size", [(1, 1), (200, 64)])
@pytest.mark.parametrize("level", [0, 255])
def test_perturbation_accepts_blank_image(perturb, size, level):
    assert (apply_perturbation(perturb, Image.new("L", size, level)) == level).any()


@pytest.mark.parametrize("perturb", [shift_words, equalize_gaps, flip_last_third])
@pytest.mark.parametrize("image", [render_line(), draw_blocks(12, 80, 13)], ids=["text", "blocks"])
def test_perturbation_preserves_total_ink(perturb, image):
    assert (255 - apply_perturbation(perturb, image)).sum() == (255 - np.asarray(image)).sum()


def test_blur_increases_with_strength():
    contrasts = [apply_perturbation(blur_line, render_line(), s).std() for s in STRENGTHS]
    assert (np.diff(contrasts) < 0).all()


def test_word_shifts_are_proportional_to_strength():
    def measure_shifts(strength):
        pixels = apply_perturbation(shift_words, draw_blocks(30, 30, 30), strength)
        return pixels[:, ::80].argmin(axis=0) - (len(pixels) - 60) / 2

    assert 10 < abs(measure_shifts(1)).max() <= 15
    for strength in STRENGTHS:
        assert measure_shifts(strength) == pytest.approx(strength * measure_shifts(1), abs=1)


@pytest.mark.parametrize("margin", [0, 40])
def test_equalize_gaps_moves_only_word_gaps_towards_half_the_height(margin):
    words = np.asarray(draw_blocks(15, 5, 60))
    hatched = Image.fromarray(np.maximum(words, make_hatching(words.shape[1], 60)))
    image = ImageOps.expand(hatched, margin, 255)
    gaps = [measure_gaps(apply_perturbation(equalize_gaps, image, s)) for s in STRENGTHS]
    assert gaps == [[20, 5, 50], [25, 5, 40], [30, 5, 30]]


@pytest.mark.parametrize(("strength", "first_column"), [(1 / 3, 80), (2 / 3, 70), (1, 60)])
def test_flipped_region_grows_to_last_third_of_ink(strength, first_column):
    ramp = Image.linear_gradient("L").point(lambda level: level // 2).resize((90, 30))
    image = ImageOps.expand(ramp, (0, 0, 100, 0), 255)
    is_changed = apply_perturbation(flip_last_third, image, strength) != np.asarray(image)
    assert np.flatnonzero(is_changed.any(axis=0)).tolist() == list(range(first_column, 90))
