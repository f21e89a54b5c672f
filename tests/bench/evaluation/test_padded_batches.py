from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import bench
from bench.data.directories import read_image_set
from bench.data.in_memory import list_in_memory_entries
from tests.helpers import render_line

LINE = np.asarray(render_line())
HEIGHT, WIDTH = LINE.shape
ENCODINGS = {
    "uint8": (lambda pixels: pixels, None),
    "unit": (lambda pixels: pixels / 255, None),
    "signed": (lambda pixels: pixels / 127.5 - 1, (-1, 1)),
}


def load_pixels(image, **arguments):
    (entry,) = list_in_memory_entries(bench.Images([image], **arguments), "generated")
    return np.asarray(entry.load_image())


@pytest.mark.parametrize(
    ("encoding", "size"), [("signed", 1), ("signed", 7), *product(ENCODINGS, [20, 2000])]
)
@pytest.mark.parametrize("side", ["top", "bottom", "left", "right"])
def test_zero_padding_without_sizes_is_rejected(encoding, size, side):
    encode, value_range = ENCODINGS[encoding]
    amounts = [size * (side == name) for name in ("top", "bottom", "left", "right")]
    padded = np.pad(encode(LINE), np.reshape(amounts, (2, 2)))
    with pytest.raises(bench.InputError, match=rf"has {size:,} \w+ of padding at the {side}"):
        load_pixels(padded, value_range=value_range)


@pytest.mark.parametrize("has_widths", [False, True])
@pytest.mark.parametrize("has_heights", [False, True])
def test_zero_padding_gives_the_original_or_an_error(has_widths, has_heights):
    encode, value_range = ENCODINGS["signed"]
    arguments = {
        "value_range": value_range,
        "widths": [WIDTH] if has_widths else None,
        "heights": [HEIGHT] if has_heights else None,
    }
    for top, bottom, left, right in product(*[(0, 1, HEIGHT + 9)] * 2, *[(0, 1, WIDTH + 9)] * 2):
        padded = np.pad(encode(LINE), ((top, bottom), (left, right)))
        if top or left or (right and not has_widths) or (bottom and not has_heights):
            with pytest.raises(bench.InputError, match="padd"):
                load_pixels(padded, **arguments)
        else:
            assert np.array_equal(load_pixels(padded, **arguments), LINE)


@pytest.mark.parametrize("fill", [np.nan, -100, np.inf, "noise"])
def test_values_outside_the_sizes_are_ignored(fill):
    padded = np.random.default_rng(0).random((3, HEIGHT + 9, WIDTH + 99))
    if fill != "noise":
        padded[:] = fill
    padded[:, :HEIGHT, :WIDTH] = LINE / 255
    assert np.array_equal(load_pixels(padded, widths=[WIDTH], heights=[HEIGHT]), LINE)


def test_widths_crop_pil_images_and_files(tmp_path):
    image = Image.fromarray(np.pad(LINE, ((0, 0), (0, 50))))
    image.save(tmp_path / "line.png")
    for source in (image, tmp_path / "line.png"):
        assert np.array_equal(load_pixels(source, widths=[WIDTH]), LINE)
    with pytest.raises(bench.InputError, match="50 columns of padding at the right"):
        load_pixels(image)


def test_widths_do_not_cut_a_line_with_white_padding_at_the_left():
    padded = np.pad(LINE, ((0, 0), (100, 0)), constant_values=255)
    with pytest.raises(bench.InputError, match="is padded at the left"):
        load_pixels(padded, widths=[WIDTH])


def test_full_width_keeps_a_constant_border():
    framed = np.pad(LINE, ((0, 0), (50, 50)))
    assert np.array_equal(load_pixels(framed, widths=[WIDTH + 100]), framed)


def test_backgrounds_are_not_padding():
    mask = Image.new("1", (WIDTH, HEIGHT))
    corners = [(0, 20), (40, 1), (WIDTH, 9), (WIDTH - 30, HEIGHT), (20, HEIGHT - 5)]
    ImageDraw.Draw(mask).polygon(corners, 1)
    white_padded = np.pad(LINE, 30, constant_values=255)
    for pixels in (
        white_padded,
        255 - white_padded,
        np.minimum(white_padded, 128),
        LINE * np.asarray(mask),
        np.zeros_like(LINE),
    ):
        assert np.array_equal(load_pixels(pixels), pixels)


