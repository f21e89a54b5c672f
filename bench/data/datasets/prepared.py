"""The layout of CONSTANT's prepared datasets, in which ViHTGen is also distributed."""

from pathlib import Path
from typing import Any, TypedDict

from bench.data.dataset import DatasetIndex, find_file
from bench.data.manifest import resolve_path
from bench.data.samples import SampleInfo, clean_text
from bench.support.assets import Assets
from bench.support.documents import read_json_file, validate_schema

_ROOT_HINT = "Give the directory that contains images/ and transcriptions/ as --data-root."


class _Row(TypedDict):
    image: str
    s_id: Any
    """The writer ID. Like the label, it may be a number."""
    label: Any


def build_index(root: Path | None, _: Assets) -> DatasetIndex:
    test_path = find_file(root, "transcriptions/test.json", "The prepared set", _ROOT_HINT)
    directory = test_path.absolute().parents[1]
    index = DatasetIndex("transcriptions", title=directory.resolve().name)
    for split in ("train", "test"):
        path = test_path.with_stem(split)
        document = read_json_file(path) if path.exists() else {}
        for row in validate_schema(document, dict[str, _Row], path).values():
            image_path = resolve_path(directory / "images", row["image"])
            text = clean_text(str(row["label"]))
            index.add_entry(SampleInfo(image_path, str(row["s_id"]), text, split))
    return index.exclude_test_writers_from_training()
