"""Finding the image of a page's XML, and the XML of a page's image."""

import filecmp
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from bench.data.absolute_names import get_absolute_name
from bench.data.image_io import UNSUPPORTED_SUFFIXES, is_image, open_raw_image
from bench.data.page_xml.layout import PageLayout, read_layout
from bench.data.page_xml.xml_tree import is_page_xml
from bench.support.errors import InputError

_XML_WORDS = r"page(?![-_ ]?\d)|alto|(page|alto)?xmls?|gt"
_IMAGE_WORDS = r"(image|img|scan|jpe?g|png|tiff?)s?"
_XML_DIRECTORY, _IMAGE_DIRECTORY = (
    re.compile(f"(?<![a-z])({words})(?![a-z])", re.IGNORECASE)
    for words in (_XML_WORDS, _IMAGE_WORDS)
)
_FORMAT_INFIX = re.compile(r"[._-](alto|page|xml|jpe?g|png|tiff?)$")
_MAX_MIRROR_DEPTH = 3


def _fold_name(name: str) -> str:
    """Remove what copying between file systems changes: case and Unicode normalization."""
    return unicodedata.normalize("NFC", name).casefold()


def get_topic(directory: Path) -> str:
    """Return the name without its format words: "train" for both train_xml and train-images."""
    name = _IMAGE_DIRECTORY.sub("", _XML_DIRECTORY.sub("", directory.name))
    return _fold_name(name).strip("-_. ")


@dataclass
class _Listing:
    """The contents of one directory. Files are grouped by their folded stems."""

    subdirectories: list[Path] = field(default_factory=list)
    images: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    xml_files: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))

    @classmethod
    def from_directory(cls, directory: Path) -> "_Listing":
        listing = cls()
        with suppress(OSError):  # A sibling directory may be another user's.
            for path in sorted(directory.glob("[!.]*")):
                suffix = path.suffix.lower()
                if is_image(path) or suffix in UNSUPPORTED_SUFFIXES:
                    listing.images[_fold_name(path.stem)].append(path)
                elif suffix == ".xml":
                    listing.xml_files[_fold_name(path.stem)].append(path)
                elif path.is_dir():
                    listing.subdirectories.append(path)
        return listing

    @cached_property
    def has_pairs(self) -> bool:
        return not self.images.keys().isdisjoint(self.xml_files)

    @cached_property
    def has_page_xml(self) -> bool:
        return any(is_page_xml(path) for paths in self.xml_files.values() for path in paths)


class ImageFinder:
    """Pairs XML files with images, listing each directory once."""

    def __init__(self) -> None:
        self._listings: dict[Path, _Listing] = {}
        self._candidate_siblings: dict[Path, list[Path]] = {}

    def list_directory(self, directory: Path) -> _Listing:
        if directory not in self._listings:
            self._listings[directory] = _Listing.from_directory(directory)
        return self._listings[directory]

    def find_renderings(self, xml_path: Path, layout: PageLayout) -> list[Path]:
        """Return the nearest images with the page's name, the best first. They may be none.

        Raise InputError if different pages are equally good matches.
        """
        stated = _parse_stated_path(layout.image_name)
        xml_stem = _fold_name(xml_path.stem)
        stems = {xml_stem, _FORMAT_INFIX.sub("", xml_stem)}
        for name in (stated.name, unquote(stated.name)):
            stems |= {_fold_name(name), _fold_name(PurePosixPath(name).stem)}
        for directories in self._iter_search_levels(
            Path(get_absolute_name(xml_path)).parent, stated
        ):
            listings = [self.list_directory(directory) for directory in directories]
            matches = {
                path for item in listings for stem in stems for path in item.images.get(stem, ())
            }
            if matches:
                return _rank_images(sorted(matches), xml_path, layout)
        return []

    def _iter_search_levels(self, directory: Path, stated: PurePosixPath) -> Iterator[list[Path]]:
        """Yield groups of directories that may hold the images of the XML in `directory`.

        Names such as 0001.jpg recur in every document, so another document's directory is excluded.
        """
        if stated.parent.parts and not stated.is_absolute():
            yield [Path(get_absolute_name(directory / stated.parent))]
        yield [directory]
        yield self._list_image_directories(directory)
        is_export = bool(_XML_DIRECTORY.search(directory.name))
        has_images = self.list_directory(directory).has_pairs
        if is_export or not (has_images or self.list_directory(directory.parent).has_page_xml):
            yield [directory.parent]
        siblings = self._list_candidate_siblings(directory)
        yield [sibling for sibling in siblings if sibling.name == stated.parent.name]
        yield [sibling for sibling in siblings if get_topic(sibling) == get_topic(directory)]
        yield siblings
        for ancestor in directory.parents[:_MAX_MIRROR_DEPTH]:  # xml/a/1.xml and images/a/1.jpg
            if _XML_DIRECTORY.search(ancestor.name):
                roots = self._list_image_directories(ancestor.parent)
                yield [root / directory.relative_to(ancestor) for root in roots]

    def _list_candidate_siblings(self, directory: Path) -> list[Path]:
        if directory not in self._candidate_siblings:
            siblings = self.list_directory(directory.parent).subdirectories
            # If a directory has some of its images, the others are missing and not elsewhere.
            if self.list_directory(directory).has_pairs:
                siblings = [sibling for sibling in siblings if not get_topic(sibling)]
            other_topics = set(map(get_topic, filter(self._is_annotated, siblings)))
            other_topics.discard(get_topic(directory))
            self._candidate_siblings[directory] = [
                sibling for sibling in siblings if get_topic(sibling) not in other_topics
            ]
        return self._candidate_siblings[directory]

    def _list_image_directories(self, parent: Path) -> list[Path]:
        return [
            directory
            for directory in self.list_directory(parent).subdirectories
            if _IMAGE_DIRECTORY.search(directory.name) and not self._is_annotated(directory)
        ]

    def _is_annotated(self, directory: Path) -> bool:
        children = self.list_directory(directory).subdirectories
        exports = [child for child in children if _XML_DIRECTORY.search(child.name)]
        return any(self.list_directory(path).has_page_xml for path in (directory, *exports))


