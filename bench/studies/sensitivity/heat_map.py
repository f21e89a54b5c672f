"""A sensitivity study as a heat map of conditions by metrics, with one panel per protocol."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure

from bench.studies.sensitivity.analysis import compute_shift
from bench.studies.sensitivity.conditions import BASELINE_CONDITION, DEFECTS, STRENGTHS
from bench.studies.sensitivity.sweep import SweepResult
from bench.support.files import write_atomically

_BIN_EDGES = (-4, -1, 1, 2, 4, 8, 16)


def draw_heat_map(study: SweepResult, path: Path) -> None:
    better = colormaps["Blues"]([0.7, 0.35])
    worse = colormaps["OrRd"](np.linspace(0.25, 1, 5))
    cmap = ListedColormap([*better, (0.96, 0.96, 0.96, 1), *worse])
    norm = BoundaryNorm(_BIN_EDGES, cmap.N, extend="both")
    panel_count = len(study["scores"])
    figure = Figure(figsize=(2.5 + 4.5 * panel_count, 9.5), layout="constrained")
    panels = figure.subplots(1, panel_count, sharey=True, squeeze=False)[0]
    for axes, (protocol, scores) in zip(panels, study["scores"].items(), strict=True):
        names = list(scores[BASELINE_CONDITION])
        conditions = [condition for condition in scores if condition != BASELINE_CONDITION]
        shifts = [[compute_shift(scores, row, name) for name in names] for row in conditions]
        mesh = axes.pcolormesh(np.clip(shifts, -99, 99), cmap=cmap, norm=norm, ec="white", lw=1)
        axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=90)
        axes.set_yticks(np.arange(len(conditions)) + 0.5, conditions)
        axes.set(title=f"protocol {protocol}", ylim=(len(conditions), 0))
        separators = np.arange(1, len(DEFECTS) + 1) * len(STRENGTHS)
        axes.hlines(separators, 0, len(names), "0.3", lw=0.8)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    label = "worse than the unperturbed set, in half-widths of its 95% interval"
    figure.colorbar(mesh, ax=panels, shrink=0.6, label=label)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=100)
