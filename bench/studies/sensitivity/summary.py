"""A sensitivity study as Markdown."""

from collections.abc import Mapping

from bench.evaluation.registry import get_metric
from bench.reporting.formats.markdown import format_markdown_table
from bench.studies.sensitivity import analysis
from bench.studies.sensitivity.analysis import Scores
from bench.studies.sensitivity.conditions import BASELINE_CONDITION, INVARIANCES, PERTURBATIONS
from bench.studies.sensitivity.sweep import SweepResult

_PAIRED_CAPTION = "The same lines on each background, against themselves on white:"


def format_summary(study: SweepResult) -> str:
    settings = "".join(f", `{key}={value}`" for key, value in study["settings"].items())
    parts = [
        "# Sensitivity of each metric",
        f"{study['lines']:,} real lines by {study['writers']} writers, against as many others by "
        f"the same writers. Made by `htgbench sensitivity` with {study['backbones']} backbones, in "
        f"{study['precision']}, at the preset `{study['preset']}`{settings}, with seed "
        f"{study['seed']}, on {study['device']}.",
        "A metric detects a defect if it worsens at every strength and leaves the undamaged set's "
        "95% interval; the strength at which it leaves is in brackets. Scores outside that "
        "interval are bold.",
    ]
    for protocol, scores in study["scores"].items():
        parts += [f"## Under `{protocol}`", _format_detections(scores), _format_scores(scores)]
        if paired_scores := study["against_itself"][protocol]:
            parts += [_PAIRED_CAPTION, _format_paired_scores(paired_scores)]
    return "\n\n".join(parts) + "\n"


def _format_detections(scores: Scores) -> str:
    rows = [["Perturbation", "Detected by"]]
    for perturbation in PERTURBATIONS:
        strengths = analysis.find_detecting_metrics(scores, perturbation)
        cells = [f"`{name}` ({strength})" for name, strength in strengths.items()]
        rows.append([perturbation, ", ".join(cells) or "**none**"])
    for invariance in INVARIANCES:
        cells = [f"**`{name}`**" for name in analysis.find_changed_metrics(scores, invariance)]
        rows.append([f"{invariance} (harmless)", ", ".join(cells) or "none"])
    return format_markdown_table(rows)


def _format_scores(scores: Scores) -> str:
    def format_cell(condition: str, name: str) -> str:
        text = _format_value(name, scores[condition][name]["value"])
        return f"**{text}**" if abs(analysis.compute_shift(scores, condition, name)) > 1 else text

    baseline = scores[BASELINE_CONDITION]
    rows = [[condition, *(format_cell(condition, n) for n in baseline)] for condition in scores]
    rows[1:1] = [
        [f"95% {bound}", *(_format_value(name, score[bound]) for name, score in baseline.items())]
        for bound in ("low", "high")
    ]
    return format_markdown_table([["", *(f"`{name}`" for name in baseline)], *rows])


def _format_paired_scores(paired_scores: Mapping[str, Mapping[str, float]]) -> str:
    names = list(next(iter(paired_scores.values())))
    rows = [
        [condition, *(_format_value(name, values[name]) for name in names)]
        for condition, values in paired_scores.items()
    ]
    return format_markdown_table([["", *(f"`{name}`" for name in names)], *rows])


def _format_value(metric_name: str, value: float | None) -> str:
    return "-" if value is None else format(value, get_metric(metric_name).format_spec)
