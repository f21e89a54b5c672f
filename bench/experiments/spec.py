"""The options of the commands that run methods, and their resolution to a validated `RunSpec`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from bench.config import PRESETS, RunConfig
from bench.data.dataset import Dataset
from bench.data.datasets import CUSTOM_DATASET_NAME
from bench.data.loading import load_dataset
from bench.evaluation.config import EVALUATION_BY_PRESET
from bench.evaluation.evaluator import MetricEvaluator, get_model_directory
from bench.evaluation.inputs import select_metrics
from bench.evaluation.leaks import check_test_leaks, restore_checkpoint_split
from bench.evaluation.options import EvaluationOptions
from bench.evaluation.protocols import PlanName
from bench.evaluation.record import LabelParts, RunMetadata
from bench.evaluation.splits import EvaluationSplits
from bench.generation.device_defaults import apply_generation_precision
from bench.generation.plan import Plan
from bench.generation.sources.base import ImageSource
from bench.generation.sources.resolution import resolve_source
from bench.support.device import DeviceContext
from bench.support.errors import InputError
from bench.support.files import make_slug
from bench.support.overrides import apply_overrides, list_differing_keys
from bench.training.checkpoint import Checkpoint
from bench.training.job import TrainingJob
from diffbrush.core.config import to_stored_dict
from diffbrush.core.contracts import DataSummary


@dataclass(frozen=True)
class RunOptions:
    evaluation: EvaluationOptions
    preset: str
    """`--preset` or its default. With a checkpoint, it selects only the evaluation config."""
    device_context: DeviceContext
    dataset_name: str
    data_root: Path | None
    results_directory: Path
    different_writers: bool
    generation_precision: str | None = None
    """None selects the device's default. `device_context` has the precision of scoring."""

    @property
    def evaluation_preset(self) -> str:
        return EVALUATION_BY_PRESET[self.preset]

    def get_model_preset(self, source: ImageSource) -> str:
        """Return the record's `preset`: for a source without a model, `evaluation_preset`."""
        if source.checkpoint:
            return source.checkpoint.preset
        return self.preset if source.method else self.evaluation_preset

    def create_generation_context(self) -> DeviceContext:
        return apply_generation_precision(self.device_context, self.generation_precision)

    def load_dataset(self) -> Dataset:
        return load_dataset(self.dataset_name, self.data_root, self.evaluation.assets)

    def resolve_source(self, method_name: str | None, checkpoint_path: Path | None) -> ImageSource:
        assets = self.evaluation.assets
        return resolve_source(
            method_name, checkpoint_path, assets, self.create_generation_context()
        )


