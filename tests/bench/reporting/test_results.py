import pytest

from bench.reporting.results import load_results
from tests.bench.reporting.results_builder import edit_record


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ('"scores"', '"scores" "', "not valid JSON"),
        ('"scores"', '"marks"', "the key 'scores' is missing"),
        ('"value": 2', '"value": NaN', "not finite"),
        ('"value": 2', '"value": "2"', "is corrupt: Expected `float`"),
        ('"writers": 496', '"writers": null', "$.dataset.train.writers"),
        ('"plans": {}', '"plans": {"a": []}', "$.plans"),
        ('"version": 1', '"version": 2', "newer htgbench"),
        ("htgbench-record", "other", "not an htgbench record"),
    ],
)
def test_corrupt_record_is_reported_before_any_output(run_cli, results, old, new, expected_message):
    path = results.add_record()
    path.write_text(path.read_text().replace(old, new))
    error = run_cli("report", "--results", results.path, expect_error=True)
    assert expected_message in error
    assert str(path) in error
    assert not (results.path / "report").exists()


def test_corrupt_user_study_is_reported(run_cli, results):
    path = results.add_user_study(
        "preference", shares={"Mine": {"value": "60", "low": 1, "high": 2}}
    )
    error = run_cli("report", "--results", results.path, expect_error=True)
    assert f"{path} is corrupt" in error
    assert "$.shares" in error


def test_load_results_skips_other_files_and_link_cycles(results):
    path = results.add_record()
    for name in ("artifacts/x/record.json", ".trash/record.json", "notes.json"):
        (results.path / name).parent.mkdir(parents=True, exist_ok=True)
        (results.path / name).write_text("[]")
    (results.path / "loop").symlink_to(results.path)
    path.write_text(path.read_text(), encoding="utf-16")
    assert load_results(results.path).record_count == 1


def test_unknown_metric_and_study_kind_are_omitted_with_a_warning(run_cli, results, caplog):
    path = results.add_record(scores={"hwd": 1.5})
    for key in ("scores", "per_writer", "confusions"):
        edit_record(path, lambda record, key=key: record[key].update(magic={"value": [1, 2]}))
    results.add_user_study("ranking")
    assert run_cli("report", "--results", results.path)["records"] == 1
    assert [row.cells[0].text for row in results.get_rows()] == ["1.50"]
    markdown = (results.path / "report/report.md").read_text("utf-8")
    for text in (markdown, caplog.text):
        assert "metric 'magic' is unknown" in text
        assert "study kind 'ranking' is unknown" in text
