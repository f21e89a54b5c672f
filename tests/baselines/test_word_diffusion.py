"""WordStylist's and DiffusionPen's canvas, texts, losses and styles."""

import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import cdist
from torch.nn import functional as F

from baselines.diffusionpen.conditioner import StyleEncoder
from baselines.diffusionpen.config import MobileNetConfig
from baselines.diffusionpen.training import compute_triplet_loss, sample_jittered_size
from baselines.wordstylist.nearest_writer import WriterFeatures, WriterIndex, sample_texts
from bench.methods import get_method
from bench.support.device import DeviceContext
from bench.training.step_context import TrainerStepContext, run_train_step
from diffbrush.core.compilation import RegionCompiler
from diffbrush.core.contracts import Request
from diffbrush.core.image_ops import to_images
from diffbrush.core.random import PerSampleGenerator
from tests.baselines.helpers import build_smoke_model, make_smoke_batch
from tests.helpers import render_line

METHODS = ["wordstylist", "diffusionpen"]
PAPER_KEYS = ("layout", "aligner_share", "canvas", "text_length", "solver", "diffusion", "muon")
PAPER_KEYS += ("condition_drop", "guidance", "even_tone", "text_residual", "style_jitter")


def build_paper_like_model(method_name, **overrides):
    """Return a model with the code paths of `paper` and the sizes of `smoke`."""
    config = get_method(method_name).presets["paper"]
    settings = {key: getattr(config, key) for key in PAPER_KEYS if hasattr(config, key)}
    return build_smoke_model(method_name, **settings | overrides)


def render_references(count):
    return [render_line("kit owl", seed).reduce(2) for seed in range(count)]


@pytest.mark.parametrize(
    ("method_name", "image_width", "expected_box"),
    [
        ("wordstylist", 100, (78, 0, 178, 64)),
        ("wordstylist", 400, (0, 0, 256, 64)),
        ("diffusionpen", 256, (0, 0, 256, 64)),
        ("diffusionpen", 400, (8, 13, 248, 51)),  # Eight steps of 20 px give 240 x 38.
    ],
)
def test_word_is_centered_on_the_canvas(method_name, image_width, expected_box):
    model = build_paper_like_model(method_name, height=64)
    pixels, _ = model.fit_to_canvas([Image.new("L", (image_width, 64), 0)], 256)
    assert to_images(1 - pixels)[0].getbbox() == expected_box


@pytest.mark.parametrize("method_name", METHODS)
def test_paper_phases_train_every_parameter(method_name):
    model = build_paper_like_model(method_name)
    initial = {name: weight.clone() for name, weight in model.named_parameters()}
    context = TrainerStepContext(0, DeviceContext.create("cpu"))
    with_gradient = set()
    for name, weight in model.named_parameters():
        weight.register_post_accumulate_grad_hook(lambda _, name=name: with_gradient.add(name))
    for phase in model.build_phases():
        run_train_step(phase, make_smoke_batch(model, phase.shots), context)
    assert with_gradient == initial.keys()


def test_diffusion_phase_leaves_the_style_encoder_unchanged():
    model = build_smoke_model("diffusionpen")
    encoder, phase = model.generator.mix_net.style_encoder, model.build_phases()[-1]
    initial = {key: value.clone() for key, value in encoder.state_dict().items()}
    context = TrainerStepContext(0, DeviceContext.create("cpu"))
    run_train_step(phase, make_smoke_batch(model, phase.shots), context)
    torch.testing.assert_close(encoder.state_dict(), initial, rtol=0, atol=0)


@pytest.mark.parametrize("method_name", METHODS)
def test_paper_sampler_image_does_not_depend_on_its_batch(method_name):
    model = build_paper_like_model(method_name, sampling_steps=3)
    references = render_references(3)
    request = Request("ant", references[:2], seed=1)
    others = [Request("box", references[2:], 2), Request("a far longer text " * 3, references, 3)]
    (expected,) = model.generate([request])
    *_, actual = model.generate([*others, request])
    assert np.abs(np.asarray(actual, int) - np.asarray(expected)).max() <= 1


