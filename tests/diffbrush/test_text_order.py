import hashlib
import sys
import unicodedata
from importlib.resources import files

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont, features

from baselines.controls import Font
from diffbrush.core import glyphs
from diffbrush.core.contracts import Request
from diffbrush.core.text_order import order_text, to_visual_order

# Escapes keep an editor from reordering the expected values.
A, B, C, D = "\u05d0\u05d1\u05d2\u05d3"
PATAH, RLM = "\u05b7", "\u200f"


@pytest.mark.parametrize(
    ("logical", "expected"),
    [
        (f"{A}{B} {C}{D}.", f".{D}{C} {B}{A}"),
        (f"{A}{B} 1948 {C}", f"{C} 1948 {B}{A}"),
        (f"{A} one two {B}", f"{B} one two {A}"),
        (f"one {A}{B} {C} two", f"one {C} {B}{A} two"),
        (f"{A} ({B}{C}", f"{C}{B}) {A}"),
        (f"{A}{PATAH}{B}", f"{B}{A}{PATAH}"),
        (f"{RLM}one {A}{B}", f"{B}{A} one"),
        ("\u0643\u062a\u0628 \u0661\u0662", "\u0661\u0662 \u0628\u062a\u0643"),
        (RLM, RLM),
    ],
)
def test_to_visual_order(logical, expected):
    assert to_visual_order(logical) == expected
    assert order_text(logical, "logical") == logical


def test_wrapped_line_takes_the_direction_of_its_paragraph():
    assert to_visual_order(f"one {A}.", paragraph=f"{B} one {A}.") == f".{A} one"


@given(st.text("aZ9 ([.é漢क्\u0301\u200d\u200e\uf1ac"))
def test_left_to_right_text_is_unchanged(text):
    assert to_visual_order(text) == text


@pytest.mark.skipif(not features.check("raqm"), reason="Pillow lacks FriBiDi and HarfBuzz")
@pytest.mark.parametrize("text", [f"{A}{B} ({C}) 12 hm {D}!", f"hm {A}{B} 12 {C}"])
def test_font_control_matches_fribidi_layout(text):
    (image,) = Font().generate([Request(text, [], 0)])
    path = files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    font = ImageFont.truetype(str(path), 52, layout_engine=ImageFont.Layout.RAQM)
    expected = Image.new("L", (2 * image.width, image.height), 255)
    ImageDraw.Draw(expected).text((8, image.height // 2), text, 0, font, anchor="lm")

    def get_ink_heights(line):
        """Return each glyph's ink per row. The two engines round advances differently."""
        ink = np.asarray(line) < 128
        edges = np.flatnonzero(np.diff(ink.any(axis=0), prepend=False)).reshape(-1, 2)
        return [ink[:, start:end].sum(axis=1).tolist() for start, end in edges]

    assert get_ink_heights(image) == get_ink_heights(expected)


def test_private_use_glyphs_are_distinct():
    characters = [c for c in map(chr, range(sys.maxunicode + 1)) if unicodedata.category(c) == "Co"]
    bitmaps = set(map(glyphs._generate_bitmap, characters))
    assert len(bitmaps) == len(characters) == 137_468
    assert bitmaps.isdisjoint(bitmap.lower() for bitmap in glyphs._load_unifont().values())


def test_generated_glyph_is_stable():
    bitmap = glyphs.get_glyph("\uf1ac")
    assert bitmap.shape == (16, 16)
    assert hashlib.sha256(bitmap.tobytes()).hexdigest()[:16] == "022caad425dcc784"


def test_font_control_renders_characters_outside_unifont():
    images = Font().generate([Request(f"a{c}", [], 0) for c in "\uf1ac\uf1ad\U00010330\U0001d4b8"])
    assert len({image.tobytes() for image in images}) == 4
