"""The fields of one record that the report uses."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Final, NamedTuple

from bench.data.datasets import DATASETS
from bench.evaluation.config import EVALUATION_PRESETS
from bench.evaluation.protocols import PROTOCOLS
from bench.evaluation.record import RECORD_FILENAME, Record, get_protocol_version, is_legacy_record
from bench.methods import constant_ablations, diffbrush_ablations
from bench.reporting.columns import METRIC_COLUMNS
from bench.reporting.dataset_sizes import SetSize
from bench.reporting.estimate import Estimate
from bench.reporting.evaluators import get_evidence
from bench.reporting.migration import parse_label
from bench.reporting.provenance import Provenance
from bench.support.overrides import flatten_mapping

AUGMENTATION: Final = "augmentation"
NEW_TEXTS_TAG = "new texts"
_STUDIES = diffbrush_ablations.ABLATION_STUDIES | constant_ablations.ABLATION_STUDIES


@dataclass(frozen=True, order=True)
class EvaluationSetup:
    """A test set and how it is scored. Rows of different setups are never ranked together.

    The field names are hashed into the file names of the report's figures.
    """

    dataset: str
    """The `--dataset` value, or "" if `score` was given none."""
    title: str
    protocol: str
    backbones: str
    protocol_version: int
    real: str
    """The hash of the test set."""

    @classmethod
    def from_record(cls, record: Record) -> "EvaluationSetup":
        scoring = record["protocol"]["name"], record["backbones"], get_protocol_version(record)
        if dataset := record["dataset"]:
            title = " ".join(dataset["title"].split())
            return cls(dataset["name"], title, *scoring, dataset["test"]["hash"])
        real = record["real"]
        if declared := record.get("declared_dataset"):
            return cls(declared["name"], declared["title"], *scoring, real["hash"])
        return cls("", real["path"].name if real["path"] else "Images", *scoring, real["hash"])

    @property
    def unit(self) -> str:
        if self.protocol in PROTOCOLS and PROTOCOLS[self.protocol].is_word_level:
            return "words"
        return DATASETS[self.dataset].unit if self.dataset in DATASETS else "lines"

    @property
    def is_synthetic(self) -> bool:
        return self.dataset in DATASETS and DATASETS[self.dataset].corpus == "demo"

    @property
    def has_current_protocol(self) -> bool:
        current = PROTOCOLS.get(self.protocol)
        return current is not None and current.version == self.protocol_version

    @property
    def protocol_label(self) -> str:
        suffix = "" if self.has_current_protocol else f" version {self.protocol_version}"
        return self.protocol + suffix


class ImageCounts(NamedTuple):
    """The images in the training set of an augmentation study's recogniser."""

    real: int
    generated: int


