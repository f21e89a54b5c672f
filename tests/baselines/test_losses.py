"""The baselines' losses and layers, against libraries, closed forms and brute force."""

import math
from itertools import groupby, product

import cv2
import numpy as np
import pytest
import torch
from torch.nn import functional as F

from baselines.constant.losses import PatchContrastiveLoss, compute_style_contrastive_loss
from baselines.gan.discriminator import ResidualBlock, compute_discriminator_loss
from baselines.gan.layers import LayoutAwareConv2d, apply_instance_norm
from baselines.gradient_balancing import (
    ParameterSurrogateLoss,
    ScaledGradientInjection,
    balance_gradient,
    make_surrogate_loss,
    sum_balanced_gradients,
)
from baselines.one_dm.conditioner import compute_supervised_contrastive_loss
from baselines.one_dm.edges import compute_edge_map
from baselines.tokenizer import TokenBatch
from baselines.ts_gan.spacing import align_text, expand_to_frames
from diffbrush.core.image_ops import to_padded_batch
from diffbrush.core.random import PerSampleGenerator
from tests.helpers import render_line

CPU = torch.device("cpu")


@pytest.mark.parametrize("seed", range(3))
def test_edge_map_matches_opencv_laplacian_with_otsu_threshold(seed):
    image = render_line(seed=seed)
    response = cv2.Laplacian(np.asarray(image), cv2.CV_8U)
    _, expected = cv2.threshold(response, 0, 1, cv2.THRESH_OTSU)
    actual = compute_edge_map(*to_padded_batch([image], image.height, image.width))
    assert np.array_equal(actual[0, 0], expected)


def test_edge_map_is_zero_on_padding():
    image = render_line().point(lambda level: min(level, 200))
    edges = compute_edge_map(*to_padded_batch([image], image.height, image.width + 50))
    assert edges.any()
    assert not edges[..., image.width :].any()


def test_supervised_contrastive_loss_with_one_positive_equals_cross_entropy():
    embeddings, positives = torch.randn(6, 5), torch.tensor([3, 4, 5, 0, 1, 2])
    similarity = F.cosine_similarity(embeddings[:, None], embeddings[None], dim=2)
    logits = (similarity / 0.07).fill_diagonal_(-torch.inf)
    actual = compute_supervised_contrastive_loss(embeddings, torch.tensor([7, 8, 9, 7, 8, 9]))
    torch.testing.assert_close(actual, F.cross_entropy(logits, positives))


def test_style_contrastive_loss_matches_closed_form_on_orthogonal_styles():
    styles = torch.eye(4)
    loss = compute_style_contrastive_loss(styles, styles, writers=torch.arange(4))
    assert loss == pytest.approx(math.log(1 + 3 / math.e))
    assert compute_style_contrastive_loss(styles, styles, writers=torch.zeros(4)) == 0


def test_patch_contrastive_loss_is_chance_on_zeros_and_lowest_on_real_latents():
    loss, real = PatchContrastiveLoss(4, 64, max_patches=5), torch.randn(2, 4, 8, 32)

    def compute_loss(generated, real):
        return loss(generated, real, PerSampleGenerator([1, 2], CPU)).item()

    assert compute_loss(0 * real, 0 * real) == pytest.approx(math.log(5), rel=1e-4)
    assert compute_loss(real, real) < 0.1 < compute_loss(real.roll(3, dims=3), real)


def test_gradient_injection_matches_two_backward_passes():
    source = torch.randn(3, 4, requires_grad=True)
    main, auxiliary = source.sin(), source.cos()
    main_loss, auxiliary_loss = main.pow(3).sum(), auxiliary.pow(2).sum()
    main_gradient, gradient = torch.autograd.grad(
        main_loss + auxiliary_loss, [main, auxiliary], retain_graph=True
    )
    weight = 0.1 * main_gradient.std() / gradient.std()
    expected = torch.autograd.grad(main_loss + weight * auxiliary_loss, source)

    injected = ScaledGradientInjection.apply(source.sin(), source.cos(), gradient, 0.1)
    torch.testing.assert_close(torch.autograd.grad(injected.pow(3).sum(), source), expected)


