"""`convert` on minimal fixtures in each program's output format."""

import json

import numpy as np
import pytest
import torch

from bench.data.directories import read_image_set
from tests.helpers import read_doc_example, render_line, save_line

CASES = {
    "diffbrush": (
        {"168/168-a well-known_fact_c04-110-00.png": ("168", "a well-known_fact")},
        None,
    ),
    "one-dm": ({"168/Lord.png": ("168", "Lord"), "281/said.png": ("281", "said")}, None),
    "hwt": (
        {"0_0.png": ("168", "Lord"), "0_1.png": ("168", "said")},
        "image,writer,text\n0_0.png,168,Lord\n0_1.png,168,said\n",
    ),
    "wordstylist": (
        {"a03-034-00-00.png": ("049", "Members"), "a03-034-00-01.png": ("049", ",")},
        "\ufeff049,a03-034-00-00 Members\r\n049,a03-034-00-01 ,\r\n\r\n049,a03-034-00-02 of\r\n",
    ),
    "diffusionpen": (
        {"a_b_style_0.png": ("049", "a_b"), "cat_style_12.png": ("150", "cat")},
        json.dumps({"049": 0, "150": 12}),
    ),
}


@pytest.mark.parametrize("program", CASES)
def test_each_image_gets_its_writer_and_text(run_cli, tmp_path, program):
    (files, labels), source, flags = CASES[program], tmp_path / "source", []
    seeds = {text: seed for seed, (_, text) in enumerate(files.values())}
    for name, (_, text) in files.items():
        save_line(source / name, seed=seeds[text])
    if labels:
        (tmp_path / "labels").write_bytes(labels.encode())
        flags = ["--labels", tmp_path / "labels"]
        assert "Give --labels" in run_cli("convert", program, source, "--out=o", expect_error=True)
    run_cli("convert", program, source, *flags, "--out", tmp_path / "converted")
    image_set = read_image_set(tmp_path / "converted")
    assert sorted((sample.writer, sample.text) for sample in image_set) == sorted(files.values())
    assert all(
        np.array_equal(sample.load_image(), render_line(seed=seeds[sample.text]))
        for sample in image_set
    )

    save_line(source / "stray.png")
    message = run_cli(
        "convert", program, source, *flags, "--out", tmp_path / "o", expect_error=True
    )
    assert ("several scenarios" if program == "one-dm" else "stray.png") in message
    assert not (tmp_path / "o").exists()


@pytest.mark.parametrize("program", ["higan", "higan+"])
def test_higan_arrays_are_inverted_and_unpadded(run_cli, tmp_path, monkeypatch, program):
    monkeypatch.chdir(tmp_path)
    word = np.asarray(render_line("cat"))
    images = -torch.ones(2, 1, word.shape[0], word.shape[1] + 9)
    images[..., : word.shape[1]] = torch.tensor(1 - word / 127.5)
    variables = {
        "images": images,
        "widths": torch.tensor([word.shape[1]] * 2),
        "texts": ["cat"] * 2,
    }
    exec(
        read_doc_example("other-models.md", "savez"), variables | {"writers": torch.tensor([7, 8])}
    )
    run_cli("convert", program, "batch.npz", "--out=converted")
    image_set = read_image_set(tmp_path / "converted")
    assert (image_set.writers, image_set.texts) == (["7", "8"], ["cat", "cat"])
    assert np.array_equal(image_set.samples[0].load_image(), word)

    np.savez("bytes.npz", **variables | {"images": 255 * images, "writers": [7, 8]})
    assert "not within -1 to 1" in run_cli(
        "convert", program, "bytes.npz", "--out=o", expect_error=True
    )
    assert "already exists" in run_cli(
        "convert", program, "batch.npz", "--out=converted", expect_error=True
    )
