"""Selecting the reader of a file or a directory."""

import os
from collections.abc import Sequence
from pathlib import Path

from bench.data import manifest
from bench.data.formats import (
    hwd_package,
    image_directory,
    imagefolder,
    label_tables,
    one_dm,
    parquet,
)
from bench.data.formats.listing import Listing
from bench.data.formats.manifest_set import check_unlisted_images, find_manifest, read_manifest_set
from bench.data.formats.page_set import read_pages
from bench.data.image_io import is_image
from bench.data.page_xml import is_page_xml
from bench.support.errors import InputError, format_truncated_list
from bench.support.files import list_files, read_text_prefix
from bench.support.logging import logger
from bench.support.output_directory import UNFINISHED_MARKER, has_marker_file


def read_source(source: Path, *, skip_unlabeled: bool) -> Listing:
    """List the set at `source`.

    If a directory's label files omit some of its images, `skip_unlabeled` skips those images.
    Otherwise the label files are ignored, since skipping an image would change a score.
    """
    if not source.exists():
        raise InputError(f"{source} does not exist. Give a directory of images or a manifest.")
    if source.is_file():
        return _check_images_exist(_read_file(source), source)
    if manifest_path := find_manifest(source):
        listing = _check_images_exist(read_manifest_set(manifest_path), source)
        check_unlisted_images(manifest_path, listing.entries)
        return listing
    if (source / UNFINISHED_MARKER).exists():
        raise InputError(
            f"The command that writes {source} has not finished. Wait for it, or run it again."
        )
    return _check_images_exist(_read_directory(source, skip_unlabeled), source)


def _read_file(path: Path) -> Listing:
    root, suffix = path.parent, path.suffix.lower()
    if suffix == ".xml":
        return read_pages(root, [path])
    if suffix == parquet.SUFFIX:
        return parquet.read_shards(root, [path])
    if suffix == ".json":
        return hwd_package.read_transcriptions(root, [path])
    if suffix not in (*manifest.SUFFIXES, *label_tables.SUFFIXES):
        raise InputError(
            f"{path} is a file. Give a directory of images, a CSV, TSV or JSONL manifest, a label "
            "table, a Parquet file, or a page's XML."
        )
    if not manifest.has_column(read_text_prefix(path), "image"):
        if imagefolder.has_file_name_column(path):
            return imagefolder.read_imagefolder(root, [path])
        if suffix in (*label_tables.SUFFIXES, ".tsv"):
            index = label_tables.ImageIndex(root, list_files(root))
            return label_tables.read_label_tables([path], index)
    return read_manifest_set(path)


def _read_directory(root: Path, skip_unlabeled: bool) -> Listing:
    all_paths = list_files(root)
    label_paths = image_directory.find_label_files(all_paths)
    paths = _exclude_outputs(root, all_paths)
    label_count = sum(path in label_paths for path in paths)
    xml_paths = list(filter(is_page_xml, paths))
    # An export may include a text file per page. More of them label lines that are already cut.
    if xml_paths and label_count <= len(xml_paths):
        return read_pages(root, xml_paths, filter(is_image, paths))
    if not label_count and (listing := _read_label_files(root, paths)):
        unlabeled = _find_unlabeled_images(root, paths, listing)
        if skip_unlabeled or not unlabeled:
            listing.skipped["image without a label"] += [path.name for path in unlabeled]
            return listing
        logger.warning(
            f"The label files in {root} are ignored, since they omit images: "
            f"{format_truncated_list(unlabeled, 3)}. To use only the labelled images, give the "
            "label file instead of the directory."
        )
    return image_directory.read_image_directory(root, all_paths, label_paths)


def _exclude_outputs(root: Path, paths: Sequence[Path]) -> list[Path]:
    """Drop what htgbench wrote below `root`, so that a command does not change its own input."""
    directories = {path.parent for path in paths}
    directories |= {parent for directory in directories for parent in directory.parents}
    outputs = tuple(
        f"{directory}{os.sep}"
        for directory in directories - {root, *root.parents}
        if has_marker_file(directory) or (directory / "record.json").exists()
    )
    return [path for path in paths if not str(path).startswith(outputs)]


def _find_unlabeled_images(root: Path, paths: Sequence[Path], listing: Listing) -> list[Path]:
    listed = {entry.path for entry in listing.entries}
    # If every line is embedded in a Parquet file, the directory's images are only illustrations.
    if listed and not any(path.is_relative_to(root) for path in listed):
        return []
    unlisted = (path for path in paths if is_image(path) and path not in listed)
    return [path for path in unlisted if not one_dm.is_high_pass_copy(path, root)]


def _read_label_files(root: Path, paths: Sequence[Path]) -> Listing | None:
    """Read the first format that has files among `paths`."""
    if metadata_paths := list(filter(imagefolder.is_metadata_file, paths)):
        return imagefolder.read_imagefolder(root, metadata_paths)
    if shard_paths := list(filter(parquet.is_image_shard, paths)):
        return parquet.read_shards(root, shard_paths)
    if json_paths := list(filter(hwd_package.is_transcriptions_file, paths)):
        return hwd_package.read_transcriptions(root, json_paths)
    if text_paths := [path for path in paths if path.suffix.lower() in label_tables.SUFFIXES]:
        index = label_tables.ImageIndex(root, paths)
        if table_paths := [path for path in text_paths if label_tables.is_label_table(path, index)]:
            return label_tables.read_label_tables(table_paths, index)
    return None


def _check_images_exist(listing: Listing, source: Path) -> Listing:
    if missing := [entry.path for entry in listing.entries if not entry.path.is_file()]:
        raise InputError(
            f"{source} lists images that do not exist: {format_truncated_list(missing, 3)}. Fix "
            "or remove those rows or symlinks; a manifest's paths are relative to its directory."
        )
    return listing
