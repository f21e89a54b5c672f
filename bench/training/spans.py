"""Cutting an aligned line into spans of whole words."""

import unicodedata
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from metrics.features import Array

_MAX_INK_LEVEL = 224


class Span(NamedTuple):
    """The characters `start:stop` of a text, and the columns `left:right` of its image."""

    start: int
    stop: int
    left: int
    right: int


class SpanLimits(NamedTuple):
    """The maximum size of a span: `width` in pixels, and `length` in characters, or None."""

    width: int
    length: int | None = None

    def allows_range(self, first: Span, last: Span) -> bool:
        """Return whether the span from the start of `first` to the end of `last` fits."""
        is_within_length = self.length is None or last.stop - first.start <= self.length
        return is_within_length and last.right - first.left <= self.width


def cut_spans(image: Image, text: str, centers: Array, limits: SpanLimits) -> list[Span]:
    """Cover a line with the fewest spans within `limits`. `centers` are in pixels.

    The last span overlaps the one before it, so that it is as full as the others.
    """
    words = _locate_words(image, text, centers)
    segments = [
        segment for word in words for segment in _split_oversized_word(word, text, centers, limits)
    ]
    spans, first = [], 0
    while first < len(segments):
        last = first
        while last + 1 < len(segments) and limits.allows_range(segments[first], segments[last + 1]):
            last += 1
        is_final = last + 1 == len(segments)
        while is_final and first and limits.allows_range(segments[first - 1], segments[last]):
            first -= 1
        spans.append(segments[first]._replace(stop=segments[last].stop, right=segments[last].right))
        first = last + 1
    return spans


def _locate_words(image: Image, text: str, centers: Array) -> list[Span]:
    """Cut at the centre of each space, and trim each word to its ink."""
    has_ink = np.asarray(image).min(axis=0) <= _MAX_INK_LEVEL
    spaces = [(index, round(centers[index])) for index, char in enumerate(text) if char == " "]
    words = []
    for (space, left), (stop, right) in pairwise([(-1, 0), *spaces, (len(text), image.width)]):
        left = min(left, image.width - 1)
        if (inked := np.flatnonzero(has_ink[left:right])).size:
            left, right = left + int(inked[0]), left + int(inked[-1]) + 1
        words.append(Span(space + 1, stop, left, max(right, left + 1)))
    return words


def _split_oversized_word(word: Span, text: str, centers: Array, limits: SpanLimits) -> list[Span]:
    """Split a word into characters if it exceeds `limits`, as a line of Chinese does."""
    if limits.allows_range(word, word):
        return [word]
    cuts = [
        (index, round((centers[index - 1] + centers[index]) / 2))
        for index in range(word.start + 1, word.stop)
        if not unicodedata.category(text[index]).startswith("M")  # A mark stays with its base.
    ]
    cuts = [(index, column) for index, column in cuts if word.left < column < word.right]
    return [
        Span(start, stop, left, max(right, left + 1))
        for (start, left), (stop, right) in pairwise(
            [(word.start, word.left), *cuts, (word.stop, word.right)]
        )
    ]
