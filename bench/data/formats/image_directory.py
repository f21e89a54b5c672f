"""Directories of line images, each with its text in a `.gt.txt` or `.txt` file, or with none."""

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path, PurePosixPath

from bench.data.formats.listing import SPLIT_ALIASES, ListedImage, Listing
from bench.data.image_io import UNSUPPORTED_SUFFIXES, is_image
from bench.data.samples import SampleInfo, clean_text
from bench.data.writer_rule import get_writer_rule
from bench.support.errors import InputError, format_truncated_list
from bench.support.files import read_texts
from bench.support.logging import logger

_GROUND_TRUTH_SUFFIXES = (".gt.txt", ".GT.TXT")
_LABEL_SUFFIXES: tuple[str, ...] = (".gt.txt", ".txt", ".GT.TXT", ".TXT")
_RENDERING_TAGS = ("", ".raw", ".nrm", ".dew", ".bin", ".pseg")
"""The tags of OCRopus and its successors, from the least processed rendering to the most."""


def _is_ground_truth(path: Path) -> bool:
    return path.name.endswith(_GROUND_TRUTH_SUFFIXES)


def find_label_files(paths: Sequence[Path]) -> dict[Path, Path]:
    """Map each image of `paths` that has a text file to that file."""
    text_paths = {str(path): path for path in paths if path.suffix.lower() == ".txt"}
    if not text_paths:
        return {}
    names = {path: _find_label_name(path, text_paths) for path in filter(is_image, paths)}
    return {path: text_paths[name] for path, name in names.items() if name}


def read_image_directory(
    root: Path, paths: Sequence[Path], label_paths: Mapping[Path, Path]
) -> Listing:
    """List the images among `paths`, the files below `root`, with those of `find_label_files`."""
    _check_unsupported_images(paths)
    listing = Listing()
    image_paths = _select_line_images(filter(is_image, paths), label_paths, listing)
    texts = read_texts(label_paths[path] for path in image_paths if path in label_paths)
    for path in image_paths:
        text = texts[label_paths[path]] if path in label_paths else ""
        listing.images.append(_parse_image_path(path, root, text))
    if orphans := sorted(set(filter(_is_ground_truth, paths)) - set(label_paths.values())):
        logger.warning(f"These texts have no image: {format_truncated_list(orphans, 3)}.")
    return listing


def _find_label_name(image_path: Path, text_names: Container[str]) -> str | None:
    base, suffixes = image_path.with_suffix(""), _LABEL_SUFFIXES
    while True:
        if name := next((f"{base}{end}" for end in suffixes if f"{base}{end}" in text_names), None):
            return name
        # kraken and Calamari drop every suffix, but in page.1.png the number names the line.
        if not base.suffix[1:].isalpha():
            return None
        # Beside 0001.bin.png, 0001.txt is a recogniser's output.
        base, suffixes = base.with_suffix(""), _GROUND_TRUTH_SUFFIXES


def _select_line_images(
    image_paths: Iterable[Path], label_paths: Mapping[Path, Path], listing: Listing
) -> list[Path]:
    """Return one rendering of each line, and add the other images to `listing.skipped`."""

    def get_line_key(path: Path) -> str:
        if path in label_paths and _is_ground_truth(label_paths[path]):
            return str(label_paths[path])
        return str(path.with_suffix("").with_suffix("") if _get_tag_rank(path) else path)

    selected = []
    ranked = sorted((get_line_key(path), _get_tag_rank(path), path) for path in image_paths)
    for key, group in groupby(ranked, key=lambda row: row[0]):
        best, *others = (path for *_, path in group)
        if _get_tag_rank(best) and Path(key).is_dir():  # OCRopus keeps a page beside its lines.
            listing.skipped["page image"] += [path.name for path in (best, *others)]
        else:
            selected.append(best)
            listing.skipped["second rendering of a line"] += [path.name for path in others]
    return sorted(selected)


def _get_tag_rank(path: Path) -> int:
    tag = path.with_suffix("").suffix.lower()
    return _RENDERING_TAGS.index(tag) if tag in _RENDERING_TAGS else 0


def _check_unsupported_images(paths: Sequence[Path]) -> None:
    """Raise InputError for an image in an unsupported format that has no converted copy."""
    unsupported = [path for path in paths if path.suffix.lower() in UNSUPPORTED_SUFFIXES]
    converted = {path.with_suffix("") for path in paths if unsupported and is_image(path)}
    if missing := [path for path in unsupported if path.with_suffix("") not in converted]:
        raise InputError(
            f"These images are in an unsupported format: {format_truncated_list(missing, 3)}. "
            "Save each as a PNG of the same name, or move it out of the directory."
        )


def _parse_image_path(path: Path, root: Path, text: str) -> ListedImage:
    """Take the split and the directory from `<root>/[<split>/][<directory>/]<name>`."""
    name = PurePosixPath(path.relative_to(root).as_posix())
    parts = list(name.parent.parts)
    split = parts.pop(0).lower() if parts and parts[0].lower() in SPLIT_ALIASES else ""
    if len(parts) > 1 and not get_writer_rule():
        raise InputError(
            f"{path} is more than one directory deep, so its writer is unclear. Give the "
            "directory that contains <writer>/<image>, a manifest or label file, or --writer-from."
        )
    entry = SampleInfo(path, text=clean_text(text), split=split)
    return ListedImage(entry, name, parts[-1] if parts else "")
