import random
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import bench
from bench.data.manifest import read_manifest
from tests.helpers import render_line, save_line

TEXTS = ["owl", "jam box", "ant box cup " * 3]


@pytest.fixture(scope="module")
def generator(trained_checkpoint):
    return bench.load_generator(trained_checkpoint.checkpoint.path, steps=2, batch_size=2)


def get_pixels(images):
    return [(image.mode, image.size, image.tobytes()) for image in images]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ([], {}),
        (["--count=4"], {"count": 4}),
        (["--count=5", "--format=gt-txt"], {"count": 5, "for_recogniser": True}),
    ],
)
def test_images_equal_the_commands(
    run_cli, trained_checkpoint, generator, tmp_path, flags, options
):
    paths = [save_line(tmp_path / f"{seed}.png", seed=seed) for seed in (1, 0)]
    arguments = ["--checkpoint", trained_checkpoint.checkpoint.path, "--style", *paths, *flags]
    arguments += [f"--text={text}" for text in TEXTS]
    run_cli(
        "generate", *arguments, "--steps=2", "--batch-size=2", "--seed=3", "--out", tmp_path / "out"
    )
    entries = read_manifest(tmp_path / "out/manifest.csv")
    images = generator.generate(TEXTS, style=paths, seed=3, **options)
    assert get_pixels(images) == get_pixels(Image.open(entry.path) for entry in entries)
    labels = [(image.info["writer"], image.info["text"]) for image in images]
    assert labels == [(entry.writer, entry.text) for entry in entries]


def test_every_form_of_a_style_gives_the_same_image(generator, tmp_path):
    path, image = save_line(tmp_path / "style.png"), render_line()
    tensor = torch.from_numpy(np.array(image))[None] / 255
    expected = get_pixels(generator.generate("owl", style=str(path)))
    forms = [image, image.convert("RGB"), np.asarray(image), tensor, tensor[None], [[path]]]
    forms += [{"anna": [image]}, bench.Images([2 * tensor - 1], value_range=(-1, 1))]
    for style in forms:
        assert get_pixels(generator.generate(["owl"], style=style)) == expected
    assert get_pixels(generator.generate("owl", style=render_line(seed=1))) != expected
    assert get_pixels(generator.generate("owl", style=path, seed=1)) != expected


def test_nested_list_is_one_style_like_a_writers_directory(generator, tiny_dataset, tmp_path):
    directory = shutil.copytree(tiny_dataset / "train/train0", tmp_path / "anna")
    images = [Image.open(path) for path in directory.iterdir()]
    expected = get_pixels(generator.generate("owl", style=tmp_path))
    assert get_pixels(generator.generate("owl", style=[images])) == expected
    assert len(generator.generate("owl", style=images)) == len(images)


def test_no_file_or_global_state_changes(
    trained_checkpoint, generator, reset_cache, tmp_path, monkeypatch
):
    def get_state():
        rng_states = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        return rng_states, random.getstate(), torch.is_grad_enabled(), torch.get_default_dtype()

    expected = get_pixels(generator.generate("owl", style=render_line()))
    monkeypatch.chdir(tmp_path)
    cache_directory = reset_cache()
    path = shutil.copy(trained_checkpoint.checkpoint.path, tmp_path)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"):
            state = get_state()
            loaded = bench.load_generator(path, steps=2)
            (tmp_path / "checkpoint.safetensors").unlink()
            assert get_pixels(loaded.generate("owl", style=render_line())) == expected
            assert get_state() == state
    finally:
        torch.set_default_dtype(torch.float32)
    assert not [*tmp_path.iterdir(), *cache_directory.iterdir()]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"texts": []}, "no text"),
        ({"texts": ["owl", None]}, r"texts\[1\] is None"),
        ({"style": []}, "style is empty"),
        ({"style": None}, "is not an image"),
        ({"style": "missing.png"}, "missing.png"),
        ({"style": Image.new("L", (200, 40), 255)}, "blank"),
        ({"style": torch.linspace(-1, 1, 6400).view(1, 32, 200)}, "value_range"),
        ({"seed": None}, "seed is None"),
        ({"count": 0}, "count is 0"),
    ],
)
def test_invalid_arguments_are_named(generator, arguments, message):
    with pytest.raises(bench.InputError, match=message):
        generator.generate(**{"texts": "owl", "style": render_line()} | arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"checkpoint": None, "method": "vatr"}, "needs trained weights"),
        ({"method": "vatr"}, "checkpoint of diffbrush"),
        ({"precision": "fp16"}, "precision is 'fp16'"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"solver": "euler"}, "ddim or dpm"),
        ({"settings": {"height": 64}}, "cannot change"),
    ],
)
def test_invalid_options_are_named(trained_checkpoint, options, message):
    with pytest.raises(bench.InputError, match=message):
        bench.load_generator(**{"checkpoint": trained_checkpoint.checkpoint.path} | options)
