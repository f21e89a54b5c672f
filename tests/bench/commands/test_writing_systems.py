"""Right-to-left text and characters outside Unifont, from training to generation and scoring."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from baselines.controls import Font
from bench.config import RunConfig
from bench.data.directories import list_entries, read_image_set, write_image_set
from bench.data.samples import ImageSet
from bench.evaluation.models.line_recogniser import CtcPhase, LineRecogniser
from bench.methods import METHODS, get_method
from bench.support.assets import Assets
from bench.support.device import DeviceContext
from bench.training.checkpoint import Checkpoint
from bench.training.job import TrainingJob
from bench.training.trainer import Trainer
from diffbrush.model import DiffBrush
from tests.helpers import save_line

ALEF, BET, GIMEL = "\u05d0\u05d1\u05d2"
PRIVATE_USE, GOTHIC = "\uf1ac", "\U00010330"
LOGICAL = f"{ALEF}{BET} 12 ({GIMEL}{PRIVATE_USE} {BET}{GOTHIC}{ALEF}"
VISUAL = f"{ALEF}{GOTHIC}{BET} {PRIVATE_USE}{GIMEL}) 12 {BET}{ALEF}"


class StopTrainingError(Exception):
    pass


class RecordingGenerator(Font):
    texts = None

    def generate(self, requests):
        type(self).texts = [request.text for request in requests]
        return super().generate(requests)


@pytest.fixture(scope="module")
def hebrew_set(tiny_dataset):
    samples = read_image_set(tiny_dataset / "train").select_subset(8, 0)
    return ImageSet(replace(sample, text=LOGICAL) for sample in samples)


@pytest.fixture(scope="module")
def hebrew_checkpoint(training_job, hebrew_set, tmp_path_factory):
    config = replace(training_job.training_config, checkpoint_every=100)
    job = replace(training_job, train_set=hebrew_set, training_config=config)
    result = job.run(tmp_path_factory.mktemp("hebrew"), Assets(), DeviceContext.create("cpu"))
    return result.checkpoint.path


@pytest.fixture
def run_generate(run_cli, tmp_path, monkeypatch):
    """Return a function that runs `generate`, and returns the network's texts and the image."""

    def run_command(checkpoint_path, text, *flags):
        texts = []

        def record_requests(model, requests):
            texts.extend(request.text for request in requests)
            return [Image.new("L", (8 * len(request.text), 32), 0) for request in requests]

        monkeypatch.setattr(DiffBrush, "generate", record_requests)
        flags += ("--style", save_line(tmp_path / "style.png"), "--out", tmp_path / "out")
        run_cli("generate", "--checkpoint", checkpoint_path, "--text", text, *flags)
        (sample,) = list_entries(tmp_path / "out")
        assert sample.text == text
        return texts, np.asarray(sample.load_image())

    return run_command


@pytest.mark.parametrize("method_name", METHODS)
def test_method_trains_on_visual_order(method_name, hebrew_set, tmp_path, monkeypatch):
    def check_batch(trainer, sampler, *_, **__):
        assert sampler.get_batch(0, 2, seed=0).texts == [VISUAL, VISUAL]
        raise StopTrainingError

    monkeypatch.setattr(Trainer, "run", check_batch)
    config = RunConfig.from_preset(get_method(method_name), "smoke")
    job = TrainingJob(method_name, "smoke", config.model, config.training, hebrew_set, seed=0)
    assert set(job.data_summary.alphabet) == set(VISUAL)
    with pytest.raises(StopTrainingError):
        job.run(tmp_path, Assets(), DeviceContext.create("cpu"))


def test_checkpoint_generates_in_visual_order(run_generate, hebrew_checkpoint):
    assert run_generate(hebrew_checkpoint, LOGICAL)[0] == [VISUAL]


def test_bidi_controls_do_not_count_towards_wrapping(run_generate, hebrew_checkpoint):
    assert run_generate(hebrew_checkpoint, "\u200f" + LOGICAL)[0] == [VISUAL]


