"""The demo datasets: synthetic writers, rendered on first use and independent of `--seed`."""

from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
from numpy.random import Generator

from bench.data.dataset import DatasetIndex
from bench.data.datasets.synthetic_writer import FONTS, SyntheticWriter
from bench.data.manifest import MANIFEST_NAME, read_manifest, write_manifest
from bench.data.samples import SampleInfo
from bench.support.assets import Assets
from bench.support.cache import get_cache_directory, get_or_create_directory
from bench.support.logging import show_progress

VERSION = 1
_SPLIT_SIZES = {"train": (96, 24), "test": (12, 32)}
"""The writer count, and the sample count per writer."""
_LINE_LENGTHS = range(12, 19)

TextSampler = Callable[[str], str]
"""Takes a split name and returns a random text for it."""


def build_line_index(root: Path | None, _: Assets) -> DatasetIndex:
    return _build_index(root, f"demo-v{VERSION}", _create_line_sampler)


def build_word_index(root: Path | None, _: Assets) -> DatasetIndex:
    return _build_index(root, f"demo-words-v{VERSION}", _create_word_sampler)


def _build_index(
    root: Path | None, name: str, create_sampler: Callable[[Generator], TextSampler]
) -> DatasetIndex:
    """Index the directory `name` under `root` or in the cache, rendering it first if needed."""
    directory = (root or get_cache_directory("datasets")) / name
    get_or_create_directory(directory, partial(_render_dataset, create_sampler))
    entries = [
        SampleInfo(entry.path, entry.writer, entry.text, split)
        for split in _SPLIT_SIZES
        for entry in read_manifest(directory / split / MANIFEST_NAME)
    ]
    return DatasetIndex(transcriptions=name, entries=entries)


def _read_vocabulary() -> list[str]:
    return (files("bench.data.datasets") / "demo_words.txt").read_text().split()


def _create_line_sampler(rng: Generator) -> TextSampler:
    """Return a sampler of lines of 3 or 4 words, which never repeats a line."""
    words, used_texts = _read_vocabulary(), set[str]()

    def sample_line(_: str) -> str:
        while True:
            text = " ".join(rng.choice(words, rng.integers(3, 5), replace=False))
            if len(text) in _LINE_LENGTHS and text not in used_texts:
                used_texts.add(text)
                return text

    return sample_line


def _create_word_sampler(rng: Generator) -> TextSampler:
    """Return a sampler of words that reserves a quarter of the vocabulary for the test split."""
    words = rng.permutation(_read_vocabulary())
    return lambda split: str(rng.choice(words[len(words) // 4 :] if split == "train" else words))


def _render_dataset(create_sampler: Callable[[Generator], TextSampler], directory: Path) -> None:
    rng = np.random.default_rng(VERSION)
    sample_text = create_sampler(rng)
    for split, (writer_count, sample_count) in _SPLIT_SIZES.items():
        rows = []
        for writer_index in show_progress(range(writer_count), "Rendering the demo", unit="writer"):
            writer_id = f"{split}{writer_index:02}"
            writer = SyntheticWriter.sample_style(FONTS[writer_index % len(FONTS)], rng)
            (directory / split / writer_id).mkdir(parents=True)
            for sample_index in range(sample_count):
                name, text = f"{writer_id}/{sample_index:02}.png", sample_text(split)
                writer.render_text(text, rng).save(directory / split / name, compress_level=1)
                rows.append((name, writer_id, text, ""))
        write_manifest(directory / split / MANIFEST_NAME, rows)
