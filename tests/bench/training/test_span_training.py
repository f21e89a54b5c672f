"""Training on spans, and generating whole lines from such a model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from baselines import tokenizer
from bench.data.samples import ImageSet, Sample, SampleInfo
from bench.methods import METHODS
from bench.support.assets import Assets
from bench.training.checkpoint import Checkpoint
from bench.training.checkpoint_header import read_header
from bench.training.line_aligner import align_lines
from bench.training.preprocessing import get_reference_loader
from bench.training.sampler import BatchSampler, TrainingSample
from bench.training.step_context import TrainerStepContext, run_train_step
from diffbrush.core.contracts import Request
from diffbrush.core.ctc import compute_ctc_loss
from diffbrush.core.glyphs import get_glyph
from tests.bench.training.jobs import CPU, create_job, run_job, with_model_config

SPAN_ASPECT = 4


def draw_uneven_line(rng):
    """Return a line of glyphs with random word gaps, its text, and its characters' centres."""
    text = " ".join("".join(rng.choice(list("aehknostw"), rng.integers(2, 7))) for _ in range(6))
    cells = [
        np.zeros((16, rng.integers(6, 40))) if char == " " else get_glyph(char)[:, 4:12]
        for char in text
    ]
    widths = np.array([cell.shape[1] for cell in cells])
    image = Image.fromarray((255 * (1 - np.hstack(cells))).astype(np.uint8))
    return image, text, (widths.cumsum() - widths / 2) / widths.sum()


@pytest.fixture(scope="module")
def span_job(train_set):
    return create_job("diffbrush", train_set, span_aspect=SPAN_ASPECT, **{"model.steps": 8})


@pytest.fixture(scope="module")
def span_checkpoint(span_job, tmp_path_factory):
    return Checkpoint.open(run_job(span_job, tmp_path_factory.mktemp("spans")).checkpoint.path)


@pytest.mark.slow
def test_aligner_finds_the_known_positions_of_glyphs():
    rng = np.random.default_rng(0)
    lines = [draw_uneven_line(rng) for _ in range(60)]
    by_text = {text: (image, centers) for image, text, centers in lines}
    entries = [SampleInfo(f"{i}", "a", t, in_memory_image=m) for i, (m, t, _) in enumerate(lines)]
    samples = ImageSet(map(Sample.from_entry, entries))
    images, expected = zip(*(by_text[text] for text in samples.texts), strict=True)
    sampler = BatchSampler(samples, lambda index: TrainingSample(images[index]), images.__getitem__)

    errors = align_lines(sampler, samples.alphabet, CPU) - np.concatenate(expected)
    widths = np.repeat([image.width for image in images], list(map(len, samples.texts)))
    pixel_errors = np.abs(errors) * widths
    is_space = np.array([character == " " for character in "".join(samples.texts)])
    assert pixel_errors[is_space].max() < 3  # Every cut is inside its gap, which has 6 or more.
    assert pixel_errors[~is_space].mean() < 2  # a quarter of a letter


def test_batches_contain_substrings_of_lines_with_their_centers(span_job):
    model = span_job.build_model(Assets(), CPU, fresh=False)
    sampler = span_job.create_sample_cache(model, span_job.train_set).create_sampler(CPU)
    batch, lines_by_writer = sampler.get_batch(0, 16, 0), [*span_job.train_set.by_writer.values()]
    assert len(sampler.texts) > len(span_job.train_set)
    transcript = model.prepare_lines(batch).transcript
    for index, (image, text) in enumerate(zip(batch.images, batch.texts, strict=True)):
        assert max(image.width, batch.references[index][0].width) <= SPAN_ASPECT * 32
        assert any(text in line.text for line in lines_by_writer[batch.writers[index]])
        centers = batch.encoded["centers"][index, : len(text)]
        assert (centers.diff() >= 0).all()
        columns = transcript.centers[index, : len(text)] * model.width
        torch.testing.assert_close(columns, centers * image.width)


def test_lines_are_generated_unsqueezed_and_independently_of_their_batch(
    span_checkpoint, train_set
):
    model = span_checkpoint.load_model(Assets(), CPU.device)
    loader = get_reference_loader(span_checkpoint.config, span_checkpoint.data_summary)
    reference = loader(max(train_set, key=lambda sample: sample.ink_aspect), model.height)
    assert reference.size == (SPAN_ASPECT * 32, 32)
    texts = ["a", "a long line " * 4, "to", "a short line here"]
    requests = [Request(text, [reference], seed) for seed, text in enumerate(texts)]
    sampled_widths = []
    model.generator.register_forward_hook(lambda *call: sampled_widths.append(4 * call[2].shape[3]))

    images = model.generate(requests)
    assert {image.width for image in images} == set(sampled_widths)
    assert images[0].width == images[2].width == model.width < images[3].width < images[1].width
    for request, image in zip(requests, images, strict=True):
        np.testing.assert_allclose(model.generate([request])[0], image, atol=1)


def test_short_images_keep_the_key_of_a_job_without_spans(span_job, tmp_path):
    jobs = [with_model_config(span_job, span_aspect=value) for value in (100, None, SPAN_ASPECT)]
    directories = [job.get_output_directory(tmp_path, "a") for job in jobs]
    assert directories[0] == directories[1] != directories[2]


def test_directory_from_before_the_preset_had_spans_resumes_on_whole_lines(
    span_job, tmp_path, monkeypatch
):
    whole_line_result = run_job(with_model_config(span_job, span_aspect=None), tmp_path)
    assert not span_job.can_resume(tmp_path)  # Here, the user has asked for spans.
    monkeypatch.setitem(span_job.method.presets, "smoke", span_job.model_config)
    resumed = run_job(span_job, tmp_path)
    assert resumed.resumed_from_step == whole_line_result.checkpoint.step
    assert resumed.checkpoint.digest == whole_line_result.checkpoint.digest


