"""The generated sets that a study compares, and their labels."""

from collections.abc import Sequence
from pathlib import Path

from bench.data.directories import read_image_set
from bench.data.samples import ImageSet, clean_text
from bench.evaluation.record import RECORD_FILENAME, load_record
from bench.support.errors import InputError


def read_generated_sets(paths: Sequence[Path], labels: Sequence[str] | None) -> dict[str, ImageSet]:
    """Read image sets or runs' generated sets. Labels default to the run's or directory's name."""
    set_paths, default_labels = zip(*map(_locate_set, paths), strict=True)
    labels = [clean_text(label) for label in labels or default_labels]
    if len(labels) != len(paths) or len(set(labels) - {""}) != len(paths):
        raise InputError(
            f"Expected {len(paths)} distinct labels, one per set, but got "
            f"{', '.join(map(repr, labels))}. Pass them as --labels, in the order of the sets."
        )
    sets = dict(zip(labels, map(read_image_set, set_paths), strict=True))
    labels_by_digest: dict[str, str] = {}
    for label, images in sets.items():
        if (first_label := labels_by_digest.setdefault(images.digest, label)) != label:
            raise InputError(f"Sets {first_label!r} and {label!r} are identical. Remove one.")
    return sets


def _locate_set(path: Path) -> tuple[Path, str]:
    """Return the image set's path and its default label."""
    record_path = path if path.name == RECORD_FILENAME else path / RECORD_FILENAME
    if not record_path.is_file():
        return path, (path.resolve().parent if path.is_file() else path.resolve()).name
    record = load_record(record_path)
    if "generated" not in record:
        raise InputError(f"{record_path} has no generated set. Pass the directory of a run.")
    set_path = record["generated"]["path"]
    if not set_path or not set_path.exists():
        raise InputError(
            f"The generated set of {record_path} no longer exists. Repeat that run, or pass the "
            "set's directory."
        )
    return set_path, record["label"] or set_path.name
