"""`python -m bench.illustrate`: draw DiffBrush's Figure 8 or 11 for any checkpoint and images."""

import sys
from argparse import Namespace
from collections.abc import Sequence

from bench import cli, cli_options
from bench.support.errors import InputError

_EXAMPLES = """\
  htgbench illustrate --checkpoint my-model interpolation --images a.png b.png \\
      --text 'any text' --out blend.png
  htgbench illustrate --checkpoint my-model attention --images line.png \\
      --text 'what the line says' --out words.png
"""
_IMAGE_COUNTS = {"interpolation": 2, "attention": 1}


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.CommandParser("illustrate", _EXAMPLES)
    add = parser.add_argument
    add("figure", choices=_IMAGE_COUNTS, help="style interpolation, or D_word's word attention")
    add(
        "--checkpoint",
        type=cli.parse_checkpoint_path,
        required=True,
        help="checkpoint file or training directory; attention needs the directory's state.pt",
    )
    parser.add_method_flag(default="the checkpoint's; required for the authors' released weights")
    add(
        "--images",
        type=cli.parse_path,
        nargs="+",
        required=True,
        help="two style references for interpolation, or one line image for attention",
    )
    add("--text", required=True, help="text to generate, or the line image's transcription")
    add("--rows", type=cli.make_int_parser(2), default=5, help="interpolation steps; default: 5")
    add("--out", type=cli.parse_path, required=True, help="new .png file")
    return parser.run(_run_command, argv)


def _run_command(args: Namespace) -> cli.CommandOutput:
    if len(args.images) != (image_count := _IMAGE_COUNTS[args.figure]):
        raise InputError(
            f"{args.figure} expects {image_count} path(s) in --images, got {len(args.images)}."
        )
    if args.out.suffix.lower() != ".png":
        raise InputError(f"--out={args.out} must end in .png.")

    from bench.experiments import illustrations
    from bench.generation.text_input import read_reference_image, validate_texts
    from bench.support.files import write_atomically
    from bench.support.output_directory import reserve_output_path

    with reserve_output_path(args.out, args.distributed):
        (text,), images = validate_texts([args.text]), list(map(read_reference_image, args.images))
        checkpoint = illustrations.open_checkpoint(
            args.checkpoint, args.method, cli_options.get_overrides(args), text
        )
        device_context = cli_options.get_device_context(args, inference_only=True)
        model = checkpoint.load_model(cli_options.get_assets(args), device_context.device)
        with device_context.disable_autocast_and_tf32():
            if args.figure == "attention":
                figure = illustrations.draw_word_attention(model, checkpoint, images[0], text)
            else:
                figure = illustrations.draw_style_interpolation(
                    model, checkpoint, images, text, args.rows, args.seed
                )
        with write_atomically(args.out) as temporary_path:
            figure.save(temporary_path)
    return {"figure": {"path": args.out}}, f"Saved the figure to {args.out}"


if __name__ == "__main__":
    sys.exit(main())
