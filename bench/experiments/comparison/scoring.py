"""Scoring the candidates of a comparison so that their scores are comparable."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from bench.evaluation.evaluator import MetricEvaluator
from bench.evaluation.inputs import MetricInputs
from bench.evaluation.registry import get_metric
from bench.evaluation.score import Score
from bench.experiments.comparison.spec import CandidateOutput, ComparisonSpec
from bench.support.logging import logger

_DEFAULT_RETRAIN_COUNT = 4


def score_candidates(
    spec: ComparisonSpec, names: Sequence[str]
) -> tuple[list[CandidateOutput], list[dict[str, Score]]]:
    """Return each candidate's images, and each one's scores. `names` are for the log."""
    outputs, scores = [], []
    for number, (name, candidate) in enumerate(zip(names, spec.candidates, strict=True), start=1):
        logger.info(f"Candidate {number} of {len(names)}: {name}")
        outputs.append(candidate.generate())
        scores.append(_compute_scores(spec.evaluator, outputs[-1].metric_inputs))
    _match_tile_counts(spec.evaluator, outputs, scores)
    return outputs, scores


def _compute_scores(
    evaluator: MetricEvaluator, metric_inputs: Mapping[str, MetricInputs]
) -> dict[str, Score]:
    """Score one candidate.

    A metric that trains on the candidate's images is averaged over several recognisers, because
    their seed variance would otherwise be mistaken for a difference between candidates.
    """
    retrained = {
        name: inputs
        for name, inputs in metric_inputs.items()
        if get_metric(name).trains_on_generated
    }
    scores = evaluator.compute_scores(
        {name: inputs for name, inputs in metric_inputs.items() if name not in retrained}
    )
    evaluator = replace(evaluator, retrain=evaluator.retrain or _DEFAULT_RETRAIN_COUNT)
    for name, score in evaluator.compute_scores(retrained).items():
        scores[name] = _average_over_recognisers(score)
    return {name: scores[name] for name in metric_inputs}


def _average_over_recognisers(score: Score) -> Score:
    """Replace the first recogniser's error rate with the mean, and shift the interval with it."""
    assert score.statistics
    all_statistics = (score.statistics, *score.retrained_statistics)
    mean = fmean(statistics.statistic(statistics.rows) for statistics in all_statistics)
    low, high = (
        None if bound is None else max(0.0, bound + mean - score.value)
        for bound in (score.low, score.high)
    )
    return replace(score, value=mean, low=low, high=high, signature=f"{score.signature}|value:mean")


def _match_tile_counts(
    evaluator: MetricEvaluator,
    outputs: Sequence[CandidateOutput],
    scores: Sequence[dict[str, Score]],
) -> None:
    """Rescore GS in place on the smallest tile count, which narrower handwriting can lower."""
    for name in list(scores[0]):
        tile_counts = {candidate_scores[name].n for candidate_scores in scores}
        if get_metric(name).depends_on_tile_count and len(tile_counts) > 1:
            config = replace(evaluator.config, gs_points=min(tile_counts))
            matched = replace(evaluator, config=config)
            for output, candidate_scores in zip(outputs, scores, strict=True):
                candidate_scores |= matched.compute_scores({name: output.metric_inputs[name]})
