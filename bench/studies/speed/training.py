"""Benchmarks of each method's training step and generation, and of the data loader."""

import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import torch

from bench.config import RunConfig
from bench.data.directories import read_image_set, write_image_set
from bench.data.loading import load_dataset
from bench.data.manifest import write_manifest
from bench.data.samples import ImageSet
from bench.generation.sources.checkpoint import CheckpointSource
from bench.generation.text_input import plan_texts
from bench.methods import get_method
from bench.studies.speed.context import BenchmarkContext, create_work_directory
from bench.studies.speed.sampling import TEXT, randomize_zero_weights, time_generation
from bench.studies.speed.timer import Result, time_function
from bench.support.assets import Assets
from bench.support.device import DeviceContext
from bench.training.checkpoint import Checkpoint
from bench.training.job import TrainingJob
from bench.training.preprocessing import load_line_crop
from bench.training.step_context import TrainerStepContext, run_train_step

METHOD_BATCH_SIZE = 2
_METHOD_PRESET = "paper"
_MAIN_PHASES = ("diffusion", "adversarial")
_LOADING_HEIGHT = 64
_LOADING_STEP_COUNT = 20


def benchmark_method(context: BenchmarkContext, method_name: str) -> None:
    """Time a training step, and generating `TEXT` in each precision, in separate processes."""
    train_set = context.dataset.require_split("train")
    samples = sorted(train_set, key=lambda sample: abs(len(sample.text) - len(TEXT)))
    data_sizes = train_set.alphabet, len(train_set.by_writer)
    with create_work_directory() as directory:
        set_path = write_image_set(directory / "lines", ImageSet(samples[:METHOD_BATCH_SIZE]))

        def time_mode(mode: str) -> Result:
            arguments = method_name, _METHOD_PRESET, set_path, context.device, mode, *data_sizes
            return time_function(_measure_method, *arguments, cache=directory / "cache")

        for mode in ("training", *context.precisions):
            context.measure_once(("methods", method_name, mode), time_mode, mode)


def _measure_method(
    method_name: str,
    preset: str,
    set_path: str,
    device: str,
    mode: str,
    alphabet: str,
    writer_count: str,
) -> Result:
    """`mode` is "training", or the precision to generate in.

    `alphabet` and `writer_count` are the whole training set's, for the parameter count.
    """
    job = _create_job(method_name, preset, read_image_set(Path(set_path)))
    if hasattr(job.model_config, "fit_width"):  # The few training lines must not set the width.
        job = replace(job, model_config=replace(job.model_config, fit_width=False))
    if mode == "training":
        result = _measure_training_step(job, DeviceContext.create(device))
        result["parameters"] = _count_parameters(job, alphabet, int(writer_count))
    else:
        result = _measure_generation(job, Path(set_path), DeviceContext.create(device, mode))
    if device.startswith("cuda"):  # GPU memory is the limit there, so it replaces the peak RSS.
        result["gigabytes"] = round(torch.cuda.max_memory_allocated(device) / 1e9, 2)
    return result


def _create_job(method_name: str, preset: str, train_set: ImageSet) -> TrainingJob:
    config = RunConfig.from_preset(get_method(method_name), preset)
    return TrainingJob(method_name, preset, config.model, config.training, train_set, seed=0)


def _measure_training_step(job: TrainingJob, device_context: DeviceContext) -> Result:
    model = job.build_model(Assets(), device_context, fresh=False)
    device_context = device_context.with_training_precision()
    phase = next(phase for phase in model.build_phases() if phase.name in _MAIN_PHASES)
    sampler = job.create_sample_cache(model, job.train_set).create_sampler(device_context)
    batch = sampler.get_batch(0, METHOD_BATCH_SIZE, 0, shots=phase.shots)
    for _ in range(2):  # The first cycle warms up the kernels and allocates optimizer state.
        start = time.perf_counter()
        for step in range(phase.cycle_length):
            for loss in run_train_step(
                phase, batch, TrainerStepContext(step, device_context)
            ).values():
                loss.item()  # Synchronizes the device.
    return {
        "seconds": round((time.perf_counter() - start) / phase.cycle_length, 3),
        "precision": device_context.precision,
    }


def _count_parameters(job: TrainingJob, alphabet: str, writer_count: int) -> int:
    summary = replace(job.data_summary, alphabet=alphabet, writers=writer_count)
    model = job.method.build(job.model_config, summary, Assets(), torch.device("cpu"), fresh=False)
    return sum(weight.numel() for weight in model.generator.parameters())


def _measure_generation(job: TrainingJob, styles: Path, device_context: DeviceContext) -> Result:
    generator = job.build_model(Assets(), device_context, fresh=False).generator
    randomize_zero_weights(generator)
    header = job.method_name, job.preset, job.model_config, job.data_summary
    checkpoint = Checkpoint(*header, step=0, path=styles, weights=generator.state_dict())
    source = CheckpointSource(checkpoint, Assets(), device_context)
    source.load()
    # Free the second copy of the weights, which would inflate the peak memory.
    source.checkpoint = replace(checkpoint, weights={})
    del generator, checkpoint
    plan = plan_texts([TEXT], [styles])
    return {"seconds": round(time_generation(source, replace(plan, tasks=plan.tasks[:1])), 3)}


def time_loading(context: BenchmarkContext, line_count: int) -> Result:
    """Time the loader on `line_count` lines: the training set, repeated with new writer IDs."""
    samples = context.dataset.require_split("train").samples
    with create_work_directory() as directory:
        rows = []
        for index, sample in enumerate(islice(cycle(samples), line_count)):
            repetition, original_index = divmod(index, len(samples))
            path = directory / f"{index}.png"
            if repetition:  # A manifest may list a path only once.
                path.hardlink_to(directory / f"{original_index}.png")
            else:
                load_line_crop(sample, _LOADING_HEIGHT).save(path, compress_level=1)
            rows.append((path.name, f"{sample.writer}-{repetition}", sample.text, "train"))
        write_manifest(directory / "lines.csv", rows, last_column="split")
        arguments = directory / "lines.csv", context.preset, context.device
        return time_function(_measure_loading, *arguments, cache=directory / "cache")


def _measure_loading(manifest_path: str, preset: str, device: str) -> Result:
    """Fill the sample cache, load one epoch from it, and run DiffBrush's diffusion steps."""
    start, device_context = time.perf_counter(), DeviceContext.create(device)
    job = _create_job("diffbrush", preset, load_dataset(manifest_path, None, Assets()).train)
    model = job.build_model(Assets(), device_context, fresh=False)
    sampler = job.create_sample_cache(model, job.train_set).create_sampler(device_context)
    phase = next(phase for phase in model.build_phases() if phase.name == "diffusion")
    prepared_at, batch_count = time.perf_counter(), len(job.train_set) // phase.batch_size
    for step in range(batch_count):
        sampler.get_batch(step, phase.batch_size, 0)
    loaded_at, device_context = time.perf_counter(), device_context.with_training_precision()
    for step in range(_LOADING_STEP_COUNT):
        batch = sampler.get_batch(step, phase.batch_size, 0)
        run_train_step(phase, batch, TrainerStepContext(step, device_context))["diffusion"].item()
    step_seconds = (time.perf_counter() - loaded_at) / _LOADING_STEP_COUNT
    return {
        "preparing": round(prepared_at - start, 1),
        "batch_milliseconds": round(1000 * (loaded_at - prepared_at) / batch_count, 2),
        "step_milliseconds": round(1000 * step_seconds, 1),
    }
