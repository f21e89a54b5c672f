"""Reading an image set in any supported format, and writing one with a manifest."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from bench.data import manifest
from bench.data.formats.dispatch import read_source
from bench.data.formats.listing import SPLIT_ALIASES, Listing
from bench.data.manifest import MANIFEST_NAME
from bench.data.samples import ImageSet, SampleInfo, format_skipped, load_samples
from bench.data.writer_assignment import assign_writers
from bench.support.errors import InputError, format_truncated_list
from bench.support.logging import logger


def list_entries(source: Path) -> list[SampleInfo]:
    """List and validate the samples of an image set, and log the lines that it skips."""
    listing, _ = list_images(source, is_dataset=False)
    for reason, names in listing.skipped.items():
        if names:
            logger.warning(f"{source}: {format_skipped(reason, names)}")
    return listing.entries


def list_images(source: Path, *, is_dataset: bool) -> tuple[Listing, str]:
    """Return the validated listing, and the rule that gave its writers, or "" if none did.

    A dataset always gets writers, and skips the images that its label files omit.
    """
    listing = read_source(source, skip_unlabeled=is_dataset)
    if not listing.images:
        skipped = "".join(
            f" {format_skipped(*item)}" for item in listing.skipped.items() if item[1]
        )
        raise InputError(
            f"There are no images in {source}; expected .png, .jpg, .tif or similar files.{skipped}"
        )
    if listing.format_name:
        logger.info(f"{source} is read as {listing.format_name}.")
    listing, writer_rule = assign_writers(listing, source, is_required=is_dataset)
    anonymous = [image.name for image in listing.images if not image.entry.writer]
    if 0 < len(anonymous) < len(listing.images):
        raise InputError(
            f"In {source}, some images have a writer but these do not: "
            f"{format_truncated_list(dict.fromkeys(anonymous), 3)}. Give each its writer, or "
            "remove it."
        )
    return _normalize_splits(listing, source), writer_rule


def _normalize_splits(listing: Listing, source: Path) -> Listing:
    if not any(entry.split for entry in listing.entries):
        return listing
    for image in listing.images:
        if image.entry.split not in SPLIT_ALIASES:
            raise InputError(
                f"In {source}, {image.name} has the split {image.entry.split!r}; expected train, "
                "test or validation."
            )
    images = [
        image.replace_entry(split=SPLIT_ALIASES[image.entry.split]) for image in listing.images
    ]
    return replace(listing, images=images)


def read_image_set(source: Path, *, cache_images: bool = True) -> ImageSet:
    """Load the images of a directory, or of a file that lists or contains them."""
    return load_image_set(list_entries(source), cache_images=cache_images)


def load_image_set(entries: list[SampleInfo], *, cache_images: bool = True) -> ImageSet:
    """Load every entry. An unreadable image is an error, as skipping it would change a score."""
    samples, errors = load_samples(entries, cache_images=cache_images)
    if errors:
        first, *others = errors
        source_names = {entry.path: entry.source_name for entry in entries}
        names = format_truncated_list(source_names[path] or path for path in others)
        suffix = f" Also unreadable: {names}." if others else ""
        raise type(errors[first])(f"{errors[first]}{suffix}")
    return ImageSet(samples)


def write_image_set(directory: Path, entries: Iterable[SampleInfo]) -> Path:
    """Save numbered images in one subdirectory per writer, with a manifest. Return `directory`.

    An in-memory image is saved in the format of its `path` suffix, and any other as PNG.
    """
    writer_indices: dict[str, int] = {}
    rows = []
    for index, entry in enumerate(entries):
        suffix = entry.path.suffix if entry.in_memory_image else ".png"
        name = f"{writer_indices.setdefault(entry.writer, len(writer_indices))}/{index}{suffix}"
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        entry.load_image().save(directory / name, compress_level=1)
        rows.append((name, entry.writer, entry.text, entry.split))
    manifest.write_manifest(directory / MANIFEST_NAME, rows, last_column="split")
    return directory
