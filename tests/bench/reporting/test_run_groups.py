"""Which records share a row, and which rows share a ranking."""

import csv
import io
from dataclasses import replace
from itertools import combinations
from statistics import stdev

import pytest

from bench.evaluation.protocols import PROTOCOLS
from bench.reporting.measured import ONE_CHECKPOINT, UNVERIFIED_WEIGHTS
from bench.reporting.ranking import OTHER_EVALUATOR
from bench.reporting.report import format_text_files
from bench.reporting.results import load_results
from tests.bench.reporting.results_builder import VERSION_1_RECORDS, edit_record, make_score

PLUGIN = "my_models:Model"
TRAINED = {"log": {"path": "log.csv"}}


def get_values(results):
    return sorted(row.cells[0].text for row in results.get_rows())


def make_source(identity, checkpoint_name=None):
    return {"source": {"identity": identity, "checkpoint_name": checkpoint_name}}


def make_checkpoint(weights_hash, training_key=None):
    return {"checkpoint": {"hash": weights_hash, "step": 10, "training_key": training_key}}


def make_plans(directory_name):
    return {"plans": {"scoring-half": {"hash": "p", "generated": {"path": directory_name}}}}


def convert_to_legacy(path):
    edit_record(path, lambda record: record.pop("source"))


def test_seeds_are_pooled_and_a_rerun_adds_its_metrics(results):
    for seed, hwd in enumerate((1, 2, 6)):
        results.add_record(scores={"hwd": hwd}, seed=seed)
    results.add_record(scores={"hwd": 1, "fid": 8})
    hwd, _, _, fid, *_ = results.get_table("diffbrush-table1-measured").blocks[0].rows[-1].cells[1:]
    assert (hwd.text, hwd.details) == ("3.00", (f"± {stdev([1, 2, 6]):.2f}",))
    assert (fid.text, fid.notes[0].text) == ("8.00", "From 1 of the row's seeds.")


def test_different_models_get_separate_qualified_rows(results):
    for step, weights in ((900, "a"), (1000, "b"), (1000, "c")):
        results.add_record(checkpoint={"step": step, "hash": weights})
    results.add_record("vatr")
    results.add_record("vatr", seed=1, options={"weights": "local"})
    details = [row.header.details for row in results.get_table().blocks[0].rows]
    assert details == [
        *(("step 900",), ("step 1,000, run001",), ("step 1,000, run002",), ("run003",), ("run004",))
    ]


@pytest.mark.parametrize(
    ("method", "first", "second", "is_pooled"),
    [
        (PLUGIN, make_source("a", "a.pt"), make_source("b", "b.pt"), False),
        (PLUGIN, make_source("a", "a.pt"), make_source("a", "a.pt"), True),
        (PLUGIN, {}, {}, False),
        (PLUGIN, TRAINED | make_checkpoint("a"), TRAINED | make_checkpoint("b"), False),
        ("elsewhere", make_source(None), make_source(None), False),
        ("elsewhere", make_source("label:Mine"), make_source("label:Mine"), True),
        ("vatr", TRAINED | make_checkpoint("a"), TRAINED | make_checkpoint("b"), True),
        ("vatr", make_checkpoint("a"), make_checkpoint("b"), False),
        ("vatr", make_checkpoint("a"), make_checkpoint("a"), True),
        ("vatr", make_checkpoint("a", "key"), make_checkpoint("b", "key"), True),
        ("vatr", make_checkpoint("a", "key"), make_checkpoint("b", "other"), False),
    ],
)
def test_only_known_replicates_are_pooled(results, method, first, second, is_pooled):
    results.add_record(method, scores={"hwd": 1.81}, seed=0, **first)
    results.add_record(method, scores={"hwd": 14.45}, seed=1, **second)
    assert get_values(results) == (["8.13"] if is_pooled else ["1.81", "14.45"])
    assert len({row.header.details for row in results.get_rows()}) == (1 if is_pooled else 2)


@pytest.mark.parametrize("second_seed", [0, 1])
def test_training_sets_get_separate_named_rows(results, second_seed):
    results.add_record(scores={"hwd": 1.81}, **TRAINED)
    path = results.add_record(scores={"spacing": 1}, seed=second_seed, **TRAINED)
    edit_record(path, lambda record: record["dataset"]["train"].update(hash="0123456789"))
    details = [row.header.details for row in results.get_rows()]
    assert details == [("training set iam",), ("training set 012345",)]


@pytest.mark.parametrize(("directory_name", "row_count"), [("first", 1), ("second", 2)])
def test_legacy_plugin_metrics_merge_only_for_equal_images(results, directory_name, row_count):
    convert_to_legacy(results.add_record(PLUGIN, scores={"hwd": 1}, **make_plans("first")))
    convert_to_legacy(
        results.add_record(PLUGIN, scores={"spacing": 2}, **make_plans(directory_name))
    )
    assert len(results.get_rows()) == row_count


def test_plugin_rows_name_their_checkpoints(results):
    results.add_record(PLUGIN, scores={"hwd": 1}, **make_source("a", "early.pt"))
    results.add_record(PLUGIN, scores={"spacing": 2}, **make_source("b", "late.pt"))
    assert [row.header.details for row in results.get_rows()] == [("early.pt",), ("late.pt",)]
    assert all("--checkpoint" in command for command in results.get_table().commands)


