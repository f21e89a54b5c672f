"""Deferred loss reading and compilation in the training loop."""

from functools import partial

import pytest
import torch

from bench.support.errors import DivergenceError, InputError
from bench.training import phase_runner, trainer
from bench.training.trainer import LOSS_READ_INTERVAL, load_training_state
from diffbrush.core.compilation import RegionCompiler
from tests.bench.training.alternating_model import AlternatingPhase, train_model
from tests.bench.training.jobs import CPU, with_training_config
from tests.step_checks import SynchronizationDetector


@pytest.fixture
def train(train_set, tmp_path):
    return lambda name, *args, **options: train_model(
        train_set, tmp_path / name, CPU, *args, **options
    )


@pytest.fixture
def compiled_graphs(monkeypatch):
    """The graphs that the trainer compiles. They run eagerly."""
    graphs = []

    def record_graph(graph, _):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(
        phase_runner, "RegionCompiler", partial(RegionCompiler, backend=record_graph)
    )
    return graphs


def patch_losses(monkeypatch, transform):
    train_step = AlternatingPhase.train_step

    def run_patched_step(phase, inputs, context):
        return transform(train_step(phase, inputs, context), context.step)

    monkeypatch.setattr(AlternatingPhase, "train_step", run_patched_step)


def test_host_synchronizes_only_to_read_losses(train, monkeypatch):
    detector, finding_counts = SynchronizationDetector(), []

    def count_findings(losses, _):
        finding_counts.append(len(detector.findings))
        return losses

    patch_losses(monkeypatch, count_findings)
    with detector:
        train("state", 3 * LOSS_READ_INTERVAL, accumulation=2)
    new_counts = [count - finding_counts[0] for count in finding_counts]
    assert new_counts == [group for group in range(3) for _ in range(2 * LOSS_READ_INTERVAL)]


def test_log_equals_that_of_reading_every_step(train, monkeypatch):
    actual_losses, expected_losses = [], []
    actual = train("deferred", 130, actual_losses.append, checkpoint_every=47)
    monkeypatch.setattr(trainer, "LOSS_READ_INTERVAL", 1)
    expected = train("immediate", 130, expected_losses.append)
    assert len(actual_losses) == 130 and actual_losses == expected_losses
    assert actual.history.log == expected.history.log


def test_saved_weights_are_those_of_the_saved_step(train, tmp_path, monkeypatch):
    expected = train("uninterrupted", 50)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch_losses(patch, lambda losses, step: losses if step < 45 else 1 / 0)
        train("interrupted", 50, checkpoint_every=27)
    assert load_training_state(tmp_path / "interrupted")["history"]["done"] == {"alternating": 27}
    resumed = train("interrupted", 50)
    torch.testing.assert_close(
        resumed.model.state_dict(), expected.model.state_dict(), rtol=0, atol=0
    )


@pytest.mark.parametrize("failing_step", [None, 27])
def test_unread_non_finite_loss_is_reported_and_not_saved(
    train, tmp_path, monkeypatch, failing_step
):
    def add_diverging_loss(losses, step):
        if step == failing_step:
            raise IndexError("an index was computed from non-finite weights")
        return losses | {"style": torch.tensor(1.0) / (step - 22)}

    patch_losses(monkeypatch, add_diverging_loss)
    with pytest.raises(DivergenceError, match="style loss became inf at step 23"):
        train("state", 40, checkpoint_every=15)
    assert load_training_state(tmp_path / "state")["history"]["done"] == {"alternating": 15}


def test_200_compiled_steps_match_eager_steps_with_few_graphs(train, compiled_graphs):
    expected = train("eager", 200)
    assert not compiled_graphs
    actual = train("compiled", 200, compile=True)
    assert 1 <= len(compiled_graphs) <= 2
    torch.testing.assert_close(actual.model.state_dict(), expected.model.state_dict())


@pytest.mark.parametrize(("setting", "expected"), [(None, True), (False, False)])
def test_long_phase_is_compiled_after_two_loss_reads(
    train, compiled_graphs, monkeypatch, setting, expected
):
    monkeypatch.setattr(phase_runner, "is_worth_compiling", lambda _, seconds: seconds > 0)
    is_compiled = []
    patch_losses(monkeypatch, lambda losses, _: is_compiled.append(bool(compiled_graphs)) or losses)
    train("state", 2 * LOSS_READ_INTERVAL + 2, compile=setting)
    assert is_compiled == [False] * 2 * LOSS_READ_INTERVAL + [expected] * 2


def test_compilation_failure_warns_once_and_trains_eagerly(train, monkeypatch, caplog):
    def fail_compilation(*_):
        raise OSError("there is no compiler")

    monkeypatch.setattr(
        phase_runner, "RegionCompiler", partial(RegionCompiler, backend=fail_compilation)
    )
    actual, expected = train("compiled", 4, compile=True), train("eager", 4)
    assert caplog.text.count("there is no compiler") == 1
    torch.testing.assert_close(actual.model.state_dict(), expected.model.state_dict())


@pytest.mark.usefixtures("compiled_graphs")
def test_failing_step_names_the_workaround_only_if_compiled(train, monkeypatch):
    def fail_step(*_):
        raise RuntimeError("illegal stride")

    patch_losses(monkeypatch, fail_step)
    with pytest.raises(InputError, match=r"illegal stride.*TORCHDYNAMO_DISABLE=1"):
        train("compiled", 2, compile=True)
    with pytest.raises(RuntimeError, match="illegal stride"):
        train("eager", 2)


def test_compile_setting_keeps_the_output_directory(example_job, tmp_path):
    jobs = (with_training_config(example_job, compile=value) for value in (None, True, False))
    assert len({job.get_output_directory(tmp_path, "tiny") for job in jobs}) == 1


@pytest.mark.slow
def test_inductor_matches_eager_training(train, caplog):
    actual, expected = train("compiled", 4, compile=True), train("eager", 4)
    assert "torch.compile failed" not in caplog.text
    torch.testing.assert_close(actual.model.state_dict(), expected.model.state_dict())
