"""`python -m bench.score`: score any generator's output."""

from __future__ import annotations

import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from bench import cli, cli_options
from bench.support.errors import InputError

if TYPE_CHECKING:
    from bench.evaluation.record import Record
    from bench.experiments.labeled_records import RowDeclaration

_EXAMPLES = """\
  htgbench score --generated fake/ --real real/
  htgbench score --generated fake/ --real real/ --label 'My model' --dataset iam --shots 1
  htgbench score --generated fake/ --dataset iam --data-root ~/iam
  htgbench score --generated fake/ --real real/ --protocol hwd-package --metrics hwd fid --json
  htgbench score --generated fake/ --real real/ --metrics fid --fid-variants
  torchrun --nproc-per-node 4 -m -- bench.score --generated fake/ --real real/
"""
_DEFAULT_RESULTS = Path("results")


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.CommandParser("score", _EXAMPLES)
    add = parser.add_argument
    add(
        "--generated",
        type=cli.parse_path,
        required=True,
        help="directory or manifest of the generated images",
    )
    add_real = parser.add_mutually_exclusive_group().add_argument
    add_real(
        "--real",
        type=cli.parse_path,
        help="directory or manifest of the real images; default: the test set of --dataset",
    )
    add_real("--data-root", type=cli.parse_path, help="directory that holds your copy of --dataset")
    add(
        "--dataset",
        help="the dataset of the real images, such as iam or cvl, which selects the row's block in "
        "tables. Any other name starts a new block",
    )
    add("--label", help="table row label; default: the name of --generated")
    add(
        "--shots",
        type=cli.make_int_parser(0),
        metavar="N",
        help="style references per generated image, for the Shot column",
    )
    parser.add_evaluation_flags(
        default_metrics="those that train no evaluation model, except TrOCR's",
        default_protocol="lines",
    )
    add(
        "--preset",
        choices=cli.PRESET_NAMES,
        help="settings of GS and the evaluation models; default: paper",
    )
    add(
        "--fid-variants",
        action="store_true",
        help="also score each FID variant that papers report, with the fraction of ink it keeps",
    )
    add_output = parser.add_mutually_exclusive_group().add_argument
    add_output(
        "--results",
        type=cli.parse_path,
        metavar="DIRECTORY",
        help="save the record under this directory, for report; default: results, if --label, "
        "--dataset or --shots is given",
    )
    add_output("--out", type=cli.parse_path, metavar="FILE", help="new file for the record")
    return parser.run(_run_command, argv)


def _run_command(args: Namespace) -> cli.CommandOutput:
    if not args.real and not args.dataset:
        raise InputError("Give the real images as --real, or name their --dataset.")

    from bench.evaluation.record import save_record
    from bench.experiments.labeled_records import RowDeclaration, get_record_path
    from bench.reporting.formats.latex_row import format_record_row
    from bench.reporting.formats.terminal import format_record
    from bench.support.output_directory import reserve_output_path

    declaration = None
    if any(value is not None for value in (args.label, args.dataset, args.shots, args.results)):
        label = args.generated.resolve().name if args.label is None else args.label
        # Without --real, --dataset may be a path, and the loader supplies the title.
        declaration = RowDeclaration(label, args.real and args.dataset, args.shots)
    results_directory = args.results or _DEFAULT_RESULTS
    distributed, path = args.distributed, args.out
    with reserve_output_path(path, distributed) if path else nullcontext():
        if declaration and not path:
            results_directory.mkdir(parents=True, exist_ok=True)  # Fail before the scoring.
        record = _score_sets(args, declaration)
        if declaration and not path:
            path = get_record_path(record, results_directory)
        if path and distributed.rank == 0:
            save_record(record, path)
    text = f"{format_record(record)}\n\n{format_record_row(record)}"
    if args.metrics is None:
        text += "CER and WER train a recogniser, so they are scored only if --metrics names them.\n"
    if not path:
        return record, f"{text}\nGive --label to save this row for `htgbench report`."
    footer = _format_footer(record, path, args.out.parent if args.out else results_directory)
    if declaration:
        record["record"] = {"path": path}
    return record, f"{text}\n{footer}"


def _score_sets(args: Namespace, declaration: RowDeclaration | None) -> Record:
    from bench.data.loading import load_dataset
    from bench.data.samples import ImageSet
    from bench.evaluation.api import RealSplits, score_image_set
    from bench.experiments import labeled_records

    options, real, declared = cli_options.get_evaluation_options(args), args.real, None
    if real is None:
        name = args.dataset
        if not Path(name).exists():  # A directory named IAM is the user's own data, as in `run`.
            name = labeled_records.resolve_dataset_name(name) or name
        dataset = load_dataset(name, args.data_root, options.assets)
        real = ImageSet([*dataset.train, *dataset.require_split("test")])
        declared = labeled_records.describe_loaded_dataset(dataset)

    def check_dataset(_: ImageSet, splits: RealSplits) -> None:
        nonlocal declared
        if declaration and not declared:
            declared = declaration.build_declared_dataset(splits.scored_set.writers)
        if declared:
            labeled_records.warn_if_mismatched(declared, splits.scored_set)

    record = score_image_set(
        args.generated,
        real,
        options,
        fid_variants=args.fid_variants,
        distributed=args.distributed,
        on_sets_loaded=check_dataset,
    )
    return declaration.apply_to_record(record, declared) if declaration else record


def _format_footer(record: Record, path: Path, results_directory: Path) -> str:
    from bench.reporting.formats.latex_row import get_record_table
    from bench.reporting.measured import get_metric_name

    if path.suffix != ".json":
        return f"The record is {path}. `htgbench report` reads only files named *.json."
    flags = [] if results_directory == _DEFAULT_RESULTS else [f"--results={results_directory}"]
    spec = get_record_table(record)
    if any(get_metric_name(column) in record["scores"] for column in spec.columns):
        flags += ["--table", spec.name, "--pdf", "table1.pdf"]
    return (
        f"The record is {path}. To see it in a table, run:\n"
        f"  {shlex.join(['htgbench', 'report', *flags])}"
    )


if __name__ == "__main__":
    sys.exit(main())
