"""The evaluator, which calls each metric's scorer and builds the score's signature."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from bench.data.samples import ImageSet
from bench.evaluation.backbones import BackboneWeights
from bench.evaluation.config import EvaluationConfig
from bench.evaluation.features import FeatureExtractor
from bench.evaluation.input_checks import iter_input_warnings
from bench.evaluation.inputs import MetricInputs
from bench.evaluation.protocols import EvaluationProtocol
from bench.evaluation.registry import MetricSpec, get_metric
from bench.evaluation.row_store import RowStore
from bench.evaluation.score import Score
from bench.support.device import DeviceContext
from bench.support.errors import InputError
from metrics.features import Features
from metrics.preprocessing.transforms import Transform

if TYPE_CHECKING:
    from bench.evaluation.models.base import EvaluationModel

ModelCache = dict[tuple[str, str], "EvaluationModel"]
"""Evaluation models by config hash and training set hash."""


def get_model_directory(results_directory: Path) -> Path:
    """Return the `MetricEvaluator.model_directory` of all commands with these `--results`."""
    return results_directory / "artifacts" / "evaluation-models"


@dataclass
class MetricEvaluator:
    protocol: EvaluationProtocol
    config: EvaluationConfig
    weights: Mapping[str, BackboneWeights]
    """By backbone role."""
    device_context: DeviceContext
    seed: int
    retrain: int | None = None
    """The number of extra training seeds. Even 0 trains the models of real-data baselines."""
    model_directory: Path | None = None
    """Stores the evaluation models trained on real data, so that runs share their weights."""
    model_seed: int | None = None
    """Replaces `seed` in the training of evaluation models. It is in no signature."""
    row_store: RowStore = field(default_factory=RowStore)

    def __post_init__(self) -> None:
        self.extractor = FeatureExtractor(
            self.weights, self.device_context, self.seed, self.row_store
        )

    def compute_scores(
        self, metric_inputs: Mapping[str, MetricInputs], models: ModelCache | None = None
    ) -> dict[str, Score]:
        """Score each metric on its inputs, and return the scores by metric name.

        `models` are reused if they match. Those that are trained here are not added to it.
        """
        metrics = [get_metric(name) for name in metric_inputs]
        models = dict(models or {})
        scores = {}
        for metric in metrics:
            inputs = self.protocol.reorder_inputs(metric.name, metric_inputs[metric.name])
            score: Score = metric.load_scorer()(ScoringTask(metric, inputs, self, metrics, models))
            if not math.isfinite(score.value):
                raise InputError(
                    f"{metric.name} is {score.value}; expected a finite value. "
                    "Check the weights given by --local."
                )
            score.clip_interval(metric)
            score.signature = self._build_signature(metric, inputs, score)
            scores[metric.name] = score
        return scores

    def collect_warnings(
        self, metric_inputs: Mapping[str, MetricInputs], scores: Mapping[str, Score]
    ) -> list[str]:
        """Return the distinct warnings about the inputs, the scores and the weights."""
        warnings = list(iter_input_warnings(metric_inputs, self.protocol))
        warnings += [warning for score in scores.values() for warning in score.warnings]
        warnings += [
            f"{weights.path.name} is not verified by its hash as the published {weights.asset} "
            "file, so its scores are marked as local."
            for weights in self.weights.values()
            if not weights.is_published
        ]
        return list(dict.fromkeys(warnings))

    def _build_signature(self, metric: MetricSpec, inputs: MetricInputs, score: Score) -> str:
        transform = self.protocol.get_transform(metric.name)
        runs_network = metric.backbone or metric.trains_model
        parts = {
            metric.name: f"v{metric.version}",
            "protocol": f"{self.protocol.name}.v{self.protocol.version}",
            "weights": metric.backbone and self.weights[metric.backbone].label,
            "precision": self.device_context.precision if runs_network else None,
            "view": transform and self.protocol.get_transform_id(transform),
            **score.signature_parts,
            "counts": f"{len(inputs.generated)}/{len(inputs.real)}",
            "real": inputs.real.digest[:12],
            "plan": inputs.plan_hash and inputs.plan_hash[:12],
            "seed": self.seed,
        }
        return "|".join(f"{key}:{value}" for key, value in parts.items() if value is not None)


@dataclass(frozen=True)
class ScoringTask:
    """The argument of a scorer function: one metric, its inputs and the shared resources."""

    metric: MetricSpec
    inputs: MetricInputs
    evaluator: MetricEvaluator
    all_metrics: Sequence[MetricSpec]
    """The metrics that are scored together with this one, including it."""
    models: ModelCache
    """The evaluation models that those metrics share."""

    @property
    def seed(self) -> int:
        return self.evaluator.seed

    @property
    def transform(self) -> Transform:
        transform = self.evaluator.protocol.get_transform(self.metric.name)
        assert transform, f"The MetricSpec of {self.metric.name} has no transform."
        return transform

    def extract_features(self, image_set: ImageSet) -> Features:
        """Return one cached row for each sample, from the metric's transform and backbone."""
        assert self.metric.backbone, f"The MetricSpec of {self.metric.name} has no backbone."
        return self.evaluator.extractor.extract(self.metric.backbone, image_set, self.transform)
