import re

import pytest

from bench.methods import METHODS, get_method
from bench.reporting.paper_specs import METHODS_BY_TITLE, load_paper_specs
from bench.reporting.results import load_results
from bench.reporting.table_index import create_tables

SPECS = {spec.name: spec for spec in load_paper_specs()}
PAPER_TEXTS = {"paper": "papers/diffbrush.txt", "supplement": "papers/constant-supplement.txt"}


def parse_decimals(text):
    text = re.sub(r"\N{MULTIPLICATION SIGN}10\^\{(-\d)\}", r"e\1", text)
    return [float(number) for number in re.findall(r"\d+\.\d+(?:e-\d)?", text)]


def contains_sequence(numbers, sequence):
    windows = (numbers[start : start + len(sequence)] for start in range(len(numbers)))
    return bool(sequence) and sequence in windows


@pytest.mark.parametrize("name", [name for name in SPECS if SPECS[name].source in PAPER_TEXTS])
def test_published_table_matches_the_papers_text(name, results, reference_data_directory):
    spec = SPECS[name]
    text = (reference_data_directory / PAPER_TEXTS[spec.source]).read_text()
    rows = [
        [cell.estimate and cell.estimate.value for cell in row.cells]
        for row in results.get_rows(f"{name}-published")
        if not row.header.notes
    ]
    if spec.kind in ("datasets", "costs"):  # The paper prints these tables transposed.
        rows = list(zip(*rows, strict=True))
        for pair in (row for row in rows if all(isinstance(value, int) for value in row)):
            assert re.search(r"\b{}(\D+10\^6\$)?\s+\$?{}\b".format(*pair), text)
    numbers = [value for row in rows for value in row if isinstance(value, float)]
    assert spec.kind == "datasets" or contains_sequence(parse_decimals(text), numbers)


def test_poster_and_readme_values_match_the_reference_notes(reference_data_directory):
    expected = parse_decimals((reference_data_directory / "notes/protocols.md").read_text())
    sequences = [
        [value for value in row.values if isinstance(value, float)]
        for spec in SPECS.values()
        for row in spec.rows
        if row.values and (row.source or spec.source) not in PAPER_TEXTS
    ]
    assert len(sequences) > 30
    assert [values for values in sequences if not contains_sequence(expected, values)] == []


def test_derived_published_values_are_consistent():
    real_only, *augmented = (row.values for row in SPECS["diffbrush-table3"].rows)
    for cer, _, rate in augmented:
        assert rate == pytest.approx(100 * (real_only[0] - cer) / real_only[0], abs=0.01)
    real_row, fake_row = SPECS["diffbrush-table2"].rows
    (true_real, false_fake, accuracy), (false_real, true_fake) = real_row.values, fake_row.values
    totals = (true_real + false_fake, false_real + true_fake, true_real + true_fake)
    assert totals == pytest.approx((50, 50, accuracy))


def test_rows_name_existing_methods_and_variants():
    assert sorted(METHODS_BY_TITLE.values()) == sorted(METHODS)
    studies = {}
    for method in METHODS:
        studies |= get_method(method).ablation_studies
    specs = {s.study: s for s in SPECS.values() if s.study not in (None, "augmentation")}
    del studies["discriminators"]  # It is in neither paper, so only `scores-*` show it.
    assert specs.keys() == studies.keys()
    for name, spec in specs.items():
        variants = studies[name].variants
        assert {row.variant for row in spec.rows} - {None} == {variant.name for variant in variants}


def test_row_names_are_unique_within_a_dataset():
    for spec in SPECS.values():
        assert len({(row.dataset, row.name) for row in spec.rows}) == len(spec.rows)


def test_best_published_value_is_computed(results):
    rows = results.format_rows("constant-table2-published")
    assert (rows["DiffusionPen"][4], rows["CONSTANT"][4]) == ("*1.52*", "1.61")
    assert results.format_rows("diffbrush-table1-published")["DiffBrush"] == [
        *("one", "*1.41*", "*8.59*", "*28.60*", "*8.69*", "*1.85*", "*2.35e-03*")
    ]


def test_conflicting_paper_versions_have_a_footnote(results):
    notes = results.format_notes("diffbrush-figure6-published")
    assert all(value in notes for value in ("54.64", "84.33", "1.41"))


def test_table_without_published_values_has_no_published_variant(results):
    names = create_tables(load_results(results.path))
    for stem in ("diffbrush-ratio", "diffbrush-figure9"):
        assert [name for name in names if name.startswith(stem)] == [stem, f"{stem}-measured"]


def test_measured_tables_contain_no_published_values(results):
    tables = create_tables(load_results(results.path)).values()
    measured = [table for table in tables if table.variant == "measured"]
    assert len(measured) > 20
    assert not any(cell.estimate for table in measured for cell in table.cells)
