"""Train a method into an output directory, or resume the training stored there."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, is_dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from bench.data.dataset import build_version_1_train_set
from bench.data.samples import ImageSet, Sample
from bench.data.text_order import order_texts
from bench.methods import get_method, get_plugin_digest
from bench.methods.base import Method, Model
from bench.support.assets import Assets
from bench.support.device import DeviceContext
from bench.support.errors import InputError, format_truncated_list
from bench.support.files import make_slug
from bench.support.hashing import compute_digest
from bench.support.logging import logger
from bench.support.output_directory import open_output_directory, read_output_key
from bench.support.overrides import flatten_mapping
from bench.training import outputs
from bench.training.checkpoint import CHECKPOINT_FILENAME, Checkpoint
from bench.training.checkpoint_header import read_header
from bench.training.config import TrainingConfig
from bench.training.encoded_cache import EncodedSampleCache
from bench.training.preprocessing import get_image_loader, get_reference_loader, load_ink_crop
from bench.training.provenance import TrainingSetInfo, compute_fingerprints
from bench.training.sampler import summarize_train_set
from bench.training.span_cache import SpanCache
from bench.training.spans import SpanLimits
from bench.training.tensorboard import TensorBoardLogger, require_tensorboard
from bench.training.trainer import Trainer, TrainingHistory, apply_training_precision, fork_rng
from diffbrush.core.config import reset_added_fields
from diffbrush.core.contracts import DataSummary, Phase
from diffbrush.core.text_order import TextOrder
from metrics.preprocessing.pipeline import VERSION as PREPROCESSING_VERSION

_KEY_LENGTH = 8
_CONTENT_NAME = "training output, with another config, dataset, seed, plug-in code or --init-from"
"""Completes the error message `<directory> contains other ...`."""


@dataclass(frozen=True)
class TrainingResult:
    checkpoint: Checkpoint
    history: TrainingHistory
    resumed_from_step: int


@dataclass(frozen=True)
class TrainingJob:
    """Everything that determines a training run."""

    method_name: str
    preset: str
    model_config: Any
    training_config: TrainingConfig
    train_set: ImageSet
    seed: int
    initial_checkpoint: Checkpoint | None = None
    """The weights to fine-tune."""
    corpus: str | None = None
    """The `Dataset.corpus` of `train_set`."""
    blank_items: Sequence[Sample] = ()
    """`Dataset.blank_train_samples`, on some of which a legacy job trains."""
    is_legacy: bool = False
    """True to resume a directory of htgbench 0.1.0, with that version's preprocessing and keys."""

    @property
    def method(self) -> Method:
        return get_method(self.method_name)

    @property
    def text_order(self) -> TextOrder:
        if self.is_legacy:
            return "logical"
        return self.initial_checkpoint.text_order if self.initial_checkpoint else "visual"

    @cached_property
    def data_summary(self) -> DataSummary:
        """The training set's statistics, merged with those of `initial_checkpoint`."""
        summary = summarize_train_set(self._model_train_set, trimmed=self.model_config.trim_lines)
        if self.initial_checkpoint is None:
            return summary
        initial = self.initial_checkpoint.data_summary
        if self.initial_checkpoint.config.get_span_width(initial):
            # Its layers and its input are those of spans, even if the new lines are short.
            summary = replace(summary, aspect=max(summary.aspect, initial.aspect))
            if not self.method.is_alphabet_bound:  # Otherwise `generate` would wrap longer texts.
                summary = replace(summary, characters=max(summary.characters, initial.characters))
        if not self.method.is_alphabet_bound:
            alphabet = "".join(sorted({*summary.alphabet, *initial.alphabet}))
            return replace(summary, alphabet=alphabet)
        if unseen := sorted(set().union(*self._model_train_set.texts) - set(initial.alphabet)):
            raise InputError(
                f"{self.method.title} has per-character weights, and "
                f"{self.initial_checkpoint.path} has none for "
                f"{format_truncated_list(map(repr, unseen))}. Remove the samples with those "
                "characters, or omit --init-from."
            )
        max_length = initial.characters
        if self.method.accepts_longer_texts:
            max_length = max(max_length, summary.characters)
        return replace(summary, alphabet=initial.alphabet, characters=max_length)

    @cached_property
    def _model_train_set(self) -> ImageSet:
        """`train_set` in this job's text order and preprocessing version."""
        if not self.is_legacy:
            return order_texts(self.train_set, self.text_order)
        blanks = (blank for blank in self.blank_items if blank.writer in self.train_set.by_writer)
        return build_version_1_train_set([*self.train_set, *blanks])

    @cached_property
    def _legacy_job(self) -> "TrainingJob":
        return replace(self, is_legacy=True)

    @cached_property
    def _resolved_config(self) -> Any:
        return self.model_config.resolve_spans(self.data_summary)

    @property
    def _code_versions(self) -> list[object]:
        """The key parts that htgbench 0.1.0 did not have."""
        if self.is_legacy:
            return []
        return [PREPROCESSING_VERSION, *filter(None, [get_plugin_digest(self.method_name)])]

    @cached_property
    def _flat_config(self) -> dict[str, Any]:
        return dict(flatten_mapping(self.method.get_config_identity(self._resolved_config)))

    @cached_property
    def _directory_key(self) -> str:
        """The marker file's key. It omits `steps`, so that a run can be extended in place."""
        return self._compute_key("steps")

    def _compute_key(self, *ignored_keys: str, include_seed: bool = True) -> str:
        ignored_keys += tuple(self.method.sampling_keys)
        return compute_digest(
            self.method_name,
            self.preset,
            {key: value for key, value in self._flat_config.items() if key not in ignored_keys},
            self.training_config.result_options,
            self._model_train_set.digest,
            self.seed if include_seed else None,
            self.initial_checkpoint and self.initial_checkpoint.weights_digest,
            *self._code_versions,
        )

    def get_output_directory(self, results_directory: Path, dataset_name: str) -> Path:
        """Return this job's default directory, or the one that htgbench 0.1.0 created for it."""
        key = self._compute_key()[:_KEY_LENGTH]
        name = make_slug(self.method_name, dataset_name, self.preset, f"seed{self.seed}", key)
        parent, prefix = results_directory / "artifacts" / "training", name.removesuffix(key)
        directory = parent / name
        # The legacy key reads every image again, so it is computed only if it can match.
        if directory.exists() or not any(map(_can_be_legacy, parent.glob(f"{prefix}*"))):
            return directory
        legacy_directory = parent / (prefix + self._legacy_job._compute_key()[:_KEY_LENGTH])
        if not legacy_directory.exists():
            return directory
        if _read_plugin_digest(legacy_directory) != get_plugin_digest(self.method_name):
            logger.info(
                f"Not reusing {legacy_directory}: it may come from other source code of "
                f"{self.method_name}. If the code is unchanged, pass it to `train` as --out."
            )
            return directory
        return legacy_directory

    def can_resume(self, directory: Path) -> bool:
        """Return whether `directory` was written by this job."""
        is_same_key = read_output_key(directory) == self._directory_key
        return (
            is_same_key
            or self._can_resume_as_legacy(directory)
            or self._find_earlier_preset_job(directory) is not None
        )

    def _find_earlier_preset_job(self, directory: Path) -> "TrainingJob | None":
        """Reset the preset's `added_field` values that the config stored in `directory` lacks.

        Return None if that changes nothing, or if the result cannot resume `directory`.
        """
        config, preset_config = self.model_config, self.method.presets.get(self.preset)
        defaults = vars(reset_added_fields(config))
        stored_json = read_header(directory / CHECKPOINT_FILENAME).get("config", "")
        changes = {
            name: defaults[name]
            for name, value in vars(config).items()
            if defaults[name] != value == getattr(preset_config, name, None)
            and (is_dataclass(value) or f'"{name}":' not in stored_json)
        }
        if not changes:
            return None
        job = replace(self, model_config=replace(config, **changes))
        # The key omits the sampling settings, which only a stored checkpoint has to keep.
        is_distinct = job._directory_key != self._directory_key or (
            bool(stored_json) and job._flat_config != self._flat_config
        )
        return job if is_distinct and job.can_resume(directory) else None

    def _can_resume_as_legacy(self, directory: Path) -> bool:
        return (
            not self.is_legacy
            and _can_be_legacy(directory)
            and read_output_key(directory) not in (None, self._directory_key)
            and read_output_key(directory) == self._legacy_job._directory_key
            and _read_plugin_digest(directory) in (None, get_plugin_digest(self.method_name))
        )

    def build_model(self, assets: Assets, device_context: DeviceContext, *, fresh: bool) -> Model:
        """Build the model, and raise InputError for any setting that would fail during training.

        `fresh` is False if saved weights will be loaded, so that no pretrained ones are fetched.
        """
        if self.training_config.tensorboard:
            require_tensorboard()
        config, is_fresh = self.model_config, fresh and not self.initial_checkpoint
        with fork_rng(self.seed):
            model = self.method.build(
                config, self.data_summary, assets, device_context.device, fresh=is_fresh
            )
        if self.initial_checkpoint:
            self.initial_checkpoint.load_for_fine_tuning(model)
        # Every phase's batch size is a multiple of this one, so one divisibility check suffices.
        world_size = device_context.distributed.world_size
        self.training_config.compute_micro_batch_size(config.batch_size, world_size)
        return model

    def apply_precision(self, device_context: DeviceContext) -> DeviceContext:
        """Return `device_context` in the precision of training, whatever that of inference is."""
        exact_context = replace(device_context, precision="fp32")
        return apply_training_precision(exact_context, self.training_config)

    def create_sample_cache(
        self, model: Model, samples: ImageSet
    ) -> EncodedSampleCache | SpanCache:
        """Return the cache of `samples`, whose texts are in logical order, encoded by `model`."""
        options = {key: self._flat_config[key] for key in self.method.encoding_keys}
        summary = self.data_summary
        sizes = summary.aspect, summary.alphabet, summary.characters
        cache_key = (self.method_name, options, sizes, *self._code_versions)
        ordered_samples = order_texts(samples, self.text_order)
        if span_width := self.model_config.get_span_width(summary):
            limits = SpanLimits(span_width, self.model_config.span_length)
            return SpanCache(ordered_samples, model, limits, (*cache_key, span_width))
        loaders = get_image_loader(self.model_config, summary), load_ink_crop
        return EncodedSampleCache(ordered_samples, model.height, model.encode, *loaders, cache_key)

    def run(
        self,
        output_directory: Path,
        assets: Assets,
        device_context: DeviceContext,
        shared_state_directory: Path | None = None,
    ) -> TrainingResult:
        """Run the steps that `output_directory` does not have yet.

        Jobs with the same `shared_state_directory` train their common initial phases only once.
        """
        if earlier_job := self._find_earlier_preset_job(output_directory):
            logger.info(
                f"{output_directory} was created before its preset changed; keeping its config."
            )
            return earlier_job.run(output_directory, assets, device_context, shared_state_directory)
        if self._can_resume_as_legacy(output_directory):
            logger.info(f"{output_directory} was created with preprocessing version 1; keeping it.")
            return self._legacy_job.run(
                output_directory, assets, device_context, shared_state_directory
            )
        state_path = output_directory / outputs.STATE_FILENAME
        model = self.build_model(assets, device_context, fresh=not state_path.exists())
        phases = model.build_phases()  # This creates any moving average that the checkpoint stores.
        checkpoint = self._create_checkpoint(model, output_directory / CHECKPOINT_FILENAME)
        shared_paths = self._get_shared_state_paths(phases, shared_state_directory)

        key, distributed = self._directory_key, device_context.distributed
        with open_output_directory(output_directory, key, _CONTENT_NAME, distributed):
            distributed.run_on_rank_zero(
                lambda: outputs.prepare_state(output_directory, shared_paths.values())
            )
            trainer = Trainer(model, state_path, phases)
            history = trainer.history
            if resumed_step := history.total_steps:
                logger.info(f"{output_directory} already has {resumed_step:,} training steps.")
                if not history.precisions:  # htgbench 0.1.0 did not store them.
                    is_mixed = self.training_config.mixed_precision
                    history.precisions = [outputs.UNKNOWN_PRECISION if is_mixed else "fp32"]
                distributed.run_on_rank_zero(
                    lambda: outputs.update_stale_files(checkpoint, history)
                )
            if any(history.done.get(phase.name, 0) < phase.step_count for phase in phases):
                self._train(trainer, model, checkpoint, shared_paths, device_context)
        return TrainingResult(outputs.apply_history(checkpoint, history), history, resumed_step)

    def _train(
        self,
        trainer: Trainer,
        model: Model,
        checkpoint: Checkpoint,
        shared_paths: dict[int, Path],
        device_context: DeviceContext,
    ) -> None:
        config, history, tensorboard = self.training_config, trainer.history, None
        device_context = self.apply_precision(device_context)
        history.precisions = list(dict.fromkeys([*history.precisions, device_context.precision]))

        def on_step(losses: dict[str, float]) -> None:
            if tensorboard:
                tensorboard.log_losses(losses, history.total_steps)

        def on_save() -> None:
            outputs.save_files(checkpoint, history)
            if history.total_steps in shared_paths:
                outputs.copy_atomically(trainer.state_path, shared_paths[history.total_steps])
            if tensorboard:
                tensorboard.log_samples(history.total_steps)

        with ExitStack() as stack:
            if config.tensorboard and device_context.distributed.rank == 0:
                log_directory = checkpoint.path.with_name("tensorboard")
                load_reference = get_reference_loader(self.model_config, self.data_summary)
                tensorboard = TensorBoardLogger(
                    log_directory, model, self._model_train_set, load_reference, history.total_steps
                )
                stack.enter_context(closing(tensorboard))
            samples = self._model_train_set if self.is_legacy else self.train_set
            cache = self.create_sample_cache(model, samples)
            trainer.run(
                cache.create_sampler(device_context, config.oversampling),
                device_context,
                self.seed,
                config,
                label=f"Training {self.method.title}",
                on_step=on_step,
                on_save=on_save,
            )

    def _create_checkpoint(self, model: Model, path: Path) -> Checkpoint:
        """The checkpoint shares its tensors with `model`, so training updates them in place."""
        fingerprints, initial = compute_fingerprints(self.train_set), self.initial_checkpoint
        training_set = TrainingSetInfo.from_image_set(self.train_set, self.corpus)
        return Checkpoint(
            self.method_name,
            self.preset,
            self._resolved_config,
            self.data_summary,
            step=0,
            path=path,
            weights=self.method.get_checkpoint_weights(model),
            trained_on=fingerprints | initial.trained_on if initial else fingerprints,
            training_options=self.training_config.result_options,
            started_from=initial.weights_digest if initial else None,
            training_sets=(*initial.training_sets, training_set) if initial else (training_set,),
            legacy_fingerprints=initial.legacy_fingerprints if initial else frozenset(),
            preprocessing_version=1 if self.is_legacy else PREPROCESSING_VERSION,
            text_order=self.text_order,
            training_key=self._compute_key(include_seed=False),
            plugin_digest=get_plugin_digest(self.method_name),
        )

    def _get_shared_state_paths(
        self, phases: Sequence[Phase], directory: Path | None
    ) -> dict[int, Path]:
        """Map each step after which ablation variants can diverge to its shared state file."""
        paths, schedule = {}, []
        for phase in phases:
            schedule.append((phase.name, phase.step_count))
            if directory and (unused_keys := self.method.unused_keys_by_phase.get(phase.name)):
                key = compute_digest(self._compute_key(*unused_keys), schedule)[:32]
                paths[sum(step_count for _, step_count in schedule)] = directory / f"{key}.pt"
        return paths


def _can_be_legacy(directory: Path) -> bool:
    return read_header(directory / CHECKPOINT_FILENAME).get("preprocessing_version", "1") == "1"


def _read_plugin_digest(directory: Path) -> str | None:
    return read_header(directory / CHECKPOINT_FILENAME).get("plugin_digest") or None
