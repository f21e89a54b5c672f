"""Which metrics detect each defect, and which are changed by a harmless perturbation."""

import math
from collections.abc import Mapping
from typing import Any

from bench.evaluation.registry import get_metric
from bench.studies.sensitivity.backgrounds import BACKGROUND_CHANGES
from bench.studies.sensitivity.conditions import BASELINE_CONDITION, STRENGTHS

Scores = Mapping[str, Mapping[str, Any]]
"""One protocol's scores, by condition and then by metric."""


def compute_shift(scores: Scores, condition: str, metric_name: str) -> float:
    """Return the change from the unperturbed score, in interval margins. Positive is worse."""
    baseline = scores[BASELINE_CONDITION][metric_name]
    change = scores[condition][metric_name]["value"] - baseline["value"]
    bound = baseline["high" if change > 0 else "low"]
    if bound is None or not change:
        return 0.0
    sign = 1 if (change > 0) != get_metric(metric_name).higher_is_better else -1
    margin = bound - baseline["value"]
    return sign * (abs(change / margin) if margin else math.inf)


def find_detecting_metrics(scores: Scores, defect: str) -> dict[str, str]:
    """Map each metric that worsens at every strength to the first strength outside its interval."""
    first_strengths = {}
    for name in scores[BASELINE_CONDITION]:
        shifts = {key: compute_shift(scores, f"{defect} {key}", name) for key in STRENGTHS}
        weak, medium, full = shifts.values()
        if 0 < weak < medium < full and full > 1:
            first_strengths[name] = next(key for key, shift in shifts.items() if shift > 1)
    return first_strengths


def find_changed_metrics(scores: Scores, condition: str) -> list[str]:
    """Return the metrics that the harmless perturbation `condition` changes.

    The tolerance is 0.5% of the score, or 1/20 of the interval for a score near 0, such as KID.
    A background change rounds the ink differently, which reseeds every random sample, so its
    tolerance is the unperturbed set's interval.
    """

    def has_changed(name: str, baseline: Mapping[str, Any]) -> bool:
        if condition in BACKGROUND_CHANGES:
            return abs(compute_shift(scores, condition, name)) > 1
        if get_metric(name).is_unbiased and baseline["low"] is not None:
            tolerance = (baseline["high"] - baseline["low"]) / 20
        else:
            tolerance = 0.005 * abs(baseline["value"])
        return bool(abs(scores[condition][name]["value"] - baseline["value"]) > tolerance)

    return [name for name, score in scores[BASELINE_CONDITION].items() if has_changed(name, score)]
