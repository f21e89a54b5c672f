from unittest import mock

import pytest

from bench.training import phase_runner
from bench.training.cost_estimate import _PhaseProbe, format_cost_estimate
from bench.training.step_context import TrainerStepContext
from tests.bench.training.jobs import EXAMPLE_METHOD


@pytest.fixture
def estimate_cost(run_cli, tiny_dataset, tmp_path):
    flags = (f"--dataset={tiny_dataset}", "--preset=smoke", "--dry-run", f"--out={tmp_path}/model")
    return lambda *extra_flags: run_cli("train", *flags, *extra_flags)["estimate"]


def test_dry_run_measures_every_phase_and_writes_nothing(
    estimate_cost, trained_checkpoint, tmp_path
):
    estimate = estimate_cost("--set=batch_size=1")
    weights = trained_checkpoint.checkpoint.weights
    buffer_names = ("running_mean", "running_var", "num_batches_tracked")
    parameters = [weight for key, weight in weights.items() if not key.endswith(buffer_names)]
    assert estimate["parameters"] == sum(parameter.numel() for parameter in parameters)
    assert list(estimate["phases"]) == list(trained_checkpoint.history.done)
    assert sum(phase["steps"] for phase in estimate["phases"].values()) == 30
    assert not list(tmp_path.iterdir())


def test_accumulation_lowers_estimated_memory(estimate_cost):
    flags = (f"--method={EXAMPLE_METHOD}", "--set=height=128", "--set=batch_size=8")
    full_batch, accumulated = estimate_cost(*flags), estimate_cost(*flags, "--set=accumulation=4")
    assert accumulated["phases"]["regression"]["lines_a_pass"] == 2
    assert 0 < accumulated["gigabytes"] < full_batch["gigabytes"]
    assert "accumulation=N" not in format_cost_estimate(full_batch)
    small_device = {"device_gigabytes": full_batch["gigabytes"]}
    assert "accumulation=N" in format_cost_estimate(full_batch | small_device)


def test_smaller_trial_batches_know_the_micro_batch_size_of_training(estimate_cost):
    flags = (f"--method={EXAMPLE_METHOD}", "--set=batch_size=8", "--set=accumulation=2")
    with mock.patch.object(phase_runner, "TrainerStepContext", wraps=TrainerStepContext) as spy:
        estimate_cost(*flags)
    assert {call.kwargs["planned_micro_batch_size"] for call in spy.call_args_list} == {4}


def test_compilation_is_timed_only_if_training_would_compile(estimate_cost):
    flags = (f"--method={EXAMPLE_METHOD}", "--set=batch_size=1")
    assert estimate_cost(*flags)["phases"]["regression"]["compile_seconds"] == 0
    with mock.patch.object(_PhaseProbe, "measure_compiled", return_value=(120.0, 0.0)):
        estimate = estimate_cost(*flags, "--set=compile=true")
    assert estimate["seconds"] == 120
    assert "2.0 minutes" in format_cost_estimate(estimate).splitlines()[-1]
