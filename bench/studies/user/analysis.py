"""A study's record: preference shares or a confusion matrix, and their terminal table.

`picked` is a boolean array of shape (participants, questions, options): whether an image was
preferred or classified as real. `sources` labels each image, with shape (questions, options).
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bench import __version__
from bench.studies.user.intervals import (
    Interval,
    compute_crossed_interval,
    compute_participant_interval,
)
from bench.studies.user.key import StudyKey
from bench.studies.user.responses import SKIP_REASONS, Response, ResponseSet
from bench.studies.user.study_types import FAKE, PREFERENCE, REAL, STUDY_TYPES
from bench.support.logging import format_table
from metrics.features import Array

FORMAT_VERSION = 1
RECORD_FILENAME = "study.json"
_VERSION_1_STIMULI_WARNING = (
    "The page was built with stimulus version 1, which kept background texture, word boxes and "
    "dust. Those may have revealed each image's source. A new build removes them."
)


def analyse_responses(key: StudyKey, response_set: ResponseSet) -> dict[str, Any]:
    """Return the study's record. It names no participant or file, so it can be published."""
    study_type, responses = STUDY_TYPES[key["kind"]], response_set.responses
    sources = np.array([[option["source"] for option in q["options"]] for q in key["questions"]])
    picked = np.zeros((len(responses), *sources.shape), bool)
    for participant, response in enumerate(responses):
        for question, choices in response.choices.items():
            if study_type.class_labels:
                picked[participant, question] = choices == {0}
            else:
                picked[participant, question, list(choices)] = True
    if study_type is PREFERENCE:
        response_count = len(responses) * len(sources)
        estimates = _estimate_shares(picked, sources, key["sources"])
    else:
        response_count, estimates = picked.size, estimate_confusion(picked, sources)

    stimulus_version = key.get("stimulus_version", 1)
    warnings = [*key["warnings"], *([_VERSION_1_STIMULI_WARNING] if stimulus_version == 1 else [])]
    for flag, paths in response_set.find_quality_flags().items():
        warnings.append(f"{len(paths)} of the {len(responses)} participants {flag}.")
    return {
        "format": "htgbench-study",
        "version": FORMAT_VERSION,
        **{name: dict(key)[name] for name in ("kind", "title", "sources", "dataset", "id", "seed")},
        "participants": len(responses),
        "questions": len(sources),
        "responses": response_count,
        **estimates,
        "median_seconds": round(float(np.median([sum(r.seconds) for r in responses])), 1),
        "display_height": _summarize_display_heights(responses),
        "left_out": {reason: len(response_set.skipped.get(reason, ())) for reason in SKIP_REASONS},
        "warnings": warnings,
        "height": key["height"],
        "stimulus_version": stimulus_version,
        "hashes": key["hashes"],
        "versions": {"htgbench": __version__},
    }


def _summarize_display_heights(responses: Sequence[Response]) -> dict[str, Any] | None:
    """Return None if every answer comes from a page that recorded no `display_height`."""
    if not (heights := [height for response in responses for height in response.display_heights]):
        return None
    return {
        "median": float(np.median(heights)),
        "min": min(heights),
        "max": max(heights),
        "answers": len(heights),
        "per_participant": [response.median_display_height for response in responses],
    }


def _estimate_shares(picked: Array, sources: Array, labels: Sequence[str]) -> dict[str, Any]:
    wins = {label: (picked & (sources == label)).any(axis=2).astype(float) for label in labels}
    return {
        "shares": {label: _estimate_percentage(rates, rates.size) for label, rates in wins.items()},
        "chance": 100 / len(labels),
        **_compute_marginals(wins),
    }


def estimate_confusion(picked: Array, sources: Array) -> dict[str, Any]:
    """Return a plausibility record's confusion matrix, whose cells sum to 100, and accuracy."""
    confusion: dict[str, dict[str, Any]] = {REAL: {}, FAKE: {}}
    for actual, row in confusion.items():
        mask = sources == actual
        has_source = mask.any(axis=1)
        for predicted, predictions in ((REAL, picked), (FAKE, ~picked)):
            rates = (predictions & mask).sum(axis=2)[:, has_source] / mask.sum(axis=1)[has_source]
            response_count = len(picked) * mask.sum()
            row[predicted] = _estimate_percentage(rates, response_count, scale=100 * mask.mean())
    is_real = sources == REAL
    accuracies = (picked == is_real).mean(axis=2)
    return {
        "confusion": confusion,
        "accuracy": _estimate_percentage(accuracies, picked.size, strata=is_real.sum(axis=1)),
        "chance": 50.0,
        **_compute_marginals({"accuracy": accuracies}),
    }


def _compute_marginals(rates_by_name: Mapping[str, Array]) -> dict[str, dict[str, list[float]]]:
    return {
        field: {name: (100 * r.mean(axis)).round(2).tolist() for name, r in rates_by_name.items()}
        for field, axis in (("per_participant", 1), ("per_question", 0))
    }


def _estimate_percentage(
    rates: Array, response_count: int, scale: float = 100, strata: Array | None = None
) -> dict[str, Any]:
    """Return the mean and its intervals. A rate of 1 equals `scale` percent of all responses."""

    def scale_interval(interval: Interval) -> dict[str, float]:
        return {"low": float(scale * interval[0]), "high": float(scale * interval[1])}

    estimate: dict[str, Any] = {"value": float(scale * rates.mean())}
    estimate |= dict.fromkeys(("low", "high", "with_questions"))
    if len(rates) < 2:
        return estimate | {"reason": "an interval needs at least 2 participants"}
    estimate |= scale_interval(compute_participant_interval(rates, response_count))
    strata = np.zeros(rates.shape[1]) if strata is None else strata
    if len(strata) > len(np.unique(strata)):
        interval = compute_crossed_interval(rates, response_count, strata)
        estimate["with_questions"] = scale_interval(interval)
    return estimate


def format_record(record: Mapping[str, Any]) -> str:
    if "shares" in record:
        estimates = dict(sorted(record["shares"].items(), key=lambda pair: -pair[1]["value"]))
    else:
        estimates = {
            f"{actual}, classified as {predicted}": estimate
            for actual, row in record["confusion"].items()
            for predicted, estimate in row.items()
        } | {"accuracy": record["accuracy"]}
    rows = [["", "% of responses", "95% interval: new participants", "and new questions"]]
    for name, estimate in estimates.items():
        intervals = map(_format_interval, (estimate, estimate["with_questions"]))
        rows.append([name, f"{estimate['value']:.2f}", *intervals])
    title = "{title} (participants: {participants:,}, responses: {responses:,})".format_map(record)
    notes = [f"Chance level: {record['chance']:.1f}%.", _format_display_height(record)]
    notes += {f"No intervals: {e['reason']}." for e in estimates.values() if "reason" in e}
    return "\n".join([title, "", *format_table(rows), "", *notes])


def _format_display_height(record: Mapping[str, Any]) -> str:
    if not (summary := record["display_height"]):
        return "Image height on screen: not recorded by this study's page."
    text = "Image height on screen: median {median:g} pixels, range {min} to {max}"
    if summary["answers"] < record["participants"] * record["questions"]:
        text += ", in the {answers:,} answers that recorded it"
    return text.format_map(summary) + "."


def _format_interval(bounds: Mapping[str, Any] | None) -> str:
    return "{low:.1f} to {high:.1f}".format_map(bounds) if bounds and bounds["high"] else "-"