def test_borders_that_a_generator_draws_are_not_padding():
    noise = np.random.default_rng(0).integers(100, 150, LINE.shape, np.uint8)
    ramp = np.linspace(-2, 4, WIDTH).clip(0, 1)
    ragged_mask = np.arange(WIDTH) > 30 + np.arange(HEIGHT)[:, None] // 2
    for pixels in (
        np.pad(LINE, ((1, 0), (0, 0))),
        np.pad(noise, ((0, 2), (0, 0))),
        np.pad(LINE, ((0, 0), (0, 1)), constant_values=200),
        np.pad(np.full_like(LINE, 140), 3, constant_values=120),
        (LINE * ramp).astype(np.uint8),
        LINE * ragged_mask,
    ):
        assert np.array_equal(load_pixels(pixels), pixels)


def test_resized_black_padding_is_rejected():
    padded = Image.fromarray(np.pad(LINE, ((0, 0), (0, 101))))
    with pytest.raises(bench.InputError, match="padding at the right"):
        load_pixels(padded.resize((padded.width // 2, HEIGHT // 2)))


@pytest.mark.parametrize("extra_width", [2, 100])
@pytest.mark.parametrize("is_blank", [False, True])
def test_noise_beyond_the_width_is_not_padding_at_the_left(extra_width, is_blank):
    line = np.pad(np.maximum(LINE, 255 * is_blank), ((0, 0), (10, 0)), constant_values=255)
    noise = np.random.default_rng(0).integers(0, 255, (HEIGHT, extra_width), np.uint8)
    assert np.array_equal(load_pixels(np.hstack([line, noise]), widths=[WIDTH + 10]), line)


@pytest.mark.parametrize("width", [0, -1, 0.5, float("nan"), "64", None, True, [64, 64]])
def test_invalid_width_is_rejected(width):
    with pytest.raises(bench.InputError, match="expected pixel counts from 1"):
        load_pixels(LINE, widths=[width])


def test_labels_disambiguate_a_batch_of_three():
    batch = bench.Images(np.stack([LINE] * 3), widths=torch.full([3], WIDTH))
    assert len(list_in_memory_entries(batch, "generated")) == 3


@pytest.mark.parametrize("protocol", ["lines", "hwd-package"])
def test_padded_batch_with_widths_scores_as_its_files_do(evaluate, image_directories, protocol):
    generated, real = image_directories
    samples = read_image_set(generated).samples
    lines = [torch.tensor(np.array(sample.load_image()).T) / 127.5 - 1 for sample in samples]
    batch = torch.nn.utils.rnn.pad_sequence(lines, batch_first=True).transpose(1, 2)[:, None]
    labels = {"writers": [sample.writer for sample in samples], "value_range": (-1, 1)}
    options = {"metrics": ["hwd"], "protocol": protocol}
    images = bench.Images(batch, widths=torch.tensor(list(map(len, lines))), **labels)
    expected = evaluate(generated, real, **options)["scores"]
    assert evaluate(images, real, **options)["scores"] == expected
    with pytest.raises(bench.InputError, match="size before padding as `widths`"):
        evaluate(bench.Images(batch, **labels), real, **options)


def test_files_saved_with_padding_get_a_warning(evaluate, image_directories, tmp_path):
    def has_warning(generated):
        warnings = evaluate(generated, image_directories[1], metrics=["spacing"])["warnings"]
        return any("constant black or gray border" in warning for warning in warnings)

    (tmp_path / "test0").mkdir()
    padded = np.pad(LINE, ((0, 0), (0, 50)), constant_values=128)
    Image.fromarray(padded).save(tmp_path / "test0/line.png")
    assert has_warning(tmp_path)
    assert has_warning({"test0": [tmp_path / "test0/line.png"]})
    assert not has_warning(image_directories[0])
