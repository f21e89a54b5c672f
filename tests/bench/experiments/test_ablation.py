"""`ablate` for a method's studies, and the summary over seeds."""

from collections import Counter
from pathlib import Path

import pytest
from scipy import stats

from bench.evaluation.record import load_record
from bench.experiments.ablation_summary import compare_variants, format_ablation_summary
from bench.methods import get_method
from bench.methods.base import AblationStudy, AblationVariant
from bench.reporting.commands import format_run_group_commands
from bench.reporting.results import load_results
from bench.support.overrides import apply_overrides, list_differing_keys
from bench.training.checkpoint import Checkpoint
from bench.training.trainer import TrainingHistory
from diffbrush.config import PAPER

TRAINING_FLAGS = ("--device=cpu", "--preset=smoke", "--set=steps=8", "--set=batch_size=2")
SCORING_FLAGS = ("--metrics=spacing", "--set=scored_lines=4", "--set=sampling_steps=1")


def summarize_hwd(baseline_values, variant_values):
    """Return the summary of two variants with these HWD values, one per seed."""
    study = AblationStudy(["hwd"], [AblationVariant("A", {}), AblationVariant("B", {}, "A")])
    shared = {"method": "m", "preset": "smoke", "backbones": "reference", "skipped": {}}
    shared |= {"dataset": {"title": "Demo"}, "warnings": [], "record": {"path": Path()}}
    records = [
        shared
        | {"seed": seed, "ablation": {"study": "s", "variant": name}}
        | {"scores": {"hwd": {"value": value}}}
        for name, values in (("A", baseline_values), ("B", variant_values))
        for seed, value in enumerate(values)
    ]
    return compare_variants(study, records)


@pytest.fixture
def run_ablate(run_cli, tiny_dataset, tmp_path):
    flags = ("--dataset", tiny_dataset, "--results", tmp_path)
    return lambda *arguments, **options: run_cli("ablate", *flags, *arguments, **options)


@pytest.mark.usefixtures("skip_loss_curves")
@pytest.mark.parametrize("seeds", [[5], pytest.param([4, 5], marks=pytest.mark.slow)], ids=len)
def test_variants_share_phases_and_plans_and_resume(
    run_cli, run_ablate, tiny_dataset, tmp_path, monkeypatch, seeds
):
    record_step, phase_counts = TrainingHistory.record_step, Counter()

    def count_step(history, phase, *arguments):
        phase_counts[phase.name] += 1 / phase.step_count
        return record_step(history, phase, *arguments)

    monkeypatch.setattr(TrainingHistory, "record_step", count_step)
    flags = ("--study=components", *TRAINING_FLAGS, *SCORING_FLAGS, "--seeds", *seeds)
    summary = run_ablate(*flags)
    per_seed = {name: count / len(seeds) for name, count in phase_counts.items()}
    assert per_seed == pytest.approx({"aligner": 2, "diffusion": 2, "reader": 1, "content": 4})

    files = [file for variant in summary["variants"] for file in variant["records"]]
    records = [load_record(Path(file["path"])) for file in files]
    assert [record["seed"] for record in records] == seeds * 4
    assert records[0]["label"] == "DiffBrush (smoke, Base)"
    assert records[0]["label_parts"] == {"title": "DiffBrush", "tags": ["smoke"]}
    assert len({record["plans"]["scoring-half"]["hash"] for record in records}) == 1
    assert len({record["checkpoint"]["hash"] for record in records}) == len(records)
    base_values = [record["scores"]["spacing"]["value"] for record in records[: len(seeds)]]
    assert summary["variants"][0]["scores"]["spacing"]["values"] == base_values
    assert "| + D_word | + D_line | " in format_ablation_summary(summary)

    phase_counts.clear()
    assert run_ablate(*flags)["seeds"] == seeds
    assert not phase_counts

    # The last variant started from shared phases, and must equal a training from scratch.
    train_flags = ("--dataset", tiny_dataset, *TRAINING_FLAGS, "--seed=5")
    standalone = run_cli("train", *train_flags, "--out", tmp_path / "standalone")
    assert standalone["checkpoint"]["hash"] == records[-1]["checkpoint"]["hash"]


@pytest.mark.usefixtures("skip_loss_curves")
def test_variants_fine_tune_the_initial_checkpoint_as_train_does(
    run_cli, run_ablate, tiny_dataset, trained_checkpoint, tmp_path
):
    initial = trained_checkpoint.checkpoint
    flags = ("--init-from", initial.path, "--device=cpu", "--set=steps=4")
    summary = run_ablate("--study=discriminators", *flags, *SCORING_FLAGS)
    records = [load_record(Path(variant["records"][0]["path"])) for variant in summary["variants"]]
    assert {record["checkpoint"]["started_from"] for record in records} == {initial.weights_digest}
    assert records[2]["label"] == "DiffBrush (smoke, fine-tuned, Both)"
    assert records[2]["config"]["model"]["batch_size"] == initial.config.batch_size
    standalone = run_cli("train", "--dataset", tiny_dataset, *flags, "--out", tmp_path / "tuned")
    assert standalone["checkpoint"]["hash"] == records[2]["checkpoint"]["hash"]

    for group in load_results(tmp_path).run_groups:
        (command,) = format_run_group_commands(group, ["hwd"])
        assert "--init-from CHECKPOINT" in command
        assert "critics" not in command


