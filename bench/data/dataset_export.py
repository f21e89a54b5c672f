"""Writing a loaded dataset as a directory that loads as the same dataset."""

from pathlib import Path

from bench.data.conversion_info import ConversionInfo
from bench.data.dataset import Dataset
from bench.data.directories import write_image_set
from bench.data.manifest import MANIFEST_NAME, read_manifest


def write_dataset(dataset: Dataset, directory: Path) -> None:
    """Write both splits' images, their manifest, and what else scores depend on."""
    samples, index = [*dataset.train, *dataset.test], dataset.index
    entries = read_manifest(write_image_set(directory, samples) / MANIFEST_NAME)
    unseen_text_images = [
        entry.path.relative_to(directory).as_posix()
        for entry, sample in zip(entries, samples, strict=True)
        if sample.path in index.unseen_text_paths
    ]
    info = ConversionInfo(
        dataset.corpus, index.transcriptions, index.are_writers_pages, unseen_text_images
    )
    info.save(directory)
