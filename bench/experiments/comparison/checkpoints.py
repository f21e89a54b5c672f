"""Comparing checkpoints, which all generate the same plans from the same noise."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.data.dataset import Dataset
from bench.data.samples import ImageSet
from bench.evaluation.leaks import (
    find_trained_samples,
    restore_checkpoint_split,
    select_unseen_samples,
)
from bench.experiments.comparison.spec import (
    Candidate,
    CandidateOutput,
    ComparisonSpec,
    describe_writers,
    get_no_significance_warning,
)
from bench.experiments.pipeline import build_metric_inputs, generate_plans, get_text_warnings
from bench.experiments.spec import RunOptions, RunSpec, create_run_spec
from bench.generation.sources.checkpoint import CheckpointSource
from bench.support.errors import InputError
from bench.training.checkpoint import CHECKPOINT_FILENAME, Checkpoint, list_step_checkpoints
from metrics.statistics.jackknife import MIN_WRITER_COUNT

_DEFAULT_METRICS = ("hwd", "fid", "writer_acc", "read_cer")
_SELECTION_BIAS_WARNING = (
    "These are the test writers, so a checkpoint selected on them has an optimistic test score. "
    "To select a checkpoint, use `train --hold-out N` and then `compare --held-out`."
)


def create_checkpoint_comparison(
    paths: Sequence[Path], options: RunOptions, method_names: Collection[str], *, held_out: bool
) -> ComparisonSpec:
    """Open and validate the checkpoints. Nothing is generated yet.

    Args:
        paths: Checkpoint files or training directories.
        options: The command's options.
        method_names: The methods of released weights, and the plug-ins that may be imported.
        held_out: Score on the training writers that no checkpoint was trained on.
    """
    files = [pair for path in paths for pair in _iter_checkpoint_files(path)]
    if len(files) < 2:
        raise InputError(f"{paths[0]} is the only checkpoint; expected at least two to compare.")
    checkpoints = [Checkpoint.open_with_methods(file, method_names) for file, _ in files]
    dataset = restore_checkpoint_split(options.load_dataset(), checkpoints)
    if held_out:
        dataset = _use_held_out_test_set(dataset, checkpoints)
    model_presets = [checkpoint.preset for checkpoint in checkpoints]
    options = replace(
        options, preset=options.evaluation.resolve_preset(model_presets=model_presets)
    )

    specs: list[RunSpec] = []
    candidates, generation_context = [], options.create_generation_context()
    for checkpoint, (_, directory) in zip(checkpoints, files, strict=True):
        source = CheckpointSource(checkpoint, options.evaluation.assets, generation_context)
        spec = create_run_spec(options, source, _DEFAULT_METRICS, dataset)
        specs.append(replace(spec, splits=specs[0].splits) if specs else spec)  # to share the plans
        generate, digest = partial(_generate_output, specs[-1]), checkpoint.weights_digest
        candidates.append(
            Candidate(
                checkpoint.path, generate, digest, checkpoint.step, directory, is_checkpoint=True
            )
        )

    first, split_name = specs[0], "held-out training" if held_out else "test"
    writer_count = max(len({task.writer for task in plan.tasks}) for plan in first.plans)
    digests = [spec.checkpoint.digest for spec in specs if spec.checkpoint]
    return ComparisonSpec(
        candidates,
        first.create_evaluator(),
        first.metrics,
        first.skipped,
        describe_writers(dataset.test, dataset.index.title, split_name),
        get_no_significance_warning(writer_count, digests),
        warnings=[
            *([] if held_out else [_SELECTION_BIAS_WARNING]),
            *first.splits.iter_warnings(first.metrics),
        ],
        originals={
            (task.writer, task.text): (task.references[0], task.original)
            for task in first.plans[0].tasks
            if task.original
        },
    )


def _iter_checkpoint_files(path: Path) -> Iterator[tuple[Path, Path | None]]:
    """Yield each checkpoint file, with `path` if that is a directory of step checkpoints."""
    if not path.is_dir():
        yield path, None
    elif step_files := list_step_checkpoints(path):
        yield from ((file, path) for file in step_files)
    elif (path / CHECKPOINT_FILENAME).exists():
        yield path / CHECKPOINT_FILENAME, None
    else:
        raise InputError(
            f"{path} has no checkpoints. If it is a generated set, pass --real instead of "
            "--dataset."
        )


def _use_held_out_test_set(dataset: Dataset, checkpoints: Sequence[Checkpoint]) -> Dataset:
    """Replace the test split with the training writers that no checkpoint was trained on."""
    held_out = select_unseen_samples(checkpoints, dataset)
    for checkpoint in checkpoints:
        if not checkpoint.trained_on:
            raise InputError(
                f"{checkpoint.path} does not record its training writers. Omit --held-out."
            )
        # A re-cropped copy of a dataset may have the same writers under other IDs and hashes.
        if not find_trained_samples(checkpoint, dataset.train):
            raise InputError(
                f"{checkpoint.path} was trained on none of the images in --dataset, so its "
                "training writers cannot be identified. Pass the dataset that it was trained on, "
                "or omit --held-out."
            )
    if len(held_out.writers) < MIN_WRITER_COUNT:
        raise InputError(
            f"--held-out needs at least {MIN_WRITER_COUNT} training writers that no checkpoint was "
            f"trained on, got {len(held_out.writers)}. Train with --hold-out N (such as 20), or "
            "omit --held-out."
        )
    train_set = ImageSet(
        sample for sample in dataset.train if sample.writer not in held_out.by_writer
    )
    return replace(dataset, train=train_set, test=held_out)


def _generate_output(spec: RunSpec) -> CandidateOutput:
    _, generated_sets = generate_plans(spec)
    grid_images = generated_sets[spec.plan_names[0]]
    warnings = [*get_text_warnings(spec), *spec.leak_warnings]
    return CandidateOutput(build_metric_inputs(spec, generated_sets), grid_images, warnings)
