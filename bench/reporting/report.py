"""Assembling the report from results, and writing its files."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain, groupby
from pathlib import Path

from bench.reporting.document import Report, ReportSection
from bench.reporting.figures import FIGURE_KINDS, list_figures
from bench.reporting.formats import csv, html, latex, markdown
from bench.reporting.paper_specs import load_paper_specs
from bench.reporting.plots.style import render_svg, save_figure
from bench.reporting.results import Results
from bench.reporting.summary_tables import ERROR_TABLE_NAMES, list_experiments
from bench.reporting.table import Table
from bench.reporting.table_index import create_tables, list_commands
from bench.support.files import write_text

FILENAMES = {
    "html": "report.html",
    "latex": "report.tex",
    "markdown": "report.md",
    "csv": "tables.csv",
}
_MAX_PLOTTED_EXPERIMENTS = 12


def build_report(results: Results) -> Report:
    """Open with the papers' main tables. Any other table is shown only if it has measurements."""
    tables, specs = create_tables(results), load_paper_specs()
    experiments = list_experiments(results.run_groups)
    figures = [*chain.from_iterable(map(list_figures, experiments[:_MAX_PLOTTED_EXPERIMENTS]))]

    def select_measured(names: Iterable[str]) -> list[Table]:
        return [tables[name] for name in names if tables[name].has_measurements]

    sections = [
        ReportSection("main", "Main tables", [tables[spec.name] for spec in specs if spec.is_main]),
        *(
            ReportSection(
                paper.lower(),
                f"{paper}'s other tables",
                select_measured(spec.name for spec in paper_specs if not spec.is_main),
            )
            for paper, paper_specs in groupby(specs, lambda spec: spec.paper)
        ),
        ReportSection(
            "scores", "All scores", select_measured(n for n in tables if n.startswith("scores-"))
        ),
        ReportSection("figures", "Figures", figures=figures),
        ReportSection("failures", "Error analysis", select_measured(ERROR_TABLE_NAMES)),
    ]
    return Report(
        _format_summary(results, len(experiments)),
        [section for section in sections if section.tables or section.figures],
        _collect_warnings(results),
        _deduplicate_commands(tables),
        list_commands(tables),
        [table for table in tables.values() if table.has_values],
    )


def get_table_path(table: Table) -> str:
    return f"tables/{table.name}.tex"


def format_text_files(report: Report) -> dict[str, str]:
    """Return, by relative path, the files whose content depends on no library's version."""
    return {
        FILENAMES["latex"]: latex.format_report(report),
        FILENAMES["markdown"]: markdown.format_report(report),
        FILENAMES["csv"]: csv.format_tables(report.tables),
        **{get_table_path(table): latex.format_table(table) for table in report.tables},
    }


def write_report(report: Report, output_directory: Path) -> list[Path]:
    """Write all files and return the figures' paths. Deletes an earlier report's stale files."""
    figure_directory, figure_paths, svg_by_name = output_directory / "figures", [], {}
    for report_figure in report.figures:
        figure = report_figure.create()
        figure_paths.append(figure_directory / f"{report_figure.name}.pdf")
        save_figure(figure, figure_paths[-1])
        svg_by_name[report_figure.name] = render_svg(figure)
    page = html.format_report(report, svg_by_name)
    for relative_path, text in (format_text_files(report) | {FILENAMES["html"]: page}).items():
        write_text(output_directory / relative_path, text)
    for kind in FIGURE_KINDS:
        for path in {*figure_directory.glob(f"{kind}-*-{'[0-9a-f]' * 6}.pdf")} - {*figure_paths}:
            path.unlink()
    table_paths = {output_directory / get_table_path(table) for table in report.tables}
    for path in {*output_directory.glob("tables/*.tex")} - table_paths:
        if path.is_file() and path.read_bytes().startswith(latex.FILE_HEADER.encode()):
            path.unlink()
    return figure_paths


def _deduplicate_commands(tables: Mapping[str, Table]) -> dict[str, list[str]]:
    """List each command under the first table that needs it.

    A table that needs no other command is named in the heading above its first one.
    """
    first_table_by_command: dict[str, str] = {}
    names_by_table = defaultdict(list)
    for name, commands in list_commands(tables).items():
        owners = [first_table_by_command.setdefault(command, name) for command in commands]
        names_by_table[name if name in owners else owners[0]].append(name)
    return {
        "; ".join(f"{name}: {tables[name].caption}" for name in names): [
            command for command, first in first_table_by_command.items() if first == names[0]
        ]
        for names in names_by_table.values()
    }


def _collect_warnings(results: Results) -> dict[str, list[str]]:
    occurrences = [
        (warning, f"{group.full_name} on {run.setup.title}")
        for group in results.run_groups
        for run in group.runs
        for warning in run.warnings
    ]
    occurrences += [
        (warning, f"{study.title} ({study.kind} study)")
        for study in results.user_studies
        for warning in study.warnings
    ]
    origins_by_warning = defaultdict(list)
    for warning, origin in dict.fromkeys([*occurrences, *results.omissions]):
        origins_by_warning[warning].append(origin)
    return origins_by_warning


def _format_summary(results: Results, experiment_count: int) -> str:
    inputs = f"{results.record_count:,} {'record' if results.record_count == 1 else 'records'}"
    if study_count := len(results.user_studies):
        inputs += f" and {study_count:,} user {'study' if study_count == 1 else 'studies'}"
    summary = (
        f"Built by htgbench from {inputs}. Published values are as their authors report them. "
        "A measured row is ranked against them only if it was scored as in their paper."
    )
    setups = (group.first_run.setup for group in results.run_groups)
    if any(setup.is_synthetic for setup in setups):
        summary += " The demo dataset is synthetic: its scores say nothing about real handwriting."
    if experiment_count > _MAX_PLOTTED_EXPERIMENTS:
        summary += (
            f" Figures cover the first {_MAX_PLOTTED_EXPERIMENTS} of {experiment_count} blocks."
        )
    return summary
