"""A fallback font for the characters that matplotlib's font lacks, such as Chinese ones."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.text import Text

from bench.support.hashing import compute_digest
from diffbrush.core.glyphs import GLYPH_SIZE, find_missing_glyphs, render_text

_PIXEL_SIZE = 64  # in font units
_ASCENT = 14  # Unifont's pixel rows above the baseline


@contextmanager
def use_fallback_font(figure: Figure) -> Iterator[None]:
    """Give the texts of `figure` a temporary font with the Unifont glyphs that they need."""
    available = {"\n", *map(chr, get_font(findfont(FontProperties())).get_charmap())}
    texts = [text for text in figure.findobj(Text) if set(text.get_text()) - available]
    missing = {character for text in texts for character in text.get_text()} - available
    if not (characters := sorted(missing.difference(find_missing_glyphs(missing)))):
        yield
        return
    fallback_family = f"Unifont{compute_digest(characters)[:8]}"
    families = [text.get_fontfamily() for text in texts]
    with TemporaryDirectory() as directory:
        _write_font(characters, fallback_family, path := Path(directory, "fallback.ttf"))
        fontManager.addfont(path)
        try:
            for text, family in zip(texts, families, strict=True):
                text.set_fontfamily([*family, fallback_family])
            yield
        finally:
            fontManager.ttflist = [font for font in fontManager.ttflist if font.fname != str(path)]
            for text, family in zip(texts, families, strict=True):
                text.set_fontfamily(family)


def _write_font(characters: Sequence[str], family: str, path: Path) -> None:
    """Write a TrueType font whose outlines have one rectangle per horizontal run of ink."""
    names = {ord(character): f"u{ord(character):04X}" for character in characters}
    glyphs, metrics = {".notdef": TTGlyphPen(None).glyph()}, {".notdef": (0, 0)}
    for code_point, name in names.items():
        bitmap, _ = render_text(chr(code_point))
        pen = TTGlyphPen(None)
        edges = np.argwhere(np.diff(bitmap, prepend=1, append=1)).tolist()
        for (row, left), (_, right) in zip(edges[::2], edges[1::2], strict=True):
            top = _ASCENT - row
            corners = (left, top - 1), (left, top), (right, top), (right, top - 1)
            first, *others = ((x * _PIXEL_SIZE, y * _PIXEL_SIZE) for x, y in corners)
            pen.moveTo(first)
            for corner in others:
                pen.lineTo(corner)
            pen.closePath()
        left_bearing = min((column for _, column in edges), default=0)
        glyphs[name] = pen.glyph()
        metrics[name] = bitmap.shape[1] * _PIXEL_SIZE, left_bearing * _PIXEL_SIZE
    builder = FontBuilder(GLYPH_SIZE * _PIXEL_SIZE)
    builder.updateHead(created=0, modified=0)  # Equal inputs must give equal bytes.
    builder.setupGlyphOrder([*glyphs])
    builder.setupCharacterMap(names)
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(metrics)
    ascent, descent = _ASCENT * _PIXEL_SIZE, (_ASCENT - GLYPH_SIZE) * _PIXEL_SIZE
    builder.setupHorizontalHeader(ascent=ascent, descent=descent)
    builder.setupNameTable({"familyName": family, "styleName": "Regular", "psName": family})
    builder.setupOS2(sTypoAscender=ascent, sTypoDescender=descent, usWeightClass=400)
    builder.setupPost()
    builder.save(path)
