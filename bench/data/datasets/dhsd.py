"""DHSD: German place and street names by 37 writers (Riaz et al., 2024; CC BY 4.0)."""

from dataclasses import replace
from pathlib import Path

from bench.data.dataset import DatasetIndex, find_file
from bench.data.manifest import read_manifest
from bench.support.assets import Assets

# DHSD's published train and test files share writers, so they cannot test unseen styles.
TEST_WRITERS = {"5", "10", "15", "20", "25", "30", "35"}
_DOWNLOAD_HINT = (
    "Download it from https://github.com/nauman-riaz/DHSD and give its directory as --data-root."
)


def build_line_index(root: Path | None, _: Assets) -> DatasetIndex:
    labels_path = find_file(root, "data.csv", "DHSD", _DOWNLOAD_HINT)
    index = DatasetIndex("data.csv")
    for entry in read_manifest(labels_path, {"image": "file_name", "writer": "writer_id"}):
        index.add_entry(replace(entry, split="test" if entry.writer in TEST_WRITERS else "train"))
    return index


def build_word_index(root: Path | None, assets: Assets) -> DatasetIndex:
    index = build_line_index(root, assets)
    return index.skip_entries("several words", lambda entry: " " in entry.text)
