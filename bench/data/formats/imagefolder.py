"""Hugging Face's imagefolder: images that `metadata.csv` or `metadata.jsonl` files list."""

from collections.abc import Sequence
from pathlib import Path

from bench.data import manifest
from bench.data.formats.hub_columns import parse_labels
from bench.data.formats.listing import (
    ListedImage,
    Listing,
    find_directory_split,
    find_file_split,
    get_relative_name,
)
from bench.support.errors import InputError
from bench.support.files import read_text, read_text_prefix
from bench.support.logging import logger

_METADATA_NAMES = ("metadata.csv", "metadata.jsonl")
_IMAGE_COLUMN = "file_name"


def is_metadata_file(path: Path) -> bool:
    if path.name.lower() not in _METADATA_NAMES:
        return False
    # A malformed file that names the column is parsed too, so that its error is reported.
    if not (has_column := _IMAGE_COLUMN in read_text_prefix(path).lower()):
        logger.warning(f"{path} is ignored, since it has no column named {_IMAGE_COLUMN}.")
    return has_column


def has_file_name_column(path: Path) -> bool:
    return manifest.has_column(read_text_prefix(path), _IMAGE_COLUMN)


def read_imagefolder(root: Path, metadata_paths: Sequence[Path]) -> Listing:
    """Each file's paths are relative to its own directory, which may be named after a split."""
    images: dict[Path, ListedImage] = {}
    for path in metadata_paths:
        rows = list(manifest.parse_table(read_text(path), path, _IMAGE_COLUMN))
        # JSON Lines omits null cells, and a row must not then use another column as its text.
        empty_row = dict.fromkeys((name for _, row in rows for name in row), "")
        file_split = find_file_split(get_relative_name(path, root))
        for line, row in rows:
            if not (file_name := row.get(_IMAGE_COLUMN, "").strip()):
                raise InputError(f"{path}, line {line}: file_name is empty. Fill in or remove it.")
            image_path = manifest.resolve_path(path.parent, file_name)
            name = get_relative_name(image_path, root)
            split = file_split or find_directory_split(name)
            image = ListedImage.from_name(parse_labels(image_path, empty_row | row, split), name)
            if images.setdefault(image_path, image) != image:
                raise InputError(
                    f"{path}, line {line}: {file_name} is listed twice, with different labels. "
                    "Remove one row."
                )
    listing = Listing(list(images.values()), "Hugging Face metadata")
    return listing.skip_missing_images().drop_lone_train_split()
