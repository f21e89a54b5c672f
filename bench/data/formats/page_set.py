"""Sets of pages, whose lines are cut along their PAGE-XML or ALTO."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from bench.data.absolute_names import get_absolute_name
from bench.data.formats.listing import (
    SPLIT_ALIASES,
    ListedImage,
    Listing,
    get_directory_name,
    get_relative_name,
)
from bench.data.page_xml import cut_pages
from bench.data.page_xml.pairing import get_topic


def read_pages(root: Path, xml_paths: Sequence[Path], scan_paths: Iterable[Path] = ()) -> Listing:
    """List the transcribed lines or, if no line has a text, all lines.

    Those of `scan_paths` that no XML describes are counted as skipped.
    """
    pages = cut_pages(xml_paths)
    if not pages.lines:
        pages = cut_pages(xml_paths, require_text=False)
    image_paths = {line.xml_path: line.image_path for line in pages.lines}
    names = {path: get_relative_name(path, root) for path in image_paths}
    documents = {
        path: _get_document_directory(path, image_path, root)
        for path, image_path in image_paths.items()
    }
    page_names = _get_page_names(names, documents)
    splits = {path: _find_split(name) for path, name in names.items()}
    listing = Listing(format_name="pages with XML")
    listing.skipped.update(pages.skipped)
    listing.skipped["image without page XML"] += [
        path.name for path in scan_paths if Path(get_absolute_name(path)) not in pages.image_paths
    ]
    for line in pages.lines:
        name, document = names[line.xml_path], documents[line.xml_path]
        entry = replace(
            line.entry, split=splits[line.xml_path], is_known_line=True, source_name=line.name
        )
        directory = get_directory_name(document, entry.split)
        listing.images.append(ListedImage(entry, name, directory, page_names[line.xml_path]))
    # Pages that share a directory often share a scribe, so directories are the safer unit.
    directories = {image.directory for image in listing.images}
    if len(directories) < 2 or "" in directories:
        listing.default_writer_rule = "page"
    return listing.drop_lone_train_split()


def _find_split(name: PurePosixPath) -> str:
    """Return the split that a directory such as train/ or test_xml/ is named after, or ""."""
    splits = (SPLIT_ALIASES.get(get_topic(Path(part))) for part in name.parent.parts)
    return next(filter(None, splits), "")


def _get_page_names(
    names: Mapping[Path, PurePosixPath], documents: Mapping[Path, PurePosixPath]
) -> dict[Path, str]:
    """Name the pages in the shortest form that gives no two of them one name."""
    for page_names in (
        {path: name.stem for path, name in names.items()},
        {path: str(documents[path] / name.stem) for path, name in names.items()},
    ):
        if len(set(page_names.values())) == len(names):
            return page_names
    return {path: str(name.with_suffix("")) for path, name in names.items()}


def _get_document_directory(xml_path: Path, image_path: Path, root: Path) -> PurePosixPath:
    """Return the page's directory relative to `root`, without a part such as page/ or alto/."""
    xml_directory, image_directory = (
        Path(get_absolute_name(path.parent)) for path in (xml_path, image_path)
    )
    if xml_directory.name != image_directory.name:
        xml_directory = Path(os.path.commonpath([xml_directory, image_directory]))
    name = get_relative_name(xml_directory, root)
    return PurePosixPath() if name.is_absolute() else name