@dataclass(frozen=True)
class RunSpec:
    """Everything about one run that is known before training, generation and scoring."""

    options: RunOptions
    source: ImageSource
    config: RunConfig
    splits: EvaluationSplits
    metrics: Sequence[str]
    skipped: Mapping[str, str]
    """The reason why each default metric that is not in `metrics` cannot be scored."""
    seed: int
    """The training seed. `splits.seed` seeds the plans, sampling noise and evaluation models."""
    leak_warnings: Sequence[str] = ()
    ablation: tuple[str, str] | None = None
    """The names of the study and the variant."""
    is_tuning_trial: bool = False
    """True if the dataset's test split is held-out training writers."""
    initial_checkpoint: Checkpoint | None = None
    """The weights that training starts from."""

    @property
    def checkpoint(self) -> Checkpoint | None:
        return self.source.checkpoint

    @property
    def model_preset(self) -> str:
        return self.options.get_model_preset(self.source)

    @property
    def default_model_config(self) -> Any:
        """The config that this run would train with, without `--set`."""
        if self.initial_checkpoint:
            return RunConfig.from_initial_checkpoint(
                self.initial_checkpoint, self.model_preset
            ).model
        assert self.source.method
        return self.source.method.presets[self.model_preset]

    @cached_property
    def _data_summary(self) -> DataSummary:
        return (self.checkpoint or self.create_training_job()).data_summary

    def _resolve_spans(self, config: RunConfig) -> RunConfig:
        if not self.source.method:
            return config
        return replace(config, model=config.model.resolve_spans(self._data_summary))

    @property
    def resolved_config(self) -> RunConfig:
        """`config` without the span settings that have no effect on this training set."""
        return self._resolve_spans(self.config)

    @property
    def changed_settings(self) -> list[str]:
        """The dotted keys that differ from the preset and can affect a score."""
        default = RunConfig.from_preset(self.source.method, self.options.preset, self.model_preset)
        ignored = asdict(default.training).keys() - default.training.result_options.keys()
        keys = list_differing_keys(self._resolve_spans(default), self.resolved_config)
        return [key for key in keys if key.removeprefix("training.") not in ignored]

    @property
    def label_parts(self) -> LabelParts:
        """Only the paper's model under the paper's evaluation config has no tags."""
        tags = []
        if self.source.method and self.model_preset != "paper":
            tags.append(self.model_preset)
        if tags in ([], ["released"]):  # Any other preset tag already rules out the paper's setup.
            if self.changed_settings:
                tags.append("modified")
            if self.options.preset != "paper":
                tags.append(f"{self.options.evaluation_preset} evaluation")
        if self.initial_checkpoint or (self.checkpoint and self.checkpoint.started_from):
            tags.append("fine-tuned")
        if corpora := self._list_other_training_corpora():
            tags.append(f"trained on {' and '.join(corpora)}")
        if self.source.stitches_words:
            tags.append("stitched words")
        if self.is_tuning_trial:
            tags.append("tuning trial")
        return {"title": self.source.title, "tags": tags}

    def _list_other_training_corpora(self) -> list[str]:
        """Return the named corpora that the checkpoint was trained on, except the scored one."""
        checkpoint = self.checkpoint or self.initial_checkpoint
        training_sets = checkpoint.training_sets if checkpoint else ()
        corpora = {info.dataset for info in training_sets if info.dataset}
        return sorted(corpora - {self.splits.dataset.corpus})

    @property
    def label(self) -> str:
        tags = [*self.label_parts["tags"], *(self.ablation[1:] if self.ablation else ())]
        return format_label({"title": self.source.title, "tags": tags})

    @property
    def plan_names(self) -> list[PlanName]:
        """The plans that the metrics need. The first is always that of the sample grid."""
        protocol = self.splits.protocol
        names = (protocol.get_source(metric).plan for metric in self.metrics)
        return list(dict.fromkeys([protocol.default_source.plan, *names]))

    @property
    def plans(self) -> list[Plan]:
        return [self.splits.get_plan(name) for name in self.plan_names]

    @property
    def training_directory(self) -> Path:
        results_directory, dataset = self.options.results_directory, self.splits.dataset
        return self.create_training_job().get_output_directory(results_directory, dataset.name)

    def create_training_job(self) -> TrainingJob:
        """Return the job, with the default sampling keys, so that samplers share one training."""
        method, dataset = self.source.method, self.splits.dataset
        assert method
        sampling = {key: getattr(self.default_model_config, key) for key in method.sampling_keys}
        return TrainingJob(
            self.source.name,
            self.model_preset,
            replace(self.config.model, **sampling),
            self.config.training,
            dataset.train,
            self.seed,
            initial_checkpoint=self.initial_checkpoint,
            corpus=dataset.corpus,
            blank_items=dataset.blank_train_samples,
        )

    def create_evaluator(self) -> MetricEvaluator:
        """Fetch the backbone weights that the metrics need, and return their evaluator."""
        return self.options.evaluation.create_evaluator(
            self.metrics,
            self.splits.protocol,
            self.splits.config,
            self.options.device_context,
            get_model_directory(self.options.results_directory),
        )

    def to_metadata(self) -> RunMetadata:
        source, protocol, evaluation = self.source, self.splits.protocol, self.options.evaluation
        shots = source.method.get_shot_count(self.config.model) if source.method else source.shots
        return {
            "method": source.name,
            "source": source.describe(),
            "label": self.label,
            "shots": shots,
            "preset": self.model_preset,
            "evaluation_preset": self.options.evaluation_preset,
            "seed": self.seed,
            "evaluation_seed": self.splits.seed,
            "ablation": self.ablation and {"study": self.ablation[0], "variant": self.ablation[1]},
            "protocol": {"name": protocol.name, "version": protocol.version},
            "backbones": evaluation.backbones,
            "precision": evaluation.precision,
            "retrain": evaluation.retrain,
            "dataset": self.splits.dataset.to_summary(),
            "metrics": list(self.metrics),
            "skipped": dict(self.skipped),
            "config": {
                "model": self._get_stored_config("model"),
                "evaluation": self._get_stored_config("evaluation"),
                "training": self.config.training.result_options,
                "changed": self.changed_settings,
            },
        }

    def _get_stored_config(self, section: str) -> dict[str, Any]:
        """Omit added fields at their defaults, unless `report` must show one as changed."""
        config, prefix = getattr(self.resolved_config, section), f"{section}."
        return to_stored_dict(config, self.changed_settings, prefix)

    def format_summary(self, plan_names: Sequence[str] = ()) -> str:
        """Describe the planned work and its duration. `plan_names` replaces the run's plans."""
        preset = PRESETS[self.options.preset]
        action, duration = f"use {self.label}", preset.scoring_duration
        if self.checkpoint:
            action = f"load {self.label} from {self.checkpoint.path}"
        elif self.source.requires_training:
            action, duration = f"train {self.label}", preset.training_duration
        lines = [
            f"This run will {action}, generate images for "
            f"{', '.join(plan_names or self.plan_names)}, and score {', '.join(self.metrics)} with "
            f"--protocol {self.splits.protocol.name} on "
            f"{self.options.device_context.hardware_name}.",
            f"With --preset {self.options.preset}, that takes {duration}.",
        ]
        if self.source.method and self.model_preset in PRESETS:
            lines.append(PRESETS[self.model_preset].caveat)
        if self.changed_settings:
            lines.append(f"Changed from the preset: {', '.join(self.changed_settings)}.")
        return "\n".join(lines)


