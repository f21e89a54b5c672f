import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from bench.reporting.figures import select_aligned_samples
from bench.reporting.report import build_report, format_text_files
from bench.reporting.results import load_results
from tests.bench.reporting.results_builder import COMMITTED_RESULTS, VERSION_1_RECORDS


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def test_committed_tables_are_up_to_date():
    expected = format_text_files(build_report(load_results(COMMITTED_RESULTS)))
    directory = COMMITTED_RESULTS / "report"
    committed = {f"tables/{path.name}" for path in (directory / "tables").iterdir()}
    stale = [
        name for name, text in expected.items() if (directory / name).read_text("utf-8") != text
    ]
    assert not [*stale, *committed - expected.keys()], "Run `make report`."


def assert_report_is_reproducible(run_cli, results_directory, tmp_path):
    """Build a copy of the results in a process without torch, and return this process's output."""
    ignore = shutil.ignore_patterns("artifacts", "report")
    shutil.copytree(results_directory, tmp_path / "copy", ignore=ignore)
    script = "from bench.report import main; import sys; sys.exit(main() or 'torch' in sys.modules)"
    flags = ["--results", tmp_path / "copy", "--out", tmp_path / "first"]
    subprocess.run([sys.executable, "-c", script, *flags], check=True)
    output = run_cli("report", "--results", results_directory, "--out", tmp_path / "second")
    assert read_files(tmp_path / "first") == read_files(tmp_path / "second")
    assert get_figure_kinds(output) == {"scores", "samples", "losses"}
    return output


def get_figure_kinds(output):
    return {name.partition("-")[0] for name in output["figures"]}


def test_report_is_reproducible_without_torch(run_cli, results, tmp_path):
    path = results.add_record(sample_sheet={"path": "samples.png"}, log={"path": "log.csv"})
    for name in ("samples.png", "log.csv"):
        shutil.copy(VERSION_1_RECORDS / "vatr-demo" / name, path.parent)
    assert_report_is_reproducible(run_cli, results.path, tmp_path)


@pytest.mark.slow
def test_committed_report_is_reproducible_and_compiles(run_cli, tmp_path, run_pdflatex):
    output = assert_report_is_reproducible(run_cli, COMMITTED_RESULTS, tmp_path)
    log = run_pdflatex(tmp_path / "second").replace("\n", "")
    assert "Overfull" not in log
    assert all(f"figures/{name}" in log for name in output["figures"])
    sections = build_report(load_results(COMMITTED_RESULTS)).sections
    labels = re.findall(r"newlabel\{tab:(.*?)\}", (tmp_path / "second/report.aux").read_text())
    assert labels == [table.name for section in sections for table in section.tables]


def test_sample_figure_omits_runs_of_another_plan(results):
    for name, plan in (("a", "common"), ("b", "other"), ("c", "common")):
        path = results.add_record(
            name, plans={"main": {"hash": plan}}, sample_sheet={"path": "samples.png"}
        )
        shutil.copy(VERSION_1_RECORDS / "vatr-demo/samples.png", path.parent)
    selected = select_aligned_samples(load_results(results.path).run_groups)
    assert [group.name for group in selected] == ["a", "c"]
    (figure,) = (f for f in results.build_report().figures if f.name.startswith("samples"))
    assert "2 of 3 rows" in figure.caption


def test_missing_or_corrupt_figure_inputs_are_skipped_with_a_warning(run_cli, results, caplog):
    path = results.add_record(sample_sheet={"path": "samples.png"}, log={"path": "log.csv"})
    Image.new("L", (50, 50)).save(path.with_name("samples.png"))
    assert get_figure_kinds(run_cli("report", "--results", results.path)) == {"scores"}
    assert "50x50, is not that of a sample grid" in caplog.text
    assert "log.csv from the figures: it does not exist" in caplog.text


def test_truncated_tiff_and_log_with_invalid_step_are_skipped(run_cli, results, caplog):
    path = results.add_record(sample_images={"path": "samples.tiff"}, log={"path": "log.csv"})
    path.with_name("log.csv").write_text("phase,step,loss\na,1,2\na,x,1\nb,3,1\n")
    page, tiff_path = Image.new("L", (50, 64)), path.with_name("samples.tiff")
    page.save(tiff_path, save_all=True, append_images=[page] * 2)
    tiff_path.write_bytes(tiff_path.read_bytes()[:-1000])
    assert get_figure_kinds(run_cli("report", "--results", results.path)) == {"scores"}
    assert all(f"{name} from the figures" in caplog.text for name in ("samples.tiff", "log.csv"))


def test_rebuild_removes_only_stale_report_figures(run_cli, results):
    path = results.add_record()
    (figure,) = run_cli("report", "--results", results.path)["figures"].values()
    (user_file := Path(figure["path"]).with_name("scores-mine.pdf")).write_text("mine")
    path.unlink()
    assert run_cli("report", "--results", results.path)["records"] == 0
    assert list(user_file.parent.iterdir()) == [user_file]


def test_rebuild_removes_only_stale_report_tables(run_cli, results):
    path = results.add_record()
    table_path = Path(
        run_cli("report", "--results", results.path)["tables"]["scores-style"]["path"]
    )
    (user_file := table_path.with_name("mine.tex")).write_text("mine")
    path.unlink()
    run_cli("report", "--results", results.path)
    assert (table_path.exists(), user_file.exists()) == (False, True)


def test_report_opens_with_the_main_tables_and_omits_empty_ones(results):
    results.add_record(ablation={"study": "components", "variant": "Base"})
    report = results.build_report()
    assert [[table.name for table in section.tables] for section in report.sections] == [
        ["diffbrush-table1", "constant-table1"],
        ["diffbrush-figure6"],
        ["scores-style"],
        [],
    ]
    assert all(any(cell.estimate for cell in table.cells) for table in report.tables)
    assert "constant-table3" in report.commands_by_table


def test_report_rejects_foreign_output_directory_and_missing_results(run_cli, results, tmp_path):
    (paper := tmp_path / "paper").mkdir()
    (paper / "report.tex").write_text("mine")
    flags = ["--results", results.path, "--out", paper]
    assert "already contains other files" in run_cli("report", *flags, expect_error=True)
    assert read_files(paper) == {Path("report.tex"): b"mine"}
    assert "does not exist" in run_cli("report", "--results", tmp_path / "none", expect_error=True)
