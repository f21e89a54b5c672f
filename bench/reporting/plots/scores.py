"""Scores with their intervals, one panel per metric: by row, or against the training step."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.evaluation.registry import get_metric
from bench.reporting.columns import COLUMNS
from bench.reporting.estimate import Estimate
from bench.reporting.plots import style

_SCORE_COLOR, _BASELINE_COLOR = "#1f5fa8", "#c8641b"
_MAX_COLUMN_COUNT = 5

Candidate = Mapping[str, Any]
"""An element of `contenders` in comparison.json, with `name`, `step` and `scores`."""


class ScorePanel(NamedTuple):
    metric_name: str
    estimates: Mapping[int, Estimate]
    """By row index."""
    muted_rows: Collection[int] = ()
    marker: str = ""
    """A footnote symbol that follows the title."""

    @property
    def title(self) -> str:
        return f"{COLUMNS[self.metric_name].full_heading} {self.marker}".strip()

    @property
    def axis_label(self) -> str:
        spec = get_metric(self.metric_name)
        unit = "%" if spec.family == "content" or spec.max_value == 100 else "Score"
        return f"{unit} ({'higher' if spec.higher_is_better else 'lower'} is better)"


def draw_comparison_scores(candidates: Sequence[Candidate], paths: Sequence[Path]) -> None:
    """Plot against the training step if the candidates' steps differ, and otherwise by row.

    Names are not truncated, because checkpoint paths may differ only in their middle.
    """
    panels = []
    for name in candidates[0]["scores"]:
        scores = (candidate["scores"][name] for candidate in candidates)
        estimates = (Estimate(score["value"], score["low"], score["high"]) for score in scores)
        panels.append(ScorePanel(name, dict(enumerate(estimates))))
    steps = {candidate["step"] for candidate in candidates}
    if None in steps or len(steps) == 1:
        figure = create_score_figure([candidate["name"] for candidate in candidates], panels)
    else:
        figure = _create_step_figure(candidates, panels)
    for path in paths:
        style.save_figure(figure, path, fit_labels=True)


@style.use_plot_style()
def create_score_figure(row_labels: Sequence[str], panels: Sequence[ScorePanel]) -> Figure:
    row_count, column_count = len(row_labels), min(_MAX_COLUMN_COUNT, max(2, len(panels)))
    figure = style.create_panels(
        len(panels), column_count, height=0.23 * row_count, left=style.LABEL_WIDTH, gap=0.25
    )
    for index, (axes, panel) in enumerate(zip(figure.axes, panels, strict=True)):
        tick_labels = [] if index % column_count else row_labels
        axes.set_title(panel.title)
        axes.set_xlabel(panel.axis_label, size=6, color=style.MUTED_COLOR)
        axes.set_yticks(range(len(tick_labels)), tick_labels)
        axes.set_ylim(row_count - 0.4, -0.5)
        axes.grid(visible=False, axis="y")
        axes.locator_params(axis="x", nbins=3, steps=[1, 2, 5, 10])
        axes.xaxis.set_major_formatter("{x:g}")
        for row, estimate in panel.estimates.items():
            color = style.MUTED_COLOR if row in panel.muted_rows else _SCORE_COLOR
            _plot_estimate(axes, row, estimate, color)
        _plot_baselines(axes, panel.estimates)
    return figure


def _plot_estimate(axes: Axes, row: int, estimate: Estimate, color: str) -> None:
    if len(values := sorted(estimate.by_seed.values())) > 1:
        axes.plot(values, [row] * len(values), "o-", color=color, lw=0.5, ms=2)
    elif estimate.interval:
        axes.plot(estimate.interval, [row] * 2, color=color, lw=1.3)
    axes.plot(estimate.value, row, "o", color=color, ms=4, mec="white", mew=0.5)


def _plot_baselines(axes: Axes, estimates: Mapping[int, Estimate]) -> None:
    """Below each row, join the score of real images (open) to that of generated ones (filled)."""
    if points := [
        (*e.real_baseline, row + 0.33) for row, e in estimates.items() if e.real_baseline
    ]:
        real, generated, y = zip(*points, strict=True)
        axes.hlines(y, real, generated, _BASELINE_COLOR, lw=0.5)
        for x, fill in ((real, "white"), (generated, _BASELINE_COLOR)):
            axes.plot(x, y, "D", ms=2.3, mew=0.6, mec=_BASELINE_COLOR, mfc=fill)


@style.use_plot_style()
def _create_step_figure(candidates: Sequence[Candidate], panels: Sequence[ScorePanel]) -> Figure:
    """Draw one curve per training, whose checkpoint names differ only in their step suffix."""
    rows_by_training = defaultdict(list)
    for row, candidate in sorted(enumerate(candidates), key=lambda pair: pair[1]["step"]):
        rows_by_training[re.sub(r"step-\d+$", "step-*", candidate["name"])].append(row)
    figure = style.create_panels(len(panels), min(3, len(panels)), height=2, left=0.7, gap=0.85)
    for axes, panel in zip(figure.axes, panels, strict=True):
        axes.set(title=panel.title, xlabel="Training step", ylabel=panel.axis_label)
        axes.locator_params(axis="x", nbins=4, integer=True)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        for rows in rows_by_training.values():
            steps = [candidates[row]["step"] for row in rows]
            estimates = [panel.estimates[row] for row in rows]
            (curve,) = axes.plot(steps, [estimate.value for estimate in estimates], "o-", ms=4)
            for step, estimate in zip(steps, estimates, strict=True):
                if estimate.interval:
                    axes.vlines(step, *estimate.interval, color=curve.get_color(), alpha=0.5)
    if len(labels := [*rows_by_training]) > 1:
        figure.legend(figure.axes[0].lines, labels, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure
