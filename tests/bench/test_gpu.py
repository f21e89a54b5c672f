"""GPU results match the CPU's."""

from unittest import mock

import numpy as np
import pytest
import torch

import bench
from bench.data.directories import read_image_set, write_image_set
from bench.methods import METHODS
from bench.support.assets import Assets
from bench.support.device import DeviceContext
from bench.training.phase_runner import PhaseRunner
from bench.training.prefetch import prefetch
from bench.training.sampler import BatchSampler, TrainingSample
from diffbrush.core.random import CounterRng
from tests.bench.training.alternating_model import CONFIG, AlternatingModel, train_model

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("metric", ["hwd", "fid", "kid", "is"])
def test_gpu_scores_match_cpu(tiny_dataset, random_weight_files, reset_cache, tmp_path, metric):
    samples = read_image_set(tiny_dataset / "test").samples
    image_sets = (
        write_image_set(tmp_path / "even", samples[::2]),
        write_image_set(tmp_path / "odd", samples[1::2]),
    )

    def compute_score(device):
        reset_cache()  # The feature cache is keyed by content, not by device.
        record = bench.evaluate(
            *image_sets, metrics=[metric], device=device, local=random_weight_files
        )
        return record["scores"][metric]["value"]

    cpu_score, gpu_score = compute_score("cpu"), compute_score("cuda")
    print(f"{metric}: {cpu_score} on the CPU, {gpu_score} on the GPU")
    assert gpu_score == pytest.approx(cpu_score, rel=1e-3)


def test_every_phase_trains_on_gpu(training_job, tmp_path):
    result = training_job.run(tmp_path, Assets(), DeviceContext.create("cuda"))
    assert result.history.done == {"aligner": 2, "diffusion": 4, "reader": 2, "content": 2}


@pytest.mark.parametrize("method", METHODS)
def test_gpu_trained_model_generates_same_images_on_cpu(run_cli, tiny_dataset, tmp_path, method):
    model_directory = tmp_path / "model"
    flags = (f"--method={method}", "--preset=smoke", "--device=cuda")
    run_cli("train", *flags, "--dataset", tiny_dataset, "--out", model_directory)

    def generate_pixels(device):
        inputs = ("--checkpoint", model_directory, "--style", tiny_dataset / "test")
        output_flags = (f"--device={device}", "--out", tmp_path / device)
        run_cli("generate", *inputs, "--text=the ant", *output_flags)
        samples = read_image_set(tmp_path / device)
        return np.hstack([np.asarray(sample.load_image(), int) for sample in samples])

    cpu_pixels = generate_pixels("cpu")
    assert cpu_pixels.std() > 0
    assert np.abs(generate_pixels("cuda") - cpu_pixels).max() <= 1


def test_counter_rng_matches_cpu():
    seeds = torch.tensor([0, 1234567, 2**62 - 1])
    actual, expected = CounterRng(seeds.cuda()), CounterRng(seeds)
    assert torch.equal(actual.sample_uniform(999).cpu(), expected.sample_uniform(999))
    assert torch.equal(actual.sample_integers(4, 1000).cpu(), expected.sample_integers(4, 1000))
    torch.testing.assert_close(actual.sample_normal(999).cpu(), expected.sample_normal(999))


def test_prefetched_tensors_arrive_intact():
    def create_tensor(value):
        return torch.tensor(value).expand(2**18)

    with prefetch(create_tensor, range(50), torch.device("cuda")) as results:
        tensors = torch.stack(list(results))
    assert tensors.is_cuda
    assert tensors.amin(dim=1).tolist() == tensors.amax(dim=1).tolist() == list(range(50))


def test_steps_do_not_synchronize(tiny_dataset):
    sampler = BatchSampler(read_image_set(tiny_dataset / "train"), TrainingSample, int)
    (phase,) = AlternatingModel(20).cuda().build_phases()
    runner = PhaseRunner(phase, sampler, DeviceContext.create("cuda", "bf16"), 0, CONFIG)
    with runner.start(range(20)) as steps:
        next(steps)
        torch.cuda.set_sync_debug_mode("error")
        try:
            assert len(list(steps)) == 19
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("accumulation", [1, 2])  # with and without CUDA graphs
def test_compiled_training_matches_cpu(tiny_dataset, tmp_path, caplog, accumulation):
    train_set = read_image_set(tiny_dataset / "train")
    actual, expected = (
        train_model(
            train_set,
            tmp_path / device,
            DeviceContext.create(device),
            step_count=30,
            accumulation=accumulation,
            compile=device == "cuda",
        ).model.state_dict()
        for device in ("cuda", "cpu")
    )
    assert "torch.compile failed" not in caplog.text
    torch.testing.assert_close(actual, expected, check_device=False, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_compiled(run_cli, tiny_dataset, tmp_path, method):
    flags = (f"--method={method}", "--preset=smoke", "--device=cuda", "--set=compile=true")
    with mock.patch.object(PhaseRunner, "_warn_about_failure") as warn:
        run_cli("train", *flags, "--dataset", tiny_dataset, "--out", tmp_path)
    warn.assert_not_called()


def test_dry_run_measures_the_gpu(run_cli, tiny_dataset):
    flags = (f"--dataset={tiny_dataset}", "--preset=smoke", "--device=cuda", "--dry-run")
    phases = run_cli("train", *flags)["estimate"]["phases"].values()
    assert all(phase["seconds_a_step"] > 0 and not phase["compile_seconds"] for phase in phases)
