"""Scoring real lines against other lines by the same writers, under every condition."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bench.data.dataset import Dataset
from bench.data.directories import write_image_set
from bench.data.samples import Sample, SampleInfo
from bench.evaluation.api import score_image_set
from bench.evaluation.config import EVALUATION_PRESETS
from bench.evaluation.options import EvaluationOptions
from bench.studies.sensitivity.backgrounds import BACKGROUND_CHANGES
from bench.studies.sensitivity.conditions import BASELINE_CONDITION, Lines, iter_conditions
from bench.support.device import DeviceContext
from bench.support.errors import InputError
from bench.support.hashing import create_rng
from bench.support.logging import logger
from bench.support.overrides import apply_overrides

_PAIRED_METRICS = ("hwd", "alignment", "spacing")
"""Also scored between each changed background and the same lines on white, where 0 is ideal."""

SweepResult = dict[str, Any]
"""The contents of `scores.json`."""


def run_sweep(
    dataset: Dataset,
    writer_count: int,
    lines_per_writer: int,
    protocols: Sequence[str],
    options: EvaluationOptions,
) -> SweepResult:
    """Score every condition under each protocol. An interrupted sweep resumes from the cache."""
    seed, preset = options.seed, options.resolve_preset()
    config = apply_overrides(EVALUATION_PRESETS[preset], options.settings)
    originals, real_lines = _sample_lines(dataset, writer_count, lines_per_writer, seed)
    train_lines = dataset.train.select_subset(config.rewritten_lines, seed)

    scores: dict[str, dict[str, Any]] = {protocol: {} for protocol in protocols}
    paired_scores: dict[str, dict[str, Any]] = {protocol: {} for protocol in protocols}
    with TemporaryDirectory() as root:
        real_directory = write_image_set(Path(root, "real"), [*real_lines, *train_lines])
        baseline_directory = Path(root, "0")
        for index, (condition, lines) in enumerate(iter_conditions(originals, seed)):
            logger.info(f"Scoring: {condition}")
            directory = write_image_set(Path(root, str(index)), lines)
            for protocol in protocols:
                protocol_options = replace(options, protocol=protocol)
                record = score_image_set(directory, real_directory, protocol_options)
                scores[protocol][condition] = {
                    name: score if condition == BASELINE_CONDITION else {"value": score["value"]}
                    for name, score in record["scores"].items()
                }
                paired_metrics = [name for name in _PAIRED_METRICS if name in record["scores"]]
                if condition in BACKGROUND_CHANGES and paired_metrics:
                    paired_options = replace(protocol_options, metrics=paired_metrics)
                    record = score_image_set(directory, baseline_directory, paired_options)
                    paired_scores[protocol][condition] = {
                        name: score["value"] for name, score in record["scores"].items()
                    }
    return {
        "dataset": dataset.index.title,
        "writers": writer_count,
        "lines": len(originals),
        "backbones": options.backbones,
        "precision": options.precision,
        "preset": preset,
        "settings": dict(options.settings),
        "seed": seed,
        "device": DeviceContext(options.device).hardware_name,
        "scores": scores,
        "against_itself": paired_scores,
    }


def _sample_lines(
    dataset: Dataset, writer_count: int, per_writer: int, seed: int
) -> tuple[Lines, list[Sample]]:
    """Return the test lines to perturb, and equally many other lines by the same writers."""
    by_writer = dataset.require_split("test").by_writer
    eligible = [samples for samples in by_writer.values() if len(samples) >= 2 * per_writer]
    if len(eligible) < writer_count:
        raise InputError(
            f"--writers={writer_count} and --lines={per_writer} need {writer_count} test writers "
            f"with {2 * per_writer} lines each, but there are {len(eligible)}. Lower either."
        )
    rng = create_rng("sensitivity", seed)
    originals, real_lines = [], []
    for writer_index in rng.permutation(len(eligible))[:writer_count]:
        # Sorted by stored pixels, so that a change to the preprocessing keeps the same lines.
        samples = sorted(eligible[writer_index], key=lambda sample: sample.pixel_digest)
        samples = [samples[index] for index in rng.permutation(len(samples))]
        for sample in samples[:per_writer]:
            image = sample.load_image().convert("L")
            originals.append(
                SampleInfo(Path("line.png"), sample.writer, sample.text, in_memory_image=image)
            )
        real_lines += samples[per_writer : 2 * per_writer]
    return originals, real_lines
