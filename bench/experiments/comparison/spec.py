"""The candidates of a comparison, and the evaluation setup that they share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from bench.data.samples import ImageSet, SampleInfo
from bench.evaluation.evaluator import MetricEvaluator
from bench.evaluation.inputs import MetricInputs
from metrics.statistics.jackknife import MIN_WRITER_COUNT


@dataclass(frozen=True)
class CandidateOutput:
    metric_inputs: Mapping[str, MetricInputs]
    grid_images: ImageSet
    """The generated images that the sample grid selects from."""
    warnings: Sequence[str] = ()
    """Those about this candidate that scoring does not produce."""


@dataclass(frozen=True)
class Candidate:
    """A checkpoint or a generated set."""

    path: Path
    generate: Callable[[], CandidateOutput]
    hash: str
    """The digest of the checkpoint's weights, or of the set's images."""
    is_checkpoint: bool = field(default=False, kw_only=True)
    step: int | None = None
    training_directory: Path | None = None
    """The command-line path that expanded to this checkpoint and its other training steps."""


@dataclass(frozen=True)
class ComparisonSpec:
    candidates: Sequence[Candidate]
    evaluator: MetricEvaluator
    metrics: Sequence[str]
    skipped: Mapping[str, str]
    writers_description: str
    """The scored writers, such as "the 12 test writers of Demo"."""
    no_significance_warning: str | None
    """Why no difference can be significant, if that is known before the work."""
    warnings: Sequence[str] = ()
    originals: Mapping[tuple[str, str], tuple[SampleInfo, SampleInfo]] = field(default_factory=dict)
    """The style reference and the real image for the sample grid, by (writer, text)."""


def select_pairs(candidates: Sequence[Candidate], *, all_pairs: bool) -> list[tuple[int, int]]:
    """Return the index pairs to test.

    Every added test lowers the power of the others. So without `all_pairs`, an intermediate
    checkpoint of a training directory is paired only with the last checkpoint of that directory.
    """
    directories = [candidate.training_directory for candidate in candidates]
    last_index = {directory: index for index, directory in enumerate(directories)}
    final = [last_index[path] if path else index for index, path in enumerate(directories)]
    return [
        (a, b)
        for a, b in combinations(range(len(candidates)), 2)
        if all_pairs or final[a] == b or (final[a], final[b]) == (a, b)
    ]


def get_no_significance_warning(writer_count: int, digests: Sequence[str]) -> str | None:
    """Check the scored writer count, and `digests`, which determine each candidate's images."""
    if len(set(digests)) == 1:
        return f"No difference can be significant: all {len(digests)} candidates are identical."
    if writer_count < MIN_WRITER_COUNT:
        return (
            "No difference can be significant: the tests are paired over writers and need at least "
            f"{MIN_WRITER_COUNT}, got {writer_count}. The ranking uses the scores alone."
        )
    return None


def describe_writers(real: ImageSet, source: object, split_name: str = "") -> str:
    """Return a `ComparisonSpec.writers_description`."""
    count = len(real.writers)
    words = {0: ("", split_name, "images"), 1: ("one", split_name, "writer")}.get(
        count, (str(count), split_name, "writers")
    )
    return f"the {' '.join(filter(None, words))} of {source}"
