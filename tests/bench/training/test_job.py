import shutil
from dataclasses import replace

import pytest
import torch

from bench.data.directories import write_image_set
from bench.support.errors import CorruptFileError, DivergenceError, InputError
from bench.training.checkpoint import Checkpoint
from bench.training.trainer import TrainingHistory
from diffbrush.latent.training import DiffusionPhase
from tests.baselines.helpers import BASELINES
from tests.bench.methods.example_method import RegressionPhase
from tests.bench.training.jobs import (
    EXAMPLE_METHOD,
    copy_output,
    create_job,
    run_job,
    with_model_config,
    with_training_config,
)


def open_example(directory):
    return Checkpoint.open(directory, EXAMPLE_METHOD)


def test_resume_in_every_phase_is_bitwise_identical(
    training_job, trained_checkpoint, tmp_path, monkeypatch
):
    interrupt_steps, record_step = [1, 4, 7, 9], TrainingHistory.record_step
    interrupted_phases = []

    def record_step_or_interrupt(history, phase, *arguments):
        if interrupt_steps and history.total_steps == interrupt_steps[0]:
            interrupt_steps.pop(0)
            interrupted_phases.append(phase.name)
            raise KeyboardInterrupt
        return record_step(history, phase, *arguments)

    monkeypatch.setattr(TrainingHistory, "record_step", record_step_or_interrupt)
    for step in interrupt_steps.copy():
        with pytest.raises(KeyboardInterrupt):
            run_job(with_training_config(training_job, checkpoint_every=step), tmp_path)
        assert Checkpoint.open(tmp_path).step == step
    resumed = run_job(training_job, tmp_path)
    assert interrupted_phases == ["aligner", "diffusion", "reader", "content"]
    assert (trained_checkpoint.resumed_from_step, resumed.resumed_from_step) == (0, 9)
    assert Checkpoint.open(tmp_path).digest == trained_checkpoint.checkpoint.digest
    assert resumed.history.log == trained_checkpoint.history.log


@pytest.mark.parametrize(
    "method_name",
    [
        name if name == "csa-gan" else pytest.param(name, marks=pytest.mark.slow)
        for name in BASELINES
    ],
)
def test_baseline_resume_is_bitwise_identical(method_name, train_set, tmp_path, monkeypatch):
    record_step = TrainingHistory.record_step

    def copy_and_record_step(history, *arguments):
        if history.total_steps == 8:
            shutil.copytree(tmp_path / "complete", tmp_path / "interrupted")
        return record_step(history, *arguments)

    job = create_job(method_name, train_set, steps=10, batch_size=2, checkpoint_every=8)
    with monkeypatch.context() as patch:
        patch.setattr(TrainingHistory, "record_step", copy_and_record_step)
        expected = run_job(job, tmp_path / "complete")
    resumed = run_job(job, tmp_path / "interrupted")
    assert resumed.resumed_from_step == 8
    assert resumed.checkpoint.weights_digest == expected.checkpoint.weights_digest


def test_built_in_method_resumes_under_its_import_path(train_set, tmp_path):
    job = create_job("bench.methods.csa_gan:CsaGanMethod", train_set, steps=1, batch_size=2)
    assert [run_job(job, tmp_path).resumed_from_step for _ in range(2)] == [0, 1]


def test_output_directory_accepts_only_more_steps(example_job, example_result, tmp_path):
    directory = copy_output(example_result, tmp_path)
    for other_job, message in (
        (with_model_config(example_job, learning_rate=1.0), "another config"),
        (replace(example_job, seed=1), "another config"),
        (with_training_config(example_job, accumulation=2), "another config"),
        (replace(example_job, initial_checkpoint=example_result.checkpoint), "--init-from"),
        (with_model_config(example_job, steps=4), "6 steps past the requested schedule"),
    ):
        with pytest.raises(InputError, match=message):
            run_job(other_job, directory)
    assert open_example(directory).digest == example_result.checkpoint.digest
    extended = run_job(with_model_config(example_job, steps=15), directory)
    assert (extended.resumed_from_step, open_example(directory).step) == (10, 15)


