import csv
import re

from bench.evaluation.record import load_record
from bench.reporting.formats import html
from bench.reporting.formats.latex_row import format_record_row
from bench.reporting.formats.latex_text import escape_text
from bench.reporting.report import format_text_files
from tests.bench.reporting.results_builder import LATEX_SPECIALS

SPECIAL_LABELS = [
    LATEX_SPECIALS,
    "=1+1",
    "<script>x</script>|*b*",
    "[1] $^~#",
    "Nguyễn Łoś 手 🙂 \x00",
    "a--b !`",
]


def format_row(results, weights, **scores):
    path = results.add_record(
        scores=scores, options={"weights": weights}, label="DiffBrush (small)"
    )
    return format_record_row(load_record(path)).splitlines()[-1]


def test_record_row_has_the_papers_columns_and_formats(results):
    assert format_row(results, "hwd", hwd=1.234, cer=10, wer=30.126, gs=0.00456) == (
        r"IAM & DiffBrush (small) & one & 1.23 & 10.00 & 30.13 & -- & -- & $4.56 \times 10^{-3}$ \\"
    )


def test_record_row_marks_other_backbones(results):
    assert format_row(results, "imagenet-inception", fid=9) == (
        r"IAM & DiffBrush (small)$^\S$ & one & -- & -- & -- & 9.00$^\dagger$ & -- & -- \\"
    )


def test_record_row_of_words_has_the_columns_of_constants_table(results):
    path = results.add_record("Mine", "iam-words", {"hwd": 1, "wer": 25, "writer_acc": 60})
    lines = format_record_row(load_record(path)).splitlines()
    assert lines[0] == "% Method & Shot & HWD & FID & WER & Writer acc."
    assert lines[-1] == r"Mine & one & 1.00 & -- & 0.25 & 60.00 \\"


def test_escape_text_neutralizes_latex_commands():
    assert escape_text("a_b & 50%\n\\input{x}") == r"a\_b \& 50\% \textbackslash{}input\{x\}"


def test_labels_are_escaped_in_every_format(run_cli, results, tmp_path, run_pdflatex):
    for name in SPECIAL_LABELS:
        confusions = {"cer": [{"written": name[0], "read": "\\", "count": 1}]}
        fields = {"per_writer": {"hwd": {name: 1}}, "confusions": confusions, "warnings": [name]}
        results.add_record("elsewhere", LATEX_SPECIALS, label=name, **fields)
    output_directory = tmp_path / "out"
    run_cli("report", "--results", results.path, "--out", output_directory)

    with (output_directory / "tables.csv").open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["table"] == "scores-style"]
    assert {row["row"] for row in rows} == {*SPECIAL_LABELS, "'=1+1"} - {"=1+1"}
    assert {row["value"] for row in rows} == {"2"}
    assert "<script>x" not in (output_directory / "report.html").read_text("utf-8")
    assert r"| \<script\>x\</script\>\|\*b\* |" in (output_directory / "report.md").read_text(
        "utf-8"
    )
    assert escape_text(LATEX_SPECIALS) in (output_directory / "tables/scores-style.tex").read_text()
    run_pdflatex(output_directory)


def test_every_escaped_character_compiles(tmp_path, run_pdflatex):
    codes = [
        *range(0x400),
        *range(0x2190, 0x2270),
        *range(0x1E00, 0x1F00),
        *range(0x2000, 0x2030),
        0x2126,
        0x212A,
    ]
    body = "\n".join(rf"{text} \textbf{{{text}}}" for text in map(escape_text, map(chr, codes)))
    document = rf"\documentclass{{article}}\begin{{document}}\raggedright {body}\end{{document}}"
    (tmp_path / "all.tex").write_bytes(document.encode("ascii"))
    assert "Output written" in run_pdflatex(tmp_path, "all")
    assert escape_text("Łoś β 手") == r"\L{}o\'{s} $\beta$ {[}U+624B{]}"


def test_long_table_continues_and_fits_a_two_column_paper(results, tmp_path, run_pdflatex):
    for index in range(70):
        results.add_record(f"model{index}", scores={"hwd": index, "gs": 0.1})
    text = format_text_files(results.build_report())["tables/diffbrush-table1.tex"]
    assert len(set(re.findall(r"model\d+", text))) == 70
    assert text.count("continued") >= 2
    start = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(rf"{start}{text}\end{{document}}")
    assert not re.search("Overfull|too large", run_pdflatex(tmp_path, "paper"))


def test_user_study_warnings_reach_every_format(results):
    warning = "2 of the 2 participants used a scripted browser"
    results.add_user_study(
        "preference",
        shares={"Mine": {"value": 60, "low": 55, "high": 65}},
        warnings=[warning, LATEX_SPECIALS],
    )
    report = results.build_report()
    files = format_text_files(report) | {"report.html": html.format_report(report, {})}
    table_file = "tables/diffbrush-figure9-measured.tex"
    for name in ("report.html", "report.md", "report.tex", "tables.csv", table_file):
        assert warning in files[name], name
    assert r"\input{x}" not in files["report.tex"] + files[table_file]


def test_latin_letters_with_strokes_and_hooks_are_typeset():
    letters = [*"ąęįųĄĘđĐħơưƠƯșțȘȚ\u0131", *map(chr, range(0x1EA0, 0x1EFA))]  # All of Vietnamese.
    assert [letter for letter in letters if "U+" in escape_text(letter)] == []
    assert len(set(map(escape_text, letters))) == len(letters)
