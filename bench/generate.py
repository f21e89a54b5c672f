"""`python -m bench.generate`: generate the images of a plan, or any texts in any styles."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bench import cli, cli_options
from bench.generation.device_defaults import GENERATION_PRECISIONS, apply_generation_precision
from bench.support.bundled_model import BUNDLED_NAME
from bench.support.errors import InputError

if TYPE_CHECKING:
    from bench.generation.sources.base import ImageSource
    from bench.generation.text_input import TextJob

_EXAMPLES = """\
  htgbench generate --style line.png --text 'any text at all'
  htgbench generate --checkpoint my-model --style writers/ --text-file texts.txt --out synthetic
  htgbench generate --checkpoint my-model --style pages/ --count 1000 --format gt-txt --out lines
"""
_FORMAT_NAMES = ("manifest", "gt-txt", "pylaia", "imagefolder")


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.CommandParser("generate", _EXAMPLES)
    add = parser.add_argument
    add(
        "--checkpoint",
        type=cli.parse_checkpoint_path,
        help=f"checkpoint file or training directory; default: {BUNDLED_NAME}",
    )
    parser.add_method_flag(
        default="the checkpoint's; required for released weights", include_controls=True
    )
    add(
        "--style",
        type=cli.parse_path,
        nargs="+",
        action="extend",
        help="line images, photos of a line, pages with their XML, or image sets",
    )
    texts = parser.add_mutually_exclusive_group()
    texts.add_argument("--text", action="append", help="text to generate; repeatable")
    texts.add_argument(
        "--text-file",
        type=cli.parse_path,
        help="file with one text per line, or a transcribed set; default: --style's transcriptions",
    )
    texts.add_argument("--plan", type=cli.parse_path, help="plan file saved by `run`")
    add(
        "--count",
        type=cli.make_int_parser(1),
        metavar="N",
        help="generate N images, each with one seeded style; default: every text in every style",
    )
    add(
        "--all-pairs",
        action="store_true",
        help="generate every text in every style, even above 10,000 images",
    )
    add(
        "--format",
        choices=_FORMAT_NAMES,
        default="manifest",
        help="label files to write beside manifest.csv, for a recogniser; default: manifest",
    )
    add(
        "--zero-shot",
        action="store_true",
        help="in a recogniser's --format, keep texts with characters that the model never saw",
    )
    add("--steps", type=cli.make_int_parser(1), help="sampling steps; default: the checkpoint's")
    add(
        "--solver",
        help="ddim, ddim-leading, ddpm, or dpm++ for few steps; default: the checkpoint's",
    )
    add(
        "--batch-size",
        type=cli.make_int_parser(1),
        help="default: 16, or on CUDA up to 128 by its memory",
    )
    add("--precision", choices=GENERATION_PRECISIONS, help="default: tf32 on CUDA, else fp32")
    add("--out", type=cli.parse_path, help="output directory; default: generated/KEY")
    return parser.run(_run_command, argv)


def _create_source(args: Namespace) -> "ImageSource":
    from bench.generation.sources.resolution import resolve_text_source

    return resolve_text_source(
        args.method,
        args.checkpoint,
        cli_options.get_assets(args),
        apply_generation_precision(
            cli_options.get_device_context(args, inference_only=True), args.precision
        ),
        overrides=cli_options.get_overrides(args),
        steps=args.steps,
        solver=args.solver,
        wrap=not args.plan,
    )


def _create_job(args: Namespace, for_recogniser: bool) -> "TextJob":
    from bench.generation.styles import StyleSource, list_transcriptions, load_texts
    from bench.generation.text_input import TextJob, validate_texts

    style_sources = [StyleSource.from_path(path) for path in args.style]
    if for_recogniser:
        style_sources = [source.select_training_split() for source in style_sources]
    origin = args.text_file or ("--text" if args.text else "--style")
    if args.text:
        texts = args.text
    elif not args.text_file:
        texts = list_transcriptions(style_sources, origin)
    else:
        texts = load_texts(args.text_file, training_only=for_recogniser)
    return TextJob(
        validate_texts(texts),
        style_sources,
        seed=args.seed,
        count=args.count,
        all_pairs=args.all_pairs,
        for_recogniser=for_recogniser,
        zero_shot=args.zero_shot,
        text_origin=origin,
    )


def _run_command(args: Namespace) -> cli.CommandOutput:
    if bool(args.style) == bool(args.plan):
        raise InputError(
            "Pass either --style or --plan: --text and --text-file require --style, and --plan "
            "does not accept it."
        )
    if args.plan and (args.count or args.all_pairs or args.zero_shot or args.format != "manifest"):
        raise InputError(
            "--plan fixes the images and their layout. Omit --count, --all-pairs, --format and "
            "--zero-shot."
        )

    from bench.generation.output_formats import OUTPUT_FORMATS
    from bench.generation.plan import Plan
    from bench.generation.runner import GenerationRunner
    from bench.support.logging import logger
    from bench.support.output_directory import check_output_directory

    output_format = OUTPUT_FORMATS[args.format]
    if args.out:
        check_output_directory(args.out)
    job = None if args.plan else _create_job(args, output_format.is_for_recogniser)
    source = _create_source(args)
    if job:
        plan, warnings = job.build_plan(source)
    else:
        plan = Plan.open(args.plan)
        warnings = source.get_warnings(plan.texts)
    for warning in warnings:
        logger.warning(f"Warning: {warning}")

    runner = GenerationRunner(source, args.distributed, args.seed, args.batch_size, output_format)
    directory = args.out or Path("generated") / runner.compute_key(plan)[:8]
    runner.generate(plan, directory)
    document = {"generated": {"path": directory, "items": len(plan.tasks)}, "warnings": warnings}
    return document, f"The images ({len(plan.tasks):,}) and their manifest are in {directory}"


if __name__ == "__main__":
    sys.exit(main())
