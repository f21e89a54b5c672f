"""`python -m bench.train`: train a method, or resume its training."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bench import cli, cli_options
from bench.methods import DEFAULT_METHOD, get_method
from bench.support.bundled_model import BUNDLED_NAME

if TYPE_CHECKING:
    from bench.config import RunConfig
    from bench.training.checkpoint import Checkpoint

_EXAMPLES = """\
  htgbench train --method diffbrush --dataset demo --out my-model
  htgbench train --method diffbrush --dataset lines.csv --steps 10000 --set unet.channels=128
  htgbench train --init-from bundled:diffbrush --dataset letters.csv --steps 2000 --out tuned
"""


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.CommandParser("train", _EXAMPLES)
    add = parser.add_argument
    parser.add_method_flag(default=f"that of --init-from, or {DEFAULT_METHOD}")
    parser.add_dataset_flags()
    add("--preset", choices=cli.PRESET_NAMES, help="default: that of --init-from, or small")
    add(
        "--init-from",
        type=cli.parse_checkpoint_path,
        metavar="CHECKPOINT",
        help=f"weights to fine-tune: a checkpoint, a training directory or {BUNDLED_NAME}",
    )
    add("--steps", type=cli.make_int_parser(1), help="total step count of all phases")
    add(
        "--hold-out",
        type=cli.make_int_parser(3),
        metavar="N",
        help="number of training writers to exclude, for `compare --held-out`",
    )
    add("--tensorboard", action="store_true", help="log losses and samples to OUT/tensorboard")
    add("--dry-run", action="store_true", help="only estimate parameter count, memory and time")
    add("--out", type=cli.parse_path, help="output directory; default: as for `run`")
    return parser.run(_run_command, argv)


def _resolve_config(
    args: Namespace, method_name: str, initial_checkpoint: "Checkpoint | None"
) -> tuple[str, "RunConfig"]:
    """Return the preset's name and the config. Fine-tuning inherits both from the checkpoint."""
    from bench.config import RunConfig, get_inherited_preset
    from bench.support.overrides import apply_overrides

    if initial_checkpoint:
        preset = args.preset or get_inherited_preset(initial_checkpoint)
        config = RunConfig.from_initial_checkpoint(initial_checkpoint, preset)
    else:
        preset = args.preset or "small"
        config = RunConfig.from_preset(get_method(method_name), preset)
    overrides = cli_options.get_overrides(args)
    if args.steps:
        overrides["model.steps"] = args.steps
    if args.tensorboard:
        overrides["training.tensorboard"] = True
    return preset, apply_overrides(config, overrides)


def _run_command(args: Namespace) -> cli.CommandOutput:
    from bench.config import PRESETS
    from bench.data.dataset import Dataset
    from bench.data.loading import load_dataset
    from bench.reporting.plots.loss_curves import draw_loss_curves
    from bench.support.logging import logger
    from bench.support.output_directory import has_marker_file
    from bench.training.checkpoint import Checkpoint
    from bench.training.cost_estimate import estimate_training_cost, format_cost_estimate
    from bench.training.job import TrainingJob
    from bench.training.outputs import LOG_FILENAME
    from bench.training.sampler import exclude_held_out_writers

    initial = Checkpoint.open(args.init_from, args.method) if args.init_from else None
    method_name = initial.method_name if initial else args.method or DEFAULT_METHOD
    preset, config = _resolve_config(args, method_name, initial)
    assets, device_context = cli_options.get_assets(args), cli_options.get_device_context(args)

    def create_job(dataset: Dataset) -> TrainingJob:
        return TrainingJob(
            method_name,
            preset,
            config.model,
            config.training,
            exclude_held_out_writers(dataset.require_split("train"), args.hold_out or 0),
            args.seed,
            initial_checkpoint=initial,
            corpus=dataset.corpus,
            blank_items=dataset.blank_train_samples,
        )

    dataset = load_dataset(args.dataset, args.data_root, assets)
    previous_index = dataset.index.previous_split
    if previous_index and args.out and has_marker_file(args.out):
        previous = Dataset.from_index(dataset.name, previous_index, dataset.corpus)
        if create_job(previous).can_resume(args.out):
            logger.info(f"{args.out} keeps the split that it began with. {previous.describe()}")
            dataset = previous
    job = create_job(dataset)
    if args.dry_run:
        estimate = estimate_training_cost(job, assets, device_context)
        document = {"estimate": estimate, "dataset": dataset.to_summary()}
        return document, format_cost_estimate(estimate)

    directory = args.out or job.get_output_directory(Path("results"), dataset.name)
    logger.info(f"Training {method_name} into {directory}, on {device_context.hardware_name}.")
    logger.info(PRESETS[preset].caveat)
    result = job.run(directory, assets, device_context)
    log_path, plot_path = directory / LOG_FILENAME, directory / "losses.png"
    args.distributed.run_on_rank_zero(lambda: draw_loss_curves(log_path, plot_path))
    return {
        "checkpoint": result.checkpoint.summarize(),
        "resumed_from_step": result.resumed_from_step,
        "log": {"path": log_path},
        "loss_curves": {"path": plot_path},
        "dataset": dataset.to_summary(),
    }, f"The checkpoint of step {result.checkpoint.step:,} is {result.checkpoint.path}"


if __name__ == "__main__":
    sys.exit(main())
