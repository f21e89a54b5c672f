"""The `medium` preset, which has its own models and the evaluation config of `small`."""

import pytest

from bench.methods import METHODS, get_method
from bench.training.checkpoint import Checkpoint
from tests.bench.training.jobs import EXAMPLE_METHOD

PRESET_PAIR = "small", "medium"


@pytest.mark.parametrize("preset", PRESET_PAIR)
def test_methods_have_equal_budgets(preset):
    configs = [get_method(name).presets[preset] for name in METHODS]
    assert len({(config.steps, config.batch_size) for config in configs}) == 1


def test_medium_run_has_the_signatures_of_small(run_cli, tiny_dataset, tmp_path):
    flags = ["--dataset", tiny_dataset, "--metrics=spacing", "--set=scored_lines=8"]
    flags += ["--results", tmp_path]
    model_flags = ["--set=model.steps=2", "--set=model.batch_size=2", "--set=sampling_steps=1"]
    medium = run_cli("run", "--preset=medium", *flags, *model_flags)
    controls = [run_cli("run", "--method=font", f"--preset={p}", *flags) for p in PRESET_PAIR]
    assert (medium["label"], medium["evaluation_preset"]) == ("DiffBrush (medium)", "small")
    assert medium["config"]["training"]["oversampling"] == 0.1
    assert medium["scores"]["spacing"]["signature"] == controls[0]["scores"]["spacing"]["signature"]
    assert controls[0]["record"]["path"] == controls[1]["record"]["path"]

    checkpoint_flags = ["--checkpoint", medium["checkpoint"]["path"], "--preset=smoke"]
    rescored = run_cli("run", *checkpoint_flags, *flags)
    assert "training.oversampling" not in rescored["config"]["changed"]


def test_plugin_without_the_preset_is_rejected(run_cli, tiny_dataset):
    flags = "--method", EXAMPLE_METHOD, "--preset=medium", "--dataset", tiny_dataset
    assert "has no preset 'medium'" in run_cli("train", *flags, expect_error=True)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["one-dm", "constant", "wordstylist", "diffusionpen"])
def test_wider_unet_trains_and_generates(run_cli, tiny_dataset, tmp_path, method):
    flags = f"--method={method}", "--preset=medium", "--steps=7", "--set=batch_size=2"
    run_cli("train", "--dataset", tiny_dataset, *flags, "--out", tmp_path / "model")
    assert Checkpoint.open(tmp_path / "model").config.unet.channels == 80
    style_flags = "--style", tiny_dataset / "test" / "test0" / "0.png", "--text=owl"
    output = run_cli(
        "generate", "--checkpoint", tmp_path / "model", *style_flags, "--out", tmp_path / "out"
    )
    assert output["generated"]["items"] == 1


def test_repeated_training_keeps_the_sampling_settings(run_cli, tiny_dataset, tmp_path):
    flags = "--preset=medium", "--steps=2", "--set=batch_size=2", "--set=muon_weight_decay=0.05"
    for _ in range(2):
        run_cli("train", "--dataset", tiny_dataset, *flags, "--out", tmp_path)
        assert Checkpoint.open(tmp_path).config.match_intensity
