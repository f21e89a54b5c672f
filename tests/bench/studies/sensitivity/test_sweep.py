import json
import math

import pytest
from PIL import Image

from bench.studies.sensitivity.analysis import (
    compute_shift,
    find_changed_metrics,
    find_detecting_metrics,
)
from bench.studies.sensitivity.conditions import STRENGTHS


def make_blur_scores(name, *values, low=9, high=12):
    pairs = zip(STRENGTHS, values, strict=False)
    blurred = {f"blur {strength}": {name: {"value": value}} for strength, value in pairs}
    return {"undamaged": {name: {"value": 10, "low": low, "high": high}}, **blurred}


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("fid", (11, 13, 14), {"fid": "2/3"}),
        ("writer_acc", (8, 7, 6), {"writer_acc": "1/3"}),
        ("fid", (10.5, 11, 11.5), {}),
        ("fid", (13, 15, 14), {}),
        ("fid", (8, 7, 6), {}),
    ],
)
def test_detection_requires_monotonic_worsening_beyond_interval(name, values, expected):
    assert find_detecting_metrics(make_blur_scores(name, *values), "blur") == expected


@pytest.mark.parametrize(
    ("value", "low", "expected"), [(8, 9, -2), (8, None, 0), (8, 10, -math.inf), (10, 10, 0)]
)
def test_shift_is_in_units_of_interval_margin(value, low, expected):
    assert compute_shift(make_blur_scores("fid", value, low=low), "blur 1/3", "fid") == expected


@pytest.mark.parametrize(("name", "tolerance"), [("fid", 0.05), ("kid", 0.15)])
def test_harmless_perturbation_allows_change_within_tolerance(name, tolerance):
    assert find_changed_metrics(make_blur_scores(name, 10 - 0.9 * tolerance), "blur 1/3") == []
    assert find_changed_metrics(make_blur_scores(name, 10 - 1.1 * tolerance), "blur 1/3") == [name]


@pytest.fixture
def run_study(run_cli, tiny_dataset, tmp_path):
    flags = ["--dataset", tiny_dataset, "--out", tmp_path, "--preset=smoke"]
    return lambda *arguments, **options: run_cli("sensitivity", *flags, *arguments, **options)


def test_command_writes_scores_table_and_figure(run_study, tmp_path):
    flags = ["--writers=3", "--metrics=spacing", "--protocol=lines"]
    assert "with 16 lines each, but there are 0" in run_study(*flags, expect_error=True)
    study = run_study(*flags, "--lines=2")
    assert json.loads((tmp_path / "scores.json").read_text()) == study
    assert study["against_itself"]["lines"]["inverted"] == {"spacing": 0}
    table = (tmp_path / "table.md").read_text()
    assert "| white padding (harmless) | none |" in table
    assert (
        f"| unperturbed | {study['scores']['lines']['undamaged']['spacing']['value']:.3f} |"
        in table
    )
    assert Image.open(tmp_path / "figure.png").width == 700
    assert "contains other results" in run_study(*flags, "--lines=3", expect_error=True)


@pytest.mark.slow
def test_default_protocols_detect_defects_and_differ_on_padding(run_study, tmp_path):
    study = run_study("--writers=4", "--lines=5", "--metrics=alignment,spacing,gs")
    lines, package = study["scores"].values()
    for defect, name in (("words shifted", "alignment"), ("equal gaps", "spacing")):
        weak, medium, full = (lines[f"{defect} {key}"][name]["value"] for key in STRENGTHS)
        assert weak < medium < full
    for condition in ("white padding", "file order", "lossless formats"):
        assert find_changed_metrics(lines, condition) == []
    assert find_changed_metrics(package, "white padding") == ["gs"]
    assert "| white padding (harmless) | **`gs`** |" in (tmp_path / "table.md").read_text()
    assert Image.open(tmp_path / "figure.png").width > 800


@pytest.mark.parametrize("command", ["sensitivity", "speed"])
def test_command_does_not_overwrite_user_files(command, run_cli, tiny_dataset, tmp_path):
    (tmp_path / "table.md").write_text("user data")
    error = run_cli(command, "--dataset", tiny_dataset, "--out", tmp_path, expect_error=True)
    assert "contains other files" in error
    assert (tmp_path / "table.md").read_text() == "user data"
