"""Making a table row of the record of two image sets, which has no label or dataset of its own."""

from collections.abc import Collection
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from bench.data.dataset import Dataset
from bench.data.datasets import CUSTOM_DATASET_NAME, DATASETS
from bench.data.samples import ImageSet
from bench.evaluation.record import RECORD_FILENAME, DeclaredDataset, Record, save_record
from bench.reporting.dataset_sizes import SetSize, count_foreign_writers, describe_split_mismatch
from bench.reporting.formats.latex_row import format_record_row
from bench.support.errors import InputError
from bench.support.files import make_slug
from bench.support.hashing import compute_digest
from bench.support.logging import logger

_MAX_NAME_LENGTH = 100


@dataclass(frozen=True)
class RowDeclaration:
    """What the user says about a generated set. It is validated on construction."""

    label: str
    dataset: str | None = None
    """A named dataset or its title, in any case. Any other text is the title of a new block."""
    shots: int | None = None

    def __post_init__(self) -> None:
        for parameter, text in (("label", self.label), ("dataset", self.dataset)):
            if text is not None and not 0 < len(text.strip()) <= _MAX_NAME_LENGTH:
                raise InputError(
                    f"The {parameter} has {len(text.strip()):,} characters; expected 1 to "
                    f"{_MAX_NAME_LENGTH}."
                )
        if self.shots is not None and (type(self.shots) is not int or self.shots < 0):
            raise InputError(f"shots={self.shots!r} is invalid; expected an integer from 0.")

    def build_declared_dataset(self, writer_ids: Collection[str]) -> DeclaredDataset | None:
        """Return a record's `declared_dataset`, given the writers of the real set."""
        if self.dataset is None:
            return None
        name = resolve_dataset_name(self.dataset)
        title = DATASETS[name].title if name else ""
        return {
            "name": name or CUSTOM_DATASET_NAME,
            "title": title or " ".join(self.dataset.split()),
            "foreign_writers": count_foreign_writers(name or "", writer_ids),
        }

    def apply_to_record(self, record: Record, dataset: DeclaredDataset | None) -> Record:
        """Return a copy of `record` with the label, the shot count and `dataset`."""
        label = " ".join(self.label.split())
        labeled = record | {"label": label, "shots": self.shots}
        labeled["label_parts"] = {"title": label, "tags": []}
        if dataset:
            labeled["declared_dataset"] = dataset
        return labeled


def resolve_dataset_name(text: str) -> str | None:
    """Return the key of `DATASETS` that `text` spells, or None."""
    spellings = ((name, make_slug(name), make_slug(spec.title)) for name, spec in DATASETS.items())
    slug = "-".join(text.casefold().split())
    return next((name for name, *slugs in spellings if slug and slug in slugs), None)


def describe_loaded_dataset(dataset: Dataset) -> DeclaredDataset:
    """Return the `declared_dataset` of a record whose real set htgbench loaded itself."""
    summary = dataset.to_summary()
    declared = DeclaredDataset(name=dataset.name, title=summary["title"], foreign_writers=0)
    if summary.get("test_style_seen"):
        declared["test_style_seen"] = True
    if "writer_from" in summary:
        declared["writer_from"] = summary["writer_from"]
    return declared


def warn_if_mismatched(dataset: DeclaredDataset, real_set: ImageSet) -> None:
    """Log the footnote that the row will get, if `real_set` is not the dataset's test set."""
    size = SetSize(len(real_set.writers), len(real_set))
    if mismatch := describe_split_mismatch(dataset["name"], size, None, dataset["foreign_writers"]):
        logger.warning(f"{mismatch} The row will be marked.")


def get_record_path(record: Record, results_directory: Path) -> Path:
    """Name the directory by a hash of the inputs, so that only a repeat of them overwrites it."""
    dataset = record.get("declared_dataset")
    signatures = [score["signature"] for score in record["scores"].values()]
    hashes = record["generated"]["hash"], record["real"]["hash"]
    key = compute_digest(record["label"], dataset, hashes, signatures)
    names = (record["label"] or "")[:40], dataset["title"][:40] if dataset else ""
    return results_directory / make_slug("score", *names, key[:8]) / RECORD_FILENAME


def save_row(
    record: Record,
    *,
    label: str,
    dataset: str | None = None,
    shots: int | None = None,
    results: str | PathLike[str] = "results",
) -> str:
    """Save a record of `evaluate` or `Evaluator` for `report`, and return its LaTeX row.

    The options are those of `htgbench score`. `dataset` is checked against the record's counts, and
    against the IDs of the writers that have a score.
    """
    if record["dataset"]:
        raise InputError("The record is from `run`, which has already saved it with its label.")
    declaration = RowDeclaration(label, dataset, shots)
    writer_ids = {writer for scores in record["per_writer"].values() for writer in scores}
    labeled = declaration.apply_to_record(record, declaration.build_declared_dataset(writer_ids))
    save_record(labeled, get_record_path(labeled, Path(results).expanduser()))
    return format_record_row(labeled)
