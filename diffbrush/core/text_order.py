"""Conversion from logical order (as stored) to visual order (left to right in the image)."""

from typing import Literal

import regex
from bidi import get_base_level, get_display

TextOrder = Literal["logical", "visual"]
"""The order in which a network takes characters. Only version 0.1.0 trained in logical order."""

_RIGHT_TO_LEFT = regex.compile(r"[\p{bc=R}\p{bc=AL}\p{bc=AN}\p{bc=RLE}\p{bc=RLO}\p{bc=RLI}]")
_BIDI_CONTROL = regex.compile(r"\p{Bidi_Control}")


def has_right_to_left(text: str) -> bool:
    """Return whether `text` has a character that can change the order of a line."""
    return bool(_RIGHT_TO_LEFT.search(text))


def is_right_to_left(paragraph: str) -> bool:
    """Return whether the first strongly directional character of `paragraph` is right-to-left."""
    return has_right_to_left(paragraph) and get_base_level(paragraph) == 1


def to_visual_order(text: str, paragraph: str | None = None) -> str:
    """Apply the Unicode bidirectional algorithm. Left-to-right `text` is returned unchanged.

    Brackets are mirrored, combining marks follow their base, and bidi controls are removed.
    `paragraph`, of which `text` is one wrapped line, sets the base direction.
    """
    paragraph = paragraph or text
    if not has_right_to_left(paragraph):
        return text
    reordered = get_display(text, base_dir="R" if is_right_to_left(paragraph) else "L")
    # Networks take no empty text, so a text of controls alone is kept.
    return " ".join(_BIDI_CONTROL.sub("", str(reordered)).split()) or text


def order_text(text: str, text_order: TextOrder, paragraph: str | None = None) -> str:
    """Convert `text` from logical order to `text_order`."""
    return to_visual_order(text, paragraph) if text_order == "visual" else text
