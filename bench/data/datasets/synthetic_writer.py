"""Synthetic handwriting: a Hershey stroke font, deformed by per-writer style parameters."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from HersheyFonts import HersheyFonts
from numpy.typing import NDArray
from PIL import Image, ImageDraw

FONTS = ("futural", "scripts", "timesi", "timesr")
"""Print, joined script, italic and serif."""
HEIGHT = 64

_OVERSAMPLING = 3
_BASELINE = 42
_MARGIN = 4
_FONT_ASCENDER = 21  # In font units, above the baseline.

Stroke = NDArray[np.float64]
"""A polyline of shape (point_count, 2)."""


@dataclass(frozen=True)
class _Font:
    letters: dict[str, tuple[list[Stroke], float]]
    """Each letter's strokes, as (x, height above the baseline), and its advance width."""
    x_height: float
    descender: float
    slant: float


@cache
def _load_font(name: str) -> _Font:
    source = HersheyFonts()
    source.load_default_font(name)
    letters = {
        letter: (
            [
                (np.array(stroke) - (glyph.left_offset, glyph.base_line)) * (1, -1)
                for stroke in glyph.strokes
            ],
            glyph.char_width,
        )
        for letter, glyph in source.all_glyphs.items()
        if letter.islower()
    }
    x_height = max(stroke[:, 1].max() for stroke in letters["x"][0])
    descender = min(stroke[:, 1].min() for stroke in letters["g"][0])
    return _Font(letters, x_height, descender, slant=0.3 if name in ("scripts", "timesi") else 0)


@dataclass(frozen=True)
class SyntheticWriter:
    """One writer's style. Lengths are in pixels, for an image that is `HEIGHT` pixels high."""

    font: str
    x_height: float
    ascender: float
    descender: float
    letter_width: float
    """Pixels per font unit, horizontally."""
    slant: float
    pen_width: float
    ink: int
    """The gray level of the strokes."""
    drift: float
    """The maximum vertical offset of a word from the baseline."""
    word_gap: float

    @classmethod
    def sample_style(cls, font: str, rng: np.random.Generator) -> Self:
        return cls(
            font=font,
            x_height=rng.uniform(16, 24),
            ascender=rng.uniform(30, 35),
            descender=rng.uniform(11, 16),
            letter_width=rng.uniform(1.05, 1.4) * (1.25 if font == "scripts" else 1),
            slant=rng.uniform(-0.2, 0.45),
            pen_width=rng.uniform(1.8, 4.2),
            ink=int(rng.integers(0, 80)),
            drift=rng.uniform(0, 4),
            word_gap=rng.uniform(12, 34),
        )

    def render_text(self, text: str, rng: np.random.Generator) -> Image.Image:
        """Render lower-case words in mode "L", with random jitter per word and per letter."""
        strokes = self._build_strokes(text, rng)
        points = np.vstack(strokes)
        left, right = points[:, 0].min() - _MARGIN, points[:, 0].max() + _MARGIN
        image = Image.new("L", (int(right - left) * _OVERSAMPLING, HEIGHT * _OVERSAMPLING), 255)
        draw = ImageDraw.Draw(image)
        width = round(self.pen_width * _OVERSAMPLING)
        for stroke in strokes:
            path = (stroke - (left, 0)) * _OVERSAMPLING
            draw.line(path.ravel().tolist(), self.ink, width)
            for point in path.tolist():
                draw.circle(point, (width - 1) / 2, self.ink)
        return image.reduce(_OVERSAMPLING)

    def _build_strokes(self, text: str, rng: np.random.Generator) -> list[Stroke]:
        font = _load_font(self.font)
        font_heights = (font.descender, 0, font.x_height, _FONT_ASCENDER)
        writer_heights = (-self.descender, 0, self.x_height, self.ascender)
        strokes, cursor = [], 0.0
        for word in text.split():
            baseline = _BASELINE + rng.uniform(-self.drift, self.drift)
            for letter in word:
                glyph_strokes, advance = font.letters[letter]
                width = self.letter_width * rng.normal(1, 0.03)
                slant, y_jitter = rng.normal((self.slant, 0), (0.02, 0.4))
                for stroke in glyph_strokes:
                    unslanted_x = stroke[:, 0] - font.slant * stroke[:, 1]
                    heights = np.interp(stroke[:, 1], font_heights, writer_heights)
                    x = cursor + width * unslanted_x + slant * heights
                    strokes.append(np.column_stack([x, baseline + y_jitter - heights]))
                cursor += width * advance
            cursor += self.word_gap * rng.normal(1, 0.08)
        return strokes