def test_illustrate_converts_its_text(run_cli, hebrew_checkpoint, tmp_path, monkeypatch):
    captions, texts = [], []

    def record_captions(rows):
        captions.extend(caption for caption, _ in rows)
        return rows[0][1]

    def record_text(model, request, reference, weights):
        texts.append(request.text)
        return [reference] * len(weights)

    monkeypatch.setattr("bench.experiments.illustrations.draw_captioned_rows", record_captions)
    monkeypatch.setattr(DiffBrush, "interpolate_styles", record_text)
    image = save_line(tmp_path / "line.png")
    flags = ("--checkpoint", hebrew_checkpoint, "--text", f"{ALEF}{BET} {GIMEL}", "--images", image)
    run_cli("illustrate", "attention", *flags, "--out", tmp_path / "a.png")
    assert captions == [GIMEL, ALEF + BET]
    run_cli("illustrate", "interpolation", *flags, image, "--out", tmp_path / "b.png")
    assert texts == [f"{GIMEL} {BET}{ALEF}"]


def test_stitched_words_run_right_to_left(run_generate, hebrew_checkpoint):
    assert run_generate(hebrew_checkpoint, LOGICAL, "--method=stitched")[0] == VISUAL.split()


def test_right_to_left_text_wraps_before_reordering(run_generate, hebrew_checkpoint):
    texts, pixels = run_generate(hebrew_checkpoint, f"{LOGICAL} ab {BET}")
    assert texts == [VISUAL, f"{BET} ab"]
    assert (pixels[32:, :-32] == 255).all() and (pixels[32:, -32:] == 0).all()


def test_wrapping_keeps_a_vowel_sign_with_its_consonant(run_generate, hebrew_checkpoint):
    first_line = "\u0995" * (len(LOGICAL) - 1)
    texts, _ = run_generate(hebrew_checkpoint, f"{first_line}\u09ae\u09c7")
    assert texts == [first_line, "\u09ae\u09c7"]


@pytest.mark.parametrize(("has_hebrew", "expected"), [(True, ALEF + BET), (False, BET + ALEF)])
def test_version_1_checkpoint_keeps_its_training_text_order(
    run_generate, hebrew_checkpoint, trained_checkpoint, tmp_path, has_hebrew, expected
):
    source = hebrew_checkpoint if has_hebrew else trained_checkpoint.checkpoint.path
    with safe_open(source, "pt") as file:
        header = file.metadata() | {"version": "1"}
    del header["text_order"]
    save_file(load_file(source), tmp_path / "old.safetensors", header)
    assert run_generate(tmp_path / "old.safetensors", ALEF + BET)[0] == [expected]


def test_fine_tuning_keeps_the_order_of_its_checkpoint(training_job, hebrew_set, hebrew_checkpoint):
    checkpoint = replace(Checkpoint.open(hebrew_checkpoint), text_order="logical")
    job = replace(training_job, train_set=hebrew_set, initial_checkpoint=checkpoint)
    # Visual order mirrors the bracket, so only logical order has "(".
    assert "(" in job.data_summary.alphabet
    assert "(" not in checkpoint.data_summary.alphabet


def test_generator_class_gets_logical_order(run_cli, tmp_path):
    flags = ("--style", save_line(tmp_path / "style.png"), "--out", tmp_path / "out")
    run_cli("generate", f"--method={__name__}:RecordingGenerator", "--text", LOGICAL, *flags)
    assert RecordingGenerator.texts == [LOGICAL]


def test_unknown_character_outside_unifont_names_its_file(run_cli, hebrew_checkpoint, tmp_path):
    (tmp_path / "texts.txt").write_text(f"{GOTHIC}\uf1ad😀", "utf-8")
    flags = ("--checkpoint", hebrew_checkpoint, "--style", save_line(tmp_path / "style.png"))
    error = run_cli("generate", *flags, "--text-file", tmp_path / "texts.txt", expect_error=True)
    assert "texts.txt has 😀 (U+1F600), which" in error


def test_recogniser_is_trained_and_scored_in_visual_order(
    run_cli, hebrew_set, tmp_path, monkeypatch, reset_cache
):
    targets, prepare_batch = set(), CtcPhase.prepare_batch

    def record_targets(phase, batch):
        targets.update(batch.texts)
        return prepare_batch(phase, batch)

    monkeypatch.setattr(CtcPhase, "prepare_batch", record_targets)
    monkeypatch.setattr(LineRecogniser, "predict", lambda _, images: [VISUAL] * len(images))
    directory = write_image_set(tmp_path / "set", hebrew_set)
    flags = ("--metrics", "read_cer", "read_wer", "--preset=smoke", "--set=recogniser.steps=1")
    record = run_cli("score", "--generated", directory, "--real", directory, *flags)
    assert targets == {VISUAL}
    assert [score["value"] for score in record["scores"].values()] == [0, 0]
    assert not record["confusions"]["read_cer"]
