"""A checkpoint's metadata, and its encoding as the string fields of a safetensors header."""

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from safetensors import SafetensorError, safe_open

from bench.methods import get_method
from bench.support.documents import parse_json, validate_schema
from bench.support.overrides import flatten_mapping, replace_by_key
from bench.training.provenance import TrainingSetInfo
from diffbrush.core.config import reset_added_fields, to_stored_dict
from diffbrush.core.contracts import DataSummary
from diffbrush.core.text_order import TextOrder, has_right_to_left

FORMAT_VERSION = 1


class _TrainingOptions(TypedDict, total=False):
    """The schema of the header's `recipe`."""

    accumulation: int
    mixed_precision: bool
    oversampling: float


@dataclass(frozen=True)
class CheckpointMetadata:
    """The config that rebuilds a generator, and its training provenance."""

    method_name: str
    preset: str
    config: Any
    data_summary: DataSummary
    step: int | None
    trained_on: frozenset[str] = frozenset()
    """The fingerprint of each training sample, including those seen before fine-tuning."""
    started_from: str | None = None
    """The digest of the initial weights, if the model was fine-tuned."""
    training_options: Mapping[str, Any] = field(default_factory=dict)
    """`TrainingConfig.result_options`, stored as `recipe`."""
    training_sets: Sequence[TrainingSetInfo] = ()
    """One entry per training run that led to these weights, earliest first."""
    legacy_fingerprints: frozenset[str] = frozenset()
    """The part of `trained_on` from htgbench 0.1.0, which `training_sets` does not describe."""
    preprocessing_version: int | None = None
    """The version applied to the training images, or None for released weights."""
    text_order: TextOrder = "visual"
    """The order in which the generator takes right-to-left text."""
    training_precision: str | None = None
    training_key: str | None = None
    """A digest of everything that determined the training, except the seed."""
    plugin_digest: str | None = None
    """The digest of a plug-in's source code at training time."""

    def to_header(self) -> dict[str, str]:
        data_fields = asdict(self.data_summary)
        training_sets = [
            asdict(info) | {"perceptual_hashes": b64encode(info.perceptual_hashes).decode()}
            for info in self.training_sets
        ]
        return {
            "format": "htgbench-checkpoint",
            "version": str(FORMAT_VERSION),
            "method": self.method_name,
            "preset": self.preset,
            "step": str(self.step),
            "config": json.dumps(to_stored_dict(self.config)),
            "alphabet": data_fields.pop("alphabet"),
            "data": json.dumps(data_fields),
            "trained_on": " ".join(sorted(self.trained_on)),
            "started_from": self.started_from or "",
            "recipe": json.dumps(self.training_options),
            "training_sets": json.dumps(training_sets),
            "legacy_fingerprints": " ".join(sorted(self.legacy_fingerprints)),
            "preprocessing_version": json.dumps(self.preprocessing_version),
            "text_order": self.text_order,
            "training_precision": self.training_precision or "",
            "training_key": self.training_key or "",
            "plugin_digest": self.plugin_digest or "",
        }

    @staticmethod
    def from_header(header: Mapping[str, str], path: Path) -> "CheckpointMetadata":
        """Parse the header of the file `path`. Each `get` default applies to htgbench 0.1.0."""
        options = parse_json(header["recipe"], _TrainingOptions, path)
        data_fields = parse_json(header["data"], dict[str, Any], path)
        data_fields["alphabet"] = alphabet = header["alphabet"]
        training_sets = header.get("training_sets", "[]")
        legacy_fingerprints = header.get("legacy_fingerprints", header["trained_on"])
        legacy_precision = None if options.get("mixed_precision", True) else "fp32"
        version = header.get("preprocessing_version", "1")
        is_logical = header.get("text_order", "logical") == "logical"
        return CheckpointMetadata(
            method_name=header["method"],
            preset=header["preset"],
            config=_parse_config(header, path),
            data_summary=validate_schema(data_fields, DataSummary, path),
            step=int(header["step"]),
            trained_on=frozenset(header["trained_on"].split()),
            started_from=header["started_from"] or None,
            training_options=options,
            training_sets=parse_json(training_sets, tuple[TrainingSetInfo, ...], path),
            legacy_fingerprints=frozenset(legacy_fingerprints.split()),
            preprocessing_version=None if version == "null" else int(version),
            # The two orders differ only for right-to-left text.
            text_order="logical" if is_logical and has_right_to_left(alphabet) else "visual",
            training_precision=header.get("training_precision", legacy_precision) or None,
            training_key=header.get("training_key") or None,
            plugin_digest=header.get("plugin_digest") or None,
        )


def _parse_config(header: Mapping[str, str], path: Path) -> Any:
    """Rebuild the stored config.

    A missing key gets the default of its `added_field`, or else the "paper" preset's value.
    """
    presets = get_method(header["method"]).presets
    preset_config = presets.get(header["preset"]) or presets["paper"]
    preset_values = _get_json_values(preset_config)
    paper_values = _get_json_values(reset_added_fields(presets.get("paper", preset_config)))
    values = {key: paper_values.get(key, value) for key, value in preset_values.items()}
    values.update(flatten_mapping(parse_json(header["config"], dict[str, Any], path)))
    # Only overrides are parsed: a plug-in's preset can have values that `--set` would reject.
    overrides = dict(item for item in values.items() if item not in preset_values.items())
    return replace_by_key(preset_config, overrides)


def _get_json_values(config: Any) -> dict[str, Any]:
    """Return the values of `config` by dotted key, as they read back from JSON."""
    return dict(flatten_mapping(json.loads(json.dumps(asdict(config)))))


def read_header(path: Path) -> dict[str, str]:
    """Return a safetensors file's metadata, or {} for a missing, corrupt or other file."""
    if path.suffix == ".safetensors":
        with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
            return file.metadata() or {}
    return {}