def test_reloaded_checkpoint_is_not_another_training_seed(results):
    results.add_record(scores={"hwd": 1}, seed=0, **TRAINED | make_checkpoint("a", "key"))
    results.add_record(scores={"hwd": 9}, seed=1, **make_checkpoint("a", "key"))
    results.add_record(scores={"hwd": 3}, seed=2, **TRAINED | make_checkpoint("b", "key"))
    assert get_values(results) == ["2.00", "9.00"]
    assert ONE_CHECKPOINT not in results.get_table().markers

    for seed in (0, 1):
        results.add_record("vatr", seed=seed, **make_checkpoint("c"))
    assert ONE_CHECKPOINT in results.get_rows()[-1].header.notes


def add_recognition_record(results, method, value, real_cer, evaluator=None, **fields):
    """Without `evaluator`, the scores are as release 0.1.0 wrote them."""
    path = results.add_record(method, **fields)
    scores = {name: make_score(name, value) for name in ("cer", "read_cer", "read_wer")}
    for name, summary in scores.items():
        summary["floor"]["real"] = 5 if name == "read_wer" else real_cer
        summary["signature"] += f"|judge:j{fields.get('evaluation_seed', 0)}"
        if evaluator:
            summary["evaluator"] = evaluator
            summary["signature"] += "" if name == "cer" else f"|evaluator:{evaluator}"
        summary["signature"] += f"|seed:{fields.get('evaluation_seed', 0)}"
    edit_record(path, lambda record: record.update(scores=scores))
    return path


@pytest.mark.parametrize("evaluators", [(None, None, None), ("x", "x", "y")])
def test_separately_trained_evaluators_are_not_ranked_together(results, evaluators):
    rows = zip("abc", (2, 3, 1), (0.41, 0.41, 0.32), evaluators, strict=True)
    for row in rows:
        add_recognition_record(results, *row)
    best, second, other = (row.cells for row in results.get_rows("scores-content"))
    assert all(cell.is_best for cell in best)
    assert not any(cell.notes for cell in second)
    assert all(cell.notes == (OTHER_EVALUATOR,) and not cell.is_best for cell in other)


def test_equal_weights_are_ranked_despite_inference_rounding(results):
    add_recognition_record(results, "a", 2, 0.41, "x")
    add_recognition_record(results, "b", 1, 0.42, "x")
    assert all(cell.is_best for cell in results.get_rows("scores-content")[1].cells)


def test_training_seeds_with_different_evaluators_are_not_pooled(results):
    add_recognition_record(results, "vatr", 2, 0.41, seed=0)
    add_recognition_record(results, "vatr", 1, 0.32, seed=1)
    assert len(results.get_rows("scores-content")) == 2


def test_legacy_and_current_evaluation_models_are_not_pooled(results):
    convert_to_legacy(add_recognition_record(results, "font", 2, 0.41))
    add_recognition_record(results, "font", 1, 0.32, "x", seed=1, evaluation_seed=1)
    assert len(results.get_rows("scores-content")) == 2


def test_one_differing_evaluator_among_several_seeds_is_marked(results):
    for method, value, evaluators in (("diffbrush", 2, "xy"), ("vatr", 1, "xz")):
        for seed, evaluator in enumerate(evaluators):
            fields = {"seed": seed, "evaluation_seed": seed}
            add_recognition_record(results, method, value, 0.4, evaluator, **fields)
    _, other = results.get_rows("scores-content")
    assert all(cell.notes == (OTHER_EVALUATOR,) for cell in other.cells)


def test_released_records_are_ranked_only_with_equal_real_cer():
    groups = load_results(VERSION_1_RECORDS).run_groups
    cers = [group.scores["cer"] for group in groups if group.first_run.setup.dataset == "demo"]
    baselines = [
        (cer.signatures, round(cer.real_baseline[0], 2)) for cer in cers if cer.real_baseline
    ]
    assert {real_cer for _, real_cer in baselines} == {0.41, 0.32}
    for (signatures, real_cer), (other_signatures, other_real_cer) in combinations(baselines, 2):
        assert (signatures == other_signatures) == (real_cer == other_real_cer)


def test_protocol_versions_get_separate_marked_blocks(results, monkeypatch):
    monkeypatch.setitem(PROTOCOLS, "diffbrush", replace(PROTOCOLS["diffbrush"], version=2))
    for version, scores in ((1, {"hwd": 1, "cer": 1}), (2, {"hwd": 5})):
        protocol = {"name": "diffbrush", "version": version}
        results.add_record(scores=scores, seed=version, protocol=protocol)
    for table_name in ("scores-style", "diffbrush-table1-measured"):
        current, outdated = results.get_table(table_name).blocks[:2]
        assert "version" not in str(current.header)
        assert "diffbrush version 1" in outdated.header.details[0]
    assert "--metrics hwd cer wer" in outdated.rows[-1].cells[-1].commands[0]
    csv_rows = csv.DictReader(io.StringIO(format_text_files(results.build_report())["tables.csv"]))
    datasets = {row["value"]: row["dataset"] for row in csv_rows if row["table"] == "scores-style"}
    assert datasets == {
        "5": "IAM [diffbrush, reference]",
        "1": "IAM [diffbrush version 1, reference]",
    }


def test_legacy_hwd_label_is_marked_as_unverified(results):
    convert_to_legacy(results.add_record("diffbrush"))
    results.add_record("vatr")
    assert [UNVERIFIED_WEIGHTS in row.cells[0].notes for row in results.get_rows()] == [True, False]


def test_dataset_copies_with_different_test_sets_get_separate_blocks(results):
    results.add_record()
    path = results.add_record()
    edit_record(path, lambda record: record["dataset"]["test"].update(hash="0123456789"))
    assert [block.header.text for block in results.get_table().blocks] == ["IAM 012345", "IAM iam"]
