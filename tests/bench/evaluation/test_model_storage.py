import json
import shutil

import pytest
import torch

from bench.data.directories import read_image_set
from bench.evaluation.config import EVALUATION_PRESETS
from bench.evaluation.evaluator import MetricEvaluator
from bench.evaluation.inputs import MetricInputs
from bench.evaluation.protocols import PROTOCOLS
from bench.evaluation.record import parse_signature
from bench.support import device
from bench.support.overrides import apply_overrides
from bench.training.trainer import Trainer
from tests.helpers import run_torchrun

CONFIG = apply_overrides(
    EVALUATION_PRESETS["smoke"], {"recogniser.steps": 1, "recogniser.batch_size": 2}
)


@pytest.fixture
def compute_scores(image_directories):
    generated, real = map(read_image_set, image_directories)
    inputs = MetricInputs(generated, real, train_set=real, validation_set=real)

    def score_metrics(metrics=("cer", "read_cer"), **options):
        evaluator = MetricEvaluator(
            PROTOCOLS["lines"], CONFIG, {}, device.DeviceContext("cpu"), 0, **options
        )
        scores = evaluator.compute_scores(dict.fromkeys(metrics, inputs))
        return {name: score.to_record() for name, score in scores.items()}

    return score_metrics


@pytest.fixture
def change_processor(monkeypatch):
    """Return a function after which the same training config gives other weights."""
    original_save = Trainer._save_state

    def save_perturbed_state(trainer, *arguments):
        with torch.no_grad():
            for parameter in trainer.model.parameters():
                parameter.add_(torch.randn_like(parameter))
        original_save(trainer, *arguments)

    return lambda: monkeypatch.setattr(Trainer, "_save_state", save_perturbed_state)


def test_retrained_model_has_another_signature_and_no_stale_predictions(
    compute_scores, reset_cache, change_processor
):
    cache_directory = reset_cache()
    first = compute_scores()
    assert first["cer"]["evaluator"] == parse_signature(first["read_cer"]["signature"])["evaluator"]

    shutil.rmtree(cache_directory / "judges")
    change_processor()
    second = compute_scores()
    assert second["read_cer"]["signature"] != first["read_cer"]["signature"]
    assert second["cer"]["evaluator"] != first["cer"]["evaluator"]
    assert second["read_cer"]["value"] != first["read_cer"]["value"]

    reset_cache()
    assert compute_scores() == second


def test_model_directory_gives_one_set_of_weights_on_any_machine(
    compute_scores, reset_cache, change_processor, tmp_path
):
    first = compute_scores(model_directory=tmp_path)
    reset_cache()
    change_processor()
    second = compute_scores(model_directory=tmp_path)
    assert second["read_cer"] == first["read_cer"]
    assert second["cer"]["signature"] == first["cer"]["signature"]
    assert second["cer"]["floor"]["real"] == first["cer"]["floor"]["real"]
    assert len(list(tmp_path.glob("*.safetensors"))) == 1


def test_scores_are_independent_of_bf16_support(compute_scores, reset_cache, monkeypatch):
    results = []
    for supports_bf16 in (False, True):
        reset_cache()
        monkeypatch.setattr(device, "supports_bf16", lambda _, value=supports_bf16: value)
        results.append(compute_scores())
    assert results[0] == results[1]


def test_other_metrics_and_retrain_keep_the_evaluation_weights(compute_scores):
    expected = compute_scores()
    assert compute_scores(["cer"])["cer"]["signature"] == expected["cer"]["signature"]
    retrained = compute_scores(["read_cer"], retrain=1)["read_cer"]
    assert retrained["evaluator"] == expected["read_cer"]["evaluator"]
    assert retrained["value"] == expected["read_cer"]["value"]


@pytest.mark.slow
def test_ranks_with_separate_caches_share_one_training(image_directories, tmp_path):
    stdout = run_torchrun("tests.bench.evaluation.separate_caches", *image_directories, tmp_path)
    first_id, second_id = json.loads(stdout)
    assert first_id == second_id
    assert [path.parts[-3] for path in tmp_path.glob("*/judges/*.pt")] == ["0"]
