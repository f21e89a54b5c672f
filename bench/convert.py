"""`python -m bench.convert`: convert a dataset or another program's output to an image set."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from bench import cli, cli_options
from bench.data.datasets import DATASETS
from bench.support.errors import InputError

_EXAMPLES = """\
  htgbench convert dataset pages/ --out lines
  htgbench convert one-dm Generated/English/oov_u --out one-dm
  htgbench convert wordstylist images --labels gan.iam.tr_va.gt.filter27 --out wordstylist
"""
PROGRAMS = ("diffbrush", "one-dm", "hwt", "higan", "higan+", "wordstylist", "diffusionpen")
_DATASET_PROGRAM = "dataset"


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.CommandParser("convert", _EXAMPLES)
    add = parser.add_argument
    add(
        "program",
        choices=(_DATASET_PROGRAM, *PROGRAMS),
        help="dataset, or the program that generated the images",
    )
    add(
        "source",
        help="any value of --dataset; or the program's output directory (for HiGAN, an .npz file)",
    )
    parser.add_data_root_flag()
    add(
        "--labels",
        type=cli.parse_path,
        metavar="FILE",
        help="label file; required for hwt, wordstylist and diffusionpen",
    )
    add("--out", type=cli.parse_path, required=True, help="new directory for the image set")
    return parser.run(_run_command, argv)


def _run_command(args: Namespace) -> cli.CommandOutput:
    is_dataset = args.program == _DATASET_PROGRAM
    if args.labels and is_dataset:
        raise InputError("--labels does not apply to a dataset. Give its label file as the source.")
    if not is_dataset and (args.data_root or "writer_from" in args):
        raise InputError("--data-root and --writer-from apply only to `convert dataset`.")
    return _convert_dataset(args) if is_dataset else _convert_program_output(args)


def _convert_dataset(args: Namespace) -> cli.CommandOutput:
    from bench.data.conversion_info import SAMPLE_GRID_NAME
    from bench.data.dataset_export import write_dataset
    from bench.data.loading import load_dataset
    from bench.data.manifest import MANIFEST_NAME
    from bench.reporting.plots.dataset_grid import draw_dataset_samples
    from bench.support.files import write_atomically
    from bench.support.output_directory import reserve_output_path

    source = (args.data_root or Path()) / cli.parse_path(args.source)
    if args.source not in DATASETS and args.out.resolve().is_relative_to(source.resolve()):
        raise InputError(
            f"--out {args.out} is inside {source}, which would then contain every line twice. "
            "Give a directory outside it."
        )
    with reserve_output_path(args.out, args.distributed):
        dataset = load_dataset(args.source, args.data_root, cli_options.get_assets(args))
        if not (line_count := len(dataset.train) + len(dataset.test)):
            raise InputError(f"{args.source} has no usable line. Correct the skipped ones.")
        with write_atomically(args.out) as temporary:
            write_dataset(dataset, temporary)
            draw_dataset_samples(dataset, args.seed, temporary / SAMPLE_GRID_NAME)
    grid_path = args.out / SAMPLE_GRID_NAME
    document = {
        "dataset": dataset.to_summary(),
        "manifest": {"path": args.out / MANIFEST_NAME},
        "sample_sheet": {"path": grid_path},
    }
    return document, f"Wrote {line_count:,} images to {args.out}. Check them in {grid_path}"


def _convert_program_output(args: Namespace) -> cli.CommandOutput:
    from bench.data.converters import list_program_output
    from bench.data.directories import write_image_set
    from bench.support.files import write_atomically
    from bench.support.output_directory import reserve_output_path

    with reserve_output_path(args.out, args.distributed):
        entries = list_program_output(args.program, cli.parse_path(args.source), args.labels)
        with write_atomically(args.out) as temporary:
            write_image_set(temporary, entries)
    writer_count = len({entry.writer for entry in entries})
    document = {"generated": {"path": args.out, "items": len(entries), "writers": writer_count}}
    return document, f"Wrote {len(entries):,} images by {writer_count:,} writers to {args.out}"


if __name__ == "__main__":
    sys.exit(main())
