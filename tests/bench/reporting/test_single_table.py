"""`report --table`, and the path to it from a directory of images."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bench import cli, evaluate
from bench.experiments.labeled_records import save_row
from bench.reporting.columns import remove_intervals
from bench.reporting.formats.latex import format_table
from bench.reporting.paper_specs import load_paper_specs
from bench.reporting.results import load_results
from bench.reporting.table_index import create_tables
from bench.support.errors import InputError
from tests.bench.reporting.results_builder import LATEX_SPECIALS, ResultsBuilder, make_protocol

TABLE1 = "diffbrush-table1"
QUICK_FLAGS = ("--preset=smoke", "--metrics=gs")


@pytest.fixture
def print_output(capsys):
    """Return a function that runs a command without --json, and returns its stdout."""

    def run_command(*arguments):
        assert cli.main([*map(str, arguments)]) == 0
        return capsys.readouterr().out

    return run_command


@pytest.fixture
def set_flags(tiny_dataset, tmp_path, monkeypatch):
    """Change to an empty directory, and return the flags of two image sets."""
    monkeypatch.chdir(tmp_path)
    return ["--generated", tiny_dataset / "test", "--real", tiny_dataset / "test", *QUICK_FLAGS]


def list_body_rows(latex):
    body = latex[latex.index(r"\toprule") : latex.index(r"\bottomrule")]
    return [re.split(r"(?<!\\)&", line) for line in body.splitlines() if "&" in line]


def fill_every_table(results):
    """Add comparable and marked records, studies and timings for all tables of both papers."""
    for spec in (spec for spec in load_paper_specs() if spec.kind == "scores"):
        names = ["wer" if "wer" in c.key or "accuracy" in c.key else c.key for c in spec.columns]
        scores = {name: 0.5 for name in names if name not in ("shot", "improvement")}
        for row in spec.rows[-2:]:
            if spec.study == "augmentation":
                for count in (0, row.generated_count or 100):
                    results.add_augmentation_record(row.method, count, 6 - bool(count), row.dataset)
                continue
            ablation = row.variant and {"study": spec.study, "variant": row.variant}
            for protocol in (spec.protocol, "lines"):
                fields = {"label": row.method_title, "protocol": make_protocol(protocol)}
                results.add_record("elsewhere", row.dataset, scores, ablation=ablation, **fields)
    results.add_record("elsewhere", "custom", label=f"[{LATEX_SPECIALS}] Nguyễn β 手")
    rate = {"value": 50, "low": 40, "high": 60}
    results.add_user_study("preference", shares={"Mine": rate, "VATr": rate})
    confusion = dict.fromkeys(("real", "fake"), dict.fromkeys(("real", "fake"), rate))
    results.add_user_study("plausibility", confusion=confusion, accuracy=rate)
    results.add_user_study("constant-plausibility", accuracy=rate)
    cost = {"seconds": 3, "gigabytes": 4, "parameters": 5e6}
    methods = {"one-dm": {"training": cost, "fp32": cost}}
    times = {"conditions": {"device": "A GPU"}, "methods": methods}
    (results.path / "times.json").write_text(json.dumps(times))


def test_table_has_the_papers_columns_and_one_number_in_each_cell(results, print_output):
    results.add_record("Mine", scores={"hwd": 1.234, "gs": 0.00456})
    text = print_output("report", "--results", results.path, "--table", TABLE1)
    assert text.startswith(r"% Written by htgbench report. Needs \usepackage{booktabs,graphicx}.")
    assert text.endswith("\\end{table*}\n")
    headings, *rows = list_body_rows(text)
    assert [heading.split()[0] for heading in headings] == [
        *("Datasets", "Method", "Shot", "HWD", "CER", "WER", "FID", "IS", "GS")
    ]
    assert [len(row) for row in rows] == [9] * 12
    assert "&".join(rows[6]) == (
        r"IAM (measured) & Mine & one & \textbf{1.23} & -- & -- & -- & -- & "
        r"$4.56{\times}10^{-3}$ \\"
    )
    assert "interval" not in text
    assert not (results.path / "report").exists()


def test_intervals_are_an_option(results, run_cli):
    results.add_record("Mine", scores={"hwd": 1.2}, options={"margin": 0.1})
    for seed in (0, 1):
        results.add_record("vatr", scores={"hwd": 2 + seed}, seed=seed)
    flags = ["--results", results.path, "--table", TABLE1]
    with_intervals = run_cli("report", *flags, "--intervals")["latex"]
    without_intervals = run_cli("report", *flags)["latex"]
    for text in ("[1.10, 1.30]", r"$\pm$ 0.71", "confidence interval", "standard deviation"):
        assert (text in with_intervals, text in without_intervals) == (True, False)


@pytest.mark.parametrize("class_option", ["onecolumn", "twocolumn"])
def test_every_table_compiles_within_the_page_width(results, tmp_path, run_pdflatex, class_option):
    fill_every_table(results)
    tables = create_tables(load_results(results.path))
    names = [spec.name for spec in load_paper_specs()]
    assert [name for name in names if not tables[name].has_measurements] == []
    body = r"\clearpage text".join(format_table(remove_intervals(tables[name])) for name in names)
    start = rf"\documentclass[{class_option}]{{article}}\usepackage{{booktabs,graphicx}}"
    document = rf"{start}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_bytes(document.encode("ascii"))
    assert not re.search("Overfull|too large", run_pdflatex(tmp_path, "paper"))
    assert re.findall(r"newlabel\{tab:(.*?)\}", (tmp_path / "paper.aux").read_text()) == names


def test_standalone_document_compiles(results, tmp_path, print_output, run_pdflatex):
    flags = ["--results", results.path, "--table", TABLE1, "--standalone"]
    (tmp_path / "table.tex").write_text(print_output("report", *flags))
    assert "(1 page" in run_pdflatex(tmp_path, "table")


@pytest.mark.usefixtures("run_pdflatex")
def test_pdf_overwrites_only_earlier_output(results, tmp_path, run_cli, monkeypatch):
    arguments = ["report", "--results", results.path, "--table", TABLE1, "--pdf"]
    for _ in range(2):
        run_cli(*arguments, tmp_path / "table.pdf")
    (paper := tmp_path / "paper.pdf").write_text("mine")
    assert "Give a new path" in run_cli(*arguments, paper, expect_error=True)
    assert paper.read_text() == "mine"
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "--standalone" in run_cli(*arguments, tmp_path / "table.pdf", expect_error=True)


def test_published_rows_need_no_results_torch_or_matplotlib(tmp_path):
    script = (
        "from bench.report import main; import sys; "
        "sys.exit(main() or bool({'torch', 'matplotlib'} & sys.modules.keys()))"
    )
    command = [sys.executable, "-c", script, "--table", TABLE1]
    process = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert "measured" not in process.stdout
    assert "htgbench run --method diffbrush --dataset cvl" in process.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--table=diffbrush-table4"], "diffbrush-table1, diffbrush-figure6,"),
        (["--table="], "constant-supplement-figure2"),
        (["--intervals"], "--intervals requires --table"),
        (["--pdf=a.pdf"], "--pdf requires --table"),
        (["--table", TABLE1, "--out=a"], "--out is for the full report"),
    ],
)
def test_invalid_table_flags_are_rejected(results, run_cli, flags, expected):
    assert expected in run_cli("report", "--results", results.path, *flags, expect_error=True)


def test_images_become_a_compiled_table_in_two_commands(set_flags, print_output, run_pdflatex):
    label = f"{LATEX_SPECIALS} Łoś"
    output = print_output("score", *set_flags, "--label", label, "--dataset=IAM", "--shots=15")
    (row,) = (line for line in output.splitlines() if line.endswith(r"\\"))
    assert row.startswith(r"IAM & a\_b \& 50\% \textbackslash{}input\{x\} \L{}o\'{s}$^\S$ & few &")
    assert "4 of its writer IDs are not in the test split" in output

    table = print_output(*shlex.split(output.splitlines()[-1])[1:])
    assert Path("table1.pdf").read_bytes().startswith(b"%PDF")
    measured_row = list_body_rows(table)[7]
    assert [cell.strip() for cell in measured_row[:3:2]] == ["IAM (measured)", "few"]

    document = print_output("report", "--table", TABLE1, "--standalone")
    Path("pasted.tex").write_text(document.replace(r"\bottomrule", row + r"\bottomrule"))
    run_pdflatex(Path(), "pasted")


def test_score_without_a_metric_of_the_table_suggests_the_full_report(set_flags, print_output):
    output = print_output("score", *set_flags, "--metrics=alignment", "--label=Mine")
    assert output.endswith("  htgbench report\n")


def test_score_saves_a_record_only_if_asked(set_flags, run_cli):
    assert "record" not in run_cli("score", *set_flags)
    run_cli("score", *set_flags, "--label=Mine", "--out=elsewhere/a.json")
    assert not Path("results").exists()
    path = run_cli("score", *set_flags, "--results=other")["record"]["path"]
    assert (Path(path).parts[0], json.loads(Path(path).read_text())["label"]) == ("other", "test")


def test_repeated_score_updates_its_row_and_another_label_adds_one(set_flags, run_cli, tmp_path):
    results = ResultsBuilder(tmp_path / "results")
    for label, shots in (("A", 1), ("A", 5), ("B", 1)):
        run_cli("score", *set_flags, "--dataset=My letters", "--label", label, "--shots", shots)
    block = results.get_table(TABLE1).blocks[2]
    assert block.header.text == "My letters"
    assert [(row.header.text, row.cells[0].text) for row in block.rows] == [
        *(("A", "few"), ("B", "one"))
    ]


def test_score_loads_the_dataset_if_real_is_omitted(set_flags, run_cli, tiny_dataset):
    expected = run_cli("score", *set_flags)
    record = run_cli("score", *set_flags[:2], *QUICK_FLAGS, "--dataset", tiny_dataset)
    assert record["scores"] == expected["scores"]
    assert record["declared_dataset"]["title"] == tiny_dataset.name


def test_writer_ids_are_checked_whatever_their_padding(set_flags, run_cli, tiny_dataset):
    for index, writer in enumerate(("0168", "169", "000")):  # 000 is a training writer of IAM.
        shutil.copytree(tiny_dataset / f"test/test{index}", f"real/{writer}")
    record = run_cli("score", "--generated=real", "--real=real", *QUICK_FLAGS, "--dataset=iam")
    assert record["declared_dataset"] == {"name": "iam", "title": "IAM", "foreign_writers": 1}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--label", " "], "The label has 0 characters"),
        (["--label", "x" * 101], "expected 1 to 100"),
        (["--dataset="], "The dataset has 0 characters"),
        (["--shots=few"], "expected an integer"),
        (["--data-root=."], "not allowed with argument --real"),
        (["--out=a.json", "--results=a"], "not allowed with argument --out"),
    ],
)
def test_invalid_row_flags_are_rejected(set_flags, run_cli, flags, expected):
    assert expected in run_cli("score", *set_flags, *flags, expect_error=True)
    assert not list(Path().iterdir())


def test_save_row_matches_the_command(set_flags, print_output, tiny_dataset):
    directory = tiny_dataset / "test"
    record = evaluate(directory, directory, metrics="gs", preset="smoke")
    row = save_row(record, label="Mine", dataset="Letters", shots=1)
    assert row in print_output(
        "score", *set_flags, "--label=Mine", "--dataset=Letters", "--shots=1"
    )
    assert len(list(Path("results").iterdir())) == 1
    with pytest.raises(InputError, match="shots='few'"):
        save_row(record, label="Mine", shots="few")


def test_run_records_the_shots_of_external_images(set_flags, run_cli, tiny_dataset):
    flags = ["--dataset", tiny_dataset, *QUICK_FLAGS]
    run_cli("run", *flags, "--export=tasks")
    Path("images").mkdir()
    for task in map(json.loads, Path("tasks/tasks.jsonl").read_text().splitlines()):
        shutil.copy(Path("tasks", task["references"][0]), f"images/{task['name']}.png")
    flags += ["--generated=images", "--label=Mine"]
    assert run_cli("run", *flags)["shots"] is None
    assert run_cli("run", *flags, "--shots=15")["shots"] == 15
    row = list_body_rows(run_cli("report", "--table", TABLE1)["latex"])[12:]
    assert [cells[2] for cells in row if "Mine" in cells[1]] == [" few "]
    assert "exceeds the 15 references" in run_cli("run", *flags, "--shots=16", expect_error=True)
    assert "requires --generated" in run_cli("run", *flags[:2], "--shots=1", expect_error=True)


def test_printed_table_merges_notes_without_losing_a_caveat(results, run_cli):
    fields = {"backbones": "imagenet", "options": {"weights": "imagenet-vgg16"}}
    for method in ("vatr", "font", "copy"):
        results.add_record(method, "demo", {"hwd": 2}, protocol=make_protocol("lines"), **fields)
    flags = ["--results", results.path, "--table", TABLE1]
    text = run_cli("report", *flags)["latex"]
    assert text.count("Control, not ranked") == 1
    assert "of this block. Scored under the protocol lines" in text
    assert ("imagenet" in text, "Synthetic" in text, r"\dagger" in text) == (True, True, False)
    results.add_record("vatr", "iam", {"hwd": 2}, **fields)
    assert "From imagenet or local weights" in run_cli("report", *flags)["latex"]
