"""Sets that a manifest lists, and the check that it lists every image of its directory."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bench.data.conversion_info import SAMPLE_GRID_NAME, is_converted_dataset
from bench.data.formats.listing import ListedImage, Listing
from bench.data.image_io import is_image
from bench.data.manifest import MANIFEST_NAME, read_manifest
from bench.data.samples import SampleInfo
from bench.support.errors import InputError, format_truncated_list
from bench.support.files import list_files
from bench.support.output_directory import has_marker_file

_MANIFEST_NAMES = (MANIFEST_NAME, "manifest.tsv", "manifest.jsonl")


def find_manifest(directory: Path) -> Path | None:
    paths = {path.name.lower(): path for path in directory.iterdir()}
    return next((paths[name] for name in _MANIFEST_NAMES if name in paths), None)


def read_manifest_set(path: Path) -> Listing:
    entries = read_manifest(path)
    if is_converted_dataset(path.parent):
        entries = [replace(entry, is_known_line=True) for entry in entries]
    images = [ListedImage.from_entry(entry, path.parent) for entry in entries]
    return Listing(images, default_writer_rule=None)


def check_unlisted_images(manifest_path: Path, entries: Sequence[SampleInfo]) -> None:
    """Raise InputError if the directory of `manifest_path` has samples that `entries` lack."""
    root = manifest_path.parent
    listed = {entry.path for entry in entries}
    references = {entry.reference for entry in entries if entry.reference}
    if is_converted_dataset(root):
        references.add(root / SAMPLE_GRID_NAME)
    unlisted = [path for path in list_files(root) if is_image(path) and path not in listed]
    if not unlisted:
        return
    # A manifest names only the first reference of a row. The others are in the same directories.
    excluded = {parent for path in references for parent in path.parents}
    excluded -= {parent for path in listed for parent in path.parents}
    directories = {parent for path in unlisted for parent in path.parents} - {root, *root.parents}
    excluded |= set(filter(_is_output_directory, directories))
    # Symlinks, `..` and case-insensitive file systems give one file several paths.
    file_ids = {_get_file_id(path) for path in listed | references if path.exists()}
    unlisted = [
        path.relative_to(root)
        for path in unlisted
        if excluded.isdisjoint(path.parents)
        and path.exists()
        and _get_file_id(path) not in file_ids
    ]
    if unlisted:
        raise InputError(
            f"{manifest_path} lists {len(entries):,} images, but {root} has {len(unlisted):,} "
            f"more: {format_truncated_list(unlisted, 3)}. Add their rows or, to use only the "
            f"listed images, give {manifest_path} instead of the directory."
        )


def _is_output_directory(directory: Path) -> bool:
    """Return whether htgbench wrote `directory`: a generated set, a report or a run's files."""
    names = ("record.json", MANIFEST_NAME)  # `convert` writes a manifest and no marker file.
    return has_marker_file(directory) or any((directory / name).exists() for name in names)


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
