"""The benchmark of paper-size DiffBrush sampling against the authors' sampler.

Times exclude loading the model, which a real job amortizes over thousands of lines.
"""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from bench.generation.plan import Plan
from bench.generation.sources.checkpoint import CheckpointSource
from bench.generation.text_input import plan_texts
from bench.methods.base import IAM_LINES_SUMMARY
from bench.studies.speed.context import BenchmarkContext, create_work_directory
from bench.studies.speed.timer import (
    Result,
    build_worker_command,
    expand_placeholders,
    time_process,
)
from bench.support.assets import Assets
from bench.support.device import DeviceContext
from bench.support.errors import InputError
from bench.support.overrides import apply_overrides
from bench.training.checkpoint import Checkpoint
from bench.training.preprocessing import load_ink_crop
from bench.training.trainer import fork_rng
from diffbrush.conditioner import Conditioner
from diffbrush.config import RELEASED
from diffbrush.latent.denoiser import ConditionalUNet

STEPS_BY_SOLVER = {"ddim": 50, "dpm++": 10}
TEXT = "The only way to do great work is to love it"


def benchmark_sampling(
    context: BenchmarkContext, batch_size: int, peer_command: Sequence[str] | None
) -> None:
    with create_work_directory() as directory:
        weights, styles = write_sampling_inputs(context, batch_size, directory)
        if peer_command:
            values = {"weights": weights, "styles": styles, "text": TEXT, "device": context.device}
            command = expand_placeholders(peer_command, values)
            context.measure_once(("sampling", batch_size, "peer"), time_sampler, command)
        for solver in STEPS_BY_SOLVER:
            for precision in context.precisions:
                arguments = weights, styles, context.device, solver, precision
                command = build_worker_command(_run_sampler, *arguments)
                key_path = "sampling", batch_size, solver, precision
                context.measure_once(key_path, time_sampler, command)


def write_sampling_inputs(
    context: BenchmarkContext, batch_size: int, directory: Path
) -> tuple[Path, Path]:
    """Return a file of random weights, and a directory of `batch_size` style references."""
    weights, styles = directory / "released.pt", directory / "styles"
    _save_random_weights(weights, context.seed)
    styles.mkdir()
    samples = context.dataset.require_split("test").resample_to_count(batch_size, context.seed)
    for index, sample in enumerate(samples):
        image = load_ink_crop(sample, RELEASED.height)
        size = min(image.width, RELEASED.width), image.height
        image.resize(size).save(styles / f"{index}.png")
    return weights, styles


def randomize_zero_weights(network: torch.nn.Module) -> None:
    """Replace zero-initialized tensors, so that random weights cost as much as trained ones."""
    for weight in network.parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.01)


def time_generation(source: CheckpointSource, plan: Plan) -> float:
    """Return the seconds to generate all tasks of `plan` as one batch."""
    source.load()
    if source.device_context.device.type != "cpu":  # Warm up: the first call loads GPU kernels.
        source.generate_images(plan, plan.tasks, seed=1)
    start = time.perf_counter()
    source.generate_images(plan, plan.tasks, seed=0)
    return time.perf_counter() - start


def _save_random_weights(path: Path, seed: int) -> None:
    """Save a state dict in the layout of the authors' released file."""
    latent_shape = 4, RELEASED.height // 8, RELEASED.width // 8
    with fork_rng(seed):
        build_conditioner = partial(Conditioner, RELEASED.conditioner, IAM_LINES_SUMMARY.writers)
        generator = ConditionalUNet(RELEASED, latent_shape, build_conditioner)
        randomize_zero_weights(generator)
    torch.save({key: tensor.contiguous() for key, tensor in generator.state_dict().items()}, path)


def time_sampler(command: Sequence[str]) -> Result:
    measurements, stdout = time_process(command)
    try:
        seconds = float(stdout.split()[-1])
    except (IndexError, ValueError):
        raise InputError(
            f"{' '.join(command[:2])} must print its sampling time in seconds last, but its "
            f"output ends with {stdout[-40:]!r}."
        ) from None
    return measurements | {"seconds": round(seconds, 3), "whole_process": measurements["seconds"]}


def _run_sampler(weights: str, styles: str, device: str, solver: str, precision: str) -> float:
    checkpoint = Checkpoint.open(Path(weights), "diffbrush")
    overrides = {"solver": solver, "sampling_steps": STEPS_BY_SOLVER[solver]}
    checkpoint = checkpoint.override_sampling_config(apply_overrides(checkpoint.config, overrides))
    source = CheckpointSource(checkpoint, Assets(), DeviceContext.create(device, precision))
    return time_generation(source, plan_texts([TEXT], [Path(styles)]))
