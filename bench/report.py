"""`python -m bench.report`: build the papers' tables and a web page from records."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench import cli
from bench.support.errors import InputError

if TYPE_CHECKING:
    from bench.reporting.results import Results

_EXAMPLES = """\
  htgbench report
  htgbench report --results results --out paper/generated
  htgbench report --table diffbrush-table1 > table1.tex
  htgbench report --table diffbrush-table1 --pdf table1.pdf
"""
_DEFAULT_RESULTS = Path("results")


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.CommandParser("report", _EXAMPLES, runs_networks=False)
    add = parser.add_argument
    add("--results", type=cli.parse_path, help="directory of the records; default: results")
    add(
        "--out",
        type=cli.parse_path,
        help="new directory, or that of an earlier report; default: RESULTS/report",
    )
    add(
        "--table",
        metavar="NAME",
        help="print only this table as LaTeX, such as diffbrush-table1 or constant-table1",
    )
    add(
        "--intervals",
        action="store_true",
        help="with --table, add each value's 95%% interval, or its standard deviation over seeds",
    )
    add("--standalone", action="store_true", help="with --table, print a complete LaTeX document")
    add(
        "--pdf",
        type=cli.parse_path,
        metavar="FILE",
        help="with --table, also compile it to this file with pdflatex",
    )
    return parser.run(_run_command, argv)


def _run_command(args: Namespace) -> cli.CommandOutput:
    if args.table is None:
        for flag in ("intervals", "standalone", "pdf"):
            if getattr(args, flag):
                raise InputError(f"--{flag} requires --table, such as --table diffbrush-table1.")
    elif args.out:
        raise InputError(
            "--out is for the full report. Redirect the output of --table to a file, or give --pdf."
        )

    from bench.reporting.results import NO_RESULTS, load_results

    directory = args.results or _DEFAULT_RESULTS
    if args.table is None:
        return _write_report(args, load_results(directory), directory)
    # A table's published rows need no results directory.
    results = load_results(directory) if args.results or directory.exists() else NO_RESULTS
    return _print_table(args, results, directory)


def _print_table(args: Namespace, results: Results, results_directory: Path) -> cli.CommandOutput:
    from bench.reporting.columns import remove_intervals
    from bench.reporting.condensed_notes import condense_notes
    from bench.reporting.formats import latex, pdf
    from bench.reporting.table_index import create_table_variants, list_commands
    from bench.support.logging import logger

    variants = create_table_variants(results, args.table)
    table, commands = variants[args.table], next(iter(list_commands(variants).values()), [])
    if not table.has_measurements and table.variant != "published":
        lines = [f"No record in {results_directory} belongs in {table.name}."]
        if commands:
            lines += [
                "These commands measure the paper's rows:",
                *(f"  {line}" for line in commands),
            ]
        logger.warning("\n".join(lines))
    table = condense_notes(table)
    if not args.intervals:
        table = remove_intervals(table)
    text = latex.format_standalone_table(table) if args.standalone else latex.format_table(table)
    document: dict[str, Any] = {"table": table.name, "latex": text, "commands": commands}
    if args.pdf:
        pdf.compile_table(table, args.pdf)
        document["pdf"] = {"path": args.pdf}
        logger.info(f"Wrote {args.pdf}.")
    return document, text.rstrip()


def _write_report(args: Namespace, results: Results, results_directory: Path) -> cli.CommandOutput:
    from bench.reporting.report import FILENAMES, build_report, get_table_path, write_report
    from bench.support.logging import logger
    from bench.support.output_directory import open_output_directory

    directory = args.out or results_directory / "report"
    if not results.record_count and not results.user_studies:
        logger.warning(f"{results_directory} has no records, so only published values are shown.")
    with open_output_directory(directory, "report", "work", args.distributed):
        report = build_report(results)
        figure_paths = write_report(report, directory)
    document = {
        "records": results.record_count,
        "studies": len(results.user_studies),
        **{file_format: {"path": directory / name} for file_format, name in FILENAMES.items()},
        "tables": {t.name: {"path": directory / get_table_path(t)} for t in report.tables},
        "figures": {path.stem: {"path": path} for path in figure_paths},
        "commands": report.commands_by_table,
    }
    return document, (
        f"Wrote {len(report.tables)} tables and {len(figure_paths)} figures from "
        f"{results.record_count:,} records to {directory}.\n"
        f"Open {directory / FILENAMES['html']}, or run pdflatex {FILENAMES['latex']} there."
    )


if __name__ == "__main__":
    sys.exit(main())
