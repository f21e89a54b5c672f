"""The model that is installed with the package."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bench
from bench.cli import main
from bench.support.bundled_model import BUNDLED_CHECKPOINT, BUNDLED_NAME
from bench.training.checkpoint import Checkpoint
from metrics.preprocessing.line_normalization import estimate_shear, to_ink_array
from tests.helpers import render_line, save_line

ROOT = Path(__file__).parents[3]
TEXT = "little hills full of light"


@pytest.fixture(scope="module")
def generator():
    return bench.load_generator(device="cpu")


def shear_image(image, shear):
    coefficients = 1, shear, -image.height, 0, 1, 0
    size = image.width + 2 * image.height, image.height
    return image.transform(size, Image.AFFINE, coefficients, Image.BICUBIC, fillcolor=255)


def test_checkpoint_is_the_one_that_was_scored():
    checkpoint = Checkpoint.open(BUNDLED_CHECKPOINT)
    records = list(ROOT.glob("results/diffbrush-*-medium-lines-seed0/record.json"))
    assert len(records) == 2
    for record in (json.loads(path.read_text("utf-8")) for path in records):
        assert record["checkpoint"]["hash"] == checkpoint.weights_digest
        assert all(
            record["config"]["model"].get(key) == getattr(checkpoint.config, key)
            for key in checkpoint.method.sampling_keys
        )


def test_checkpoint_is_small_and_trained_only_on_copiste():
    checkpoint = Checkpoint.open(BUNDLED_CHECKPOINT)
    assert BUNDLED_CHECKPOINT.stat().st_size <= 20_000_000
    assert [info.dataset for info in checkpoint.training_sets] == ["copiste"]


@pytest.mark.parametrize("flags", [[], ["--method=diffbrush"], [f"--checkpoint={BUNDLED_NAME}"]])
def test_generate_uses_the_bundled_model_and_prints_its_terms(generator, tmp_path, capsys, flags):
    save_line(style_path := tmp_path / "line.png")
    arguments = [f"--style={style_path}", "--text=owl", f"--out={tmp_path / 'out'}", "--device=cpu"]
    assert main(["generate", *arguments, *flags]) == 0
    assert "non-commercial" in capsys.readouterr().err
    (image_path,) = (tmp_path / "out").glob("*/000000.png")
    (expected,) = generator.generate("owl", style_path)
    assert np.array_equal(Image.open(image_path), expected)


def test_slant_follows_the_reference(generator):
    reference = render_line("the little black hat fell")
    references = [shear_image(reference, shear) for shear in (0, 0.6)]
    upright, slanted = (
        estimate_shear(to_ink_array(image)) for image in generator.generate(TEXT, references)
    )
    assert slanted > upright + 0.2


def test_fine_tuning_starts_from_the_bundled_weights(run_cli, tiny_dataset, tmp_path):
    flags = f"--init-from={BUNDLED_NAME}", "--steps=2", "--set=batch_size=2"
    run_cli("train", "--dataset", tiny_dataset, *flags, "--out", tmp_path)
    initial, tuned = Checkpoint.open(BUNDLED_CHECKPOINT), Checkpoint.open(tmp_path)
    assert tuned.started_from == initial.weights_digest
    assert tuned.data_summary.characters == initial.data_summary.characters
    key = "out.2.weight"
    change = (tuned.weights[key] - initial.weights[key]).norm() / initial.weights[key].norm()
    assert 0 < change < 0.1


def test_row_on_another_dataset_names_the_training_corpus(run_cli, tiny_dataset, tmp_path):
    flags = "--preset=smoke", "--metrics=spacing", "--set=scored_lines=4", "--results", tmp_path
    record = run_cli("run", "--checkpoint", BUNDLED_NAME, "--dataset", tiny_dataset, *flags)
    assert record["label"] == "DiffBrush (medium, trained on copiste)"


def test_load_generator_logs_the_terms(caplog):
    bench.load_generator(BUNDLED_NAME, device="cpu")
    assert "non-commercial" in caplog.text