class Run:
    """One record. Its fields are read eagerly, so that a corrupt one fails while it is loaded."""

    def __init__(self, record: Record, relative_path: Path) -> None:
        """`relative_path` leads from the results directory to the record's file."""
        has_directory = relative_path.name == RECORD_FILENAME and relative_path.parent.name
        path = relative_path.parent if has_directory else relative_path.with_suffix("")
        dataset, checkpoint = record["dataset"], record["checkpoint"] or {}
        ablation, counts = record.get("ablation") or {}, record.get(AUGMENTATION)
        self.relative_path = path.as_posix()
        self.is_legacy = is_legacy_record(record)
        self.is_from_score = not dataset
        self.created, self.warnings = record["created"], record["warnings"]

        self.setup = EvaluationSetup.from_record(record)
        self.dataset_title = self.setup.title
        """As recorded. `group_runs` may append a hash to that of `setup`."""
        self.preset, self.precision = record["preset"], record["precision"]
        self.evaluation_preset = record["evaluation_preset"] if dataset else self.preset
        self.seed = record["seed"]
        self.evaluation_seed = record["evaluation_seed"] if dataset else self.seed
        self.study, self.variant = ablation.get("study", ""), ablation.get("variant", "")
        self.augmentation = ImageCounts(counts["real"], counts["generated"]) if counts else None
        self.changed_settings = (
            _get_changed_settings(record["config"], self.study)
            if dataset
            else _get_changed_evaluation_settings(record["config"], self.preset)
        )
        self.train_set_hash = dataset["train"]["hash"] if dataset else None
        self.test_size = SetSize.from_summary(dataset["test"] if dataset else record["real"])
        self.train_size = SetSize.from_summary(dataset["train"]) if dataset else None
        self.generated_size = None if dataset else SetSize.from_summary(record["generated"])
        description: Mapping[str, Any] = dataset or record.get("declared_dataset") or {}
        self.foreign_writer_count = description.get("foreign_writers", 0)
        self.is_test_style_seen = description.get("test_style_seen", False)
        self.has_pages_as_writers = description.get("writer_from") == "page"

        self.method, self.shots = record["method"] or "", record["shots"]
        self.step = checkpoint.get("step")
        self.initial_weights_hash = checkpoint.get("started_from")
        self.provenance = Provenance(record)
        parts = record.get("label_parts") or parse_label(record["label"] or path.name, self.variant)
        tags = [tag for tag in parts["tags"] if tag != "modified" or self.changed_settings]
        self.title = " ".join(parts["title"].split())
        self.tag_suffix = f" ({', '.join(tags)})" if tags else ""
        self.label = self.title + self.tag_suffix
        self.stored_label = record["label"] and self.label
        """None if the row is named after the record's file."""
        generated_hash = None if dataset else record["generated"]["hash"]
        config = record["config"], record["retrain"], self.initial_weights_hash, generated_hash
        self._config_key = json.dumps(config, sort_keys=True)

        scores = {name: score for name, score in record["scores"].items() if name in METRIC_COLUMNS}
        self.scores = {name: _get_estimate(record, name) for name in scores}
        self.unknown_metrics = [name for name in record["scores"] if name not in scores]
        self.evaluator_evidence = get_evidence(scores.values())
        self.skipped, self.confusions = record["skipped"], record["confusions"]

        self.log_path = record["log"]["path"] if record["log"] else None
        images = record.get("sample_images")
        sample_file = images or record["sample_sheet"]
        self.sample_path = sample_file["path"] if sample_file else None
        self.has_sample_images = bool(images)
        first_plan: Mapping[str, Any] = next(iter(record["plans"].values()), {})
        self.sample_plan_hash = first_plan.get("hash")
        self.generation_precision = first_plan.get("precision") or self.precision

    @property
    def group_key(self) -> tuple[object, ...]:
        """Equal keys are necessary for two runs to share a row."""
        model = (self.method, self.stored_label, self.preset, self.step, self._config_key)
        experiment = (self.study, self.variant, self.augmentation, self.train_set_hash)
        # TF32 is the default on CUDA, so it must not split a method's seeds by device.
        precisions = self.precision, self.generation_precision == "bf16"
        return (self.setup, self.evaluation_preset, *precisions, *model, *experiment)


def _get_changed_settings(config: Mapping[str, Any], study: str) -> dict[str, Any]:
    """Return the values that differ from the preset, except those that `study` varies."""
    variants = _STUDIES[study].variants if study in _STUDIES else ()
    varied_keys = {f"model.{key}" for variant in variants for key in variant.overrides}
    values = dict(flatten_mapping(config))
    return {key: values[key] for key in config.get("changed", ()) if key not in varied_keys}


def _get_changed_evaluation_settings(config: Mapping[str, Any], preset: str) -> dict[str, Any]:
    """Return the values that differ from `preset` in a record of `score`, which lists none."""
    preset_config = asdict(EVALUATION_PRESETS[preset]) if preset in EVALUATION_PRESETS else {}
    defaults = dict(flatten_mapping(preset_config))
    return {
        key: value
        for key, value in flatten_mapping(config.get("evaluation", {}))
        if json.dumps(value) != json.dumps(defaults.get(key, value))  # Tuples are stored as lists.
    }


def _get_estimate(record: Record, metric_name: str) -> Estimate:
    score = record["scores"][metric_name]
    parts, baseline = score["signature"].split("|"), score["floor"]
    if record.get(AUGMENTATION):  # This study varies exactly these parts.
        parts = [part for part in parts if not part.startswith(("counts:", "plan:"))]
    return Estimate(
        score["value"],
        score["low"],
        score["high"],
        by_seed={record["seed"]: score["value"]},
        by_writer=record["per_writer"].get(metric_name, {}),
        real_baseline=baseline and (baseline["real"], baseline["generated"]),
        signatures=frozenset(["|".join(parts)]),
    )
