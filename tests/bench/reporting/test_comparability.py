"""Which measured rows are ranked against the published ones, and how the others are marked."""

import csv

import pytest

from bench.data.datasets import copiste
from bench.evaluation.record import load_record
from bench.reporting.dataset_sizes import FULL_SIZES, SetSize, count_foreign_writers
from bench.reporting.formats.latex import format_table
from tests.bench.reporting.results_builder import VERSION_1_RECORDS, edit_record, make_protocol

TABLE1 = "diffbrush-table1"
IAM_TEST_SIZE, CORPUS_SIZE = (161, 2925), (161, 25_000)


def get_hwd_column(results):
    return {header: cells[1] for header, cells in results.format_rows(TABLE1).items()}


def assert_marked_and_not_ranked(results, reason):
    """The last row of the IAM block has the lowest HWD."""
    *published_rows, row = results.get_table(TABLE1).blocks[0].rows
    assert published_rows[-1].cells[1].is_best
    assert (row.kind, row.is_ranked, row.cells[1].is_best) == ("measured", False, False)
    notes = [*row.header.notes, *row.cells[1].notes]
    assert notes[0].symbol == "§"
    assert any(reason in note.text for note in notes)


def test_comparable_row_is_ranked_below_the_published_rows_of_its_dataset(results):
    results.add_record("Mine", scores={"hwd": 1.2, "cer": 30})
    rows = results.list_rows(TABLE1)
    assert [row[0] for row in rows] == [*["published"] * 6, "measured"]
    assert [row[1:5] for row in rows[-2:]] == [
        ("DiffBrush", "one", "1.41", "*8.59*"),
        ("Mine", "one", "*1.20*", "30.00"),
    ]
    assert {row[0] for row in results.list_rows(TABLE1, block=1)} == {"published"}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"protocol": make_protocol("lines")}, "the protocol lines; the paper's is diffbrush"),
        ({"protocol": {"name": "diffbrush", "version": 1}}, "diffbrush version 1"),
        ({"backbones": "imagenet", "options": {"weights": "imagenet-vgg16"}}, "imagenet"),
        ({"options": {"weights": "local-vgg16"}}, "local weights"),
        ({"evaluation_preset": "small"}, "Not the paper's preset"),
        ({"precision": "bf16"}, "Computed in bf16"),
    ],
)
def test_row_with_other_settings_is_marked_and_not_ranked(results, fields, reason):
    results.add_record("Mine", scores={"hwd": 0.5}, **fields)
    assert_marked_and_not_ranked(results, reason)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (
            {"test": {"writers": 12, "items": 200, "hash": "a"}},
            "Partial IAM: the test set has 200 lines by 12 writers, and the full one 2,925 lines "
            "by 161 writers.",
        ),
        ({"test": {"writers": 161, "items": 2800, "hash": "a"}}, "Partial IAM"),
        ({"test": {"writers": 160, "items": 2925, "hash": "a"}}, "Partial IAM"),
        ({"train": {"writers": 339, "items": 2375, "hash": "a"}}, "training set has 2,375 lines"),
        ({"test": {"writers": 657, "items": 13353, "hash": "a"}}, "Not the split of IAM"),
        ({"test_style_seen": True}, "The test style was seen"),
        ({"writer_from": "page"}, "Each page counts as one writer"),
    ],
)
def test_row_with_other_real_sets_is_marked_in_every_table(results, fields, reason):
    path = results.add_record("Mine", scores={"hwd": 0.5})
    edit_record(path, lambda record: record["dataset"].update(fields))
    assert_marked_and_not_ranked(results, reason)
    assert reason in results.format_notes("scores-style")


def test_full_dataset_with_a_skipped_image_is_comparable(results):
    path = results.add_record("Mine", scores={"hwd": 0.5})
    edit_record(path, lambda record: record["dataset"]["test"].update(items=2924))
    assert get_hwd_column(results)["Mine"] == "*0.50*"


def test_score_record_with_the_protocols_sets_is_ranked(results):
    results.add_score_record("Mine", "iam", CORPUS_SIZE, IAM_TEST_SIZE, {"hwd": 0.5, "gs": 1})
    assert get_hwd_column(results)["Mine"] == "*0.50*"


@pytest.mark.parametrize(
    ("generated_size", "real_size", "extra_scores", "reason"),
    [
        (IAM_TEST_SIZE, IAM_TEST_SIZE, {"is": 2}, "has other sets for HWD."),
        ((100, 25_000), IAM_TEST_SIZE, {}, "has other sets for HWD."),
        (CORPUS_SIZE, IAM_TEST_SIZE, {"fid": 1, "cer": 1}, "has other sets for CER, FID."),
        (CORPUS_SIZE, (0, 2925), {}, "Partial IAM: the test set has 2,925 lines,"),
    ],
)
def test_score_record_with_other_sets_is_marked(
    results, generated_size, real_size, extra_scores, reason
):
    results.add_score_record("Mine", "iam", generated_size, real_size, {"hwd": 0.5} | extra_scores)
    assert_marked_and_not_ranked(results, reason)


