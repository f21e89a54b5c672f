"""`dataset.json`, in which `convert dataset` keeps what a manifest has no column for."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.support.documents import read_document, validate_schema
from bench.support.files import read_text_prefix, write_text

SAMPLE_GRID_NAME = "samples.png"
FORMAT_VERSION = 1

_FILE_NAME = "dataset.json"
_FORMAT = "htgbench-dataset"


@dataclass(frozen=True)
class ConversionInfo:
    corpus: str | None
    transcriptions: str
    are_writers_pages: bool
    unseen_text_images: list[str]
    """`DatasetIndex.unseen_text_paths`, relative to the directory."""

    def save(self, directory: Path) -> None:
        document = {"format": _FORMAT, "version": FORMAT_VERSION, **asdict(self)}
        write_text(directory / _FILE_NAME, json.dumps(document, indent=1) + "\n")

    @classmethod
    def open(cls, directory: Path) -> "ConversionInfo":
        path = directory / _FILE_NAME
        return validate_schema(read_document(path, "dataset", FORMAT_VERSION), cls, path)


def is_converted_dataset(directory: Path) -> bool:
    """Other programs use the file name too, so the format's name must be in the file."""
    path = directory / _FILE_NAME
    return path.is_file() and f'"{_FORMAT}"' in read_text_prefix(path)
