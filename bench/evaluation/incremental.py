"""`bench.Evaluator`, which scores generated images batch by batch."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.data.directories import load_image_set
from bench.data.in_memory import Images, ValueRange, list_in_memory_entries
from bench.data.samples import ImageSet
from bench.data.writer_rule import use_writer_rule
from bench.evaluation import api, requirements
from bench.evaluation.evaluator import MetricEvaluator, ModelCache, ScoringTask
from bench.evaluation.inputs import get_skip_reason, select_metrics
from bench.evaluation.record import Record
from bench.evaluation.registry import DEFAULT_UNTRAINED_METRICS, MetricSpec, get_metric
from bench.evaluation.row_store import MemoryRowStore, RowStore
from bench.evaluation.stored_samples import StoredImageSet, StoredSample, store_samples
from bench.support.distributed import DistributedContext
from bench.support.encoding import use_encoding
from bench.support.errors import InputError
from bench.support.logging import logger
from metrics.preprocessing.pipeline import preprocess_image

if TYPE_CHECKING:
    import torch

_NEEDS_IMAGES_REASON = "it needs the images, which Evaluator keeps only if `metrics` names it"
_MIXED_WRITERS_MESSAGE = "Some updates have `writers` and others do not. Give them in every update."
_WAIT_WARNING_SECONDS = 30
_WAIT_WARNING = (
    "Warning: Evaluator.compute is waiting for the other ranks to call it. To evaluate on one "
    "rank, create the Evaluator with distributed=False."
)


class Evaluator:
    """Accumulates the features of generated batches, and scores them against `real`.

    `compute` returns the record that `evaluate` would for all images since the last `reset`. The
    arguments are those of `evaluate`, except for these:

    Args:
        metrics: By default those of `evaluate`, without `gs`. The images are kept, as PNG, only
            for `gs`, `cer`, `wer`, `fid_variants` and `retrain`.
        value_range: The values of black and of white in the arrays and tensors of `update`.
        distributed: Whether `compute` gathers the updates of all ranks, if there is a process
            group. All ranks must then call it. Pass False to evaluate on one rank.
    """

    def __init__(
        self,
        real: api.ImageInput,
        metrics: Sequence[str] | None = None,
        *,
        value_range: ValueRange | None = None,
        protocol: str = "lines",
        backbones: str = "reference",
        precision: str = "fp32",
        device: "str | torch.device | None" = None,
        seed: int = 0,
        preset: str = "paper",
        settings: Mapping[str, Any] | None = None,
        local: Mapping[str, str | PathLike[str]] | None = None,
        fid_variants: bool = False,
        retrain: int | None = None,
        distributed: bool = True,
        encoding: str | None = None,
        writer_from: str | None = None,
    ) -> None:
        self._options = options = api.create_options(
            metrics, protocol, backbones, precision, device, seed, preset, retrain, settings, local
        )
        self._value_range, self._fid_variants = value_range, fid_variants
        self._is_distributed = distributed
        self._real_path = api.get_source_path(real)
        self._config, requested = options.resolve_config(), options.requested_metrics
        defaults = [name for name in DEFAULT_UNTRAINED_METRICS if get_metric(name).measurer]
        self._device_context = options.create_device_context(
            inference_only=not any(get_metric(name).trains_model for name in requested or defaults)
        )
        with use_encoding(encoding), use_writer_rule(writer_from):
            real_set = api.load_images(real, "real", cache_images=False)
        self._real = api.RealSplits.from_image_set(real_set, real)
        names, _ = select_metrics(requested, defaults, self._get_real_skip_reason)
        api.check_real_splits(self._real, options.resolve_protocol(), names)
        self._metrics = [get_metric(name) for name in names]
        self._row_store = MemoryRowStore()
        self._models: ModelCache = {}
        _ = self._evaluator  # Missing weights must fail before the training starts.
        self.reset()

    @cached_property
    def _evaluator(self) -> MetricEvaluator:
        names = [metric.name for metric in self._metrics] + ["fid"] * self._fid_variants
        evaluator = self._options.create_evaluator(
            names, self._options.resolve_protocol(), self._config, self._device_context
        )
        return replace(evaluator, row_store=self._row_store)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the networks, which hold closures. A copy loads its own."""
        state = {name: value for name, value in vars(self).items() if name != "_evaluator"}
        return state | {"_models": {}}

    def reset(self) -> None:
        """Discard the generated images' features. The networks and the real set stay loaded."""
        self._row_store.rows.clear()
        self._samples: list[StoredSample] = []
        self._ink_counts: Counter[str] = Counter()
        self._update_seconds = 0.0

    def update(
        self,
        images: Images | Mapping[Any, Any] | Iterable[Any],
        writers: Iterable[Any] | None = None,
        texts: Iterable[str] | None = None,
        *,
        widths: Iterable[Any] | None = None,
        heights: Iterable[Any] | None = None,
    ) -> None:
        """Add a batch. The arguments are those of `Images`. On an error, nothing is added."""
        start_time = time.monotonic()
        inputs = self._merge_arguments(
            images, writers=writers, texts=texts, widths=widths, heights=heights
        )
        entries = list_in_memory_entries(inputs, "generated", allow_empty=True)
        if not entries:
            return
        if self._samples and bool(self._samples[0].writer) != bool(entries[0].writer):
            raise InputError(_MIXED_WRITERS_MESSAGE)
        batch = load_image_set(entries, cache_images=False)
        metrics = [metric for metric in self._metrics if self._has_labels(metric, batch)]
        try:
            for metric in metrics:
                if not self._needs_images(metric):
                    self._measure_batch(metric, batch)
            samples = store_samples(
                entries,
                batch,
                keeps_images=self._fid_variants or any(map(self._needs_images, metrics)),
                needs_version_1=self._fid_variants
                or any(self._evaluator.protocol.uses_raw_images(metric.name) for metric in metrics),
            )
        finally:  # These caches would keep the pixels.
            self._evaluator.extractor.extract.cache_clear()
            preprocess_image.cache_clear()
        self._samples += samples
        self._ink_counts.update(sample.ink_digest for sample in samples)
        self._update_seconds += time.monotonic() - start_time

    def compute(self) -> Record:
        """Return the record of all updates since the last `reset`. It changes no state."""
        start_time = time.monotonic() - self._update_seconds
        generated, row_store = self._gather_updates()
        real, evaluator = self._real, self._evaluator
        if self._fid_variants:
            api.check_fid_variants(generated, real)

        def get_reason(name: str) -> str | None:
            reason = get_skip_reason(name, generated, real.scored_set)
            return reason or (None if get_metric(name) in self._metrics else _NEEDS_IMAGES_REASON)

        requested = self._options.requested_metrics
        names, skipped = select_metrics(requested, DEFAULT_UNTRAINED_METRICS, get_reason)
        api.check_generated_set(generated, "of the updates", evaluator.protocol, names)
        # The record warns about unverified weights, so it gets only those that it uses.
        used_names = names + ["fid"] * self._fid_variants
        roles: set[str | None] = {get_metric(name).backbone for name in used_names}
        weights = {role: value for role, value in evaluator.weights.items() if role in roles}
        evaluator = replace(evaluator, weights=weights, row_store=row_store)
        return api.compute_record(
            api.SetEvaluation([generated], real, evaluator, names, skipped),
            self._options,
            paths=(None, self._real_path),
            fid_variants=self._fid_variants,
            start_time=start_time,
            models=self._models,
        )

    def _merge_arguments(self, images: Any, **labels: Any) -> Images:
        inputs = images if isinstance(images, Images) else Images(images)
        labels = {name: value for name, value in labels.items() if value is not None}
        for name in labels:
            if getattr(inputs, name) is not None:
                raise InputError(f"`{name}` is given both to Images and to update. Give it once.")
        return replace(inputs, value_range=inputs.value_range or self._value_range, **labels)

    def _get_real_skip_reason(self, name: str) -> str | None:
        """Return why no generated set could be scored against the real one, or None."""
        deferred: list[requirements.Requirement] = [
            requirements.check_generated_texts,
            requirements.check_inception_score_count,
        ]
        if self._options.requested_metrics is None:  # It counts only the generated writers' lines.
            deferred.append(requirements.check_multi_word_lines)
        real = self._real.scored_set
        checks = (check for check in get_metric(name).requirements if check not in deferred)
        return next(filter(None, (check(real, real) for check in checks)), None)

    def _has_labels(self, metric: MetricSpec, batch: ImageSet) -> bool:
        """Return whether `batch` has the labels of `metric`. If that was requested, it must."""
        text_checks = {requirements.check_generated_texts, requirements.check_all_texts}
        if requirements.check_shared_writers in metric.requirements and not batch.writers:
            parameter = "writers"
        elif text_checks.intersection(metric.requirements) and not all(batch.texts):
            parameter = "texts"
        else:
            return True
        if self._options.requested_metrics:
            raise InputError(
                f"Cannot score {metric.name}: give update `{parameter}`, one per image."
            )
        return False

    def _needs_images(self, metric: MetricSpec) -> bool:
        if metric.measurer is None or (metric.trains_model and self._options.retrain is not None):
            return True
        # Each copy of an image gets another random crop, and a copy may be on another rank.
        return self._has_seeded_transform(metric) and self._get_ranks().world_size > 1

    def _has_seeded_transform(self, metric: MetricSpec) -> bool:
        transform = self._evaluator.protocol.get_transform(metric.name)
        return transform is not None and transform.is_seeded

    def _measure_batch(self, metric: MetricSpec, batch: ImageSet) -> None:
        """Add the rows that the scorer of `metric` reads for `batch` to the row store."""
        if self._has_seeded_transform(metric):
            # Repeating the earlier copies, whose rows are stored, gives the new ones their indices.
            by_ink = {sample.ink_digest: sample for sample in batch}
            copies = [
                sample for ink, sample in by_ink.items() for _ in range(self._ink_counts[ink])
            ]
            batch = ImageSet([*batch, *copies])
        inputs = self._real.build_metric_inputs(metric.name, batch)
        task = ScoringTask(metric, inputs, self._evaluator, self._metrics, self._models)
        metric.load_measurer()(task, batch)

    def _get_ranks(self) -> DistributedContext:
        # Resolved on each call, as frameworks create the process group after their modules.
        dist = sys.modules.get("torch.distributed")
        if self._is_distributed and dist and dist.is_available() and dist.is_initialized():
            return DistributedContext.from_process_group()
        return DistributedContext()

    def _gather_updates(self) -> tuple[ImageSet, RowStore]:
        """Return the samples and the rows of all ranks."""
        options, real = replace(self._options, device=None, local={}), self._real
        arguments = repr(options), real.train_set.digest, real.scored_set.digest
        timer = threading.Timer(_WAIT_WARNING_SECONDS, logger.warning, [_WAIT_WARNING])
        timer.start()
        try:
            shards = self._get_ranks().all_gather((arguments, self._samples, self._row_store.rows))
        finally:
            timer.cancel()
        samples, row_store = list[StoredSample](), RowStore()
        for shard_arguments, shard_samples, shard_rows in shards:
            if shard_arguments != arguments:
                raise InputError(
                    "The ranks' evaluators differ. Give each the same options and all of `real`."
                )
            samples += shard_samples
            for namespace, rows in shard_rows.items():
                row_store.rows[namespace] |= rows
        if not samples:
            raise InputError("There are no generated images to score. Call update before compute.")
        if len({bool(sample.writer) for sample in samples}) > 1:
            raise InputError(_MIXED_WRITERS_MESSAGE)
        renamed = (
            sample if sample.has_file else replace(sample, path=Path(f"generated[{index}]"))
            for index, sample in enumerate(samples)
        )
        return StoredImageSet(renamed), row_store
