"""The precision of training, and a record's `training_precision` wherever it is scored."""

from dataclasses import replace

import pytest
import torch

from bench.support.device import DeviceContext
from bench.training.checkpoint import Checkpoint
from bench.training.trainer import apply_training_precision
from tests.bench.training.jobs import (
    CPU,
    EXAMPLE_METHOD,
    copy_output,
    run_job,
    with_model_config,
    with_training_config,
)


@pytest.mark.parametrize("precision", ["bf16", "fp32", None])
def test_record_has_checkpoint_precision(
    precision, run_cli, example_result, tiny_dataset, tmp_path
):
    path = tmp_path / "model.safetensors"
    replace(example_result.checkpoint, path=path, training_precision=precision).save()
    flags = [f"--method={EXAMPLE_METHOD}", f"--checkpoint={path}", f"--dataset={tiny_dataset}"]
    flags += ["--preset=smoke", "--metrics=alignment", "--set=scored_lines=4"]
    record = run_cli("run", *flags, "--results", tmp_path)
    assert record["cost"]["training_precision"] == precision


def test_resume_on_another_device_stores_both_precisions(
    example_job, example_result, tmp_path, monkeypatch
):
    directory = copy_output(example_result, tmp_path)
    first = example_result.checkpoint.training_precision
    assert first == CPU.with_training_precision().precision
    second = "bf16" if first == "fp32" else "fp32"
    monkeypatch.setattr(
        DeviceContext, "with_training_precision", lambda self: replace(self, precision=second)
    )
    assert run_job(example_job, directory).checkpoint.training_precision == first
    run_job(with_model_config(example_job, steps=11), directory)
    assert Checkpoint.open(directory, EXAMPLE_METHOD).training_precision == f"{first}+{second}"


@pytest.mark.parametrize("caller_setting", ["highest", "high", "medium"])
@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])
def test_cuda_tf32_flags_agree_and_are_restored(precision, caller_setting):
    def read_flags():
        matmul, convolution = torch.backends.cuda.matmul, torch.backends.cudnn.conv
        # The first two raise if torch's older and newer settings disagree.
        older = torch.get_float32_matmul_precision(), matmul.allow_tf32
        return *older, matmul.fp32_precision, convolution.fp32_precision

    device_context = DeviceContext("cuda", precision)
    vars(device_context)["device"] = torch.device("cuda")  # The flags exist without a GPU.
    exact, fast = ("highest", False, "ieee", "ieee"), ("high", True, "tf32", "tf32")
    with CPU.allow_tf32():  # restores oneDNN's flags
        torch.set_float32_matmul_precision(caller_setting)
        try:
            caller_flags = read_flags()
            with device_context.allow_tf32():
                with device_context.disable_autocast_and_tf32():
                    assert read_flags() == exact
                assert read_flags() == (exact if precision == "fp32" else fast)
            assert read_flags() == caller_flags
        finally:
            torch.set_float32_matmul_precision("highest")


def test_inference_precision_does_not_reach_a_job(example_job):
    job = with_training_config(example_job, mixed_precision=False)
    tf32_context = replace(CPU, precision="tf32")
    assert job.apply_precision(tf32_context).precision == "fp32"
    assert apply_training_precision(tf32_context, job.training_config).precision == "tf32"