def test_directory_resumes_with_the_span_settings_that_its_preset_had(
    train_set, tmp_path, monkeypatch
):
    job = create_job("vatr", train_set, span_aspect=SPAN_ASPECT, **{"model.steps": 2})
    earlier_result = run_job(with_model_config(job, span_length=None, span_blank_bias=0), tmp_path)
    monkeypatch.setitem(job.method.presets, "smoke", job.model_config)
    resumed = run_job(job, tmp_path)
    assert resumed.resumed_from_step == 2
    assert resumed.checkpoint.digest == earlier_result.checkpoint.digest


@pytest.mark.parametrize("method_name", ["vatr", "hwt", "csa-gan", "ts-gan", "higan", "higan-plus"])
def test_blank_bias_raises_only_the_blank_logit_and_only_on_spans(method_name, train_set):
    def list_changes(**settings):
        jobs = (create_job(method_name, train_set, span_blank_bias=b, **settings) for b in (0, 5))
        plain, biased = (job.build_model(Assets(), CPU, fresh=True).parameters() for job in jobs)
        return [b - a for a, b in zip(plain, biased, strict=True) if not torch.equal(a, b)]

    assert list_changes(span_aspect=100) == []
    changes = list_changes(span_aspect=SPAN_ASPECT)
    assert len(changes) == (2 if method_name == "ts-gan" else 1)  # TS-GAN has two CTC heads.
    for change in changes:
        assert change.tolist() == pytest.approx([5] + [0] * len(train_set.alphabet))


@pytest.mark.parametrize("method_name", ["vatr", "ts-gan", "higan"])
def test_ctc_weight_scales_the_balanced_gradient_of_the_ctc_loss(
    method_name, train_set, monkeypatch
):
    def compute_gradient(ctc_weight, ctc_sign):
        """Gradient balancing removes the loss's scale, but not its sign."""
        monkeypatch.setattr(
            tokenizer, "compute_ctc_loss", lambda *inputs: ctc_sign * compute_ctc_loss(*inputs)
        )
        job = create_job(method_name, train_set, span_aspect=4, span_ctc_weight=ctc_weight)
        model = job.build_model(Assets(), CPU, fresh=True)
        phase, gradients = model.build_phases()[-1], []
        for parameter in model.generator.parameters():
            parameter.register_hook(lambda gradient: gradients.append(gradient.flatten()))
        batch = BatchSampler.from_image_set(train_set, 32).get_batch(0, 2, 0, shots=phase.shots)
        torch.manual_seed(0)
        run_train_step(phase, batch, TrainerStepContext(0, CPU))
        return torch.cat(gradients)

    torch.testing.assert_close(compute_gradient(0, 1), compute_gradient(0, -1))
    base, single, double = (compute_gradient(weight, 1) for weight in (0, 1, 2))
    assert (double - 2 * single + base).norm() < 1e-3 * (single - base).norm()


def test_span_length_limits_the_sampled_texts(train_set):
    job = create_job("vatr", train_set, span_aspect=SPAN_ASPECT, span_length=4)
    model = job.build_model(Assets(), CPU, fresh=False)
    assert max(map(len, job.create_sample_cache(model, train_set).create_sampler(CPU).texts)) == 4


def test_repeated_job_keeps_a_checkpoint_from_before_a_sampling_setting(train_set, tmp_path):
    job = create_job("diffbrush", train_set, **{"model.steps": 1})
    assert job.model_config.match_intensity
    path = run_job(with_model_config(job, match_intensity=False), tmp_path).checkpoint.path
    stored_bytes = path.read_bytes()
    assert run_job(job, tmp_path).resumed_from_step == 1
    assert path.read_bytes() == stored_bytes


def test_checkpoint_of_short_images_stores_no_span_setting(train_set, tmp_path):
    job = create_job("diffbrush", train_set, **{"model.steps": 1})
    assert job.model_config.span_aspect
    stored_config = read_header(run_job(job, tmp_path).checkpoint.path)["config"]
    assert "span" not in stored_config
    assert "templates" not in stored_config


def test_fine_tuning_on_short_images_keeps_the_layers_of_spans(span_job, span_checkpoint):
    # As if the checkpoint had been trained on lines that are far longer than these.
    config = replace(span_checkpoint.config, span_aspect=12)
    summary = replace(span_checkpoint.data_summary, aspect=26.0)
    checkpoint = replace(span_checkpoint, config=config, data_summary=summary)
    job = replace(span_job, model_config=config)
    assert config.get_span_width(job.data_summary) is None
    model = replace(job, initial_checkpoint=checkpoint).build_model(Assets(), CPU, fresh=False)
    key = "layout.templates.projection.weight"
    assert torch.equal(model.generator.state_dict()[key], checkpoint.weights[key])


@pytest.mark.slow
@pytest.mark.parametrize("method_name", METHODS)
def test_every_method_trains_on_spans_and_generates_a_longer_line(method_name, train_set, tmp_path):
    job = create_job(method_name, train_set, span_aspect=SPAN_ASPECT, **{"model.steps": 12})
    checkpoint = run_job(job, tmp_path).checkpoint
    model = checkpoint.load_model(Assets(), CPU.device)
    reference = get_reference_loader(job.model_config, job.data_summary)(train_set.samples[0], 32)
    assert reference.width <= SPAN_ASPECT * 32
    (image,) = model.generate([Request(" ".join(train_set.texts[:4]), [reference], 0)])
    assert image.width > SPAN_ASPECT * 32
