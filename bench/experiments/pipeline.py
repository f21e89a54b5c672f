"""The stages of a run: train, generate, score and save a record. Each reuses finished work."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.data.directories import read_image_set
from bench.data.samples import ImageSet
from bench.evaluation.evaluator import MetricEvaluator
from bench.evaluation.inputs import MetricInputs
from bench.evaluation.models.base import MODEL_VERSION
from bench.evaluation.record import (
    RECORD_FILENAME,
    FileReference,
    Record,
    build_cost,
    build_record,
    load_record,
    save_record,
)
from bench.evaluation.registry import get_metric
from bench.experiments.spec import RunSpec
from bench.generation.plan import Plan
from bench.generation.runner import GenerationRunner
from bench.generation.sources.checkpoint import CheckpointSource
from bench.reporting.formats.latex_row import format_record_row
from bench.reporting.plots.loss_curves import draw_loss_curves
from bench.reporting.plots.sample_grid import SampleTriplet, draw_run_samples, save_sample_images
from bench.support.files import make_slug, write_text
from bench.support.hashing import compute_digest
from bench.support.logging import logger
from bench.training.checkpoint import Checkpoint
from bench.training.outputs import LOG_FILENAME
from bench.training.trainer import TrainingHistory
from diffbrush.core.text_order import has_right_to_left

_SAMPLE_GRID_ROWS = 12


def run_pipeline(spec: RunSpec) -> Record:
    """Run every stage, and return the record with its own path under `record`."""
    evaluator = validate_run(spec)
    trained_spec, history = train_if_needed(spec)
    return generate_and_score(spec, trained_spec, evaluator, history.seconds)


def validate_run(spec: RunSpec) -> MetricEvaluator:
    """Return the run's evaluator. Invalid plans and missing weights fail here, before training."""
    spec.source.check_plans(spec.plans)
    return spec.create_evaluator()


def generate_and_score(
    spec: RunSpec, trained_spec: RunSpec, evaluator: MetricEvaluator, training_seconds: float
) -> Record:
    """Run the stages after `train_if_needed`, which returned `trained_spec` for `spec`."""
    plans, device_context = spec.plans, spec.options.device_context
    distributed, checkpoint = device_context.distributed, trained_spec.checkpoint

    generation_start = time.monotonic()
    plan_records, generated_sets = generate_plans(trained_spec)
    scoring_start = time.monotonic()

    directory = _get_record_directory(spec, checkpoint, generated_sets, evaluator)
    record_path = directory / RECORD_FILENAME
    if distributed.all_gather(record_path.exists())[0]:
        logger.info(f"Reusing the scores in {record_path}.")
        record = load_record(record_path)
    else:
        metric_inputs = build_metric_inputs(spec, generated_sets)
        scores = evaluator.compute_scores(metric_inputs)
        record = build_record(
            spec.to_metadata(),
            scores,
            warnings=[
                *get_text_warnings(trained_spec),
                *_get_version_1_warnings(checkpoint),
                *spec.splits.iter_warnings(spec.metrics),
                *evaluator.collect_warnings(metric_inputs, scores),
                *spec.leak_warnings,
            ],
            checkpoint=checkpoint.summarize() if checkpoint else None,
            generated=plan_records.get("wikitext", plan_records[plans[0].name])["generated"],
            plans=plan_records,
            label_parts=spec.label_parts,
            log={"path": directory / LOG_FILENAME} if spec.source.requires_training else None,
            loss_curves={"path": directory / "losses.png"}
            if spec.source.requires_training
            else None,
            sample_sheet={"path": directory / "samples.png"},
            sample_images={"path": directory / "samples.tiff"},
            table_row={"path": directory / "table1-row.tex"},
            cost=build_cost(
                device_context,
                checkpoint.training_precision if checkpoint else None,
                training=training_seconds,
                generation=scoring_start - generation_start,
                scoring=time.monotonic() - scoring_start,
            ),
        )
        distributed.run_on_rank_zero(lambda: save_record(record, record_path))
    samples = _select_samples(plans[0], generated_sets[plans[0].name], spec.splits.seed)
    distributed.run_on_rank_zero(lambda: _write_missing_files(record, checkpoint, samples))
    return record | {"record": {"path": record_path}}


def train_if_needed(spec: RunSpec) -> tuple[RunSpec, TrainingHistory]:
    """Return `spec` with a source that can generate, and the history of its training."""
    if not spec.source.requires_training:
        return spec, TrainingHistory()
    job, options, assets = spec.create_training_job(), spec.options, spec.splits.assets
    shared_phases = options.results_directory / "artifacts" / "phases" if spec.ablation else None
    result = job.run(spec.training_directory, assets, options.device_context, shared_phases)
    checkpoint = result.checkpoint.override_sampling_config(spec.resolved_config.model)
    source = CheckpointSource(checkpoint, assets, options.create_generation_context())
    return replace(spec, source=source), result.history


