"""`ablate --study augmentation`."""

from dataclasses import replace
from pathlib import Path

import pytest

from bench.config import PRESETS
from bench.data.directories import read_image_set
from bench.evaluation.record import load_record
from bench.experiments.augmentation import compute_improvement_rates
from bench.training.trainer import Trainer

ONE_EPOCH_FLAGS = ("--preset=smoke", "--set=recogniser.steps=none", "--set=recogniser.epochs=1")


def load_records(summary):
    files = [file for variant in summary["variants"] for file in variant["records"]]
    return [load_record(Path(file["path"])) for file in files]


@pytest.fixture
def run_study(run_cli, tiny_dataset, tmp_path):
    flags = ("--device=cpu", "--dataset", tiny_dataset, "--results", tmp_path)
    return lambda *arguments: run_cli("ablate", "--study=augmentation", *flags, *arguments)


def test_every_amount_trains_for_the_same_step_count(run_study, monkeypatch, reset_cache):
    run_trainer, trainings = Trainer.run, []

    def record_training(trainer, sampler, device_context, seed, *arguments, **keywords):
        step_count = trainer.phases[0].step_count
        if trainer.history.total_steps < step_count:  # A finished training is only loaded.
            trainings.append((seed, trainer.model.data_summary.lines, step_count))
        return run_trainer(trainer, sampler, device_context, seed, *arguments, **keywords)

    monkeypatch.setattr(Trainer, "run", record_training)
    flags = (*ONE_EPOCH_FLAGS, "--method=font", "--seeds", 3, 4, "--amounts", 40, 16)
    summary = run_study(*flags)
    assert trainings == [(seed, line_count, 2) for seed in (3, 4) for line_count in (16, 32, 56)]

    records = load_records(summary)
    assert [record["augmentation"]["generated"] for record in records] == [0, 0, 16, 16, 40, 40]
    assert [record["method"] for record in records[1:3]] == ["real", "font"]
    assert len({record["scores"]["cer"]["signature"] for record in records[:2]}) == 1
    real, augmented, _ = (variant["scores"]["cer"]["mean"] for variant in summary["variants"])
    assert summary["improvement_rate"]["Real + 16"] == pytest.approx(100 * (1 - augmented / real))

    trainings.clear()
    assert run_study(*flags) == summary
    assert not trainings


@pytest.mark.parametrize(("real_cer", "expected"), [(8, {"Real + 1": 25}), (0, {})])
def test_improvement_rate_is_the_relative_cer_reduction(real_cer, expected):
    mean_cer = {"Real": real_cer, "Real + 1": 6}
    variants = [{"name": name, "scores": {"cer": {"mean": cer}}} for name, cer in mean_cer.items()]
    assert compute_improvement_rates({"variants": variants}) == expected


def test_generators_share_the_baseline_record(run_study, trained_checkpoint):
    checkpoint, flags = trained_checkpoint.checkpoint, (*ONE_EPOCH_FLAGS, "--amounts=4")
    trained = run_study(*flags, "--checkpoint", checkpoint.path, "--set=sampling_steps=1")
    font = run_study(*flags, "--method=font")
    assert trained["variants"][0]["records"] == font["variants"][0]["records"]
    assert load_records(trained)[1]["checkpoint"]["hash"] == checkpoint.weights_digest


@pytest.mark.parametrize(("flags", "real_count"), [((), 16), (("--set=rewritten_lines=12",), 12)])
def test_recognisers_get_all_real_lines_unless_overridden(
    run_study, monkeypatch, flags, real_count
):
    config = PRESETS["smoke"].evaluation
    config = replace(config, rewritten_lines=8, recogniser=replace(config.recogniser, steps=1))
    monkeypatch.setitem(PRESETS, "small", replace(PRESETS["small"], evaluation=config))
    _, record = load_records(run_study("--method=font", "--seeds=0", "--amounts=4", *flags))
    assert record["augmentation"]["real"] == real_count
    has_warning = any("overstates the benefit" in warning for warning in record["warnings"])
    assert has_warning == (real_count < 16)


@pytest.mark.parametrize(
    ("real_count", "expected"), [(16, []), (12, ["4 more real training images"])]
)
def test_generator_with_more_training_images_is_labelled(
    run_study, trained_checkpoint, real_count, expected
):
    flags = (*ONE_EPOCH_FLAGS, "--amounts=4", f"--set=rewritten_lines={real_count}")
    baseline, record = load_records(
        run_study(*flags, "--checkpoint", trained_checkpoint.checkpoint.path)
    )
    assert record["label_parts"]["tags"] == ["smoke", *expected]
    assert baseline["label"] == "Real"


def test_new_texts_exclude_the_dataset_and_other_characters(
    run_study, run_cli, tiny_dataset, tmp_path
):
    train_set, test_set = (read_image_set(tiny_dataset / split) for split in ("train", "test"))
    word = train_set.texts[0].split()[0]
    new_texts = [word[::-1], word[1:], word[:2], word[0]]
    rows = [*train_set.texts, *test_set.texts, "Øre", *new_texts, *new_texts]
    (path := tmp_path / "texts.txt").write_text("\n".join(rows), encoding="utf-8")
    flags = (*ONE_EPOCH_FLAGS, "--method=font", "--text-file", path)

    _, record = load_records(run_study(*flags, "--amounts=4"))
    (directory,) = tmp_path.glob("artifacts/generated/new-texts-*")
    generated = read_image_set(directory)
    assert sorted(generated.texts) == sorted(new_texts)
    assert generated.writers == train_set.writers
    assert "new texts" in record["label"]

    flags = "ablate", "--study=augmentation", "--dataset", tiny_dataset, *flags, "--amounts=5"
    assert "has 4 distinct texts" in run_cli(*flags, "--dry-run", expect_error=True)
    # An image set supplies its transcriptions.
    error = run_cli(*flags, "--text-file", directory, "--dry-run", expect_error=True)
    assert f"{directory} has 4 distinct texts" in error
