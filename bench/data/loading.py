"""Loading a dataset by its registry name, or from a user's files."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

from bench.data.conversion_info import ConversionInfo, is_converted_dataset
from bench.data.dataset import Dataset, DatasetIndex, split_by_writer
from bench.data.datasets import CUSTOM_DATASET_NAME, DATASETS
from bench.data.default_split import split_images
from bench.data.directories import list_images
from bench.data.formats.listing import Listing
from bench.data.manifest import MANIFEST_NAME
from bench.data.samples import SampleInfo
from bench.data.writer_assignment import SINGLE_WRITER_ID
from bench.data.writer_ids import normalize_writer_id
from bench.data.writer_rule import get_writer_rule
from bench.support.assets import Assets
from bench.support.errors import InputError, make_unknown_name_error
from bench.support.logging import logger


def load_dataset(name: str, root: Path | None, assets: Assets) -> Dataset:
    """Load `name`, which is a key of `DATASETS`, or a path relative to `root` if that is given."""
    if spec := DATASETS.get(name):
        if get_writer_rule():
            logger.warning(f"{name} lists its writers, so --writer-from does not apply to it.")
        index = resolve_name(f"bench.data.datasets.{spec.loader}")(root, assets)
        index.title = spec.title or index.title
        dataset = Dataset.from_index(name, index, spec.corpus)
    else:
        source = (root or Path()) / Path(name).expanduser()
        if not source.exists():
            raise make_unknown_name_error("dataset or path", name, DATASETS)
        dataset = _load_custom_dataset(source)
    logger.info(dataset.describe())
    return dataset


def _load_custom_dataset(source: Path) -> Dataset:
    index, corpus = _build_custom_index(source), None
    directory = source if source.is_dir() else source.parent
    if is_converted_dataset(directory) and source in (directory, directory / MANIFEST_NAME):
        info = ConversionInfo.open(directory)
        index.transcriptions, corpus = info.transcriptions, info.corpus
        index.are_writers_pages = info.are_writers_pages
        index.unseen_text_paths = {directory / name for name in info.unseen_text_images}
    return Dataset.from_index(CUSTOM_DATASET_NAME, index, corpus)


def _build_custom_index(source: Path) -> DatasetIndex:
    listing, writer_rule = list_images(source, is_dataset=True)
    entries = listing.entries
    if not any(entry.text for entry in entries):
        raise InputError(
            f"{source} does not give each image's text. Add a manifest.csv with the columns image, "
            "writer and text, a <name>.gt.txt beside each <name>.png, or the pages' transcribed "
            "PAGE-XML or ALTO. If it has a label file, give that file to see why it is not used."
        )
    index = DatasetIndex("own", entries, title=source.resolve().stem)
    index.skipped.update(listing.skipped)
    index.are_writers_pages = writer_rule == "page" and len(_get_writers(entries)) > 1
    if any(entry.split for entry in entries):
        index.entries = _replace_missing_test_split(entries, source)
    else:
        index.entries, description = split_images(listing.images, index.are_writers_pages)
        logger.info(f"{source} gives no split, so {description}.")
        previous = split_by_writer(entries)
        if _is_released_layout(listing, writer_rule) and previous != index.entries:
            index.previous_split = replace(index, entries=previous, skipped=deepcopy(index.skipped))
            logger.info(
                "Release 0.1.0 held out fewer lines. To reuse a training directory that it wrote, "
                "give that as --checkpoint, or to `train` as --out."
            )
    index.skip_entries("validation split", lambda entry: entry.split == "validation")
    writers, splits = _get_writers(index.entries), {entry.split for entry in index.entries}
    index.is_test_style_seen = (
        len(writers) == 1
        and "test" in splits
        and ("train" in splits or SINGLE_WRITER_ID in writers)
    )
    return index


def _is_released_layout(listing: Listing, writer_rule: str) -> bool:
    """Return whether release 0.1.0 read the set: a manifest with writers, or writer directories."""
    has_directories = bool(listing.default_writer_rule and listing.images[0].directory)
    has_writers = not writer_rule or (has_directories and not get_writer_rule())
    return has_writers and not listing.format_name


def _replace_missing_test_split(entries: list[SampleInfo], source: Path) -> list[SampleInfo]:
    """Make the validation split the test split, if there is none and it is valid as one."""
    train_writers, validation_writers, test_writers = (
        {normalize_writer_id(entry.writer) for entry in entries if entry.split == split}
        for split in ("train", "validation", "test")
    )
    is_valid = train_writers.isdisjoint(validation_writers) or len(_get_writers(entries)) == 1
    if test_writers or not validation_writers or not is_valid:
        return entries
    logger.info(f"{source} has no test split, so its validation split is used for testing.")
    return [
        replace(entry, split="test") if entry.split == "validation" else entry for entry in entries
    ]


def _get_writers(entries: list[SampleInfo]) -> set[str]:
    return {entry.writer for entry in entries}
