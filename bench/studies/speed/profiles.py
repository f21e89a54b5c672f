"""Operator profiles of the backbones and evaluation models, and their fraction of peak FLOP/s."""

import time
from collections.abc import Callable
from dataclasses import replace
from timeit import repeat, timeit

import torch
from torch.profiler import ProfilerActivity, profile

from bench.evaluation.backbones import fetch_weights
from bench.evaluation.features import seed_samples, transform_samples
from bench.evaluation.models import base
from bench.studies.speed.context import BenchmarkContext, create_work_directory
from bench.studies.speed.timer import Result
from bench.support.device import DeviceContext
from bench.training.sampler import BatchSampler
from bench.training.trainer import Trainer
from metrics.features import Array
from metrics.networks.convolution import FrozenConv2d
from metrics.preprocessing import transforms

# Each backbone's transform, and its GFLOPs per transformed image. VGG16's count excludes the
# zero-padding rows, which kernels skip.
_BACKBONES: dict[str, tuple[transforms.Transform, Callable[[Array], float]]] = {
    "inception": (transforms.fold_line, lambda _: 11.42),
    "style": (transforms.resize_whole_line, lambda pixels: 0.553 * pixels.shape[1] / 32),
    "trocr": (transforms.resize_ink_for_trocr, lambda _: 121),
}
_LINE_COUNT = 64
_MAX_STEP_COUNT = 40
_PEAK_INPUT_SHAPE = (8, 256, 66, 66)


def profile_networks(context: BenchmarkContext) -> None:
    for precision in context.precisions:
        device_context = DeviceContext(context.device_name, precision)
        context.measure_once(("peak", precision), _measure_peak_flops, device_context)
        for role in _BACKBONES:
            key_path = "profile", role, precision
            context.measure_once(key_path, _profile_backbone, context, role, device_context)
    for name in ("recogniser", "classifier"):
        context.measure_once(("judges", name), _profile_evaluation_model, context, name)


def _measure_peak_flops(device_context: DeviceContext) -> Result:
    """Time the most efficient kernel: a large unpadded 3x3 convolution."""
    batch_size, channels, height, width = _PEAK_INPUT_SHAPE
    device, dtype = device_context.device, device_context.dtype
    weight, bias = torch.randn(channels, channels, 3, 3), torch.zeros(channels)
    convolution = FrozenConv2d(weight, bias, device, dtype, padded=False)
    images = torch.randn(_PEAK_INPUT_SHAPE).to(device, dtype, memory_format=torch.channels_last)
    with device_context.disable_autocast_and_tf32():
        seconds = min(repeat(lambda: convolution(images)[0, 0, 0, 0].item(), number=1, repeat=20))
    flop_count = 2 * weight.numel() * batch_size * (height - 2) * (width - 2)
    return {"gflops": round(flop_count / seconds / 1e9)}


def _profile_backbone(
    context: BenchmarkContext, role: str, device_context: DeviceContext
) -> Result:
    transform, count_gflops = _BACKBONES[role]
    weights = fetch_weights([role], context.backbones, context.assets)[role]
    network = weights.build_network(device_context)
    lines = context.dataset.test.select_subset(_LINE_COUNT, context.seed)
    images = transform_samples(seed_samples(lines, context.seed), transform)
    with device_context.disable_autocast_and_tf32():
        network(images[:2] if role == "trocr" else images)  # Warm up each input shape's kernels.
        seconds = timeit(lambda: network(images), number=1)
        # The profiler sees only the calling thread, and VGG16 may run its batches in others.
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            operations = _profile_operators(lambda: network(images))
        finally:
            torch.set_num_threads(thread_count)
    return {
        "milliseconds": round(1000 * seconds / len(images), 1),
        "gflops": round(sum(map(count_gflops, images)) / seconds),
        "operations": operations,
    }


def _profile_evaluation_model(context: BenchmarkContext, name: str) -> Result:
    device_context, seed = context.device_context, context.seed
    lines = context.dataset.test.select_subset(_LINE_COUNT, seed)
    full_config = getattr(context.evaluation_config, name)
    config = replace(full_config, steps=min(full_config.steps or _MAX_STEP_COUNT, _MAX_STEP_COUNT))
    if name == "recogniser":
        model = base.create_line_recogniser(name, config, lines, lines, device_context, seed)
    else:
        weights = fetch_weights([name], context.backbones, context.assets)[name]
        model = base.create_writer_classifier(config, lines, weights, device_context, seed)
    training_config = base.create_training_config(device_context)
    training_context = base.create_training_context(device_context)

    def time_training() -> float:
        network = model.build_network()
        sampler = BatchSampler.from_image_set(lines, network.height)
        with create_work_directory() as directory:
            trainer = Trainer(network, directory / "state.pt")
            return trainer.run(sampler, training_context, seed, training_config, label=name).seconds

    return {
        "milliseconds": round(1000 * time_training() / config.steps, 1),
        "steps": full_config.steps,
        "precision": device_context.precision,
        "operations": _profile_operators(time_training),
    }


def _profile_operators(function: Callable[[], object]) -> dict[str, float]:
    """Return the fraction of the call's time in each of the top four operators."""
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        start = time.perf_counter()
        function()
        seconds = time.perf_counter() - start
    events = sorted(profiler.key_averages(), key=lambda event: -event.self_cpu_time_total)[:4]
    return {
        e.key.rpartition("::")[2].strip("_"): round(e.self_cpu_time_total / 1e6 / seconds, 2)
        for e in events
    }