def format_label(parts: LabelParts) -> str:
    return parts["title"] + (f" ({', '.join(parts['tags'])})" if parts["tags"] else "")


def create_run_spec(
    options: RunOptions,
    source: ImageSource,
    default_metrics: Sequence[str] = (),
    dataset: Dataset | None = None,
    initial_checkpoint: Checkpoint | None = None,
) -> RunSpec:
    """Resolve and validate a run's config, dataset, protocol and metrics.

    Args:
        options: The command's options.
        source: What supplies the images, or the method to train.
        default_metrics: Scored if `options` names no metrics. Defaults to the protocol's.
        dataset: Replaces the dataset that `options` names.
        initial_checkpoint: The weights to fine-tune, if `source` requires training.
    """
    evaluation, checkpoint = options.evaluation, source.checkpoint or initial_checkpoint
    if options.different_writers and not checkpoint:
        raise InputError("--different-writers applies only to a checkpoint that `train` wrote.")
    config = _resolve_config(options, source, initial_checkpoint)
    source = source.apply_config(config.model)

    checkpoints = [checkpoint] if checkpoint else []
    dataset = dataset or restore_checkpoint_split(options.load_dataset(), checkpoints)
    test_set = dataset.require_split("test")
    leak_warnings = (
        check_test_leaks(checkpoint, dataset, different_writers=options.different_writers)
        if checkpoint
        else []
    )
    protocol = evaluation.resolve_protocol(test_set)
    protocol.check_word_level(test_set)
    if source.requires_training:
        dataset.require_split("train")
    elif source.is_real:  # Otherwise a recogniser could train on its own test images.
        protocol = protocol.with_train_set_recognition()
    splits = EvaluationSplits(
        dataset, protocol, config.evaluation, evaluation.assets, evaluation.seed
    )
    metrics, skipped = select_metrics(
        evaluation.requested_metrics,
        default_metrics or protocol.default_metrics,
        splits.get_skip_reason,
    )
    return RunSpec(
        options,
        source,
        config,
        splits,
        metrics,
        skipped,
        evaluation.seed,
        leak_warnings,
        initial_checkpoint=initial_checkpoint,
    )


def get_dataset_slug(dataset: Dataset) -> str:
    """Return a file name for `dataset`. A user's datasets share one name, so it adds their hash."""
    is_custom = dataset.name == CUSTOM_DATASET_NAME
    return make_slug(dataset.name, dataset.train.digest[:8] if is_custom else "")


def _resolve_config(
    options: RunOptions, source: ImageSource, initial_checkpoint: Checkpoint | None
) -> RunConfig:
    """Return the preset's config, overridden by the checkpoint's and then by `--set`."""
    config = RunConfig.from_preset(source.method, options.preset, options.get_model_preset(source))
    if initial_checkpoint:
        config = RunConfig.from_initial_checkpoint(initial_checkpoint, options.preset)
    elif checkpoint := source.checkpoint:
        training = replace(config.training, **checkpoint.training_options)
        config = replace(config, model=checkpoint.config, training=training)
    fixed_options = config.training.result_options
    config = apply_overrides(config, options.evaluation.settings)
    if not source.requires_training and config.training.result_options != fixed_options:
        raise InputError(
            f"This run trains no generator, so --set cannot change {', '.join(fixed_options)}."
        )
    return config
