"""`illustrate`."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageFilter

from bench.experiments import illustrations
from tests.helpers import render_line, save_line


@pytest.fixture
def run_illustrate(run_cli, trained_checkpoint, tmp_path):
    def run_command(figure, *images, flags=(), **options):
        defaults = ("--checkpoint", trained_checkpoint.checkpoint.path, "--text=owl box")
        defaults += ("--set=sampling_steps=2", "--out", tmp_path / "figure.png")
        return run_cli("illustrate", figure, *defaults, *flags, "--images", *images, **options)

    return run_command


def test_interpolation_moves_from_the_first_style_to_the_second(
    run_illustrate, tmp_path, monkeypatch
):
    thin, bold = save_line(tmp_path / "thin.png"), tmp_path / "bold.png"
    render_line("a lazy dog", seed=1).filter(ImageFilter.MinFilter(5)).save(bold)
    draw_rows, figures = illustrations.draw_captioned_rows, []

    def record_rows(rows):
        figures.append({caption: np.asarray(image, float) for caption, image in rows})
        return draw_rows(rows)

    monkeypatch.setattr(illustrations, "draw_captioned_rows", record_rows)
    path = run_illustrate("interpolation", thin, bold)["figure"]["path"]
    for name, references in (("thin", (thin, thin)), ("bold", (bold, bold))):
        flags = ("--rows=2", "--out", tmp_path / f"only-{name}.png")
        run_illustrate("interpolation", *references, flags=flags)
    rows, only_thin, only_bold = figures

    captions = ["0% B", "25% B", "50% B", "75% B", "100% B"]
    assert list(rows) == ["Style A", *captions, "Style B"]
    assert Image.open(path).height > 7 * 64
    assert np.array_equal(rows["Style A"], only_thin["Style A"])
    assert np.array_equal(rows["Style B"], only_bold["Style B"])
    # The batch size differs, so float rounding may change a gray level.
    np.testing.assert_allclose(rows["0% B"], only_thin["0% B"], atol=1)
    np.testing.assert_allclose(rows["100% B"], only_bold["0% B"], atol=1)
    distances = [np.abs(rows[caption] - rows["0% B"]).mean() for caption in captions]
    assert (np.diff(distances) > 0.5).all()  # gray levels


def test_attention_highlights_each_word_in_its_row(run_illustrate, tmp_path):
    result = run_illustrate("attention", save_line(tmp_path / "line.png", "owl box"))
    red, _, blue = np.asarray(Image.open(result["figure"]["path"]), int).transpose(2, 0, 1)
    first_center, second_center = (
        np.nonzero(row > 100)[1].mean() for row in np.array_split(red - blue, 2)
    )
    assert first_center < second_center


@pytest.mark.parametrize(
    ("figure", "flag", "message"),
    [
        ("interpolation", "--seed=0", "expects 2 path(s) in --images, got 1"),
        ("attention", "--text=É", "outside the recogniser's alphabet: 'É'"),
        ("attention", "--checkpoint=copy.safetensors", "no state.pt with a trained recogniser"),
        ("attention", "--out=line.png", "already exists"),
        ("attention", "--out=figure.pdf", "must end in .png"),
    ],
)
def test_invalid_input_is_rejected(
    run_illustrate, trained_checkpoint, tmp_path, monkeypatch, figure, flag, message
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(trained_checkpoint.checkpoint.path, "copy.safetensors")
    image = save_line(tmp_path / "line.png")
    assert message in run_illustrate(figure, image, flags=[flag], expect_error=True)
