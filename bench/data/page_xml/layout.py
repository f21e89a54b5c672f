"""The text lines of a PAGE-XML or ALTO file, in any version of either schema."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
import regex

from bench.data.page_xml.xml_tree import parse_xml
from bench.data.samples import clean_text
from bench.support.errors import InputError
from metrics.features import Array

_UNITS_PER_INCH = {"mm10": 254, "inch1200": 1200}
_MAX_COORDINATE = 1e9
_POINT_SEPARATORS = str.maketrans(",;()", "    ")
_SPACE_BETWEEN_IDEOGRAPHS = regex.compile(
    r"(?<=[\p{Han}\p{Hira}\p{Kana}]) (?=[\p{Han}\p{Hira}\p{Kana}])"
)
_SOFT_HYPHENS = ("\xad", "173")  # Some exporters write the code point in decimal.


@dataclass(frozen=True, eq=False)
class TextLine:
    id: str
    text: str
    polygon: Array
    """Rows of (x, y). Like `baseline`, it is empty if it is absent or malformed."""
    baseline: Array
    rotation: float
    """The counterclockwise angle in degrees that the XML states for the line's region."""

    @property
    def chord(self) -> Array:
        """The vector from the baseline's first point to its last. It is zero without a baseline."""
        return self.baseline[-1] - self.baseline[0] if len(self.baseline) else np.zeros(2)


@dataclass(frozen=True)
class PageLayout:
    image_name: str
    """As the XML states it: possibly empty, a URL, or a path on another machine."""
    size: tuple[float, float] | None
    """The page's width and height, in the unit of the coordinates."""
    units_per_inch: int | None
    """None if the unit is the pixel."""
    lines: list[TextLine]


def read_layout(path: Path) -> PageLayout:
    root = parse_xml(path)
    pages = list(root.iter("Page"))
    if len(pages) > 1:
        raise InputError(f"{path} describes {len(pages):,} pages. Export one file per page.")
    page = pages[0] if pages else Element("Page")
    if root.tag == "alto":
        image_name = root.findtext("Description/sourceImageInformation/fileName", "")
        size = _parse_numbers(page, "WIDTH", "HEIGHT")
        read_line = _read_alto_line
    else:
        image_name = page.get("imageFilename", "")
        size = _parse_numbers(page, "imageWidth", "imageHeight")
        read_line = _read_page_line
    return PageLayout(
        image_name.strip(),
        (size[0], size[1]) if size and min(size) > 0 else None,
        _UNITS_PER_INCH.get(root.findtext("Description/MeasurementUnit", "").strip()),
        [read_line(line, region, str(number)) for number, line, region in _iter_lines(page)],
    )


def _iter_lines(page: Element) -> Iterator[tuple[int, Element, Element]]:
    """Yield each line's 1-based position in the document, its element and its parent."""
    parents = {line: parent for parent in page.iter() for line in parent.findall("TextLine")}
    for number, line in enumerate(page.iter("TextLine"), 1):
        yield number, line, parents[line]


def _parse_numbers(element: Element, *names: str) -> list[float]:
    """Return the attributes `names`, or an empty list unless all are plausible numbers."""
    try:
        numbers = [float(element.get(name, "")) for name in names]
    except ValueError:
        return []
    return numbers if all(abs(number) < _MAX_COORDINATE for number in numbers) else []


def _parse_points(text: str) -> Array:
    """Parse "x,y x,y" or "x y x y". A single number, as in older ALTO baselines, is no point."""
    try:
        points = np.array(text.translate(_POINT_SEPARATORS).split(), float).reshape(-1, 2)
    except ValueError:
        return np.empty((0, 2))
    return points if (np.abs(points) < _MAX_COORDINATE).all() else np.empty((0, 2))


def _read_page_line(line: Element, region: Element, default_id: str) -> TextLine:
    words = " ".join(map(_read_text_equiv, line.findall("Word")))
    reading_orientation = _parse_numbers(region, "readingOrientation")
    return TextLine(
        line.get("id") or default_id,
        _read_text_equiv(line) or _clean_joined_words(words),
        _read_page_points(line.find("Coords")),
        _read_page_points(line.find("Baseline")),
        sum(_parse_numbers(region, "orientation") + reading_orientation),
    )


def _read_page_points(element: Element | None) -> Array:
    if element is None:
        return _parse_points("")
    children = (f"{point.get('x')},{point.get('y')}" for point in element.findall("Point"))
    return _parse_points(element.get("points") or " ".join(children))


def _read_text_equiv(element: Element) -> str:
    """Return the main text, which the schema defines as the alternative with the lowest index."""
    main = min(
        element.findall("TextEquiv"),
        key=lambda alternative: _parse_numbers(alternative, "index") or [math.inf],
        default=Element("TextEquiv"),
    )
    return clean_text(main.findtext("Unicode") or main.findtext("PlainText") or "")


def _read_alto_line(line: Element, region: Element, default_id: str) -> TextLine:
    shape = line.find("Shape/Polygon")
    polygon = _parse_points("" if shape is None else shape.get("POINTS", ""))
    if shape is None and (box := _parse_numbers(line, "HPOS", "VPOS", "WIDTH", "HEIGHT")):
        polygon = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * np.maximum(box[2:], 0) + box[:2]
    return TextLine(
        line.get("ID") or default_id,
        _read_alto_text(line),
        polygon,
        _parse_points(line.get("BASELINE", "")),
        sum(_parse_numbers(region, "ROTATION")),
    )


def _read_alto_text(line: Element) -> str:
    """Join the `String` elements. `SP` is optional: without any, each `String` is a word."""
    has_spaces = line.find("SP") is not None
    text = ""
    for child in line:
        content = child.get("CONTENT", "")
        if child.tag == "SP":
            text += " "
        elif child.tag == "String":
            text += content if has_spaces else f" {content}"
        elif child.tag == "HYP":
            hyphen = "-" if content in _SOFT_HYPHENS else content
            text = text.rstrip().removesuffix(hyphen) + hyphen
    is_joined = not has_spaces and len(line.findall("String")) > 1
    return _clean_joined_words(text) if is_joined else clean_text(text)


def _clean_joined_words(text: str) -> str:
    """Chinese and Japanese have no spaces between words."""
    return _SPACE_BETWEEN_IDEOGRAPHS.sub("", clean_text(text))
