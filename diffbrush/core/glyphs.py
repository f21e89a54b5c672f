"""Character bitmaps from GNU Unifont, with generated bitmaps for the characters that it lacks."""

import hashlib
import lzma
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

GLYPH_SIZE = 16
_SPACE_WIDTH = 12
_MARGINS = (2, 1)
_BAR = 0b01111110


@cache
def _load_unifont() -> dict[str, str]:
    compressed = (files(__package__) / "unifont" / "unifont.hex.xz").read_bytes()
    rows = (row.split(":") for row in lzma.decompress(compressed).decode().split())
    return {chr(int(code_point, 16)): bitmap for code_point, bitmap in rows}


def find_missing_glyphs(characters: Iterable[str]) -> list[str]:
    """Return the characters that Unifont lacks, and whose glyphs are therefore generated."""
    return sorted(set(characters) - _load_unifont().keys())


def _generate_bitmap(character: str) -> str:
    """Return 8x16 pixels in Unifont's hex format: 60 bits of a hash between two bars.

    Checkpoints depend on these pixels, so they must never change.
    """
    digest = hashlib.sha256(ord(character).to_bytes(4, "big")).digest()
    return bytes([0, 0, _BAR, *(byte & _BAR for byte in digest[:10]), _BAR, 0, 0]).hex()


@cache
def get_glyph(character: str) -> NDArray[np.float32]:
    """Return a 16x16 bitmap with ink 0 and background 1. A narrow glyph is centred."""
    bitmap = _load_unifont().get(character) or _generate_bitmap(character)
    ink = np.unpackbits(np.frombuffer(bytes.fromhex(bitmap), np.uint8)).reshape(GLYPH_SIZE, -1)
    margin = (GLYPH_SIZE - ink.shape[1]) // 2
    return 1 - np.pad(ink, ((0, 0), (margin, margin))).astype(np.float32)


@cache
def _get_proportional_glyph(character: str) -> NDArray[np.float32]:
    bitmap = get_glyph(character)
    ink_columns = np.flatnonzero(bitmap.min(axis=0) == 0)
    if not ink_columns.size:
        return np.ones((GLYPH_SIZE, _SPACE_WIDTH), np.float32)
    cropped = bitmap[:, ink_columns[0] : ink_columns[-1] + 1]
    return np.pad(cropped, ((0, 0), _MARGINS), constant_values=1)


def render_text(text: str) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Return visual-order `text` as a bitmap (16, W), and the characters' centres divided by W."""
    bitmaps = [_get_proportional_glyph(character) for character in text]
    widths = np.array([bitmap.shape[1] for bitmap in bitmaps])
    return np.hstack(bitmaps), (widths.cumsum() - widths / 2) / widths.sum()
