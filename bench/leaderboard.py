"""`python -m bench.leaderboard`: run every method on one dataset, and build their table."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench import cli, cli_options

if TYPE_CHECKING:
    from bench.experiments.leaderboard.jobs import Job
    from bench.experiments.leaderboard.scheduler import JobResult
    from bench.experiments.leaderboard.slots import Slot
    from bench.reporting.table import Table

_EXAMPLES = """\
  htgbench leaderboard --dataset demo --preset smoke --backbones imagenet
  htgbench leaderboard --dataset demo --methods diffbrush vatr real --seeds 0 1 2 --jobs 4
  htgbench leaderboard --dataset iam --data-root ~/iam --preset paper
"""


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.CommandParser("leaderboard", _EXAMPLES)
    add = parser.add_argument
    parser.add_dataset_flags()
    add("--preset", choices=cli.PRESET_NAMES, help="model and evaluation config; default: small")
    add(
        "--methods",
        nargs="+",
        metavar="METHOD",
        help="methods, controls or package.module:Class; default: every built-in method, and the "
        "controls real, copy and font",
    )
    add(
        "--seeds",
        nargs="+",
        type=cli.make_int_parser(0),
        metavar="SEED",
        help="training seeds (--seed fixes the plans and the evaluation models); default: --seed",
    )
    add(
        "--jobs",
        type=cli.make_int_parser(1),
        metavar="N",
        help="number of runs at a time; default: one per GPU, or one per core if memory allows",
    )
    add(
        "--out",
        type=cli.parse_path,
        help="directory of the tables; default: RESULTS/leaderboard/DATASET-PRESET",
    )
    parser.add_experiment_flags("all except trocr_cer and trocr_wer", accepts_checkpoints=False)
    return parser.run(_run_command, argv)


def _run_command(args: Namespace) -> cli.CommandOutput:
    from bench.experiments.leaderboard.dry_run import describe_jobs
    from bench.experiments.leaderboard.jobs import create_jobs, list_default_methods, validate_jobs
    from bench.experiments.leaderboard.scheduler import Scheduler
    from bench.experiments.leaderboard.slots import create_slots, list_devices
    from bench.experiments.leaderboard.tables import build_paper_table
    from bench.experiments.spec import get_dataset_slug
    from bench.support.logging import logger
    from bench.support.output_directory import check_output_directory, open_output_directory

    device_names = list_devices(args.device)
    # This process only validates, so it must not occupy a GPU.
    options = cli_options.get_run_options(Namespace(**vars(args) | {"device": "cpu"}))
    seeds = sorted(set(args.seeds or [args.seed]))
    jobs = create_jobs(options, args.methods or list_default_methods(), seeds)
    slots = create_slots(device_names, args.jobs, len(jobs))
    name = f"{get_dataset_slug(jobs[0].spec.splits.dataset)}-{options.preset}"
    directory = args.out or args.results / "leaderboard" / name
    check_output_directory(directory)
    logger.info(_format_summary(jobs, slots))
    if args.dry_run:
        return describe_jobs(jobs, slots)

    validate_jobs(jobs)
    if args.results.exists():
        build_paper_table(jobs[0].spec)  # A corrupt record must fail before the training.
    log_directory = args.results / "artifacts" / "leaderboard" / name
    with open_output_directory(directory, "leaderboard", "work", args.distributed):
        logger.info(f"Each job's log is in {log_directory}")
        results = Scheduler(jobs, slots, log_directory, vars(args).get("encoding")).run()
        output = _write_tables(results, directory)
    if failures := [result for result in results if not result.record]:
        lines = [f"{len(failures)} of {len(jobs)} jobs failed. The same command retries them."]
        for failure in failures:
            lines += [f"  {failure.job.name}: {failure.error}", f"    See {failure.log_path}"]
        raise cli.PartialFailureError("\n".join(lines), output)
    return output


def _format_summary(jobs: Sequence[Job], slots: Sequence[Slot]) -> str:
    from bench.config import PRESETS

    spec, thread_count = jobs[0].spec, slots[0].thread_count
    device_names = dict.fromkeys(slot.device_name for slot in slots)
    lines = [
        f"The leaderboard has {len(jobs)} job(s), {len(slots)} at a time on "
        f"{', '.join(device_names)}, with {thread_count} thread(s) each. They score "
        f"{', '.join(spec.metrics)} with --protocol {spec.splits.protocol.name}.",
        *(f"Skipped {metric}: {reason}." for metric, reason in spec.skipped.items()),
        PRESETS[spec.options.preset].caveat,
    ]
    return "\n".join(lines)


def _write_tables(results: Sequence[JobResult], directory: Path) -> cli.CommandOutput:
    from bench.experiments.leaderboard.tables import build_paper_table, build_table, write_table
    from bench.reporting.formats import terminal

    document: dict[str, Any] = {
        "records": [result.record for result in results if result.record],
        "failures": [
            {
                "method": result.job.method_name,
                "seed": result.job.spec.seed,
                "error": result.error,
                "log": {"path": result.log_path},
            }
            for result in results
            if not result.record
        ],
        "tables": {},
    }
    if not document["records"]:
        return document, "No job finished, so no table was written."

    def save_table(table: Table) -> None:
        paths = write_table(table, directory)
        document["tables"][table.name] = {name: {"path": path} for name, path in paths.items()}

    save_table(table := build_table(results))
    if paper_table := build_paper_table(results[0].job.spec):
        save_table(paper_table)
    footer = f"Wrote {' and '.join(document['tables'])} as Markdown and LaTeX to {directory}"
    return document, f"{terminal.format_report_table(table)}\n\n{footer}"


if __name__ == "__main__":
    sys.exit(main())
