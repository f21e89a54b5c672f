"""`python -m bench.run`: train if needed, generate, score, and save a record."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bench import cli, cli_options
from bench.support.errors import InputError

if TYPE_CHECKING:
    from bench.experiments.spec import RunSpec

_EXAMPLES = """\
  htgbench run --method diffbrush --dataset demo --preset smoke --backbones imagenet
  htgbench run --method diffbrush --dataset iam --data-root ~/iam --preset paper
  htgbench run --checkpoint checkpoint.safetensors --dataset cvl --metrics hwd fid
  htgbench run --method my_package.model:MyGenerator --dataset iam-words --data-root ~/iam
  htgbench run --export tasks --dataset iam --data-root ~/iam
"""


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.CommandParser("run", _EXAMPLES)
    add = parser.add_argument
    parser.add_method_flag(default="the checkpoint's, or diffbrush", include_controls=True)
    parser.add_dataset_flags()
    add(
        "--preset",
        choices=cli.PRESET_NAMES,
        help="model and evaluation config; default: small. With --checkpoint, only the evaluation "
        "config; default: paper",
    )
    add(
        "--checkpoint",
        type=cli.parse_checkpoint_path,
        help="checkpoint to score, instead of training one",
    )
    add_external = parser.add_mutually_exclusive_group().add_argument
    add_external(
        "--export",
        type=cli.parse_path,
        metavar="DIRECTORY",
        help="only write the generation tasks there, for an external model",
    )
    add_external(
        "--generated",
        type=cli.parse_path,
        metavar="DIRECTORY",
        help="score an external model's images for the exported tasks",
    )
    add("--label", help="table row label for --generated; default: the directory's name")
    add(
        "--shots",
        type=cli.make_int_parser(0),
        metavar="N",
        help="style references per image that the model of --generated used, for the Shot column",
    )
    parser.add_experiment_flags(default_metrics="all except trocr_cer and trocr_wer")
    return parser.run(_run_command, argv)


def _run_command(args: Namespace) -> cli.CommandOutput:
    if (args.export or args.generated) and (args.method or args.checkpoint):
        raise InputError(
            "--export and --generated are for an external model. Omit --method and --checkpoint."
        )
    for flag, value in (("--label", args.label), ("--shots", args.shots)):
        if value is not None and not args.generated:
            raise InputError(f"{flag}={value} requires --generated.")

    from bench.experiments.exported_plans import match_exported_plans
    from bench.experiments.pipeline import run_pipeline
    from bench.experiments.spec import create_run_spec
    from bench.generation.plan import MAX_REFERENCES
    from bench.generation.sources.external import ExternalSource
    from bench.reporting.formats.latex_row import format_record_row
    from bench.reporting.formats.terminal import format_record
    from bench.support.logging import logger

    options = cli_options.get_run_options(args)
    if args.generated:
        if (args.shots or 0) > MAX_REFERENCES:
            raise InputError(
                f"--shots={args.shots} exceeds the {MAX_REFERENCES} references of an exported task."
            )
        source = ExternalSource(args.generated, args.label)
        source.shots = args.shots
        spec = match_exported_plans(create_run_spec(options, source))
    else:
        # Plans do not depend on the method, so an export uses one that needs no training.
        method_name = "copy" if args.export else args.method
        spec = create_run_spec(options, options.resolve_source(method_name, args.checkpoint))
    if args.export:
        return _export_tasks(spec, args.export, dry_run=args.dry_run)
    logger.info(spec.format_summary())
    if args.dry_run:
        return cli_options.describe_run(spec)
    record = run_pipeline(spec)
    footer = f"The record and plots are in {record['record']['path'].parent}"
    return record, f"{format_record(record)}\n\n{format_record_row(record)}\n{footer}"


def _export_tasks(spec: RunSpec, directory: Path, *, dry_run: bool) -> cli.CommandOutput:
    from bench.generation.sources.external import TASKS_FILENAME, export_plans

    plans, distributed = spec.plans, spec.options.device_context.distributed
    if not dry_run:
        distributed.run_on_rank_zero(lambda: export_plans(plans, directory, spec.splits.seed))
    task_count, path = sum(len(plan.tasks) for plan in plans), directory / TASKS_FILENAME
    return {"tasks": {"path": path, "items": task_count}}, (
        f"{'Would write' if dry_run else 'Wrote'} {task_count:,} tasks to {path}. Save each task's "
        "image as <name>.png, then run this command with --generated instead of --export."
    )


if __name__ == "__main__":
    sys.exit(main())