def test_padded_sampling_batch_keeps_styles_and_step_noise():
    model = build_paper_like_model("wordstylist", sampling_steps=3).eval()
    compiler, results = RegionCompiler(), []
    for batch_size in (0, 4):
        with torch.no_grad(), patch.object(compiler, "compile", lambda function: function):
            compiler.enabled = batch_size > 0
            model.set_sampling_compiler(compiler, batch_size)
            styles = model.generator.mix_net.label_emb.weight[:2]
            context = model.generator.build_context(model.build_condition(["ant", "box"], styles))
            rng = PerSampleGenerator([1, 2], model.device)
            results.append(
                model.sample_latents(rng.sample_normal(*model.latent_shape), context, rng)
            )
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


def test_null_condition_has_no_style():
    model = build_smoke_model("wordstylist").eval()
    condition = model.build_condition(["ant"] * 2, model.generator.mix_net.label_emb.weight[:2])
    context = model.generator.build_context(condition)
    noisy, t = torch.randn(model.latent_shape).expand(4, -1, -1, -1), torch.full((4,), 500)
    first, second, *unconditional = model.generator(noisy, t, context.append_null_condition())
    dropped = model.generator(noisy[:2], t[:2], context.drop_samples(torch.tensor([False, True])))
    assert not torch.allclose(first, second, atol=1e-3)
    torch.testing.assert_close(*unconditional)
    torch.testing.assert_close(dropped, torch.stack([first, unconditional[0]]))


def test_canine_labels_match_the_library_tokenizer():
    from transformers import CanineTokenizer

    texts = ["word", "größer 字"]
    expected = CanineTokenizer()(texts, padding="max_length", max_length=40)["input_ids"]
    assert build_paper_like_model("diffusionpen").prepare_texts(texts).labels.tolist() == expected


def test_wordstylist_omits_unknown_characters_if_it_has_no_space():
    model = build_paper_like_model("wordstylist")
    model.data = replace(model.data, alphabet="abc", characters=3)
    labels = model.prepare_texts(["c? ab", "?"]).labels
    assert labels.tolist() == [[3, 1, 2, *[0] * 7], [0] * 10]


def test_triplet_loss_matches_torch_over_each_anchors_negatives():
    (anchors, positives), writers = torch.randn(2, 5, 3), torch.tensor([0, 0, 1, 2, 2])
    losses = [
        F.triplet_margin_loss(anchor[None], positive[None], positives[writers != writer])
        for anchor, positive, writer in zip(anchors, positives, writers, strict=True)
    ]
    actual = compute_triplet_loss(anchors, positives, writers)
    torch.testing.assert_close(actual, torch.stack(losses).mean())
    assert compute_triplet_loss(anchors, positives, torch.zeros(5)) == 0


def test_jittered_sizes_vary_within_the_authors_limits():
    images = [Image.new("L", (width, 64)) for width in (1, 100, 900)]
    sizes = np.array([sample_jittered_size(i, 64, 256, s) for i in images for s in range(100)])
    assert (sizes.min(axis=0).tolist(), sizes.max(axis=0).tolist()) == ([1, 36], [224, 48])


def test_diffusionpen_style_is_the_mean_of_its_first_references():
    model, references = build_smoke_model("diffusionpen", shots=2), render_references(3)
    two, swapped, three, one = (
        np.asarray(model.generate([Request("ant", [references[i] for i in indices], 0)])[0])
        for indices in ([0, 1], [1, 0], [0, 1, 2], [0])
    )
    assert np.array_equal(two, swapped)
    assert np.array_equal(two, three)
    assert not np.array_equal(two, one)


def test_writer_index_finds_the_least_mahalanobis_distance():
    mixing = torch.randn(6, 6)
    samples, queries = torch.randn(9, 1, 6) + torch.randn(9, 4, 6) @ mixing, torch.randn(50, 6)
    means = samples.mean(dim=1)
    covariance = np.cov((samples - means[:, None]).flatten(0, 1).numpy(), rowvar=False)
    shrunk = 0.9 * covariance + 0.1 * np.diag(covariance.diagonal())
    expected = cdist(queries, means, "mahalanobis", VI=np.linalg.inv(shrunk)).argmin(axis=1)
    assert list(map(WriterIndex.from_samples(samples).find_nearest, queries)) == expected.tolist()