@pytest.mark.parametrize(("norm", "measure"), [("std", torch.std), ("l1", lambda x: x.norm(p=1))])
def test_balance_gradient_sets_the_norm_ratio_and_keeps_the_direction(norm, measure):
    pixels = torch.randn(100, requires_grad=True)
    gradient, main = torch.randn(2, 100) * torch.tensor([[1e4], [1e-3]])
    surrogate = make_surrogate_loss(pixels, balance_gradient(gradient, main, 0.7, norm))
    (actual,) = torch.autograd.grad(surrogate, pixels)
    assert measure(actual).item() == pytest.approx(0.7 * measure(main).item(), rel=1e-5)
    assert F.cosine_similarity(actual, gradient, dim=0).item() == pytest.approx(1)
    assert not balance_gradient(0 * gradient, main, 0.7, norm).any()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_balanced_sum_reaches_parameters_and_matches_float64_formula(device):
    shapes = [(3,), (4, 2, 3, 3), (2000, 2000)]
    main, first, second = (
        [scale * torch.randn(shape, device=device) for shape in shapes] for scale in (1, 1e3, 1e-3)
    )
    terms = [(first, 0.5), ([None, 0 * second[1], second[2]], 0.75)]
    parameters = [torch.zeros_like(gradient, requires_grad=True) for gradient in main]
    (ParameterSurrogateLoss.apply(sum_balanced_gradients(main, terms), *parameters) / 4).backward()
    for index, parameter in enumerate(parameters):
        expected = main[index].double()
        for gradients, ratio in terms if index == 2 else terms[:1]:
            direction = F.normalize(gradients[index].double(), p=1, dim=None)
            expected = expected + ratio * main[index].double().norm(p=1) * direction
        torch.testing.assert_close(parameter.grad, expected.float() / 4)


@pytest.mark.parametrize("seed", range(5))
def test_frame_expansion_matches_numpy_repeat(seed):
    torch.manual_seed(seed)
    tokens, durations = TokenBatch.from_texts(["abba", "b"], "ab", CPU), 3 * torch.randn(2, 4, 2)
    counts = durations.clamp(min=0).round().long().flatten(1)
    rows = [np.repeat([0, 1, 0, 2, 0, 2, 0, 1], counts[0]), np.repeat([0, 2], counts[1, :2])]
    for frame_count in (2, 100):
        expected = [np.pad(row, (0, frame_count))[:frame_count].tolist() for row in rows]
        assert expand_to_frames(tokens, durations, frame_count).tolist() == expected


@pytest.mark.parametrize("real", [True, False])
def test_discriminator_losses_match_torch(real):
    logits, sign = torch.randn(50) * 2, torch.full((50,), 2.0 * real - 1)
    hinge_loss, log_loss = (
        compute_discriminator_loss(logits, real=real, hinge=hinge).mean() for hinge in (True, False)
    )
    assert hinge_loss == pytest.approx(F.margin_ranking_loss(logits, 0 * logits, sign, margin=1))
    assert log_loss == pytest.approx(F.binary_cross_entropy_with_logits(logits, (sign + 1) / 2))


def test_fused_downsampling_equals_block_followed_by_pooling():
    fused, plain = (
        ResidualBlock(3, 5, 0.2, is_first=False, downsample=flag) for flag in (True, False)
    )
    plain.load_state_dict(fused.state_dict())
    features = torch.randn(2, 3, 8, 12)
    torch.testing.assert_close(fused(features), F.avg_pool2d(plain(features), 2))
    assert fused(features[..., :1, :3]).shape == (2, 5, 1, 2)


def test_channels_first_convolution_matches_torch(monkeypatch):
    monkeypatch.setattr("diffbrush.core.convolution.IS_AVX2", True)
    conv = LayoutAwareConv2d(64, 8, 4, 2, 1, padding_mode="replicate")
    conv.to(torch.float64, memory_format=torch.channels_last)
    features = torch.randn(2, 6, 10, 64, dtype=torch.float64).permute(0, 3, 1, 2).requires_grad_()
    actual = conv(features)
    expected = F.conv2d(F.pad(features, (1,) * 4, "replicate"), conv.weight, conv.bias, stride=2)
    assert actual.is_contiguous()
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sin().sum(), [features, conv.weight]) for x in (actual, expected))
    )


def test_instance_norm_matches_torch():
    features = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(apply_instance_norm(features), F.instance_norm(features))


@pytest.mark.parametrize("seed", range(5))
def test_viterbi_alignment_matches_brute_force(seed):
    torch.manual_seed(seed)
    texts, frame_counts = ["aab", "ba", "a"], [7, 4, 5]
    log_probs = (3 * torch.randn(3, 7, 3)).log_softmax(dim=2)
    tokens = TokenBatch.from_texts(texts, "ab", CPU)
    labels, durations = align_text(log_probs, tokens, frame_counts)
    expanded = expand_to_frames(tokens, durations)
    for line, (text, frame_count) in enumerate(zip(texts, frame_counts, strict=True)):
        path_scores = {
            path: log_probs[line][range(frame_count), path].sum()
            for path in product(range(3), repeat=frame_count)
            if "".join(" ab"[label] for label, _ in groupby(path) if label) == text
        }
        expected = list(max(path_scores, key=path_scores.get))
        assert labels[line].tolist() == expected + [0] * (7 - frame_count)
        assert np.trim_zeros(expanded[line].tolist(), "b") == np.trim_zeros(expected, "b")
