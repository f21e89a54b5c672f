"""`run`, from the dataset to the record."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from bench.evaluation.registry import DEFAULT_METRICS

TRAINING_FLAGS = ("--preset=smoke", "--set=steps=6", "--set=batch_size=2")
SCORING_FLAGS = ("--set=recogniser.steps=2", "--set=classifier.steps=2", "--set=rewritten_lines=4")


def get_modification_times(directory):
    files = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path: path.stat().st_mtime_ns for path in files}


@pytest.fixture
def dry_run(run_cli, tiny_dataset, tmp_path):
    flags = ("--dataset", tiny_dataset, "--dry-run", "--results", tmp_path / "results")
    return lambda *arguments: run_cli("run", *flags, *arguments)


@pytest.mark.parametrize(
    ("flags", "expected_metrics", "image_count"),
    [
        ("--metrics=hwd,cer,spacing --set=scored_lines=8", ["hwd", "cer", "spacing"], 8),
        pytest.param("", DEFAULT_METRICS, 20, marks=pytest.mark.slow),
    ],
    ids=["three metrics", "default metrics"],
)
def test_run_end_to_end(
    run_cli,
    tiny_dataset,
    local_weight_flags,
    tmp_path,
    monkeypatch,
    flags,
    expected_metrics,
    image_count,
):
    monkeypatch.chdir(tmp_path)
    arguments = ("run", "--method=diffbrush", "--dataset", tiny_dataset, *local_weight_flags)
    arguments += (*TRAINING_FLAGS, *SCORING_FLAGS, *flags.split())
    record = run_cli(*arguments)

    assert list(record["scores"]) == expected_metrics
    assert (record["label"], record["protocol"]["name"]) == ("DiffBrush (smoke)", "lines")
    assert [record["dataset"][split]["items"] for split in ("train", "test")] == [16, 40]
    for name, score in record["scores"].items():
        assert score["signature"].startswith(name)
        assert ("interval" in score["reasons"]) == (score["low"] is None)
        assert ("floor" in score["reasons"]) == (score["floor"] is None)
        assert score["low"] is None or score["low"] <= score["value"] <= score["high"]
    generated = Path(record["generated"]["path"])
    image_names = [path.relative_to(generated) for path in generated.glob("test?/*.png")]
    assert len(image_names) == image_count
    assert r"& DiffBrush (smoke) & one &" in Path(record["table_row"]["path"]).read_text()
    for field in ("sample_sheet", "loss_curves"):
        assert Image.open(record[field]["path"]).width > 500

    # A repeated run writes nothing.
    modification_times = get_modification_times(tmp_path)
    assert run_cli(*arguments)["scores"] == record["scores"]
    assert get_modification_times(tmp_path) == modification_times

    # `train` finds the run's training, and `generate` reproduces its images.
    assert run_cli("train", "--dataset", tiny_dataset, *TRAINING_FLAGS)["resumed_from_step"] == 6
    plan, checkpoint = record["plans"]["scoring-half"]["path"], record["checkpoint"]["path"]
    repeated = run_cli("generate", "--checkpoint", checkpoint, "--plan", plan)["generated"]["path"]
    for name in image_names:
        assert Path(repeated, name).read_bytes() == (generated / name).read_bytes()

    # The record's paths stay valid when the results directory moves.
    shutil.move("results", "moved")
    record_path = "moved" / Path(record["record"]["path"]).relative_to("results")
    stored = json.loads(record_path.read_text())
    for field in ("checkpoint", "generated", "log", "sample_sheet", "sample_images"):
        assert (record_path.parent / stored[field]["path"]).exists()


def test_checkpoint_is_scored_under_the_diffbrush_protocol(
    run_cli, tiny_dataset, trained_checkpoint, local_weight_flags, tmp_path
):
    corpus = tmp_path / "corpus.txt"
    corpus.write_text("A line of text that is long enough for the plan.\n")
    flags = ("--checkpoint", trained_checkpoint.checkpoint.path, "--dataset", tiny_dataset)
    flags += ("--preset=smoke", "--protocol=diffbrush", "--metrics=hwd,gs", "--results", tmp_path)
    flags += ("--set=corpus_lines=12", "--set=guidance=0", "--set=sampling_steps=1")
    flags += ("--set=scored_lines=8", "--set=gs_draws=1")
    record = run_cli("run", *flags, *local_weight_flags, f"--local=wikitext={corpus}")
    assert record["plans"]["wikitext"]["items"] == record["scores"]["hwd"]["n"] == 12
    assert "counts:12/16" in record["scores"]["hwd"]["signature"]  # twice `scored_lines`
    assert record["config"]["model"]["guidance"] == 0
    assert "never saw" in record["warnings"][0]


def test_checkpoint_is_not_scored_on_its_training_writers(
    run_cli, tiny_dataset, trained_checkpoint, tmp_path
):
    rows = [f"{path},{path.parent.name},owl,test" for path in tiny_dataset.glob("train/*/*.png")]
    (tmp_path / "manifest.csv").write_text("\n".join(["image,writer,text,split", *rows]))
    flags = ("--checkpoint", trained_checkpoint.checkpoint.path, "--dataset", tmp_path, "--dry-run")
    assert "trained on lines by these test writers" in run_cli("run", *flags, expect_error=True)


def test_dry_run_resolves_the_defaults_and_writes_nothing(
    dry_run, trained_checkpoint, tmp_path, monkeypatch
):
    small = dry_run("--set=batch_size=1")
    assert small["estimate"]["seconds"] > 0
    # Estimating the paper's model would need its VAE, and take a minute.
    monkeypatch.setattr(
        "bench.training.cost_estimate.estimate_training_cost", lambda *_: small["estimate"]
    )
    paper = dry_run("--preset=paper")
    assert (small["label"], small["protocol"]["name"]) == ("DiffBrush (small)", "lines")
    assert (paper["label"], paper["protocol"]["name"]) == ("DiffBrush", "diffbrush")
    assert dry_run("--preset=paper", "--set=steps=9")["label"] == "DiffBrush (modified)"
    loaded = dry_run("--checkpoint", trained_checkpoint.checkpoint.path)
    assert (loaded["label"], loaded["protocol"]["name"]) == ("DiffBrush (smoke)", "lines")
    assert small["metrics"] == DEFAULT_METRICS
    assert loaded["config"]["evaluation"] == paper["config"]["evaluation"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method=difbrush", "Did you mean 'diffbrush'"),
        ("--dataset=dmeo", "Did you mean 'demo'"),
        ("--dataset=iam", "registration"),
        ("--preset=huge", "invalid choice"),
        ("--set=stepz=1", "Did you mean 'steps'"),
        ("--device=abacus", "no device 'abacus'"),
        ("--checkpoint=missing.safetensors", "no checkpoint"),
        ("--local=hwd=missing.pth", "no file"),
        ("--set=epochs=1", "also set steps=none"),
        ("--set=head_dropout=2", "below 1"),
        ("--seed=-1", "expected an integer from 0"),
        ("--label=mine", "--label=mine requires --generated"),
        ("--export=tasks --method=font", "are for an external model"),
    ],
)
def test_invalid_flags_are_rejected_before_any_work(
    run_cli, tiny_dataset, tmp_path, flags, message
):
    arguments = ("run", "--dataset", tiny_dataset, "--results", tmp_path, *flags.split())
    assert message in run_cli(*arguments, expect_error=True)
    assert not list(tmp_path.iterdir())
