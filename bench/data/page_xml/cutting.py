"""Cutting pages into line images, which are cached by content."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from bench.data.page_xml.geometry import compute_area, cut_line, subdivide_polygon
from bench.data.page_xml.layout import TextLine, read_layout
from bench.data.page_xml.page_image import PageImage, PageSizeError
from bench.data.page_xml.pairing import ImageFinder
from bench.data.page_xml.repair import orient_baselines, widen_baseline_bands
from bench.data.samples import SampleInfo
from bench.support.cache import get_cache_directory, get_or_create_directory
from bench.support.errors import CorruptFileError, InputError, format_truncated_list
from bench.support.files import make_slug
from bench.support.hashing import compute_digest, compute_file_digest
from bench.support.logging import logger, show_progress
from bench.support.parallel import map_in_threads

VERSION = 8
"""Increment it after any change to the pixels of a cut line."""

_MIN_THICKNESS = 3  # in pixels
_MIN_FRACTION_ON_PAGE = 0.5
_MIN_SHARED_TEXT_FRACTION = 0.5


@dataclass(frozen=True)
class PageLine:
    entry: SampleInfo
    """The cached image and its text, without a writer or a split."""
    xml_path: Path
    image_path: Path
    line_id: str
    """The line's ID in the XML or, if it has none, its 1-based position."""

    @property
    def name(self) -> str:
        return f"{self.xml_path.stem}/{self.line_id}"