def test_resume_rejects_a_schedule_that_one_phase_has_exceeded(training_job, tmp_path, monkeypatch):
    longer_job = with_model_config(training_job, steps=30)
    monkeypatch.setattr(DiffusionPhase, "train_step", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_job(with_training_config(longer_job, checkpoint_every=30), tmp_path)
    with pytest.raises(InputError, match="4 steps past the requested schedule"):
        run_job(training_job, tmp_path)


def test_non_finite_loss_stops_training_and_keeps_checkpoint(example_job, tmp_path, monkeypatch):
    train_step = RegressionPhase.train_step

    def add_diverging_loss(phase, batch, context):
        return train_step(phase, batch, context) | {"style": torch.tensor(1.0) / (4 - context.step)}

    monkeypatch.setattr(RegressionPhase, "train_step", add_diverging_loss)
    with pytest.raises(DivergenceError, match="style loss became inf at step 5"):
        run_job(example_job, tmp_path)
    assert open_example(tmp_path).step == 4


def test_non_finite_weights_are_never_saved(example_job, tmp_path, monkeypatch):
    train_step = RegressionPhase.train_step

    def make_weight_infinite(phase, batch, context):
        losses = train_step(phase, batch, context)
        phase.model.generator[2].bias.data[0] /= 3 - context.step
        return losses

    monkeypatch.setattr(RegressionPhase, "train_step", make_weight_infinite)
    with pytest.raises(DivergenceError, match=r"generator\.2\.bias is no longer finite at step 4"):
        run_job(example_job, tmp_path)
    assert open_example(tmp_path).step == 3


def test_checkpoint_without_valid_state_is_not_overwritten(example_job, example_result, tmp_path):
    state_path = copy_output(example_result, tmp_path) / "state.pt"
    content, state = state_path.read_bytes(), torch.load(state_path)
    for corrupt_state in (
        lambda: state_path.write_bytes(content[: len(content) // 2]),
        lambda: torch.save(state["model"], state_path),
        lambda: torch.save(state | {"history": {"done": 10}}, state_path),
    ):
        corrupt_state()
        with pytest.raises(CorruptFileError, match=r"state\.pt is corrupt"):
            run_job(example_job, tmp_path)
    state_path.unlink()
    with pytest.raises(InputError, match="overwrite its checkpoints"):
        run_job(example_job, tmp_path)
    assert open_example(tmp_path).digest == example_result.checkpoint.digest


def test_sampling_key_updates_checkpoint_without_training(
    training_job, trained_checkpoint, tmp_path
):
    directory = copy_output(trained_checkpoint, tmp_path)
    assert run_job(with_model_config(training_job, guidance=3.0), directory).resumed_from_step == 10
    assert Checkpoint.open(directory).config.guidance == 3


def test_fine_tuning_accepts_new_writers_and_characters(
    run_cli, tiny_dataset, trained_checkpoint, tmp_path
):
    image_paths = sorted((tiny_dataset / "test").glob("test[012]/[01].png"))
    rows = [f"{path},{path.parent.name},Ωμέγα,train" for path in image_paths]
    (tmp_path / "greek.csv").write_text("\n".join(["image,writer,text,split", *rows]), "utf-8")
    initial, directory = trained_checkpoint.checkpoint, tmp_path / "tuned"
    flags = [f"--init-from={initial.path}", f"--dataset={tmp_path}/greek.csv", f"--out={directory}"]
    error = run_cli("train", *flags, "--set=unet.channels=32", expect_error=True)
    assert "does not match the DiffBrush architecture" in error
    flags += ["--steps=1", "--set=learning_rate=1e-6", "--set=oversampling=0.5"]
    output = run_cli("train", *flags)
    assert run_cli("train", *flags)["resumed_from_step"] == 1

    tuned = Checkpoint.open(directory)
    assert output["checkpoint"]["started_from"] == tuned.started_from == initial.weights_digest
    assert set(tuned.data_summary.alphabet) == {*initial.data_summary.alphabet, *"Ωμέγα"}
    assert tuned.training_options["oversampling"] == 0.5
    assert tuned.trained_on > initial.trained_on
    assert len(tuned.weights["mix_net.vertical_proxy.proxies"]) == 3
    torch.testing.assert_close(tuned.weights["out.2.weight"], initial.weights["out.2.weight"])


def test_fine_tuning_keeps_a_bound_alphabet(run_cli, train_set, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_job(create_job("csa-gan", train_set, steps=1, batch_size=2), tmp_path / "initial")
    for name, text in (("subset", "ant"), ("superset", "ßant")):
        samples = [replace(sample, text=text, split="train") for sample in train_set]
        write_image_set(tmp_path / name, samples)
    command = ("train", "--init-from=initial", "--steps=3")
    run_cli(*command, "--dataset=subset", "--out=tuned")
    assert Checkpoint.open(tmp_path / "tuned").data_summary.alphabet == train_set.alphabet
    assert "has none for 'ß'" in run_cli(*command, "--dataset=superset", expect_error=True)


def test_tensorboard_logs_losses_and_samples_without_changing_weights(
    example_job, example_result, tmp_path
):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    job = with_training_config(example_job, tensorboard=True, checkpoint_every=4)
    result = run_job(job, tmp_path)
    assert result.checkpoint.digest == example_result.checkpoint.digest

    log = events.EventAccumulator(str(tmp_path / "tensorboard"), {"images": 0}).Reload()
    expected = {row["step"]: row["l1"] for row in result.history.log}
    actual = {event.step: event.value for event in log.Scalars("losses/l1")}
    assert actual == pytest.approx(expected)
    assert [image.step for image in log.Images("samples")] == [4, 8, 10]


@pytest.mark.slow
def test_tensorboard_samples_after_each_phase_without_changing_batch_statistics(
    training_job, trained_checkpoint, tmp_path
):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    job = with_training_config(training_job, tensorboard=True, checkpoint_every=5)
    assert run_job(job, tmp_path).checkpoint.digest == trained_checkpoint.checkpoint.digest
    log = events.EventAccumulator(str(tmp_path / "tensorboard"), {"images": 0}).Reload()
    assert [event.step for event in log.Scalars("losses/diffusion")][:4] == [3, 4, 5, 6]
    assert [image.step for image in log.Images("samples")] == [2, 5, 6, 8, 10]
