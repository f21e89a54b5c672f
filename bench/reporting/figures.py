"""The report's figures for one experiment: scores, samples across methods, and loss curves.

Each caption is built from the data that its figure draws, and mentions only what is there.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from matplotlib.figure import Figure

from bench.reporting.columns import METRIC_COLUMNS
from bench.reporting.document import ReportFigure
from bench.reporting.measured import OTHER_WEIGHTS, get_weights_notes
from bench.reporting.migration import crop_sample_images
from bench.reporting.plots.loss_curves import (
    create_loss_figure,
    get_phase_ranges,
    load_losses,
    uses_asinh_scale,
)
from bench.reporting.plots.sample_grid import (
    REAL_LABELS,
    ImageGrid,
    create_sample_figure,
    load_sample_images,
)
from bench.reporting.plots.scores import ScorePanel, create_score_figure
from bench.reporting.plots.style import truncate_label
from bench.reporting.ranking import find_signature_mismatches
from bench.reporting.run_groups import RunGroup
from bench.reporting.runs import Run
from bench.reporting.summary_tables import Experiment
from bench.support.files import make_slug
from bench.support.hashing import compute_digest
from bench.support.logging import logger

T = TypeVar("T")

MAX_ROW_COUNT = 12
_TITLES = {"scores": "Scores", "samples": "Samples", "losses": "Training losses"}
FIGURE_KINDS = tuple(_TITLES)
"""Each figure's file name starts with one of these."""
_CONTROL_SAMPLE_REMARKS = {
    "copy": "The copy control repeats the style reference, so its text differs.",
    "font": "The font control ignores the style.",
    "real": "The real control is another sample by the writer, so its text differs.",
}


class _Plot(NamedTuple):
    create: Callable[[], Figure]
    remarks: Mapping[str, bool]
    """The caption's candidate sentences, and whether each applies."""
    row_count: int
    total_row_count: int


def list_figures(experiment: Experiment) -> Iterator[ReportFigure]:
    """Read the logs and sample images, and yield each figure that has data, without drawing it."""
    setup = experiment.setup
    data_note = "synthetic data, " if setup.is_synthetic else ""
    conditions = f"{data_note}protocol {setup.protocol_label}, {setup.backbones} backbones"
    preparers = (_prepare_scores, _prepare_samples, _prepare_losses)
    for (kind, kind_title), prepare in zip(_TITLES.items(), preparers, strict=True):
        if plot := prepare(experiment.run_groups):
            title = f"{kind_title} on {experiment.title}"
            sentences = [f"{title} ({conditions}).", *filter(plot.remarks.get, plot.remarks)]
            if plot.row_count < plot.total_row_count:
                sentences.append(f"It shows {plot.row_count} of {plot.total_row_count:,} rows.")
            stem = make_slug(kind, setup.title[:40], setup.protocol, experiment.study[:40])
            name = f"{stem}-{compute_digest(setup, experiment.study)[:6]}"
            yield ReportFigure(name, title, " ".join(sentences), plot.create)


def select_aligned_samples(groups: Sequence[RunGroup]) -> list[RunGroup]:
    """Return the largest set of groups whose sample images have the same texts and writers."""
    groups_by_selection = defaultdict(list)
    for group in groups:
        if (run := group.first_run).sample_path:
            groups_by_selection[run.sample_plan_hash, run.evaluation_seed].append(group)
    return max(groups_by_selection.values(), key=len, default=[])


