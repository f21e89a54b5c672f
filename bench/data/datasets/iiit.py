"""IIIT-HW-English-Word (Mondal et al., 2024), with CONSTANT's split and length filter."""

from pathlib import Path

from bench.data.dataset import DatasetIndex, find_file
from bench.data.samples import SampleInfo, clean_text
from bench.support.assets import Assets
from bench.support.errors import CorruptFileError
from bench.support.files import read_text

_MAX_LABEL_LENGTH = 10
_DOWNLOAD_HINT = (
    "Unpack https://cvit.iiit.ac.in/images/datasets/english_handwritten/dataset.zip and give its "
    "directory as --data-root."
)


def build_index(root: Path | None, _: Assets) -> DatasetIndex:
    train_list = find_file(root, "train_images.txt", "IIIT-English-Word", _DOWNLOAD_HINT)
    list_directory = train_list.absolute().parent
    index = DatasetIndex("labels.txt")
    for prefix, split in (("train", "train"), ("val", "test")):
        paths = [list_directory / f"{prefix}_{kind}.txt" for kind in ("images", "labels")]
        names, labels = (read_text(path).rstrip().splitlines() for path in paths)
        if len(names) != len(labels):
            raise CorruptFileError(
                f"{paths[0]} has {len(names):,} rows and {paths[1].name} has {len(labels):,}; "
                "expected equal counts. Unpack them again."
            )
        for name, label in zip(names, map(clean_text, labels), strict=True):
            parts = name.strip().replace("\\", "/").split("/")[-2:]
            path = list_directory.parent.joinpath("word_level_images", *parts)
            if len(label) > _MAX_LABEL_LENGTH:
                index.skipped[f"over {_MAX_LABEL_LENGTH} characters"].append(path.name)
            else:
                index.add_entry(SampleInfo(path, path.parent.name, label, split))
    return index.exclude_test_writers_from_training()
