"""TrOCR's error rates, and the helpers of all metrics that count errors per sample."""

from collections.abc import Sequence

from bench.data.samples import ImageSet, clean_text
from bench.evaluation.evaluator import ScoringTask
from bench.evaluation.features import attach_writers, to_sample_rows
from bench.evaluation.record import Confusion
from bench.evaluation.score import Score
from metrics.error_rates import compute_error_rate, count_confusions, count_edits
from metrics.features import Array, Features

# An error rate has no sample-size bias, so its real-data baseline needs no more samples.
_BASELINE_SAMPLE_COUNT = 200
_MAX_CONFUSION_COUNT = 100


def compute_percentage_score(counts: Array, image_set: ImageSet) -> Score:
    """Score the ratio of the column sums of `counts`, in percent.

    `counts` has one row for each sample: its edits or correct predictions, then their maximum.
    """
    rows = attach_writers(counts, image_set)
    score = Score(compute_error_rate(counts), len(image_set))
    if image_set.writers:
        sums = rows.sum_by_writer()
        score.per_writer = {writer: compute_error_rate(total) for writer, total in sums.items()}
    score.add_interval(lambda subset: compute_error_rate(subset.values), rows)
    return score


def list_confusions(references: Sequence[str], hypotheses: Sequence[str]) -> list[Confusion]:
    """Return the most frequent character errors, as a record stores them."""
    counts = count_confusions(references, hypotheses).most_common(_MAX_CONFUSION_COUNT)
    return [
        {"written": reference, "read": hypothesis, "count": count}
        for (reference, hypothesis), count in counts
    ]


def score_trocr(task: ScoringTask) -> Score:
    inputs, seed, unit = task.inputs, task.seed, task.metric.unit

    def recognise(image_set: ImageSet) -> list[str]:
        return [clean_text(text) for text in task.extract_features(image_set).values.tolist()]

    def score_rows(rows: Features, _: Features) -> float:
        subset = ImageSet(rows.values)
        return compute_error_rate(count_edits(subset.texts, recognise(subset), unit))

    generated = inputs.generated.select_subset(task.evaluator.config.trocr_lines, seed)
    hypotheses = recognise(generated)
    score = compute_percentage_score(count_edits(generated.texts, hypotheses, unit), generated)
    score.signature_parts = {"scored": score.n, "texts": inputs.transcriptions}
    if unit == "characters":
        score.confusions = list_confusions(generated.texts, hypotheses)
    if all(inputs.real.texts):
        real = inputs.real.select_subset(2 * _BASELINE_SAMPLE_COUNT, seed)
        score.add_real_baseline(
            score_rows, to_sample_rows(generated), to_sample_rows(real), seed, min_row_count=1
        )
    else:
        score.reasons["floor"] = "the real images have no texts"
    return score