def _prepare_scores(all_groups: Sequence[RunGroup]) -> _Plot | None:
    if not (groups := [group for group in all_groups if group.scores][:MAX_ROW_COUNT]):
        return None
    control_rows = {row for row, group in enumerate(groups) if group.is_control}
    panels = []
    for name in METRIC_COLUMNS:
        if estimates := {row: g.scores[name] for row, g in enumerate(groups) if name in g.scores}:
            marker = OTHER_WEIGHTS.symbol if any(map(get_weights_notes, estimates.values())) else ""
            mismatches = find_signature_mismatches(estimates, control_rows)
            panels.append(ScorePanel(name, estimates, mismatches, marker))
    scores = [estimate for panel in panels for estimate in panel.estimates.values()]
    single_scores = [score for score in scores if score.std is None]
    interval_count = sum(bool(score.interval) for score in single_scores)
    remarks = {
        "A dot is the score of one run.": bool(single_scores),
        "A bar through it is its 95% confidence interval.": interval_count > 0,
        "Some of these scores have no interval.": 0 < interval_count < len(single_scores),
        "No confidence interval was recorded.": 0 == interval_count < len(single_scores),
        "A large dot on a thin line is the mean over seeds, and the small dots on that line are "
        "the single seeds.": len(single_scores) < len(scores),
        "The orange diamonds under a score are its real-data baseline: the scores of real images "
        "(open) and of generated ones (filled) at equal sample counts.": any(
            score.real_baseline for score in scores
        ),
        "A grey score was computed with other settings, seeds or evaluation models than the blue "
        "ones of its panel.": any(panel.muted_rows for panel in panels),
        f"{OTHER_WEIGHTS.symbol} marks a panel with scores from other networks than the published "
        "ones.": any(panel.marker for panel in panels),
        "A row without a dot lacks that metric.": len(scores) < len(panels) * len(groups),
    }
    create = partial(create_score_figure, [*map(_format_label, groups)], panels)
    return _Plot(create, remarks, len(groups), len(all_groups))


def _prepare_samples(all_groups: Sequence[RunGroup]) -> _Plot | None:
    grids = {
        group: grid
        for group in select_aligned_samples(all_groups)[:MAX_ROW_COUNT]
        if (grid := _load_samples(group.first_run))
    }
    if not grids:
        return None
    columns = [
        [*triplets[0][:2], *(generated for _, _, generated in triplets)]
        for triplets in zip(*grids.values(), strict=False)
    ]
    controls = {group.first_run.method for group in grids if group.is_control}
    unit = all_groups[0].first_run.setup.unit.removesuffix("s")
    remarks = {
        f"Each column is a randomly selected test {unit}: a style reference by its writer, the "
        f"real {unit}, and below them each row's image for that text and writer.": True,
        **{remark: method in controls for method, remark in _CONTROL_SAMPLE_REMARKS.items()},
        "Of several style references, only the first is shown.": any(
            (group.shots or 0) > 1 for group in grids
        ),
        "A row with several seeds shows one of them.": any(len(g.seeds) > 1 for g in grids),
        "Images are cropped to their ink and scaled to one height.": True,
    }
    create = partial(create_sample_figure, [*REAL_LABELS, *map(_format_label, grids)], columns)
    return _Plot(create, remarks, len(grids), len(all_groups))


def _prepare_losses(all_groups: Sequence[RunGroup]) -> _Plot | None:
    groups = [group for group in all_groups if group.first_run.log_path]
    panels = {
        group.full_name + (f", seed {group.first_run.seed}" if len(group.seeds) > 1 else ""): losses
        for group in groups[:MAX_ROW_COUNT]
        if (losses := _load_or_warn(group.first_run.log_path, load_losses)) is not None
    }
    if not panels:
        return None
    remarks = {
        "Each panel is one training run, and each curve one loss, averaged between logged "
        "steps.": True,
        "Dotted lines separate the phases, which are named above. All phases have the same width, "
        "whatever their step count.": any(len(get_phase_ranges(p)) > 1 for p in panels.values()),
        "An asinh scale is logarithmic, except near zero.": any(
            map(uses_asinh_scale, panels.values())
        ),
    }
    return _Plot(partial(create_loss_figure, panels), remarks, len(panels), len(groups))


def _format_label(group: RunGroup) -> str:
    return truncate_label(("Control: " if group.is_control else "") + group.full_name)


def _load_samples(run: Run) -> ImageGrid | None:
    load = load_sample_images if run.has_sample_images else crop_sample_images
    return _load_or_warn(run.sample_path, load)


def _load_or_warn(path: Path | None, load: Callable[[Path], T]) -> T | None:
    try:
        return load(path) if path else None
    except (OSError, ValueError, KeyError, TypeError) as error:
        reason = "it does not exist" if isinstance(error, FileNotFoundError) else error
        logger.warning(f"Omitted {path} from the figures: {reason}.")
        return None
