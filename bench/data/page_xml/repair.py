"""Correcting the habits of annotation tools that would spoil a cut line."""

from dataclasses import replace
from unicodedata import east_asian_width

import numpy as np
import regex

from bench.data.page_xml.geometry import compute_area, get_normals
from bench.data.page_xml.layout import TextLine

_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_TYPICAL_TEXT_LENGTH = 40
_MAX_BAND_THICKNESS = 0.3  # in line spacings, as are the next two
_ASCENT = 0.7
_DESCENT = 0.3
_MAX_HEIGHT_IN_CHARACTER_WIDTHS = 4


def orient_baselines(lines: list[TextLine]) -> list[TextLine]:
    """Reverse the baselines of right-to-left text if this page draws them in reading order."""
    indices = {i for i, line in enumerate(lines) if _RIGHT_TO_LEFT.search(line.text)}
    if sum(lines[i].chord[0] for i in indices) >= 0:
        return lines
    return [
        replace(line, baseline=line.baseline[::-1]) if i in indices else line
        for i, line in enumerate(lines)
    ]


def widen_baseline_bands(lines: list[TextLine]) -> list[TextLine]:
    """Replace each polygon that is only a narrow band along its baseline. Return others as is.

    Transkribus gives a hand-drawn baseline a band of about 20 pixels, whatever the resolution.
    A polygon is such a band if it is thinner than a character is wide, and fills under a third of
    the space between lines.
    """
    candidates = [line for line in lines if len(line.polygon) > 2 and np.hypot(*line.chord) >= 1]
    thin_lines = [line for line in candidates if _get_thickness(line) < _get_character_width(line)]
    if not thin_lines or len(candidates) < 2:
        return lines
    spacing = _measure_line_spacing(candidates)
    widened = {
        line: _widen_polygon(line, spacing)
        for line in thin_lines
        if _get_thickness(line) < _MAX_BAND_THICKNESS * spacing
    }
    return [widened.get(line, line) for line in lines]


def _get_thickness(line: TextLine) -> float:
    return compute_area(line.polygon) / float(np.hypot(*line.chord))


def _get_character_width(line: TextLine) -> float:
    """An ideograph is as wide as it is high, so it counts as two letters."""
    length = len(line.text) + sum(east_asian_width(character) == "W" for character in line.text)
    return float(np.hypot(*line.chord)) / (length or _TYPICAL_TEXT_LENGTH)


def _measure_line_spacing(lines: list[TextLine]) -> float:
    """Return the median distance from the middle of a line to the nearest other line."""
    starts, chords = np.array([(line.baseline[0], line.chord) for line in lines]).transpose(1, 0, 2)
    distances = []
    for index, middle in enumerate(starts + chords / 2):
        fractions = ((middle - starts) * chords).sum(axis=1) / (chords**2).sum(axis=1)
        offsets = starts + fractions.clip(0, 1)[:, None] * chords - middle
        distances.append(np.delete(np.hypot(*offsets.T), index).min())
    return float(np.median(distances))


def _widen_polygon(line: TextLine, spacing: float) -> TextLine:
    height = min(spacing, _MAX_HEIGHT_IN_CHARACTER_WIDTHS * _get_character_width(line))
    down = height * get_normals(line.chord / np.hypot(*line.chord))
    edges = line.baseline - _ASCENT * down, line.baseline[::-1] + _DESCENT * down
    return replace(line, polygon=np.vstack(edges))
