"""Converting parsed flags to option values. Imports are deferred, so `--help` needs no torch."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bench.cli import CommandOutput
    from bench.evaluation.options import EvaluationOptions
    from bench.experiments.spec import RunOptions, RunSpec
    from bench.support.assets import Assets
    from bench.support.device import DeviceContext

_ARGUMENTS_NOT_IN_KEY = ("json", "out", "distributed")


def get_assets(args: argparse.Namespace) -> Assets:
    """Return the downloadable assets, with the replacements that `--local` names."""
    from bench.support.assets import Assets

    return Assets.from_assignments(args.local)


def get_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """Return the config overrides of `--config` and `--set`, by dotted key."""
    from bench.support.overrides import read_overrides

    return read_overrides(args.config, args.set)


def get_device_context(args: argparse.Namespace, *, inference_only: bool = False) -> DeviceContext:
    """Return the context for `--device` and `--precision` (fp32 if the command lacks the flag)."""
    from bench.support.device import DeviceContext

    precision = vars(args).get("precision") or "fp32"
    return DeviceContext.create(
        args.device, precision, args.distributed, inference_only=inference_only
    )


def get_evaluation_options(args: argparse.Namespace) -> EvaluationOptions:
    from bench.evaluation.options import EvaluationOptions

    return EvaluationOptions(
        metrics=args.metrics,
        protocol=args.protocol,
        backbones=args.backbones,
        precision=args.precision or "fp32",
        device=args.device,
        seed=args.seed,
        preset=args.preset,
        retrain=args.retrain,
        settings=get_overrides(args),
        local=get_assets(args).local,
    )


def get_run_options(args: argparse.Namespace) -> RunOptions:
    """Return the options of a command that has the dataset flags and the experiment flags."""
    from bench.experiments.spec import RunOptions

    evaluation, is_new_run = get_evaluation_options(args), not vars(args).get("checkpoint")
    return RunOptions(
        evaluation=evaluation,
        preset=args.preset or evaluation.resolve_preset(is_new_run=is_new_run),
        device_context=evaluation.create_device_context(args.distributed),
        dataset_name=args.dataset,
        data_root=args.data_root,
        results_directory=args.results,
        different_writers=vars(args).get("different_writers", False),
        generation_precision=vars(args).get("generation_precision", args.precision),
    )


def describe_run(spec: RunSpec) -> CommandOutput:
    """Return the output of `--dry-run`: the run's metadata, and the cost of any training."""
    from bench.training.cost_estimate import estimate_training_cost, format_cost_estimate

    metadata = spec.to_metadata()
    text = json.dumps(metadata, indent=1, ensure_ascii=False)
    if not spec.source.requires_training:
        return metadata, text
    job, device_context = spec.create_training_job(), spec.options.device_context
    estimate = estimate_training_cost(job, spec.splits.assets, device_context)
    return {**metadata, "estimate": estimate}, f"{text}\n\n{format_cost_estimate(estimate)}"


def serialize_arguments(args: argparse.Namespace) -> str:
    """Serialize the arguments that determine a command's output, for the key of its `--out`.

    Keys are stored, so they depend on each flag's `dest`, default and order of definition.
    """
    arguments = {k: v for k, v in vars(args).items() if k not in _ARGUMENTS_NOT_IN_KEY}
    if "precision" in arguments:
        arguments["precision"] = args.precision or "fp32"
    return repr(arguments)
