import pytest

from bench.data.directories import read_image_set
from bench.data.manifest import read_manifest, write_manifest
from bench.evaluation.models.base import EvaluationModel

CONVERGING_SETTINGS = {
    "recogniser.steps": 400,
    "recogniser.distortion": 0.2,
    "classifier.steps": 40,
    "classifier.batch_size": 8,
}


@pytest.fixture
def relabel(tiny_dataset, tmp_path):
    """Return a function that copies the test set with its writers or texts shifted by ten rows."""

    def shift_column(column):
        entries = read_manifest(tiny_dataset / "test/manifest.csv")
        rows = []
        for entry, shifted in zip(entries, entries[10:] + entries[:10], strict=True):
            labels = {"writer": entry.writer, "text": entry.text, column: getattr(shifted, column)}
            rows.append((str(entry.path), labels["writer"], labels["text"], ""))
        write_manifest(tmp_path / "manifest.csv", rows)
        return tmp_path

    return shift_column


@pytest.fixture
def score_after_training(evaluate):
    def score_metric(generated, real, metric):
        record = evaluate(generated, real, metrics=[metric], settings=CONVERGING_SETTINGS)
        return record["scores"][metric]["value"]

    return score_metric


@pytest.mark.slow
def test_error_rates_are_low_only_for_correct_texts(score_after_training, tiny_dataset, relabel):
    real, mislabelled = tiny_dataset / "test", relabel("text")
    assert score_after_training(real, real, "cer") < 15
    assert score_after_training(mislabelled, real, "read_cer") > 50
    assert score_after_training(mislabelled, real, "cer") > 50


@pytest.mark.slow
def test_writer_accuracy_is_high_only_for_correct_writers(
    score_after_training, tiny_dataset, relabel
):
    real = tiny_dataset / "test"
    assert score_after_training(real, real, "writer_acc") > 75
    assert score_after_training(relabel("writer"), real, "writer_acc") < 15


@pytest.mark.parametrize(
    ("metric", "label", "is_trained_on_generated", "expected_value"),
    [
        ("cer", "text", True, 0),
        ("read_wer", "text", False, 0),
        ("writer_acc", "writer", False, 100),
    ],
)
def test_model_is_trained_on_one_set_and_tested_on_the_other(
    evaluate, image_directories, monkeypatch, metric, label, is_trained_on_generated, expected_value
):
    set_pairs = set()

    def predict_true_labels(model, image_set, _):
        set_pairs.add((model.train_set.digest, image_set.digest))
        return [getattr(sample, label) for sample in image_set]

    monkeypatch.setattr(EvaluationModel, "predict", predict_true_labels)
    record = evaluate(*image_directories, metrics=[metric])
    generated, real = (read_image_set(directory).digest for directory in image_directories)
    assert set_pairs == {(generated, real) if is_trained_on_generated else (real, generated)}
    assert record["scores"][metric]["value"] == expected_value


@pytest.mark.parametrize("metric", ["read_cer", pytest.param("writer_acc", marks=pytest.mark.slow)])
def test_additional_models_are_trained_only_with_retrain(
    evaluate, image_directories, reset_cache, metric
):
    cache_directory = reset_cache()
    scores, model_counts = [], []
    for retrain in (None, 0, 2):
        record = evaluate(*image_directories, metrics=[metric], retrain=retrain)
        scores.append(record["scores"][metric])
        model_counts.append(len(list(cache_directory.glob("judges/*.pt"))))
    default, with_baseline, with_seeds = scores
    assert model_counts == [1, 2, 4]
    assert default["floor"] is None and with_baseline["floor"]["n"] == 6
    assert default["value"] == with_baseline["value"] == with_seeds["value"]
    assert with_seeds["low"] <= default["low"] and default["high"] <= with_seeds["high"]
    record = evaluate(*image_directories, metrics=["cer"], retrain=0)
    assert record["scores"]["cer"]["floor"]["n"] == 6


def test_texts_shared_with_the_training_set_are_reported(evaluate, image_directories):
    _, real = image_directories
    warnings = "".join(evaluate(real, real, metrics=["cer", "wer", "read_cer"])["warnings"])
    for names in ("cer and wer", "read_cer and read_wer"):
        assert warnings.count(f"15 of the 15 texts that {names} are tested on") == 1