@dataclass
class CutPages:
    lines: list[PageLine] = field(default_factory=list)
    """In the order of the XML files, and then in document order."""
    skipped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The names of excluded pages and lines, by reason."""
    image_paths: set[Path] = field(default_factory=set)
    """The absolute paths of the images that the XML files describe."""
    widened: list[str] = field(default_factory=list)
    """The names of the lines whose polygon was only a band along the baseline."""


@dataclass(frozen=True)
class _Page:
    """A page before cutting. Its lines are parsed again later, so that memory stays constant."""

    xml_path: Path
    image_path: Path
    image_digest: str
    quality: tuple[int, int, int]
    """The counts of transcribed lines, of lines with a baseline, and of polygon vertices."""


def cut_pages(xml_paths: Iterable[Path], *, require_text: bool = True) -> CutPages:
    """Cut the lines of PAGE-XML and ALTO files out of their images.

    A page whose image is missing or unusable is skipped. If that leaves no line, InputError is
    raised instead. With `require_text`, lines without a transcription are skipped too.
    """
    result, errors = CutPages(), list[InputError]()
    pages = _select_one_xml_per_image(_pair_pages(xml_paths, result, errors), result)

    def try_cutting(page: _Page) -> CutPages | InputError:
        try:
            return _cut_page(page, require_text)
        except (PageSizeError, CorruptFileError) as error:
            return error.with_traceback(None)

    outputs = map_in_threads(try_cutting, pages)
    progress = show_progress(outputs, "Cutting lines", total=len(pages), unit="page")
    for output, page in zip(progress, pages, strict=True):
        if isinstance(output, InputError):
            errors.append(output)
            is_size = isinstance(output, PageSizeError)
            reason = "page image of another shape" if is_size else "unreadable page image"
            result.skipped[reason].append(_get_page_name(page.image_path))
        else:
            result.lines += output.lines
            result.widened += output.widened
            for reason, names in output.skipped.items():
                result.skipped[reason] += names
    if errors and not result.lines:
        raise errors[0]
    if errors:
        logger.warning(f"Skipped {len(errors):,} of the pages. The first: {errors[0]}")
    if result.widened:
        logger.info(
            f"Widened {len(result.widened):,} polygons, which were too thin for their writing, to "
            f"the line spacing: {format_truncated_list(result.widened, 3)}."
        )
    return result


def _get_page_name(path: Path) -> str:
    return "/".join(path.parts[-2:])


def _pair_pages(
    xml_paths: Iterable[Path], result: CutPages, errors: list[InputError]
) -> list[_Page]:
    """Parse every file and find its image, so that invalid input fails before any cutting."""
    finder, pages = ImageFinder(), []
    for xml_path in show_progress(list(xml_paths), "Reading XML", unit="page"):
        layout = read_layout(xml_path)
        renderings = finder.find_renderings(xml_path, layout)
        result.image_paths.update(renderings)
        if not layout.lines:
            result.skipped["page without lines"].append(_get_page_name(xml_path))
        elif not renderings or not renderings[0].is_file():
            result.skipped["page without an image"].append(_get_page_name(xml_path))
            errors.append(
                InputError(
                    f"The image of {xml_path}, {layout.image_name or xml_path.stem!r}, is not "
                    "beside it, one directory up or in a sibling directory. Put it there, or "
                    "export the pages again with their images."
                )
            )
        else:
            quality = (
                sum(bool(line.text) for line in layout.lines),
                sum(len(line.baseline) > 1 for line in layout.lines),
                sum(len(line.polygon) for line in layout.lines),
            )
            digest = compute_file_digest(renderings[0])
            pages.append(_Page(xml_path, renderings[0], digest, quality))
    return pages


def _select_one_xml_per_image(pages: Sequence[_Page], result: CutPages) -> list[_Page]:
    """An export may describe a page in both formats, each with its own copy of the image."""
    selected: dict[str, _Page] = {}
    by_path = sorted(pages, key=lambda page: page.xml_path)
    for page in sorted(by_path, key=lambda page: page.quality, reverse=True):
        best = selected.setdefault(page.image_digest, page)
        if best is not page:
            if best.image_path == page.image_path:
                _check_same_text(best, page)
            result.skipped["second XML of a page"].append(_get_page_name(page.xml_path))
    return [page for page in pages if selected[page.image_digest] is page]


def _check_same_text(first: _Page, second: _Page) -> None:
    """Raise InputError if two files that share an image transcribe different pages."""
    texts = (
        "".join(line.text for line in read_layout(page.xml_path).lines).replace(" ", "")
        for page in (first, second)
    )
    fewer, more = sorted(
        ({text[i : i + 3] for i in range(len(text) - 2)} for text in texts), key=len
    )
    if len(fewer & more) < _MIN_SHARED_TEXT_FRACTION * len(fewer):
        raise InputError(
            f"{first.xml_path} and {second.xml_path} have different texts, but the same image, "
            f"{first.image_path}. Put each one's image beside it, or remove one of them."
        )


def _cut_page(page: _Page, require_text: bool) -> CutPages:
    layout = read_layout(page.xml_path)
    image = PageImage.from_header(page.image_path, page.xml_path, layout)
    result = CutPages()
    lines: dict[str, TextLine] = {}
    stated_lines = orient_baselines(layout.lines)
    for index, line in enumerate(widen_baseline_bands(stated_lines)):
        name, is_widened = f"{page.xml_path.stem}/{line.id}", line is not stated_lines[index]
        line = replace(
            line, polygon=line.polygon * image.scale, baseline=line.baseline * image.scale
        )
        is_untranscribed = require_text and not line.text
        if reason := "no transcription" if is_untranscribed else _find_skip_reason(line, image):
            result.skipped[reason].append(name)
        else:
            lines[f"{index + 1:03}-{make_slug(line.id)[-40:]}.png"] = line
            result.widened += [name] * is_widened
    if lines:
        directory = get_cache_directory("pages") / _compute_cache_key(page, image, lines)
        get_or_create_directory(directory, partial(_save_lines, image, lines))
        for name, line in lines.items():
            entry = SampleInfo(directory / name, text=line.text)
            result.lines.append(PageLine(entry, page.xml_path, page.image_path, line.id))
    return result


def _find_skip_reason(line: TextLine, image: PageImage) -> str | None:
    if len(line.polygon) < 3:
        return "line without a usable polygon"
    points = np.vstack([line.polygon, line.baseline])
    if (np.abs(points / image.size - 0.5) > 1).any():  # This bounds the work on the polygon.
        return "line outside the page"
    area = compute_area(line.polygon)
    if area <= _MIN_THICKNESS * np.ptp(line.polygon, axis=0).max():
        return "line without a usable polygon"
    if (points < 0).any() or (points > image.size).any():
        clamped = subdivide_polygon(line.polygon).clip(0, image.size)
        if compute_area(clamped) < _MIN_FRACTION_ON_PAGE * area:
            return "line outside the page"
    return None


def _compute_cache_key(page: _Page, image: PageImage, lines: dict[str, TextLine]) -> str:
    geometry = [
        (name, line.polygon.tolist(), line.baseline.tolist(), line.rotation)
        for name, line in lines.items()
    ]
    return compute_digest(VERSION, page.image_digest, image.size, geometry)[:32]


def _save_lines(image: PageImage, lines: dict[str, TextLine], directory: Path) -> None:
    page = image.load_grayscale([line.polygon for line in lines.values()])
    directory.mkdir()
    for name, line in lines.items():
        cut_line(page, line).save(directory / name, compress_level=1, compress_type=zlib.Z_RLE)
