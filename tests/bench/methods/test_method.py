"""A direct subclass of `Method` works in every command with only the default hooks."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import pytest
import torch

from bench.data.directories import read_image_set
from bench.methods import METHODS, get_plugin_digest
from bench.training.checkpoint import Checkpoint
from diffbrush.core.config import BaseModelConfig
from tests.bench.methods.example_method import RefinerMethod, RegressionPhase
from tests.bench.training.jobs import EXAMPLE_METHOD


@dataclass(frozen=True)
class CustomConfig(BaseModelConfig):
    """Has values that `--set` cannot express."""

    min_value: float = -1.0
    widths: list[int] = field(default_factory=lambda: [8, 16])
    activation: tuple[str, float] = ("leaky_relu", 0.2)


class CustomConfigMethod(RefinerMethod):
    presets = {  # noqa: RUF012
        "smoke": CustomConfig(**asdict(RefinerMethod.presets["smoke"]), min_value=-2.0),
        "paper": CustomConfig(),
    }


@pytest.fixture
def run_example(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, **options: run_cli(
        *arguments, f"--method={EXAMPLE_METHOD}", **options
    )


def test_subclass_trains_generates_and_is_scored(run_example, tiny_dataset):
    flags = (f"--dataset={tiny_dataset}", "--preset=smoke")
    record = run_example("run", *flags, "--metrics=alignment", "--set=scored_lines=4")
    assert (record["label"], record["shots"]) == ("Refiner (smoke)", 1)
    assert record["source"]["identity"] == get_plugin_digest(EXAMPLE_METHOD) is not None
    log_rows = Path(record["log"]["path"]).read_text().splitlines()[1:]
    losses = [float(row.split(",")[2]) for row in log_rows]
    assert len(losses) == 10
    assert losses[-1] < losses[0] / 2

    checkpoint_path = record["checkpoint"]["path"]
    texts = ("--text=owl", "--text=jam box", f"--style={tiny_dataset}/test/test0/0.png")
    run_example("generate", f"--checkpoint={checkpoint_path}", *texts, "--out=generated")
    first, second = read_image_set(Path("generated"))
    assert first.size[1] == 32
    assert first.pixel_digest != second.pixel_digest

    run_example("train", *flags, f"--init-from={checkpoint_path}", "--steps=1", "--out=tuned")
    tuned = Checkpoint.open(Path("tuned"), EXAMPLE_METHOD)
    assert tuned.started_from == record["checkpoint"]["hash"] != tuned.weights_digest


def test_custom_config_class_is_restored_from_the_checkpoint(run_cli, tiny_dataset, tmp_path):
    method_name = f"{__name__}:CustomConfigMethod"
    flags = (f"--dataset={tiny_dataset}", "--preset=smoke", "--steps=1", f"--out={tmp_path}")
    run_cli("train", f"--method={method_name}", *flags)
    expected = replace(CustomConfigMethod.presets["smoke"], steps=1)
    assert Checkpoint.open(tmp_path, method_name).config == expected


def test_dry_run_accepts_optimizer_state_that_is_not_a_tensor(
    run_example, tiny_dataset, monkeypatch
):
    train_step = RegressionPhase.train_step

    def add_integer_state(phase, batch, context):
        losses = train_step(phase, batch, context)
        next(iter(phase.optimizers[0].state.values()))["update_count"] = 1
        return losses

    monkeypatch.setattr(RegressionPhase, "train_step", add_integer_state)
    output = run_example("train", f"--dataset={tiny_dataset}", "--preset=smoke", "--dry-run")
    assert list(output["estimate"]["phases"]) == ["regression"]


def test_subclass_has_no_released_weights_by_default(run_example):
    torch.save({"weight": torch.zeros(1)}, "released.pt")
    flags = ("--checkpoint=released.pt", "--text=owl", "--style=style.png")
    assert "Refiner has no released weights" in run_example("generate", *flags, expect_error=True)


def test_built_in_methods_have_no_source_digest():
    assert {get_plugin_digest(name) for name in [*METHODS, *METHODS.values()]} == {None}
