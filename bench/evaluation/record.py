"""The record of a run: its schema, its builder and its JSON file.

In memory, every "path" in a record is a `Path` that opens from the working directory. In the file,
it is relative to the file's directory. `docs/formats.md` describes the fields.
`report` validates stored records against these types, so they must accept those of every release.
"""

import json
import platform
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NotRequired, Protocol, TypedDict, Unpack, cast

from bench.support.device import DeviceContext
from bench.support.documents import read_document
from bench.support.files import get_relative_path, write_text
from bench.support.version import __version__

FORMAT_VERSION = 1
RECORD_FILENAME = "record.json"

_LIBRARIES = ("torch", "torchvision", "numpy", "pillow", "scipy", "jiwer")


class FileReference(TypedDict):
    path: Path


class RealBaseline(TypedDict):
    """The score of `n` real images, and that of as many generated images."""

    real: float
    generated: float
    n: int


class Confusion(TypedDict):
    """How often the reference character `written` was recognised as `read`."""

    written: str
    read: str
    count: int


class ScoreRecord(TypedDict):
    """The stored form of a `Score`. `floor` is `real_baseline`, and `evaluator` is `model_hash`."""

    value: float
    n: int
    low: float | None
    high: float | None
    floor: RealBaseline | None
    signature: str
    evaluator: NotRequired[str]
    reasons: dict[str, str]


class LabelParts(TypedDict):
    """A record's `label`, as its title and its bracketed tags without the ablation variant."""

    title: str
    tags: list[str]


class DeclaredDataset(TypedDict):
    """The dataset that `score --dataset` names. The record's `real` has the set that was used."""

    name: str
    title: str
    foreign_writers: int
    """The count of real writers whose IDs are known not to be in the dataset's test split."""
    test_style_seen: NotRequired[bool]
    writer_from: NotRequired[str]


class Cost(TypedDict):
    device: str
    training_precision: str | None
    seconds: dict[str, float]


class RunMetadata(TypedDict, total=False):
    """The fields that are known before scoring.

    Those of `run` are hashed into the record directory's name, so new fields belong in
    `RecordDetails`.
    """

    method: str | None
    source: dict[str, Any] | None
    label: str | None
    shots: int | None
    preset: str
    evaluation_preset: str
    seed: int
    evaluation_seed: int
    ablation: dict[str, str] | None
    augmentation: dict[str, int]
    protocol: dict[str, Any]
    backbones: str
    precision: str
    retrain: int | None
    dataset: dict[str, Any] | None
    metrics: list[str]
    skipped: dict[str, str]
    config: dict[str, Any]


class RecordDetails(TypedDict, total=False):
    """The fields that describe a run's inputs, outputs and cost."""

    warnings: list[str]
    cost: Cost
    checkpoint: dict[str, Any] | None
    generated: dict[str, Any]
    real: dict[str, Any]
    declared_dataset: DeclaredDataset
    plans: dict[str, Any]
    fid_variants: dict[str, Any]
    label_parts: LabelParts
    log: FileReference | None
    loss_curves: FileReference | None
    sample_sheet: FileReference | None
    """The sample grid."""
    sample_images: FileReference | None
    """The separate images of the sample grid."""
    table_row: FileReference | None


class Record(RunMetadata, RecordDetails, total=False):
    """Which fields are present depends on the command and the release that wrote it."""

    format: str
    version: int
    created: str
    scores: dict[str, ScoreRecord]
    per_writer: dict[str, dict[str, float]]
    confusions: dict[str, list[Confusion]]
    versions: dict[str, str]
    record: FileReference
    """The record's own file. Commands print it, and it is not stored."""


class RecordableScore(Protocol):
    """The part of `Score` that a record holds."""

    per_writer: dict[str, float] | None
    confusions: list[Confusion] | None

    def to_record(self) -> ScoreRecord: ...


def build_record(
    metadata: RunMetadata, scores: Mapping[str, RecordableScore], **details: Unpack[RecordDetails]
) -> Record:
    """Return a new record, in which the common fields that do not apply are null."""
    record = {
        "format": "htgbench-record",
        "version": FORMAT_VERSION,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        **dict.fromkeys(("method", "label", "shots", "dataset", "checkpoint", "log")),
        "sample_sheet": None,
        "source": None,
        "plans": {},
        **metadata,
        "scores": {name: score.to_record() for name, score in scores.items()},
        "per_writer": {
            name: score.per_writer for name, score in scores.items() if score.per_writer
        },
        "confusions": {
            name: score.confusions for name, score in scores.items() if score.confusions is not None
        },
        **details,
        "versions": {
            "htgbench": __version__,
            "python": platform.python_version(),
            **{library: version(library) for library in _LIBRARIES},
        },
    }
    return cast(Record, record)


def build_cost(
    device_context: DeviceContext, training_precision: str | None = None, **seconds: float
) -> Cost:
    """Return a record's `cost`, given the duration of each stage in `seconds`.

    `training_precision` is the generator's, or None if it is unknown or untrained. If no network
    ran, the device is the machine type, because the processor's name would need torch.
    """
    device = device_context.hardware_name if device_context.is_initialized else platform.machine()
    return {
        "device": device,
        "training_precision": training_precision,
        "seconds": {stage: round(duration, 1) for stage, duration in seconds.items()},
    }


def save_record(record: Mapping[str, Any], path: Path) -> None:
    """Write a record, or another JSON document, with its paths relative to `path`'s directory."""

    def encode_path(target: Path) -> str:
        return get_relative_path(target, path.parent)

    text = json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False, default=encode_path)
    write_text(path, text + "\n")


def load_record(path: Path) -> Record:
    """Read a record of any release, keeping unknown fields and making its paths absolute."""
    directory = path.resolve().parent

    def resolve_paths(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: resolve_paths(child, name) for name, child in value.items()}
        return (directory / value).resolve() if key == "path" and isinstance(value, str) else value

    return cast(Record, resolve_paths(read_document(path, "record", FORMAT_VERSION)))


def is_legacy_record(record: Record) -> bool:
    """Return whether `record` is from release 0.1.0, which wrote no `source` key."""
    return "source" not in record


def get_protocol_version(record: Record) -> int:
    return int(record["protocol"].get("version", 1))


def parse_signature(signature: str) -> dict[str, str]:
    """Return the parts by name. The first, which is named after the metric, becomes `version`."""
    first, *others = (part.partition(":") for part in signature.split("|"))
    return {"version": first[2]} | {name: value for name, _, value in others}


def uses_non_reference_weights(signature: str) -> bool:
    """Return whether the weights differ from the papers', whose ResNet-18 is also ImageNet's."""
    weights = parse_signature(signature).get("weights", "")
    return weights.startswith(("imagenet", "local")) and "resnet18" not in weights