def test_score_record_with_changed_settings_or_foreign_writers_is_marked(results):
    declared = {"name": "iam", "title": "IAM", "foreign_writers": 4}
    fields = {"declared_dataset": declared, "config": {"evaluation": {"gs_draws": 5}}}
    results.add_score_record("Mine", "iam", CORPUS_SIZE, IAM_TEST_SIZE, {"hwd": 0.5}, **fields)
    assert_marked_and_not_ranked(results, "Not the split of IAM: 4 of its writer IDs")
    assert_marked_and_not_ranked(results, "Changed from the preset: gs_draws=5.")


def test_marked_rows_do_not_affect_the_ranking_of_comparable_ones(results):
    results.add_record("font", scores={"hwd": 0.1})
    for name in ("a", "b"):
        results.add_record(name, scores={"hwd": 0.2}, options={"plan": "other"}, preset="small")
    results.add_record("Mine", scores={"hwd": 1})
    results.add_record("Near", scores={"hwd": 1.01})
    assert list(get_hwd_column(results).items())[5:] == [
        *(("DiffBrush", "1.41"), ("Mine", "*1.00*"), ("Near", "1.01≈")),
        *(("a§‡", "0.20"), ("b§‡", "0.20"), ("font", "0.10")),
    ]


def test_other_dataset_has_a_separate_ranked_block(results):
    for name, hwd in (("a", 2), ("b", 3)):
        results.add_record(name, "demo", {"hwd": hwd})
    assert results.format_column(TABLE1, 1, block=2) == {"a": "*2.00*", "b": "3.00"}
    assert "Synthetic" in results.format_notes(TABLE1)


def test_datasets_as_columns_mark_only_the_affected_cells(results):
    for dataset, protocol in (("iam-words", "constant"), ("imgur5k", "lines")):
        ablation = {"study": "codebook", "variant": "512 codes"}
        fields = {"ablation": ablation, "protocol": make_protocol(protocol)}
        results.add_record("constant", dataset, {"hwd": 0.5, "fid": 5}, **fields)
    assert results.list_rows("constant-supplement-table5")[2:] == [
        ("published", "2048", "0.86", "14.10", "*0.99*", "*11.48*", "*0.73*", "*10.22*"),
        ("measured", "512", "*0.50*", "*5.00*", "0.50§", "5.00§", "", ""),
    ]


@pytest.mark.parametrize(("name", "dataset"), [(TABLE1, "iam"), ("constant-table1", "iam-words")])
def test_marked_row_leaves_the_published_lines_unchanged(results, name, dataset):
    def format_body():
        return format_table(results.get_table(name)).partition(r"\bottomrule")[0].splitlines()

    expected = format_body()
    fields = {"backbones": "imagenet", "options": {"weights": "imagenet-vgg16"}}
    results.add_record("vatr", dataset, {"hwd": 0.1}, **fields)
    lines = format_body()
    assert [line for line in lines if line in expected] == expected
    assert not any("imagenet" in line for line in lines)


def test_full_sizes_match_the_published_lists(reference_data_directory):
    def count_lines(name, get_writer):
        text = (reference_data_directory / "data/iam/splits" / name).read_text()
        lines = text.strip().splitlines()
        return SetSize(len(set(map(get_writer, lines))), len(lines))

    def get_writer(line):
        return line.partition(",")[0]

    word_lists = ("gan.iam.tr_va.gt.filter27", "gan.iam.test.gt.filter27")
    assert FULL_SIZES["iam-words"] == tuple(count_lines(name, get_writer) for name in word_lists)
    assert count_lines("diffbrush-test-labels.txt", get_writer).is_close_to(FULL_SIZES["iam"].test)
    assert sum(size.items for size in FULL_SIZES["iam"]) == 13_353

    with (reference_data_directory / "data/cvl/lines.tsv").open(encoding="utf-8") as file:
        directories = {row["writer"]: row["folder"] for row in csv.DictReader(file, delimiter="\t")}
    for writer, directory in directories.items():
        assert count_foreign_writers("cvl", [writer]) == (directory == "testset")


@pytest.mark.parametrize("name", ["demo", "dhsd"])
def test_full_sizes_match_the_released_records(name):
    path = VERSION_1_RECORDS / f"diffbrush-{name}/record.json"
    summary = load_record(path)["dataset"]
    assert FULL_SIZES[name] == tuple(SetSize.from_summary(summary[s]) for s in ("train", "test"))


def test_partial_copiste_is_footnoted_with_its_counts(results):
    results.add_score_record("Mine", "copiste", (3, 30), (3, 30), {"hwd": 0.5})
    assert "30 lines by 3 writers, and the full one 1,099 lines by 53" in results.format_notes(
        TABLE1
    )
    totals = tuple(map(sum, zip(*FULL_SIZES["copiste"], strict=True)))
    assert totals == (copiste.WRITER_COUNT, copiste.LINE_COUNT)
    assert count_foreign_writers("copiste", [*copiste.read_test_writers(), "other"]) == 1
