"""Each caption against the marks of its figure."""

import random

import pytest
from PIL import Image

from bench.reporting.plots.style import MUTED_COLOR
from tests.bench.reporting.results_builder import edit_record

ONE_PHASE = "phase,step,a,b\nonly,1,1,2\nonly,2,2,3\n"
TWO_PHASES = "phase,step,a,b\nfirst,1,0.01,\nsecond,2,,300\n"


def get_figure(results, kind):
    (figure,) = (f for f in results.build_report().figures if f.name.startswith(kind))
    return figure


def add_run_with_files(results, method, log=None, **fields):
    fields |= {"sample_images": {"path": "samples.tiff"}, "log": log and {"path": "log.csv"}}
    path, page = results.add_record(method, **fields), Image.new("L", (50, 64))
    page.save(path.with_name("samples.tiff"), save_all=True, append_images=[page] * 2)
    path.with_name("log.csv").write_text(log or "")
    return path


def add_random_row(results, method, rng):
    options = {
        "margin": rng.choice([None, 0.1]),
        "plan": rng.choice("ppq"),
        "weights": rng.choice(["hwd", "hwd", "imagenet"]),
    }
    names, has_baseline = rng.choice([["hwd"], ["hwd", "cer"]]), rng.random() < 0.4

    def remove_baselines(record):
        for score in record["scores"].values():
            score["floor"] = score["floor"] if has_baseline else None

    for seed in range(rng.choice([1, 1, 2])):
        scores = {name: 1 + rng.random() for name in names}
        edit_record(results.add_record(method, "iam", scores, options, seed=seed), remove_baselines)


@pytest.mark.parametrize("seed", range(16))
def test_score_caption_mentions_exactly_the_marks_that_are_drawn(results, seed):
    rng = random.Random(seed)
    methods = rng.sample(["diffbrush", "vatr", "font", "real"], 1 + seed % 3)
    for method in methods:
        add_random_row(results, method, rng)
    figure = get_figure(results, "scores")
    panels = figure.create().axes
    lines = [line for axes in panels for line in axes.lines]
    markers = [(line.get_marker(), line.get_linestyle(), len(line.get_xdata())) for line in lines]
    dot_count, bar_count, seed_line_count = (
        markers.count(marker) for marker in (("o", "None", 1), ("None", "-", 2), ("o", "-", 2))
    )
    labels = [label.get_text() for label in panels[0].get_yticklabels()]
    expected = {
        "score of one run": dot_count > seed_line_count,
        "95% confidence interval": bar_count > 0,
        "have no interval": 0 < bar_count < dot_count - seed_line_count,
        "No confidence interval": not bar_count and dot_count > seed_line_count,
        "mean over seeds": seed_line_count > 0,
        "diamonds": any(line.get_marker() == "D" for line in lines),
        "grey": any(line.get_color() == MUTED_COLOR for line in lines),
        "†": any("†" in axes.get_title("left") for axes in panels),
        "lacks that metric": dot_count < len(panels) * len(labels),
    }
    assert {phrase: phrase in figure.caption for phrase in expected} == expected
    controls = {label.split()[1] for label in labels if label.startswith("Control: ")}
    assert controls == {"font", "real"}.intersection(methods)


@pytest.mark.parametrize(
    ("dataset", "methods", "shots", "expected"),
    [
        ("iam", ["diffbrush"], 1, {"test line"}),
        ("iam-words", ["vatr"], 15, {"test word", "only the first"}),
        ("demo", ["copy", "real"], 0, {"test line", "synthetic", "copy control", "real control"}),
        ("cvl", ["elsewhere", "font"], None, {"test line", "font control"}),
    ],
)
def test_sample_caption_follows_unit_controls_and_shots(results, dataset, methods, shots, expected):
    for method in methods:
        add_run_with_files(results, method, dataset=dataset, shots=shots)
    phrases = {"test line", "test word", "synthetic", "only the first", "seeds", "It shows"}
    phrases |= {"copy control", "real control", "font control"}
    caption = get_figure(results, "samples").caption
    assert {phrase for phrase in phrases if phrase in caption} == expected


@pytest.mark.parametrize("log", [ONE_PHASE, TWO_PHASES])
def test_loss_caption_mentions_phases_and_scale_only_if_drawn(results, log):
    add_run_with_files(results, "diffbrush", log)
    figure = get_figure(results, "losses")
    (axes,) = figure.create().axes
    has_boundary = any(line.get_linestyle() == ":" for line in axes.lines)
    assert ("Dotted" in figure.caption) == has_boundary == (log == TWO_PHASES)
    assert ("asinh" in figure.caption) == (axes.get_yscale() == "asinh") == (log == TWO_PHASES)


def test_captions_count_only_rows_whose_files_are_readable(results):
    add_run_with_files(results, "font").with_name("samples.tiff").unlink()
    add_run_with_files(results, "vatr", TWO_PHASES).with_name("log.csv").unlink()
    for seed in (3, 4):
        add_run_with_files(results, "diffbrush", ONE_PHASE, seed=seed)
    samples, losses = get_figure(results, "samples"), get_figure(results, "losses")
    assert "2 of 3 rows" in samples.caption and "several seeds" in samples.caption
    assert "font control" not in samples.caption
    assert "1 of 2 rows" in losses.caption and "Dotted" not in losses.caption
    assert [axes.get_title("left") for axes in losses.create().axes] == ["DiffBrush, seed 3"]
