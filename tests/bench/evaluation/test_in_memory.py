import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

import bench
from bench.data.directories import read_image_set
from bench.support.device import DeviceContext
from tests.helpers import render_line

CONVERTERS = {
    "PIL": lambda pixels: [Image.fromarray(image).convert("RGB") for image in pixels],
    "arrays": list,
    "iterator": iter,
    "channels last": lambda pixels: pixels[..., None].repeat(3, axis=3),
    "16 bits": lambda pixels: pixels.astype(np.uint16) * 257,
    "uint8 tensor": lambda pixels: torch.from_numpy(pixels)[:, None],
    "requires_grad": lambda pixels: torch.tensor(pixels[:, None] / 255, requires_grad=True),
}


@pytest.fixture(scope="module")
def batch(image_directories):
    """The generated set as one padded array, as a model would return it, and its writers."""
    paths = sorted(image_directories[0].rglob("*.png"))
    pixels = np.full((len(paths), 64, 700), 255, np.uint8)
    for padded, image in zip(pixels, map(Image.open, paths), strict=True):
        padded[: image.height, : image.width] = image
    return pixels, [path.parent.name for path in paths]


@pytest.fixture(scope="module")
def score_spacing(evaluate, image_directories):
    return lambda generated: evaluate(generated, image_directories[1], metrics=["spacing"])


@pytest.fixture(scope="module")
def batch_record(score_spacing, batch):
    return score_spacing(bench.Images(*batch))


@pytest.mark.parametrize("converter", CONVERTERS)
def test_every_input_type_gives_the_same_pixels(score_spacing, batch, batch_record, converter):
    pixels, writers = batch
    record = score_spacing(bench.Images(CONVERTERS[converter](pixels), writers))
    assert record["generated"] == batch_record["generated"]
    assert record["generated"]["path"] is None


def test_images_in_memory_score_as_their_files_do(score_spacing, batch, image_directories):
    pixels, writers = batch
    generated, _ = image_directories
    paths = {directory.name: sorted(directory.glob("*.png")) for directory in generated.iterdir()}
    tensors = bench.Images(torch.from_numpy(pixels) / 127.5 - 1, writers, value_range=(-1, 1))
    expected = score_spacing(generated)["scores"]
    assert score_spacing(paths)["scores"] == score_spacing(tensors)["scores"] == expected


def test_value_range_applies_to_integers_in_a_mapping(score_spacing, batch, batch_record):
    pixels, writers = batch
    inverted = {writer: 255 - pixels[np.equal(writers, writer)] for writer in set(writers)}
    record = score_spacing(bench.Images(inverted, value_range=(255, 0)))
    assert record["generated"] == batch_record["generated"]


def test_integer_writers_and_texts_reach_the_recogniser(evaluate, image_directories):
    samples = read_image_set(image_directories[0])
    writers = torch.tensor([int(sample.writer[-1]) for sample in samples])
    images = bench.Images([sample.load_image() for sample in samples], writers, samples.texts)
    record = evaluate(images, images, metrics=["cer"])
    assert list(record["per_writer"]["cer"]) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("make_input", "message"),
    [
        (lambda pixels: pixels.astype(float), "to 255, so their range is unclear"),
        (lambda pixels: pixels / 127.5 - 1, "to 1, so their range is unclear"),
        (lambda pixels: 0.5 + pixels / 510, "range is unclear"),
        (lambda pixels: bench.Images(pixels / 1, value_range=(0, 1)), "do not fit"),
        (lambda pixels: np.where(pixels > 99, pixels / 255, np.nan), "expected finite values"),
        (lambda _: [render_line().convert("F")], "range is unclear"),
        (lambda pixels: pixels[0], "not a set of images"),
        (lambda pixels: {"a": pixels[:3]}, "one color image or three grayscale images"),
        (lambda _: render_line(), "not a set of images"),
        (lambda pixels: [pixels[:2]], r"generated\[0\] has the shape \(2, 64, 700\)"),
        (lambda pixels: [pixels[0], None], r"generated\[1\] is not an image"),
        (lambda pixels: bench.Images(pixels, ["a"]), "1 generated writers for 15 images"),
        (lambda _: ["missing.png"], r"missing\.png"),
        (lambda _: [], "no images"),
    ],
)
def test_ambiguous_or_invalid_input_is_rejected(score_spacing, batch, make_input, message):
    with pytest.raises(bench.InputError, match=message):
        score_spacing(make_input(batch[0]))


def get_torch_settings():
    return (
        torch.get_num_threads(),
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.get_float32_matmul_precision(),
        torch.backends.mkldnn.conv.fp32_precision,
        torch.backends.cudnn.allow_tf32,
    )


def test_evaluate_is_isolated_from_global_state(evaluate, image_directories, reset_cache):
    metrics = ["hwd", "read_cer", "writer_acc"]
    expected = evaluate(*image_directories, metrics=metrics)["scores"]
    reset_cache()
    torch.set_float32_matmul_precision("medium")
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1]
            python_state, settings = random.getstate(), get_torch_settings()
            assert evaluate(*image_directories, metrics=metrics)["scores"] == expected
            assert get_torch_settings() == settings
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert np.array_equal(np.random.get_state()[1], numpy_state)
    assert random.getstate() == python_state


def test_tf32_is_disabled_only_inside_the_context():
    device_context = DeviceContext()
    matmul, convolution = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    vars(device_context)["device"] = torch.device("cuda")  # These settings need no GPU.
    original_precision, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        with device_context.disable_autocast_and_tf32():
            assert matmul.fp32_precision == convolution.fp32_precision == "ieee"
        assert matmul.fp32_precision == convolution.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = original_precision


def test_spawned_process_returns_equal_scores_and_errors(batch, batch_record, image_directories):
    image_sets = bench.Images(*batch), image_directories[1]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        valid = pool.submit(bench.evaluate, *image_sets, metrics=["spacing"], preset="smoke")
        invalid = pool.submit(bench.evaluate, *image_sets, metrics=["spaceing"])
        assert valid.result()["scores"] == batch_record["scores"]
        with pytest.raises(bench.InputError, match="spacing"):
            invalid.result()
