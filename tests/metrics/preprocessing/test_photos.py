import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from metrics.preprocessing.photos import cut_line, locate_line
from tests.helpers import render_line


@pytest.mark.parametrize("angle", [-40, -7, 15, 80])
def test_angle_follows_a_rotation(angle):
    page = ImageOps.expand(render_line("the quick brown fox jumps over"), 60, 255)
    rotated = page.rotate(-angle, Image.Resampling.BICUBIC, expand=True, fillcolor=255)
    assert locate_line(rotated).angle - locate_line(page).angle == pytest.approx(angle, abs=0.5)


@given(st.integers(1, 400), st.integers(1, 400), st.integers(1, 30), st.integers(0, 99))
def test_any_texture_gives_a_line_or_none(width, height, grain_size, seed):
    shape = height // grain_size + 1, width // grain_size + 1
    levels = np.random.default_rng(seed).choice(np.uint8([0, 200, 200, 255]), shape)
    photo = Image.fromarray(levels).resize((width, height), Image.Resampling.NEAREST)
    if line := locate_line(photo):
        assert line.line_count >= 1
        assert cut_line(photo, line).mode == "L"
