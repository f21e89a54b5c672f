"""`python -m bench.sensitivity`: measure which defects each metric detects."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

from bench import cli, cli_options
from bench.cli import make_int_parser

_EXAMPLES = """\
  htgbench sensitivity --dataset iam --data-root ~/iam --out sensitivity
  htgbench sensitivity --dataset demo --metrics hwd kid spacing --backbones imagenet --out quick
"""
_FILE_NAMES = ("scores.json", "table.md", "figure.png")


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.CommandParser("sensitivity", _EXAMPLES)
    parser.add_dataset_flags()
    parser.add_evaluation_flags(default_metrics="all", default_protocol="lines and hwd-package")
    add = parser.add_argument
    add("--preset", choices=cli.PRESET_NAMES, default="small", help="preset; default: small")
    add("--writers", type=make_int_parser(3), default=40, help="test writers; default: 40")
    add("--lines", type=make_int_parser(2), default=8, help="lines per writer and set; default: 8")
    add("--out", type=cli.parse_path, required=True, help=f"directory for {', '.join(_FILE_NAMES)}")
    return parser.run(_run_study, argv)


def _run_study(args: Namespace) -> cli.CommandOutput:
    from bench.data.loading import load_dataset
    from bench.evaluation.registry import METRICS
    from bench.studies.sensitivity.heat_map import draw_heat_map
    from bench.studies.sensitivity.summary import format_summary
    from bench.studies.sensitivity.sweep import run_sweep
    from bench.support.files import write_text
    from bench.support.hashing import compute_digest
    from bench.support.output_directory import open_output_directory

    options = replace(
        cli_options.get_evaluation_options(args), metrics=args.metrics or list(METRICS)
    )
    protocols = [args.protocol] if args.protocol else ["lines", "hwd-package"]
    dataset = load_dataset(args.dataset, args.data_root, options.assets)
    scores_path, table_path, figure_path = (args.out / name for name in _FILE_NAMES)
    key = compute_digest(cli_options.serialize_arguments(args))
    with open_output_directory(args.out, key, "results", args.distributed):
        study = run_sweep(dataset, args.writers, args.lines, protocols, options)
        write_text(scores_path, json.dumps(study, indent=1) + "\n")
        summary = format_summary(study)
        write_text(table_path, summary)
        draw_heat_map(study, figure_path)
    return study, f"{summary}\nThe table and the figure are in {args.out}"


if __name__ == "__main__":
    sys.exit(main())