def _parse_stated_path(image_name: str) -> PurePosixPath:
    """Parse a POSIX path, a Windows path or a URL. Drives and schemes make it absolute."""
    return PurePosixPath(re.sub(r"^\w+:(?=/)", "", image_name.replace("\\", "/").replace("\0", "")))


def _rank_images(paths: list[Path], xml_path: Path, layout: PageLayout) -> list[Path]:
    if len(paths) == 1:
        return paths
    stated_name = _fold_name(_parse_stated_path(layout.image_name).name)
    sizes = {path: _read_size(path) for path in paths}
    has_one_stem = len({_fold_name(path.stem) for path in paths}) == 1
    scores = {
        path: (
            min(size) > 0,
            sorted(size) == sorted(layout.size or ()),
            has_one_stem and _fold_name(path.name) == stated_name,
        )
        for path, size in sizes.items()
    }
    best, *others = sorted(paths, key=lambda path: (scores[path], sizes[path]), reverse=True)
    renderings = [best]
    for other in others:
        if other.with_suffix("") == best.with_suffix("") or filecmp.cmp(best, other, shallow=False):
            renderings.append(other)
        elif scores[other] == scores[best]:
            raise InputError(
                f"Both {best} and {other} could be the image of {xml_path}, which names "
                f"{layout.image_name!r}. Put the right image beside the XML, and give both files "
                "the stem of that name."
            )
    return renderings


def _read_size(path: Path) -> tuple[int, int]:
    with suppress(InputError), open_raw_image(path, is_page=True) as image:
        return image.size
    return 0, 0


def find_page_xml(image_path: Path) -> Path | None:
    """Return the XML file that describes `image_path`, or None."""
    image_path, finder = Path(get_absolute_name(image_path)), ImageFinder()
    for xml_path in dict.fromkeys(_iter_candidate_xml(image_path, finder)):
        try:
            renderings = is_page_xml(xml_path) and finder.find_renderings(
                xml_path, read_layout(xml_path)
            )
            if renderings and image_path in renderings:
                return xml_path
        except (InputError, PermissionError):
            # A fault in the XML of another page does not concern this image.
            is_nearby = xml_path.parent == image_path.parent or not get_topic(xml_path.parent)
            if is_nearby and xml_path.stem == image_path.stem:
                raise
    return None


def _iter_candidate_xml(image_path: Path, finder: ImageFinder) -> Iterator[Path]:
    """Yield the XML files with the image's stem, and then those that may name it inside."""
    directory = image_path.parent
    children = finder.list_directory(directory).subdirectories
    nearby = [*children, *finder.list_directory(directory.parent).subdirectories]
    likely = [directory, *(path for path in nearby if _XML_DIRECTORY.search(path.name))]
    for ancestor in image_path.parents[: _MAX_MIRROR_DEPTH + 1]:
        if _IMAGE_DIRECTORY.search(ancestor.name):
            roots = finder.list_directory(ancestor.parent).subdirectories
            relative_path = directory.relative_to(ancestor)
            likely += [root / relative_path for root in roots if _XML_DIRECTORY.search(root.name)]
    if _IMAGE_DIRECTORY.search(directory.name):
        likely.append(directory.parent)
    yield from (path / f"{image_path.stem}.xml" for path in (*likely, *nearby))
    for path in likely:
        yield from chain.from_iterable(finder.list_directory(path).xml_files.values())