@torch.no_grad()
def test_reference_selects_the_writer_whose_samples_it_resembles():
    model = build_smoke_model("wordstylist").eval()
    features, images = WriterFeatures(model), []
    for pen_width in (1, 2, 4, 8):  # one per training writer
        stripes = [np.arange(width) % 16 >= pen_width for width in (48, 64, 96, 80)]
        images.append([Image.fromarray(np.tile(row, (32, 1))).convert("L") for row in stripes])
    samples = torch.stack([torch.stack(list(map(features.encode_image, r[:3]))) for r in images])
    extractor = model.build_style_extractor(samples)
    styles = torch.stack([extractor.compute_style(row[3:]) for row in images])
    assert torch.equal(styles, model.generator.mix_net.label_emb.weight)


@pytest.mark.parametrize(
    "alphabet", [" abcdefghijklmnopqrstuvwxyz", "Aabcdehnorstw", "天地人", "x"]
)
@pytest.mark.parametrize("max_length", [1, 10, 93])
def test_index_texts_fit_the_training_set(alphabet, max_length):
    for text in sample_texts(alphabet, max_length, 12):
        assert set(text) <= set(alphabet)
        assert max_length / 2 <= len(text) <= max_length


def test_index_and_reference_features_are_computed_once(monkeypatch, tmp_path):
    monkeypatch.setenv("HTGBENCH_CACHE", str(tmp_path))
    method, model = get_method("wordstylist"), build_smoke_model("wordstylist")
    references = render_references(2)
    requests = [Request("ant", references, 0), Request("box", [references[1].copy()], 1)]
    expected = [image.tobytes() for image in model.generate(requests)]

    def count_encoder_passes(cache_key):
        original = WriterFeatures._encode_latents
        with patch.object(WriterFeatures, "_encode_latents", autospec=True) as spy:
            spy.side_effect = original
            method.prepare_generation(model, cache_key)
            images = [model.generate(requests), model.generate(requests)][-1]
        assert [image.tobytes() for image in images] == expected
        return spy.call_count - len(references)

    writer_count = model.data.writers
    assert list(map(count_encoder_passes, ["a", "a", "b"])) == [writer_count, 0, writer_count]


@pytest.mark.parametrize("method_name", METHODS)
def test_fine_tuning_released_weights_fits_the_canvas_to_the_data(method_name):
    method = get_method(method_name)
    config = method.get_fine_tuning_config(method.presets["released"])
    assert (config.fit_width, config.width, getattr(config, "style_share", 0)) == (True, 1024, 0)


@pytest.mark.parametrize(
    ("method_name", "overrides", "message"),
    [
        ("wordstylist", {"layout": True}, "needs canvas=left"),
        ("wordstylist", {"imagenet_start": True}, "there is no CNN"),
        ("wordstylist", {"ema_decay": 1.0}, "ema_decay=1.0 must be below 1"),
        ("wordstylist", {"index_samples": 1}, "at least 2"),
        ("diffusionpen", {"sampling_steps": 501}, "at most 500 with solver=ddim-leading"),
        ("diffusionpen", {"style_share": 1}, "must sum to less than 1"),
    ],
)
def test_invalid_settings_are_rejected(method_name, overrides, message):
    with pytest.raises(ValueError, match=message):
        replace(get_method(method_name).presets["paper"], **overrides)


@pytest.mark.slow
def test_resolving_all_methods_imports_neither_timm_nor_transformers():
    code = (
        "import sys; from bench.methods import METHODS, get_method; list(map(get_method, METHODS));"
        "sys.exit(' '.join({'timm', 'transformers'} & sys.modules.keys()) or None)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_style_encoder_has_finite_gradients_when_compiled_in_bf16():
    encoder = StyleEncoder(MobileNetConfig(stages=1, depth=0.3, features=16))
    compiler = RegionCompiler(on_failure=pytest.fail)
    with closing(compiler), compiler.configure_backward():
        with torch.autocast("cpu", torch.bfloat16):
            features = compiler.compile(encoder)(torch.rand(4, 1, 16, 32))
        features.square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in encoder.parameters())
