"""`python -m bench.compare`: rank checkpoints or generated sets, and name the one to keep."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext

from bench import cli, cli_options
from bench.support.errors import InputError

_EXAMPLES = """\
  htgbench compare early.safetensors late.safetensors --dataset demo --backbones imagenet
  htgbench compare my-model --dataset iam --data-root ~/iam --held-out
  htgbench compare model-a/ model-b/ --real real/ --metrics hwd fid --json
"""


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.CommandParser("compare", _EXAMPLES)
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        type=cli.parse_checkpoint_path,
        metavar="PATH",
        help="checkpoints or training directories, with --dataset; or generated sets, with --real",
    )
    parser.add_dataset_flags(required=False)
    add("--real", type=cli.parse_path, help="real images, as a directory or a manifest")
    add(
        "--method",
        action="append",
        default=[],
        dest="methods",
        metavar="METHOD",
        help="method of released weights, or a plug-in that a checkpoint may import; repeatable",
    )
    add(
        "--held-out",
        action="store_true",
        help="score on the training writers that no checkpoint was trained on",
    )
    add(
        "--all-pairs",
        action="store_true",
        help="test every pair; by default, the checkpoints of a training directory are tested only "
        "against its last one, and the best against the runner-up",
    )
    add(
        "--preset",
        choices=cli.PRESET_NAMES,
        help="evaluation config; default: the checkpoints' largest preset, or paper for sets",
    )
    parser.add_experiment_flags("hwd, fid, writer_acc and read_cer; for sets, hwd and fid")
    add("--out", type=cli.parse_path, help="new output directory; default: under --results")
    return parser.run(_run_command, argv)


def _run_command(args: Namespace) -> cli.CommandOutput:
    if bool(args.real) == bool(args.dataset):
        raise InputError("Pass either --dataset, for checkpoints, or --real, for generated sets.")
    if args.real and (args.held_out or args.methods or args.data_root or args.different_writers):
        raise InputError(
            "--held-out, --method, --data-root and --different-writers apply only to checkpoints, "
            "not to generated sets with --real."
        )

    from bench.experiments.comparison.runner import run_comparison
    from bench.experiments.comparison.spec import select_pairs
    from bench.experiments.comparison.summary import format_comparison
    from bench.support.hashing import compute_digest
    from bench.support.output_directory import check_output_directory, open_output_directory

    if args.out:
        check_output_directory(args.out)
    if args.real:
        from bench.experiments.comparison.generated_sets import create_set_comparison

        spec = create_set_comparison(
            args.paths, args.real, cli_options.get_evaluation_options(args)
        )
    else:  # Only this branch imports torch.
        from bench.experiments.comparison.checkpoints import create_checkpoint_comparison

        options = cli_options.get_run_options(args)
        spec = create_checkpoint_comparison(
            args.paths, options, args.methods, held_out=args.held_out
        )
    if args.dry_run:
        paths = [str(candidate.path) for candidate in spec.candidates]
        pairs = select_pairs(spec.candidates, all_pairs=args.all_pairs)
        test_count = len(pairs) * len(spec.metrics)
        heading = (
            f"Would score {', '.join(spec.metrics)} on {spec.writers_description}, and run "
            f"{test_count} tests on:"
        )
        warnings = list(filter(None, [spec.no_significance_warning]))
        document = {
            "paths": paths,
            "metrics": spec.metrics,
            "tests": test_count,
            "warnings": warnings,
        }
        return document, "\n".join([heading, *paths, *(f"Warning: {text}" for text in warnings)])
    hashes = [candidate.hash for candidate in spec.candidates]
    key = compute_digest(hashes, cli_options.serialize_arguments(args))
    lock = args.out and open_output_directory(args.out, key, "comparison results", args.distributed)
    with lock or nullcontext():
        result = run_comparison(spec, args.results, args.out, all_pairs=args.all_pairs)
    return result, format_comparison(result, printed_warning=spec.no_significance_warning)


if __name__ == "__main__":
    sys.exit(main())