@pytest.mark.parametrize(
    ("study", "message"),
    [("components", "Variant 'Base' of --study"), ("augmentation", "not --init-from")],
)
def test_initial_checkpoint_must_suit_every_variant(
    run_ablate, trained_checkpoint, tmp_path, study, message
):
    flags = ("--study", study, "--init-from", trained_checkpoint.checkpoint.path, "--dry-run")
    assert message in run_ablate(*flags, *SCORING_FLAGS, expect_error=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("skip_loss_curves")
def test_initial_checkpoint_keeps_its_sampling_settings_but_not_the_varied_ones(
    run_cli, run_ablate, tiny_dataset, tmp_path
):
    settings = ("--set=guidance=0", "--set=sampling_ratio=0.6")
    run_cli("train", "--dataset", tiny_dataset, *TRAINING_FLAGS, *settings, "--out", tmp_path / "a")
    flags = ("--init-from", tmp_path / "a", "--device=cpu", "--set=steps=2", *SCORING_FLAGS)
    variants = run_ablate("--study=ratio", *flags)["variants"]
    record = load_record(Path(variants[0]["records"][0]["path"]))
    config = Checkpoint.open(record["checkpoint"]["path"]).config
    assert (config.guidance, config.sampling_ratio) == (0, 0.25)


def test_initial_checkpoint_is_checked_for_test_leaks(run_cli, run_ablate, tiny_dataset, tmp_path):
    leaked = tmp_path / "leaked"
    run_cli("train", "--dataset", tiny_dataset / "test", *TRAINING_FLAGS, "--out", leaked)
    error = run_ablate("--study=ratio", "--init-from", leaked, "--dry-run", expect_error=True)
    assert "was trained on lines by these test writers" in error


def test_diffbrush_studies_change_the_documented_keys_and_include_the_full_model():
    changed_keys = {
        name: [
            list_differing_keys(PAPER, apply_overrides(PAPER, variant.overrides))
            for variant in study.variants
        ]
        for name, study in get_method("diffbrush").ablation_studies.items()
    }
    line, word, wrong = "critics.line", "critics.word", "critics.wrong_text_share"
    assert changed_keys == {
        "components": [["style_heads", line, word], [line, word], [word], []],
        "discriminators": [[line, word], [word], [], [wrong], [line, word, "critics.ctc"]],
        "style-losses": [[], ["vertical_weight"], ["horizontal_weight"]],
        "ratio": [[], *[["sampling_ratio"]] * 3],
        "content": [[line, word], [word], [line], [], [line, word, "critics.ctc"]],
    }


def test_paired_difference_matches_scipy():
    baseline, variant = [2.9, 4.0, 2.1], [3.1, 4.7, 2.2]
    low, high = stats.ttest_rel(variant, baseline).confidence_interval()
    difference = summarize_hwd(baseline, variant)["variants"][1]["differences"]["hwd"]
    assert difference == pytest.approx({"difference": 1 / 3, "low": low, "high": high})


def test_single_seed_has_no_interval():
    summary = summarize_hwd([1], [3])
    difference = summary["variants"][1]["differences"]["hwd"]
    assert difference == {"difference": 2, "low": None, "high": None}
    assert "| B | A | +2.00 |" in format_ablation_summary(summary)


@pytest.mark.parametrize(
    ("variant_values", "expected_cell"),
    [
        ([1.0, 2.1, 2.9], "-1.00 (-1.25 to -0.75), **better**"),
        ([3.0, 4.1, 4.9], "+1.00 (+0.75 to +1.25), **worse**"),
        ([2.1, 3.2, 4.0], "+0.10 (-0.15 to +0.35)"),
    ],
)
def test_table_marks_only_significant_differences(variant_values, expected_cell):
    table = format_ablation_summary(summarize_hwd([2.0, 3.0, 4.0], variant_values))
    assert "| A | 3.00 ± 1.00 |" in table
    assert f"| B | A | {expected_cell} |" in table


@pytest.mark.parametrize(("preset", "expected_seeds"), [("smoke", {0}), ("small", {0, 1, 2})])
def test_default_seeds_depend_on_the_preset(run_ablate, tmp_path, preset, expected_seeds):
    runs = run_ablate("--study=style-losses", "--dry-run", f"--preset={preset}")["runs"]
    assert {run["seed"] for run in runs} == expected_seeds
    assert {"alignment", "spacing"} < set(runs[0]["metrics"])
    assert not list(tmp_path.iterdir())


def test_default_method_is_the_one_that_defines_the_study(run_ablate, monkeypatch):
    # The search must not fail because another method's extra is missing.
    monkeypatch.setattr("bench.methods.diffusionpen.find_spec", lambda name: None)
    get_method.cache_clear()
    runs = run_ablate("--study=codebook", "--dry-run", "--preset=smoke")["runs"]
    sizes = [(run["method"], run["config"]["model"]["codebook"]) for run in runs]
    assert sizes == [("constant", 1024), ("constant", 512), ("constant", 2048)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--study=codebook --method=vatr", "--method=vatr has no ablation studies"),
        ("--study=ratios", "Did you mean 'ratio'"),
        ("--study=ratio --set=sampling_ratio=0.1", "varies model.sampling_ratio"),
        ("--study=ratio --amounts=5", "apply only to --study=augmentation"),
        ("--study=augmentation --method=real", "--method=real is the baseline"),
        ("--study=augmentation --metrics=hwd", "only cer and wer"),
        ("--study=augmentation --retrain=1", "Omit --retrain"),
    ],
)
def test_invalid_flags_are_rejected_before_any_work(run_ablate, tmp_path, flags, message):
    assert message in run_ablate(*flags.split(), expect_error=True)
    assert not list(tmp_path.iterdir())
