"""Training with several processes or micro-batches, and resuming after SIGKILL."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from PIL import Image

from bench.training.checkpoint import Checkpoint
from tests.baselines.helpers import BASELINES
from tests.bench.training.jobs import CPU
from tests.bench.training.single_step import run_single_steps
from tests.helpers import run_torchrun


def assert_same_update(actual_path, expected_path, *, ignored_losses=()):
    actual, expected = torch.load(actual_path), torch.load(expected_path)
    assert len(actual["gradients"]) == len(expected["gradients"]) == 12
    for gradient, expected_gradient in zip(actual["gradients"], expected["gradients"], strict=True):
        assert (gradient - expected_gradient).norm() < 1e-3 * expected_gradient.norm()
    assert (actual["weights"] - expected["weights"]).abs().mean() < 1e-6
    # These diagnostics pair each line with its neighbour in the micro-batch.
    ignored_losses = (*ignored_losses, "line_wrong_acc", "word_wrong_acc")
    for row, expected_row in zip(actual["log"], expected["log"], strict=True):
        row |= {name: expected_row[name] for name in ignored_losses if name in row}
        assert row == pytest.approx(expected_row, rel=1e-4)


@pytest.mark.slow
def test_two_processes_match_one_in_every_phase(tiny_dataset, train_set, tmp_path):
    run_torchrun("tests.bench.training.single_step", tiny_dataset / "train", tmp_path / "two.pt")
    run_single_steps(train_set, tmp_path / "one.pt", CPU)
    assert_same_update(tmp_path / "two.pt", tmp_path / "one.pt")


@pytest.mark.slow
def test_ranks_keep_identical_weights_in_every_baseline(tiny_dataset, tmp_path):
    module = "tests.bench.training.distributed_baselines"
    stdout = run_torchrun(module, tiny_dataset / "train", tmp_path)
    assert stdout.splitlines() == [f"{name} 1" for name in BASELINES]


def test_accumulation_matches_a_full_batch_except_for_style_losses(train_set, tmp_path):
    overrides = {"vertical_weight": 0, "horizontal_weight": 0}
    for count in (1, 2):
        run_single_steps(train_set, tmp_path / f"{count}.pt", CPU, accumulation=count, **overrides)
    style_losses = ("vertical", "horizontal")
    assert_same_update(tmp_path / "2.pt", tmp_path / "1.pt", ignored_losses=style_losses)


def test_indivisible_batch_size_is_rejected_before_any_output(run_cli, tiny_dataset, tmp_path):
    flags = (f"--dataset={tiny_dataset}", "--preset=smoke", "--set=accumulation=3")
    assert "multiple of 3" in run_cli("train", *flags, f"--out={tmp_path}/out", expect_error=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("span_aspect", ["none", "3"])
def test_run_under_torchrun_generates_the_images_of_one_process(
    run_cli, tiny_dataset, tmp_path, span_aspect
):
    flags = [f"--dataset={tiny_dataset}", "--preset=smoke", "--metrics=read_cer", "--device=cpu"]
    flags += [f"--set=span_aspect={span_aspect}"]
    flags += ["--set=steps=6", "--set=recogniser.steps=2", f"--results={tmp_path}/results"]
    record = json.loads(run_torchrun("bench.run", *flags, "--json"))
    assert record["scores"]["read_cer"]["n"] == 20

    plan, directory = record["plans"]["scoring-half"], tmp_path / "one-process"
    flags = ["--checkpoint", record["checkpoint"]["path"], "--plan", plan["path"]]
    run_cli("generate", *flags, "--out", directory, "--device=cpu")
    filenames = [path.relative_to(directory) for path in directory.glob("*/*.png")]
    assert len(filenames) == 20
    for filename in filenames:
        expected = np.asarray(Image.open(directory / filename), int)
        actual = np.asarray(Image.open(f"{plan['generated']['path']}/{filename}"))
        assert np.abs(actual - expected).max() <= 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGKILL")
def test_resume_after_sigkill_during_save_is_bitwise_identical(run_cli, tiny_dataset, tmp_path):
    flags = ["--dataset", tiny_dataset, "--preset=smoke", "--steps=16", "--set=checkpoint_every=1"]
    flags += ["--device=cpu"]
    directory, expected_directory = tmp_path / "killed", tmp_path / "uninterrupted"
    command = [sys.executable, "-m", "bench.train", *flags, "--out", directory]
    for step, filename in ((3, "state.pt"), (12, "checkpoint.safetensors")):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            for pattern in (f"step-{step:07}.*", f".htgbench-part*{filename}"):
                while process.poll() is None and not any(directory.glob(pattern)):
                    time.sleep(0.0005)
            process.kill()
        assert process.returncode == -9

    assert run_cli("train", *flags, "--out", directory)["resumed_from_step"] >= 12
    run_cli("train", *flags, "--out", expected_directory)
    assert Checkpoint.open(directory).digest == Checkpoint.open(expected_directory).digest
    assert (directory / "log.csv").read_text() == (expected_directory / "log.csv").read_text()
    assert not list(directory.glob(".htgbench-part*"))