def generate_images(spec: RunSpec, plans: Sequence[Plan]) -> list[Path]:
    """Generate the missing images of `plans`, unload the model, and return each set's directory."""
    distributed = spec.options.device_context.distributed
    runner = GenerationRunner(spec.source, distributed, spec.splits.seed)
    parent = spec.options.results_directory / "artifacts" / "generated"
    directories = [runner.generate_cached(plan, parent) for plan in plans]
    spec.source.unload()
    return directories


def generate_plans(spec: RunSpec) -> tuple[dict[str, Any], dict[str, ImageSet]]:
    """Save and generate the run's plans. Return the record's `plans` and the images, by name."""
    plan_paths = [_save_plan(spec, plan) for plan in spec.plans]
    directories = generate_images(spec, spec.plans)
    plan_records, generated_sets = {}, {}
    for plan, path, directory in zip(spec.plans, plan_paths, directories, strict=True):
        plan_records[plan.name] = {
            "path": path,
            "hash": plan.digest,
            "items": len(plan.tasks),
            "precision": spec.source.precision,
            "generated": {"path": directory},
        }
        generated_sets[plan.name] = read_image_set(directory)
    return plan_records, generated_sets


def build_metric_inputs(
    spec: RunSpec, generated_sets: Mapping[str, ImageSet]
) -> dict[str, MetricInputs]:
    """Return the inputs of each score, given the generated images by plan name."""
    metric_inputs: dict[str, MetricInputs] = {}
    for metric in spec.metrics:
        generated = generated_sets[spec.splits.protocol.get_source(metric).plan]
        metric_inputs |= spec.splits.build_metric_inputs(metric, generated)
    return metric_inputs


def get_text_warnings(spec: RunSpec) -> list[str]:
    """Return warnings about planned texts that are outside the model's training distribution."""
    return spec.source.get_warnings([text for plan in spec.plans for text in plan.texts])


def _get_version_1_warnings(checkpoint: Checkpoint | None) -> list[str]:
    if checkpoint is None or checkpoint.preprocessing_version != 1:
        return []
    alphabet = checkpoint.data_summary.alphabet
    is_reversed = checkpoint.text_order == "logical" and has_right_to_left(alphabet)
    order = " and logical text order" if is_reversed else ""
    return [
        f"The generator was trained with preprocessing version 1{order}, unlike one trained by "
        f"this release. To train it again, move {checkpoint.path.parent.name} away."
    ]


def _save_plan(spec: RunSpec, plan: Plan) -> Path:
    directory = spec.options.results_directory / "artifacts" / "plans"
    path = directory / f"{plan.name}-{plan.digest[:12]}.json"
    spec.options.device_context.distributed.run_on_rank_zero(lambda: plan.save(path))
    return path


def _get_record_directory(
    spec: RunSpec,
    checkpoint: Checkpoint | None,
    generated_sets: Mapping[str, ImageSet],
    evaluator: MetricEvaluator,
) -> Path:
    """Name the directory by a hash of all inputs, so that no other run can overwrite it."""
    key = compute_digest(
        spec.to_metadata(),
        checkpoint and checkpoint.digest,
        [generated.digest for generated in generated_sets.values()],
        [weights.label for weights in evaluator.weights.values()],
        [get_metric(metric).version for metric in spec.metrics],
        MODEL_VERSION,
    )
    splits = spec.splits
    parts = (spec.source.name, splits.dataset.name, spec.model_preset, splits.protocol.name)
    name = make_slug(*parts, *spec.ablation or (), f"seed{spec.seed}", key[:8])
    results = spec.options.results_directory
    # `report` does not search `artifacts`.
    return (results / "artifacts" / "tuning" if spec.is_tuning_trial else results) / name


def _select_samples(plan: Plan, generated: ImageSet, seed: int) -> list[SampleTriplet]:
    """Select the sample grid's rows at random across writers, so that none is cherry-picked."""
    task_by_original = {task.original: task for task in plan.tasks if task.original}
    generated_by_id = {sample.path.stem: sample for sample in generated}
    originals = ImageSet(task_by_original).shuffle_across_writers(seed)[:_SAMPLE_GRID_ROWS]
    tasks = [task_by_original[original] for original in originals]
    return [
        SampleTriplet(task.references[0], original, generated_by_id[task.id])
        for task, original in zip(tasks, originals, strict=True)
    ]


def _write_missing_files(
    record: Record, checkpoint: Checkpoint | None, samples: Sequence[SampleTriplet]
) -> None:
    """Write the files that `record` refers to and that do not exist, as after an interruption."""

    def get_missing_path(reference: FileReference | None) -> Path | None:
        return reference["path"] if reference and not reference["path"].exists() else None

    if path := get_missing_path(record["table_row"]):
        write_text(path, format_record_row(record))
    if checkpoint and (log := record["log"]):
        if path := get_missing_path(log):
            write_text(path, checkpoint.path.with_name(LOG_FILENAME).read_text())
        if path := get_missing_path(record["loss_curves"]):
            draw_loss_curves(log["path"], path)
    if path := get_missing_path(record.get("sample_images")):  # absent from older records
        save_sample_images(samples, path)
    if path := get_missing_path(record["sample_sheet"]):
        draw_run_samples(samples, path, str(record["label"]))
