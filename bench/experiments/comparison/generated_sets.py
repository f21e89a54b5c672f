"""Comparing generated image sets against one real set."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from bench.data.samples import ImageSet
from bench.evaluation.api import RealSplits, prepare_set_evaluation
from bench.evaluation.options import EvaluationOptions
from bench.experiments.comparison.spec import (
    Candidate,
    CandidateOutput,
    ComparisonSpec,
    describe_writers,
    get_no_significance_warning,
)
from bench.support.errors import InputError, format_truncated_list
from metrics.statistics.jackknife import MIN_WRITER_COUNT

_DEFAULT_METRICS = ("hwd", "fid")
"""Without KID, whose test is unreliable on skewed differences (docs/comparing/simulations.md)."""


def create_set_comparison(
    paths: Sequence[Path], real_path: Path, options: EvaluationOptions
) -> ComparisonSpec:
    """Load the generated sets at `paths`, and check that they can be paired by writer."""
    if len(paths) < 2:
        raise InputError(f"{paths[0]} is the only generated set; expected at least two to compare.")

    def check_sets(generated_sets: list[ImageSet], real: RealSplits) -> None:
        for path, generated in zip(paths, generated_sets, strict=True):
            _check_shared_writers(generated, path, real.scored_set, real_path)
        _check_image_counts(paths, generated_sets)

    evaluation = prepare_set_evaluation(
        paths, real_path, options, default_metrics=_DEFAULT_METRICS, check_sets=check_sets
    )
    candidates = []
    for path, generated in zip(paths, evaluation.generated_sets, strict=True):
        generate = partial(CandidateOutput, evaluation.build_metric_inputs(generated), generated)
        candidates.append(Candidate(path, generate, generated.digest))
    return ComparisonSpec(
        candidates,
        evaluation.evaluator,
        evaluation.metrics,
        evaluation.skipped,
        describe_writers(evaluation.real.scored_set, real_path),
        get_no_significance_warning(
            len(evaluation.generated_sets[0].writers), [candidate.hash for candidate in candidates]
        ),
        warnings=list(_iter_text_warnings(paths, evaluation.generated_sets)),
    )


def _check_shared_writers(generated: ImageSet, path: Path, real: ImageSet, real_path: Path) -> None:
    """Raise InputError if `real` has enough writers for a test, and `generated` lacks them."""
    shared_count = len(set(generated.writers) & set(real.writers))
    if shared_count < MIN_WRITER_COUNT <= len(real.writers):
        raise InputError(
            f"No difference could be significant: the tests are paired over writers, and {path} "
            f"has {shared_count} of the {len(real.writers)} writers of {real_path}; expected at "
            f"least {MIN_WRITER_COUNT}, as <writer>/<image> or in a manifest's writer column."
        )


def _check_image_counts(paths: Sequence[Path], generated_sets: Sequence[ImageSet]) -> None:
    """Raise InputError unless all sets have the same image count for each writer."""
    expected = Counter(sample.writer for sample in generated_sets[0])
    for path, generated in zip(paths, generated_sets, strict=True):
        actual = Counter(sample.writer for sample in generated)
        if mismatches := [
            f"{writer} ({expected[writer]} vs {actual[writer]})"
            for writer in sorted(expected | actual)
            if expected[writer] != actual[writer]
        ]:
            raise InputError(
                f"{paths[0]} and {path} have different image counts for the writers "
                f"{format_truncated_list(mismatches, 3)}. HWD and FID depend on the count, so "
                "generate both sets from one plan."
            )


def _iter_text_warnings(paths: Sequence[Path], generated_sets: Sequence[ImageSet]) -> Iterator[str]:
    first = generated_sets[0]
    expected = Counter((sample.writer, sample.text) for sample in first)
    differing_paths = [
        str(path)
        for path, generated in zip(paths, generated_sets, strict=True)
        if all(generated.texts)
        and Counter((sample.writer, sample.text) for sample in generated) != expected
    ]
    if differing_paths and all(first.texts):
        yield (
            f"The texts of {format_truncated_list(differing_paths)} differ from those of "
            f"{paths[0]}, which may explain a difference."
        )
