"""`python -m bench.ablate`: train and score a method's variants over several seeds."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bench import cli, cli_options
from bench.support.errors import InputError

if TYPE_CHECKING:
    from bench.training.checkpoint import Checkpoint

_EXAMPLES = """\
  htgbench ablate --study components --dataset demo --backbones imagenet
  htgbench ablate --study ratio --dataset iam --data-root ~/iam --preset paper --seeds 0 1 2 3 4
  htgbench ablate --study augmentation --method vatr --dataset demo
"""
_DEFAULT_SEED_COUNT = 3


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.CommandParser("ablate", _EXAMPLES)
    add = parser.add_argument
    add(
        "--study",
        required=True,
        help="components, discriminators, style-losses, ratio or content (diffbrush); "
        "auxiliary-losses, codebook or contrasts (constant); or augmentation (any generator)",
    )
    parser.add_method_flag(default="the method that defines the study, or diffbrush")
    add(
        "--init-from",
        type=cli.parse_checkpoint_path,
        metavar="CHECKPOINT",
        help="weights that every variant fine-tunes; not for augmentation",
    )
    add(
        "--checkpoint",
        type=cli.parse_checkpoint_path,
        help="augmentation only: a trained generator to use",
    )
    add(
        "--text-file",
        type=cli.parse_path,
        help="augmentation only: new texts to generate; default: the real images' texts",
    )
    add(
        "--amounts",
        nargs="+",
        type=cli.make_int_parser(1),
        metavar="N",
        help="augmentation only: numbers of generated images to add; default: 0.5, 1 and 2 times "
        "the number of real images",
    )
    parser.add_dataset_flags()
    add(
        "--preset",
        choices=cli.PRESET_NAMES,
        help="model and evaluation config; default: small, that of --init-from, or paper with "
        "--checkpoint",
    )
    add(
        "--seeds",
        nargs="+",
        type=cli.make_int_parser(0),
        metavar="SEED",
        help="training seeds (--seed fixes the plans); default: 3 consecutive seeds from --seed, "
        "or 1 with --preset smoke",
    )
    parser.add_experiment_flags(default_metrics="the study's")
    return parser.run(_run_command, argv)


def _run_command(args: Namespace) -> cli.CommandOutput:
    from bench.config import get_inherited_preset
    from bench.experiments.augmentation import STUDY_NAME
    from bench.training.checkpoint import Checkpoint

    if args.study == STUDY_NAME and args.init_from:
        raise InputError(f"--study={STUDY_NAME} takes --checkpoint, and not --init-from.")
    initial = Checkpoint.open(args.init_from, args.method) if args.init_from else None
    if initial:
        args.preset = args.preset or get_inherited_preset(initial)
    seed_count = 1 if args.preset == "smoke" else _DEFAULT_SEED_COUNT
    seeds = sorted(set(args.seeds or range(args.seed, args.seed + seed_count)))
    if args.study == STUDY_NAME:
        return _run_augmentation(args, seeds)
    if args.checkpoint or args.amounts or args.text_file:
        raise InputError(
            f"--text-file, --checkpoint and --amounts apply only to --study={STUDY_NAME}."
        )
    return _run_ablation(args, seeds, initial)


def _run_augmentation(args: Namespace, seeds: list[int]) -> cli.CommandOutput:
    from bench.experiments.ablation_summary import format_ablation_summary
    from bench.experiments.augmentation import AugmentationStudy
    from bench.support.logging import logger

    options = cli_options.get_run_options(args)
    source = options.resolve_source(args.method, args.checkpoint)
    study = AugmentationStudy(options, source, args.amounts, args.text_file)
    names = [f"{variant.name}, seed {seed}" for seed in seeds for variant in study.variants]
    run_summary = study.spec.format_summary([f"{study.amounts[-1]:,} training texts"])
    logger.info(f"The study trains {len(names)} recognisers. {run_summary}")
    if args.dry_run:
        return {"study": args.study, "runs": names}, "\n".join(names)
    summary = study.run(seeds)
    lines = [format_ablation_summary(summary), ""]
    for name, rate in summary["improvement_rate"].items():
        lines.append(f"Improvement rate of {name}: {rate:.2f}%.")
    return summary, "\n".join([*lines, f"The records are in {args.results}"])


def _run_ablation(
    args: Namespace, seeds: list[int], initial_checkpoint: "Checkpoint | None"
) -> cli.CommandOutput:
    from bench.experiments.ablation import Ablation
    from bench.experiments.ablation_summary import format_ablation_summary
    from bench.support.logging import logger

    ablation = Ablation(
        cli_options.get_run_options(args), args.study, args.method, seeds, initial_checkpoint
    )
    specs, run_summary = ablation.specs, ablation.base_spec.format_summary()
    logger.info(f"The study has {len(specs)} runs, which share identical phases. {run_summary}")
    if args.dry_run:
        document = {"study": args.study, "runs": [spec.to_metadata() for spec in specs]}
        return document, "\n".join(f"{spec.label}, seed {spec.seed}" for spec in specs)
    summary = ablation.run()
    return summary, f"{format_ablation_summary(summary)}\n\nThe records are in {args.results}"


if __name__ == "__main__":
    sys.exit(main())
