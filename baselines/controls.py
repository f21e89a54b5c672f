"""Untrained generators, whose scores show what each metric responds to."""

import math
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from io import BytesIO

from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont

from diffbrush.core.contracts import Request
from diffbrush.core.glyphs import GLYPH_SIZE, render_text
from diffbrush.core.text_order import to_visual_order

_HEIGHT = 64
_FONT_SIZE = 52
_MARGIN = 8


class Copy:
    """Returns the style reference itself: the correct style, with the wrong text."""

    title = "Copy of the reference"
    version = 1

    def generate(self, requests: Sequence[Request]) -> list[Image.Image]:
        return [request.references[0] for request in requests]


class Font:
    """Renders the text in DejaVu Sans, or in Unifont if DejaVu lacks one of its characters."""

    title = "Plain font"
    version = 2
    shots = 0

    def generate(self, requests: Sequence[Request]) -> list[Image.Image]:
        return [_render_line(to_visual_order(request.text)) for request in requests]


@cache
def _load_dejavu() -> tuple[ImageFont.FreeTypeFont, set[str]]:
    data = (files("matplotlib") / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf").read_bytes()
    # Every build of Pillow has the basic layout engine, so the images are the same everywhere.
    font = ImageFont.truetype(BytesIO(data), _FONT_SIZE, layout_engine=ImageFont.Layout.BASIC)
    return font, set(map(chr, FT2Font(BytesIO(data)).get_charmap()))


def _render_line(text: str) -> Image.Image:
    font, supported_characters = _load_dejavu()
    if not set(text) <= supported_characters:
        line = Image.fromarray((255 * render_text(text)[0]).astype("uint8"))
        return line.resize((line.width * _HEIGHT // GLYPH_SIZE, _HEIGHT), Image.Resampling.BICUBIC)
    # Stacked accents can exceed the font's line height.
    _, top, right, bottom = font.getbbox(text, anchor="lm")
    half_height = math.ceil(max(_HEIGHT // 2, -top, bottom))
    line = Image.new("L", (math.ceil(right) + 2 * _MARGIN, 2 * half_height), 255)
    ImageDraw.Draw(line).text((_MARGIN, half_height), text, 0, font, anchor="lm")
    return line


def stitch_words(words: Sequence[Image.Image], gap: int) -> Image.Image:
    """Concatenate images of equal height, with `gap` white pixels between them."""
    width = sum(word.width + gap for word in words) - gap
    line, left = Image.new("L", (width, words[0].height), 255), 0
    for word in words:
        line.paste(word, (left, 0))
        left += word.width + gap
    return line
