"""The precision, batch size and background work of generation."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import bench
from bench import cli, cli_options
from bench.generation import batch_executor
from bench.generation.batch_executor import BatchExecutor
from bench.generation.device_defaults import apply_generation_precision, choose_batch_size
from bench.generation.image_writer import save_images
from bench.support.device import DeviceContext
from bench.support.errors import InputError
from tests.helpers import render_line
from tests.step_checks import CountingCompiler

CPU = DeviceContext.create("cpu")
TEXTS = ["owl", "jam box", "ant", "cup", "box ant", "jam", "cup owl"]


def parse_run_options(*flags):
    parser = cli.CommandParser("run", "")
    parser.add_dataset_flags()
    parser.add_experiment_flags("")
    parser.set_defaults(preset="smoke", distributed=CPU.distributed)
    args = parser.parse_args(["--dataset=demo", *flags])
    return cli_options.get_run_options(args), cli_options.serialize_arguments(args)


@pytest.mark.parametrize(
    ("device", "flags", "generation", "scoring"),
    [
        ("cpu", [], "fp32", "fp32"),
        ("cpu", ["--generation-precision=tf32"], "fp32", "fp32"),
        ("cuda", [], "tf32", "fp32"),
        ("cuda", ["--precision=fp32"], "fp32", "fp32"),
        ("cuda", ["--precision=bf16"], "bf16", "bf16"),
        ("cuda", ["--generation-precision=bf16"], "bf16", "fp32"),
    ],
)
def test_generation_precision_is_separate(monkeypatch, device, flags, generation, scoring):
    monkeypatch.setattr(DeviceContext, "device", torch.device(device))
    options, _ = parse_run_options(*flags)
    assert options.create_generation_context().precision == generation
    assert options.device_context.precision == scoring


def test_default_precision_keeps_its_stored_key():
    assert parse_run_options()[1] == parse_run_options("--precision=fp32")[1]
    assert "'precision': 'fp32'" in parse_run_options()[1]


@pytest.mark.parametrize(
    ("device", "gibibytes", "expected"),
    [("cpu", 512, 16), ("cuda", 7.6, 16), ("cuda", 23.6, 64), ("cuda", 140, 128), ("cuda", 0.1, 1)],
)
def test_batch_size_follows_cuda_memory(device, gibibytes, expected):
    context = SimpleNamespace(device=torch.device(device), memory_bytes=int(gibibytes * 2**30))
    assert choose_batch_size(context) == expected


class MemoryLimitedModel:
    def __init__(self, max_batch_size):
        self.max_batch_size, self.batch_sizes = max_batch_size, []

    def generate(self, requests):
        self.batch_sizes.append(len(requests))
        if len(requests) > self.max_batch_size:
            raise torch.OutOfMemoryError
        return list(requests)


def test_out_of_memory_halves_the_batch_size():
    model = MemoryLimitedModel(3)
    executor = BatchExecutor(model, CPU)
    assert executor.generate(range(8), 8, 3) == list(range(8))
    assert executor.generate(range(3), 3, 0) == list(range(3))
    assert model.batch_sizes == [8, 4, 2, 2, 2, 2, 2, 1]
    with pytest.raises(InputError, match="too little free memory"):
        BatchExecutor(MemoryLimitedModel(0), CPU).generate(range(2), 2, 0)


@pytest.mark.slow
def test_long_job_is_compiled_after_two_batches(trained_checkpoint, monkeypatch):
    generator = bench.load_generator(trained_checkpoint.checkpoint.path, steps=2, batch_size=2)
    expected, compiler = generator.generate(TEXTS, render_line()), CountingCompiler()
    assert compiler.graph_count == 0
    monkeypatch.setattr(batch_executor, "is_worth_compiling", lambda *_: True)
    monkeypatch.setattr(batch_executor, "RegionCompiler", lambda **_: compiler)
    generator = bench.load_generator(trained_checkpoint.checkpoint.path, steps=2, batch_size=2)
    for image, expected_image in zip(
        generator.generate(TEXTS, render_line()), expected, strict=True
    ):
        np.testing.assert_allclose(np.asarray(image, int), expected_image, atol=1, rtol=0)
    assert compiler.graph_count == 2


def test_images_before_an_interrupt_are_saved(tmp_path):
    def iterate_images():
        image = Image.new("L", (4, 4))
        for value in range(20):
            image.paste(value, (0, 0, 4, 4))
            yield image, tmp_path / f"{value}.png"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save_images(iterate_images())
    values = [Image.open(tmp_path / f"{value}.png").getpixel((0, 0)) for value in range(20)]
    assert values == list(range(20))


def test_failed_save_raises_its_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError):
        save_images([(Image.new("L", (4, 4)), tmp_path / "file/0.png")])


@pytest.mark.gpu
def test_cuda_generation_matches_the_cpu(trained_checkpoint):
    def generate_pixels(**options):
        generator = bench.load_generator(trained_checkpoint.checkpoint.path, **options)
        images = generator.generate(TEXTS, [render_line(), render_line(seed=1)])
        return np.hstack([image.resize((128, 32)) for image in images]).astype(int)

    assert apply_generation_precision(DeviceContext.create("cuda"), None).precision == "tf32"
    expected = generate_pixels(device="cpu")
    assert np.abs(generate_pixels(device="cuda", precision="fp32") - expected).max() <= 1
    assert np.abs(generate_pixels(device="cuda") - expected).mean() < 1
