"""The evaluation options of all commands, and their defaults."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from bench.data.samples import ImageSet
from bench.evaluation.backbones import fetch_weights
from bench.evaluation.config import EVALUATION_BY_PRESET, EVALUATION_PRESETS, EvaluationConfig
from bench.evaluation.evaluator import MetricEvaluator
from bench.evaluation.protocols import PROTOCOLS, EvaluationProtocol
from bench.evaluation.registry import BACKBONE_SETS, PRECISIONS, get_metric, parse_metrics
from bench.support.assets import Assets
from bench.support.device import DeviceContext
from bench.support.distributed import DistributedContext
from bench.support.errors import InputError, make_unknown_name_error
from bench.support.overrides import apply_overrides


@dataclass(frozen=True)
class EvaluationOptions:
    """The flags as given, validated on construction. None means that a flag was not given."""

    metrics: Sequence[str] | None = None
    protocol: str | None = None
    backbones: str = "reference"
    precision: str = "fp32"
    device: str | None = None
    seed: int = 0
    preset: str | None = None
    retrain: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The overrides of `--config` and `--set`."""
    local: Mapping[str, str | PathLike[str]] = field(default_factory=dict)
    """Files that replace downloads, by asset name."""

    def __post_init__(self) -> None:
        for kind, name, known_names in (
            ("protocol", "lines" if self.protocol is None else self.protocol, PROTOCOLS),
            ("backbone set", self.backbones, BACKBONE_SETS),
            ("precision", self.precision, PRECISIONS),
            ("preset", "paper" if self.preset is None else self.preset, EVALUATION_BY_PRESET),
        ):
            if name not in known_names:
                raise make_unknown_name_error(kind, str(name), known_names)
        if self.retrain is not None and self.retrain < 0:
            raise InputError(f"retrain={self.retrain} is negative; expected an integer from 0.")
        _ = self.requested_metrics, self.assets  # Both raise InputError on invalid values.

    @cached_property
    def requested_metrics(self) -> list[str] | None:
        """The names in `metrics`, split and in registry order."""
        return None if self.metrics is None else parse_metrics(self.metrics)

    @cached_property
    def assets(self) -> Assets:
        return Assets({name: Path(path) for name, path in self.local.items()})

    def resolve_preset(self, *, is_new_run: bool = False, model_presets: Sequence[str] = ()) -> str:
        """Return the evaluation config's name. Its default is paper, except in these cases.

        Args:
            is_new_run: Whether this is `run` or `ablate` without a checkpoint. It defaults to
                small, which finishes on a CPU.
            model_presets: The presets of the checkpoints in a comparison. The largest is the
                default, because a small model does not justify days of evaluation.
        """
        presets = list(EVALUATION_BY_PRESET)
        if self.preset:
            return EVALUATION_BY_PRESET[self.preset]
        if model_presets and set(model_presets) <= set(presets):
            return EVALUATION_BY_PRESET[max(model_presets, key=presets.index)]
        return "small" if is_new_run else "paper"

    def resolve_config(self) -> EvaluationConfig:
        """Return the preset's config with `settings`, if no model config takes part of those."""
        return apply_overrides(EVALUATION_PRESETS[self.resolve_preset()], self.settings)

    def resolve_protocol(self, test_set: ImageSet | None = None) -> EvaluationProtocol:
        """Return `protocol`, or else `lines`.

        With a dataset's `test_set` and an explicit `--preset paper`, the default is the protocol
        of the paper for its unit: `constant` for words, and `diffbrush` for lines.
        """
        if self.protocol is None and test_set is not None and self.preset == "paper":
            return PROTOCOLS["constant" if test_set.is_word_level else "diffbrush"]
        return PROTOCOLS[self.protocol or "lines"]

    def create_device_context(
        self, distributed: DistributedContext | None = None, *, inference_only: bool = False
    ) -> DeviceContext:
        return DeviceContext.create(
            self.device, self.precision, distributed, inference_only=inference_only
        )

    def create_evaluator(
        self,
        metrics: Iterable[str],
        protocol: EvaluationProtocol,
        config: EvaluationConfig,
        device_context: DeviceContext,
        model_directory: Path | None = None,
    ) -> MetricEvaluator:
        """Fetch and check the weights that `metrics` need, and return their evaluator."""
        roles = dict.fromkeys(filter(None, (get_metric(name).backbone for name in metrics)))
        weights = fetch_weights(roles, self.backbones, self.assets)
        return MetricEvaluator(
            protocol, config, weights, device_context, self.seed, self.retrain, model_directory
        )
