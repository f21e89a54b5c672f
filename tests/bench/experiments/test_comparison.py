"""`compare`, for generated sets and for checkpoints."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from bench.cli import main
from bench.data.directories import read_image_set
from bench.experiments.comparison.spec import Candidate, select_pairs
from metrics.statistics.paired_tests import run_skew_adjusted_t_test
from metrics.statistics.sampling_error import estimate_mean_error
from tests.helpers import save_line

SMOKE_FLAGS = ("--device=cpu", "--preset=smoke")
CHECKPOINT_FLAGS = (
    *SMOKE_FLAGS,
    "--metrics=spacing",
    "--set=scored_lines=12",
    "--set=sampling_steps=1",
)


@pytest.fixture(scope="module")
def image_sets(tmp_path_factory):
    """A directory with four sets of ten writers: real, good, a copy of good, and a degraded one."""
    root = tmp_path_factory.mktemp("sets")
    for writer in range(10):
        for name, texts in (("real", ("a fox", "we go")), ("good", ("so it", "my cup"))):
            for index, text in enumerate(texts):
                save_line(root / name / f"w{writer}" / f"{index}.png", text, writer)
    for name in ("copy", "$bad_"):  # Matplotlib must not parse the `$` as math.
        shutil.copytree(root / "good", root / name)
    for path in (root / "$bad_").rglob("*.png"):
        Image.open(path).filter(ImageFilter.MinFilter(7)).save(path)
    return root


def test_degraded_set_differs_significantly_and_a_copy_does_not(
    run_cli, image_sets, local_weight_flags, tmp_path, capsys
):
    good, copy, bad = (image_sets / name for name in ("good", "copy", "$bad_"))
    flags = ["--real", image_sets / "real", "--metrics=hwd", *local_weight_flags]
    arguments = ["compare", good, copy, bad, *flags, "--results", tmp_path]
    result = run_cli(*arguments)
    equal, unequal, _ = result["pairs"]
    assert [equal[key] for key in ("difference", "low", "high", "p")] == [0, 0, 0, 1]
    assert equal["better"] is None
    assert (unequal["a"], unequal["b"], unequal["better"]) == (str(good), str(bad), str(good))
    assert unequal["p_adjusted"] == pytest.approx(unequal["p"])  # Duplicates count once.
    assert (result["best"]["hwd"]["path"], result["best"]["hwd"]["significant"]) == (
        str(good),
        True,
    )

    records = [run_cli("score", "--generated", path, *flags) for path in (good, bad)]
    assert result["contenders"][0]["scores"] == records[0]["scores"]
    differences = np.subtract(*(list(record["per_writer"]["hwd"].values()) for record in records))
    expected = run_skew_adjusted_t_test(differences.mean(), estimate_mean_error(differences))
    assert {key: unequal[key] for key in vars(expected)} == pytest.approx(vars(expected))
    assert unequal["p_interval"] == unequal["p"]

    directory = Path(result["record"]["path"]).parent
    assert json.loads((directory / "comparison.json").read_text())["pairs"] == result["pairs"]
    assert (directory / "scores.pdf").read_bytes().startswith(b"%PDF")
    assert main(list(map(str, arguments))) == 0
    output = capsys.readouterr().out
    assert f"Keep {good}\n" in output
    assert "Best hwd: good, significantly better than $bad_" in output
    assert "Its images are identical to those of copy." in output
    assert "not the methods" in output


def copy_writers(image_sets, directory, writer_count):
    for name in ("real", "good", "$bad_"):
        for writer in range(writer_count):
            shutil.copytree(image_sets / name / f"w{writer}", directory / name / f"w{writer}")


def test_seven_writers_name_a_significant_best_whatever_the_metric_count(
    run_cli, image_sets, local_weight_flags, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    copy_writers(image_sets, tmp_path, 7)
    Path("mine").symlink_to("good")
    flags = ("--real=real", "--metrics=hwd,spacing,alignment", *local_weight_flags)
    result = run_cli("compare", "$bad_", "mine", *flags)
    best = result["best"]["hwd"]
    assert (best["name"], best["path"], best["significant"]) == ("mine", "mine", True)
    assert best["p_adjusted"] < 2**-6
    assert all(pair["p_adjusted"] == pair["p"] for pair in result["pairs"])
    assert result["keep"]["path"] == "mine"


@pytest.mark.parametrize(
    ("arguments", "writer_count", "reason"),
    [
        ("good $bad_ --real=real", 2, "need at least 3, got 2"),
        ("good $bad_ --real=real", 1, "need at least 3, got 1"),
        ("good/w0 $bad_/w0 --real=real/w0", 1, "need at least 3, got 0"),
        ("good good --real=real", 3, "all 2 candidates are identical"),
    ],
)
def test_impossible_significance_is_reported_once_before_the_work(
    run_cli,
    image_sets,
    local_weight_flags,
    tmp_path,
    monkeypatch,
    capsys,
    arguments,
    writer_count,
    reason,
):
    monkeypatch.chdir(tmp_path)
    copy_writers(image_sets, tmp_path, writer_count)
    metric = "hwd" if "w0" not in arguments else "kid"
    arguments = [
        "compare",
        *arguments.split(),
        f"--metrics={metric}",
        *map(str, local_weight_flags),
    ]
    assert reason in run_cli(*arguments, "--dry-run")["warnings"][0]
    assert main(arguments) == 0
    output, log = capsys.readouterr()
    assert log.index(reason) < log.index("Candidate 1 of 2")
    assert reason not in output
    assert f"Keep {arguments[1]}\n" in output


def test_control_and_blank_set_are_not_kept(run_cli, image_sets, local_weight_flags, tmp_path):
    real, good = image_sets / "real", image_sets / "good"
    blank = shutil.copytree(good, tmp_path / "blank")
    for path in blank.rglob("*.png"):
        Image.new("L", (200, 64), 255).save(path)
    flags = ("--real", real, "--metrics=hwd", *local_weight_flags, "--results", tmp_path)
    result = run_cli("compare", real, blank, good, *flags)
    assert (result["best"]["hwd"]["path"], result["keep"]["path"]) == (str(good), str(good))
    assert [entry["excluded"] for entry in result["ranking"]] == [None, "control", "blank"]


def test_warning_that_differs_only_in_numbers_and_images_appears_once(
    run_cli, image_sets, local_weight_flags, tmp_path
):
    paths = [shutil.copytree(image_sets / "good", tmp_path / name) for name in "abc"]
    for name in ("a/w0/0.png", "b/w1/0.png", "b/w2/1.png"):
        Image.new("L", (200, 64), 255).save(tmp_path / name)
    flags = ("--real", image_sets / "real", "--metrics=hwd", *local_weight_flags)
    warnings = run_cli("compare", *paths, *flags, "--results", tmp_path)["warnings"]
    assert [text for text in warnings if "blank" in text] == [
        "a: 1 of 20 generated images are blank: w0/0.png. Likewise for b."
    ]


@pytest.mark.parametrize(
    "metrics",
    [
        ("spacing", "cer", "read_cer"),
        pytest.param(("fid", "kid", "is", "gs"), marks=pytest.mark.slow),
    ],
    ids=["per-writer", "pooled"],
)
def test_no_metric_separates_a_set_from_its_copy(
    run_cli, tiny_dataset, local_weight_flags, tmp_path, metrics
):
    copy = shutil.copytree(tiny_dataset / "test", tmp_path / "copy")
    flags = (*SMOKE_FLAGS, "--set=recogniser.steps=1", "--retrain=1", "--results", tmp_path)
    flags += ("--real", tiny_dataset, *local_weight_flags, "--metrics", *metrics)
    pairs = run_cli("compare", tiny_dataset / "test", copy, *flags)["pairs"]
    actual = {pair["metric"]: (pair["difference"], pair["p"]) for pair in pairs}
    assert actual == dict.fromkeys(metrics, (0, 1))


def test_gs_uses_equal_tile_counts_and_a_rerun_reuses_its_directory(
    run_cli, tiny_dataset, tmp_path
):
    real = tiny_dataset / "test"
    narrow = shutil.copytree(real, tmp_path / "narrow")
    for path in narrow.rglob("*.png"):
        image = Image.open(path)
        image.resize((image.width * 2 // 3, image.height)).save(path)
    arguments = ("compare", real, narrow, "--real", real, "--metrics=gs", "--set=gs_draws=1")
    arguments += ("--out", tmp_path / "out")
    result = run_cli(*arguments)
    assert len({candidate["scores"]["gs"]["signature"] for candidate in result["contenders"]}) == 1
    (warning,) = [text for text in result["warnings"] if "copies of real ones" in text]
    assert warning.startswith(result["contenders"][0]["name"] + ": ")
    assert run_cli(*arguments) == result
    error = run_cli(*arguments, "--seed=1", expect_error=True)
    assert "contains other comparison results" in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("good incomplete --real=real", "w3 (2 vs 1)"),
        ("good/w0 copy/w0 --real=real", "paired over writers"),
        ("good --real=real", "the only generated set"),
        ("good copy --real=real --out=incomplete", "already contains other files"),
        ("good copy --real=real --held-out", "apply only to checkpoints"),
        ("good copy", "either --dataset"),
        ("good copy --dataset=demo", "pass --real"),
    ],
)
def test_invalid_sets_are_rejected(run_cli, image_sets, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(shutil.copytree(image_sets, tmp_path / "sets"))
    shutil.copytree("good", "incomplete")
    Path("incomplete/w3/0.png").unlink()
    assert message in run_cli("compare", *arguments.split(), expect_error=True)


def test_training_directory_is_compared_by_step_on_the_plan_of_run(
    run_cli, trained_checkpoint, tiny_dataset, tmp_path
):
    source, directory = trained_checkpoint.checkpoint.path.parent, tmp_path / "training"
    directory.mkdir()
    for step in (2, 6, 10):
        shutil.copy(source / f"step-{step:07}.safetensors", directory)
    flags = ("--dataset", tiny_dataset, *CHECKPOINT_FLAGS, "--results", tmp_path)
    result = run_cli("compare", directory, *flags)
    candidates = result["contenders"]
    assert [candidate["step"] for candidate in candidates] == [2, 6, 10]
    assert [pair["b"] for pair in result["pairs"]] == [candidates[-1]["path"]] * 2
    assert len({candidate["scores"]["spacing"]["signature"] for candidate in candidates}) == 1
    assert any("selected on them" in warning for warning in result["warnings"])
    assert not any(".png" in warning for warning in result["warnings"])
    assert result["keep"]["path"] in [candidate["path"] for candidate in candidates]
    assert Image.open(result["plot"]["path"]).width > 300

    record = run_cli("run", "--checkpoint", candidates[-1]["path"], *flags)
    assert record["scores"] == candidates[-1]["scores"]
    assert len(list((tmp_path / "artifacts" / "generated").iterdir())) == 3
    assert "--hold-out" in run_cli("compare", directory, *flags, "--held-out", expect_error=True)


@pytest.mark.usefixtures("skip_loss_curves")
def test_held_out_comparison_scores_only_the_held_out_writers(run_cli, tiny_dataset, tmp_path):
    manifest_text = (tiny_dataset / "manifest.csv").read_text().replace(",test\n", ",train\n")
    header, *rows = manifest_text.splitlines()
    rows = [f"{tiny_dataset}/{row}" for row in rows if "test3" not in row]
    (tmp_path / "lines.csv").write_text("\n".join([header, *rows]))
    dataset_flags = ("--dataset", tmp_path / "lines.csv")
    train_flags = (*dataset_flags, *SMOKE_FLAGS, "--steps=4", "--set=batch_size=2")
    training = run_cli("train", *train_flags, "--hold-out=3", "--out", tmp_path / "model")

    arguments = ("compare", *[training["checkpoint"]["path"]] * 2, *dataset_flags, "--held-out")
    arguments += (*CHECKPOINT_FLAGS, "--results", tmp_path)
    result = run_cli(*arguments)
    assert "3 held-out training writers" in result["judged_on"]
    assert not any("selected on them" in warning for warning in result["warnings"])
    (generated,) = (tmp_path / "artifacts" / "generated").iterdir()
    assert len(read_image_set(generated).writers) == 3

    rescaled = shutil.copytree(tiny_dataset, tmp_path / "rescaled")
    for path in rescaled.rglob("*.png"):
        ImageOps.scale(Image.open(path), 2).save(path)
    error = run_cli(*arguments, "--dataset", rescaled, expect_error=True)
    assert "trained on none of the images in --dataset" in error
    error = run_cli("train", *dataset_flags, "--hold-out=7", expect_error=True)
    assert "--hold-out=7 must be less than" in error


def test_select_pairs_pairs_intermediate_checkpoints_only_with_their_last():
    directories = ["x", "x", "x", None, "y", "y"]
    candidates = [Candidate(Path(), None, "", 0, directory) for directory in directories]
    expected = [(0, 2), (1, 2), (2, 3), (2, 5), (3, 5), (4, 5)]
    assert select_pairs(candidates, all_pairs=False) == expected
    assert len(select_pairs(candidates, all_pairs=True)) == 15


def test_default_metrics_of_sets_exclude_kid(run_cli, image_sets, local_weight_flags):
    paths = image_sets / "good", image_sets / "$bad_"
    flags = ("--real", image_sets / "real", *local_weight_flags, "--dry-run")
    assert run_cli("compare", *paths, *flags)["metrics"] == ["hwd", "fid"]
