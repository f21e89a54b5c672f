from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from bench.data.manifest import read_manifest
from bench.generation.output_formats import sanitize_filename
from tests.helpers import render_line, save_line


@pytest.fixture
def generate(run_cli, trained_checkpoint, tmp_path):
    def run_generate(*flags, style=None, out="out", **options):
        style = style or save_line(tmp_path / "style.png")
        inputs = ("--checkpoint", trained_checkpoint.checkpoint.path, "--style", style)
        return run_cli("generate", *inputs, "--out", tmp_path / out, *flags, **options)

    return run_generate


def read_images(directory):
    entries = read_manifest(directory / "manifest.csv")
    return [np.asarray(Image.open(entry.path), int) for entry in entries]


def test_each_text_gets_one_numbered_image(generate, tmp_path):
    texts = ["../../owl", 'a, "b"', "NA", "owl", "owl"]
    (tmp_path / "texts.txt").write_bytes("\r\n".join([*texts, "", ""]).encode("utf-8-sig"))
    output = generate("--text-file", tmp_path / "texts.txt")
    entries = read_manifest(tmp_path / "out/manifest.csv")
    assert [entry.text for entry in entries] == texts
    assert [entry.path for entry in entries] == [
        tmp_path / f"out/style/{n:06}.png" for n in range(5)
    ]
    assert "never saw" in output["warnings"][0]


def test_images_depend_on_neither_batch_size_nor_margins(generate, tmp_path):
    texts = ("--text=owl", "--text=jam box", "--text=sun")
    ImageOps.expand(render_line(), 70, 255).convert("RGB").save(tmp_path / "padded.tif")
    generate(*texts, out="a")
    generate(*texts, "--batch-size=1", style=tmp_path / "padded.tif", out="b")
    for batched, single in zip(
        read_images(tmp_path / "a"), read_images(tmp_path / "b"), strict=True
    ):
        assert np.abs(batched - single).max() <= 1


def test_long_text_is_wrapped(generate, tmp_path):
    assert "wrapped" in generate("--text", "ant box cup " * 3)["warnings"][-1]
    assert read_images(tmp_path / "out")[0].shape[0] == 3 * 32


def test_generation_resumes_and_never_overwrites(generate, tmp_path):
    generate("--text=owl", "--text=jam")
    existing, deleted = sorted((tmp_path / "out/style").iterdir())
    modified_time = existing.stat().st_mtime_ns
    deleted.unlink()
    generate("--text=owl", "--text=jam")
    assert deleted.exists()
    assert "contains other generated images" in generate("--text=sun", expect_error=True)
    assert "already contains other files" in generate("--text=sun", out=".", expect_error=True)
    assert existing.stat().st_mtime_ns == modified_time


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--text=hi 😀"], "U+1F600"),
        (["--text= "], "no text"),
        (["--text", "a" * 1001], "limit is 1,000"),
        (["--text=a", "--set=height=64"], "cannot change once a model is trained"),
        (["--text=a", "--steps=0"], "an integer from 1"),
        (["--text=a", "--solver=euler"], "ddim or dpm++"),
        (["--text-file=missing.txt"], "missing.txt"),
        (["--text=a", "--method=vatr"], "checkpoint of diffbrush"),
    ],
)
def test_invalid_input_writes_nothing(generate, tmp_path, flags, message):
    assert message in generate(*flags, expect_error=True)
    assert not (tmp_path / "out").exists()


def test_weights_of_another_method_or_size_are_rejected(
    run_cli, trained_checkpoint, tmp_path, monkeypatch
):
    def get_error(weights):
        torch.save(weights, tmp_path / "released.pt")
        flags = ("--method=diffbrush", f"--checkpoint={tmp_path}/released.pt", "--text=owl")
        style_path = save_line(tmp_path / "style.png")
        return run_cli("generate", *flags, "--style", style_path, expect_error=True)

    # A U-Net slightly wider than the checkpoint's stands in for the released one, which is large.
    checkpoint = trained_checkpoint.checkpoint
    config = replace(checkpoint.config, unet=replace(checkpoint.config.unet, channels=96))
    monkeypatch.setitem(checkpoint.method.presets, "released", config)
    assert "another model's weights" in get_error(torch.nn.Linear(2, 2).state_dict())
    mismatch = "architecture: time_embed.0.weight has shape [256, 64], expected [384, 96]"
    assert mismatch in get_error(dict(checkpoint.weights))


def test_solver_flag_changes_the_image(generate, tmp_path):
    generate("--text=owl", "--steps=5", out="a")
    generate("--text=owl", "--steps=5", "--solver=dpm++", out="b")
    assert not np.array_equal(*read_images(tmp_path / "a"), *read_images(tmp_path / "b"))


def test_sanitized_filenames_are_distinct_and_have_no_path_separators():
    names = [
        sanitize_filename(writer)
        for writer in ("..", "../x", "/x", "a/b", "a_b", "C:\\x", "x" * 300)
    ]
    assert len(set(names)) == len(names)
    assert all(len(name) < 64 and not set(name) & set("./\\:") for name in names)


def test_writer_ids_cannot_escape_the_output_directory(run_cli, tmp_path):
    writers = ["../up", str(tmp_path / "absolute"), "..", "manifest.csv"]
    rows = [f"{save_line(tmp_path / f'in/{n}.png').name},{w}" for n, w in enumerate(writers)]
    (tmp_path / "in/manifest.csv").write_text("\n".join(["image,writer", *rows]))
    flags = ("--method=copy", "--style", tmp_path / "in", "--text=../../text")
    run_cli("generate", *flags, "--out", tmp_path / "out")
    assert {path.name for path in tmp_path.iterdir()} == {"in", "out"}
    assert {entry.writer for entry in read_manifest(tmp_path / "out/manifest.csv")} == set(writers)
