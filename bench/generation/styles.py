"""Read a user's styles: line images, photos, pages with their XML, and image sets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from bench.data import manifest
from bench.data.directories import list_entries, load_image_set
from bench.data.formats.listing import SPLIT_ALIASES
from bench.data.image_io import SUFFIXES, UNSUPPORTED_SUFFIXES, is_image
from bench.data.page_xml import cut_pages, find_page_xml, is_page_xml
from bench.data.pages import check_single_lines
from bench.data.samples import ImageSet, Sample, SampleInfo, clean_text
from bench.generation.style_photos import extract_line
from bench.generation.text_files import read_texts
from bench.support.cache import get_cache_root
from bench.support.errors import InputError
from bench.support.files import read_text
from bench.support.logging import logger

Styles = dict[str, list[Sample]]
"""Each style's references, by style name."""

_MIN_RELATIVE_LENGTH = 0.75  # of the median length of a style's lines


@dataclass(frozen=True)
class StyleSource:
    """The unread images of one `--style`: a style per writer or, without writer IDs, per image."""

    entries: list[SampleInfo]

    @classmethod
    def from_path(cls, path: Path) -> "StyleSource":
        if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
            raise InputError(
                f"The style {path} is in an unsupported format; expected one of "
                f"{', '.join(SUFFIXES)}. Export it as a JPEG."
            )
        xml_path = find_page_xml(path) if is_image(path) else path if is_page_xml(path) else None
        if xml_path is None:
            return cls([SampleInfo(path, path.stem)] if is_image(path) else list_entries(path))
        lines = cut_pages([xml_path], require_text=False).lines
        if not lines:
            raise InputError(f"{xml_path} has no usable text line. Segment the page into lines.")
        writer = lines[0].image_path.stem
        return cls([replace(line.entry, writer=writer, is_known_line=True) for line in lines])

    @property
    def style_count(self) -> int:
        return len({entry.writer or entry.path for entry in self.entries})

    def select_training_split(self) -> "StyleSource":
        """Drop the test and validation splits, if there is a training split."""
        entries = [entry for entry in self.entries if entry.split == "train"]
        if not 0 < len(entries) < len(self.entries):
            return self
        logger.info(f"The style set has splits, so its {len(entries):,} train images are used.")
        return StyleSource(entries)

    def load_styles(self) -> Styles:
        samples = ImageSet(map(extract_line, load_image_set(self.entries)))
        if samples.writers:
            return samples.by_writer
        return {sample.path.name: [sample] for sample in samples}


def load_styles(sources: Iterable[StyleSource]) -> Styles:
    """Read and validate every reference. Styles with equal names stay separate."""
    styles: Styles = {}
    for source in sources:
        for name, references in source.load_styles().items():
            while name in styles:
                name += f"-{len(styles) + 1}"
            # A user cannot remove a blank or short line from a page.
            if all(sample.is_known_line for sample in references):
                references = select_typical_lines(references)
            _check_references(references)
            styles[name] = references
    return styles


def _is_image_set(path: Path) -> bool:
    """Return whether `path` holds images with their labels, and is no text file."""
    return path.is_dir() or path.suffix.lower() == ".parquet" or is_page_xml(path)


def list_transcriptions(sources: Iterable[StyleSource], origin: Path | str) -> list[str]:
    """Return the distinct texts of `sources`, without those of test and validation splits."""
    entries = (entry for source in sources for entry in source.select_training_split().entries)
    if texts := list(dict.fromkeys(entry.text for entry in entries if entry.text)):
        return texts
    raise InputError(
        f"There is no text to generate, as {origin} has no transcriptions. Pass a "
        "--text-file with one text per line."
    )


def load_texts(path: Path, *, training_only: bool) -> list[str]:
    """Return the texts of a `--text-file`, which may be an image set.

    If there is a training split, only its texts are taken from an image set, and from a table if
    `training_only`.
    """
    if _is_image_set(path):
        return list_transcriptions([StyleSource.from_path(path)], path)
    training_texts = _read_training_texts(path) if training_only else []
    return training_texts or read_texts(path)


def _read_training_texts(path: Path) -> list[str]:
    """Return the texts of a table's `train` rows. The list is empty if `path` has no such rows."""
    content = read_text(path)
    if not (manifest.is_manifest(content) and manifest.has_column(content, "split")):
        return []
    texts = []
    for line_number, row in manifest.parse_table(content, path, "text"):
        split, text = row.get("split", "").strip().lower(), clean_text(row.get("text", ""))
        if split and split not in SPLIT_ALIASES:
            raise InputError(
                f"{path}, line {line_number} has the split {split!r}; expected train, test or "
                "validation."
            )
        if text and SPLIT_ALIASES.get(split) == "train":
            texts.append(text)
    if texts:
        logger.info(f"{path} has splits, so its {len(texts):,} train texts are used.")
    return texts


def select_typical_lines(references: Sequence[Sample]) -> list[Sample]:
    """Drop short lines, such as page numbers, and sort the rest by distance from the median."""
    # Sloping neighbors can make a cut line count as several.
    lines = [sample for sample in references if sample.line_count == 1]
    lines = lines or [sample for sample in references if not sample.blank] or list(references)
    typical_aspect = median(sample.ink_aspect for sample in lines)
    lines = [line for line in lines if line.ink_aspect >= _MIN_RELATIVE_LENGTH * typical_aspect]
    return sorted(lines, key=lambda sample: abs(sample.ink_aspect - typical_aspect))


def has_user_file(sample: SampleInfo) -> bool:
    """Return whether `sample.path` is a file with the sample's pixels that outlives the cache."""
    return sample.in_memory_image is None and not sample.path.is_relative_to(get_cache_root())


def _check_references(samples: list[Sample]) -> None:
    for sample in samples:
        if sample.blank:
            raise InputError(f"The image {sample.path} is blank; expected a line of handwriting.")
    check_single_lines(samples)
