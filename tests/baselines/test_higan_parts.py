"""The layers, losses and augmentations of HiGAN and HiGAN+, against closed forms and torch."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F

from baselines.higan import config as higan_config
from baselines.higan.adversarial import AdversarialPhase, compute_adversarial_losses
from baselines.higan.auxiliary import LinearDecay
from baselines.higan.discriminator import Discriminator
from baselines.higan.generator import FilterBankSynthesis
from baselines.higan.heads import FramePooling
from baselines.higan.losses import ImageLoss, compute_kl_loss
from baselines.higan.slot_images import SlotImage
from baselines.higan.spectral_norm import SpectralNorm
from baselines.higan_plus import config as higan_plus_config
from baselines.higan_plus.contextual import compute_contextual_loss
from baselines.higan_plus.patches import extract_patches, select_patches


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_spectral_norm_iterates_once_in_eval_mode_and_keeps_u():
    norm, weight = SpectralNorm(6).eval(), torch.randn(6, 2, 3, 3)
    initial_u, matrix = norm.u.clone(), weight.flatten(1)
    product = initial_u @ matrix
    sigma = (product @ matrix.T).norm() / product.norm()
    torch.testing.assert_close(norm(weight), weight / sigma)
    assert torch.equal(norm.u, initial_u)


def test_spectral_norm_converges_to_the_exact_value_and_gradient_in_training():
    norm, weight = SpectralNorm(6), torch.randn(6, 10, requires_grad=True)
    for _ in range(300):
        actual = norm(weight)
    expected, direction = weight / torch.linalg.matrix_norm(weight, 2), torch.randn(6, 10)
    torch.testing.assert_close(actual, expected)
    gradients = (torch.autograd.grad(x, weight, direction) for x in (actual, expected))
    torch.testing.assert_close(*gradients)


def test_filter_bank_equals_a_linear_layer_on_block_sparse_noise():
    synthesis = FilterBankSynthesis(replace(higan_config.SMALL, noise_mean=0), class_count=5)
    labels, noise = torch.tensor([[1, 4, 0], [2, 2, 3]]), torch.randn(2, synthesis.noise_size)
    blocks = F.one_hot(labels, 6)[..., 1:, None] * noise[:, None, None]
    actual = synthesis.embed_characters(labels, torch.empty(0), noise)
    torch.testing.assert_close(actual, synthesis.filters(blocks.flatten(2)))


def test_text_context_ignores_padding():
    synthesis = FilterBankSynthesis(higan_config.SMALL, class_count=5)
    unpadded, padded, other = (
        synthesis.embed_text(torch.tensor([labels])) for labels in ([1, 2], [1, 2, 0], [1, 3])
    )
    assert torch.equal(unpadded, padded)
    assert not torch.equal(unpadded, other)


def test_frame_pooling_averages_only_valid_frames():
    features = torch.randn(2, 3, 1, 8)
    expected = torch.stack([features[0, :, 0, :2].mean(1), features[1, :, 0].mean(1)])
    torch.testing.assert_close(FramePooling()(features, torch.tensor([1, 4])), expected)


def test_discriminator_sums_valid_columns_and_divides_by_the_character_count():
    critic = replace(higan_config.PAPER.critic, widths=(4, 4, 4, 4), spectral=False)
    discriminator, pixels = Discriminator(critic, patch=1, slot_width=16), torch.rand(1, 1, 32, 80)
    features = discriminator.trunk(1 - 2 * pixels).relu()[..., : 3 * 16 // 8]
    logits, _ = discriminator(pixels, torch.tensor([3]))
    torch.testing.assert_close(logits, discriminator.head(features.sum(dim=(2, 3)) / 3))


def test_adversarial_losses_are_hinge_losses():
    weights = torch.full((2, 1), 0.5)
    real, generated = torch.tensor([[2.0], [0.5]]), torch.tensor([[-3.0], [1.0]])
    losses = compute_adversarial_losses((real, weights), (generated, weights))
    assert (losses.generator, losses.discriminator) == (1, 0.5 / 2 + 2 / 2)


def test_kl_loss_matches_torch_distributions():
    mean, log_variance = torch.randn(2, 4, 7)
    expected = kl_divergence(Normal(mean, (log_variance / 2).exp()), Normal(0, 1)).sum(1).mean()
    torch.testing.assert_close(compute_kl_loss(mean, log_variance), expected)


def test_contextual_loss_and_its_gradient_match_the_definition():
    generated, real = torch.randn(2, 2, 5, 2, 3)
    generated.requires_grad_()
    center, expected = real.mean(dim=(0, 2, 3)), []
    for pair in zip(generated, real, strict=True):
        sources, targets = (features.flatten(1).T - center for features in pair)
        rows = []
        for source in sources:
            distances = (1 - F.cosine_similarity(source[None], targets)) / 2
            weights = ((1 - distances / (distances.min() + 1e-5)) / 0.5).exp()
            rows.append(weights / weights.sum())
        expected.append(-(torch.stack(rows).amax(dim=0).mean() + 1e-5).log())
    losses = compute_contextual_loss(generated, real), torch.stack(expected).mean()
    assert losses[0].item() == pytest.approx(losses[1].item(), rel=1e-5)
    torch.testing.assert_close(*(torch.autograd.grad(loss, generated) for loss in losses))


def test_contextual_loss_is_zero_for_shuffled_positions():
    real = torch.randn(2, 16, 3, 4)
    assert abs(compute_contextual_loss(real.flip(2, 3), real)) < 1e-4


@pytest.mark.parametrize(
    ("max_weight", "balance", "expected"), [(10, None, 5), (3, None, 3), (3, 0.5, 4)]
)
def test_loss_weight_follows_the_gradient_ratio(max_weight, balance, expected):
    loss = ImageLoss(torch.zeros(()), ratio=4, probe=lambda g: g / 4, max_weight=max_weight)
    gradient = torch.randn(100)
    assert loss.compute_weight(gradient, 2 * gradient, balance) == pytest.approx(expected)


def test_patches_are_all_unpadded_squares_at_a_stride_of_eight():
    pixels, slot_counts = torch.rand(3, 1, 64, 96), [1, 3, 2]
    rngs = list(map(np.random.default_rng, range(3)))
    expected = [
        image[:, top : top + 32, left : left + 32].numpy().tobytes()
        for image, count in zip(pixels, slot_counts, strict=True)
        for top, left in product(range(0, 33, 8), range(0, 32 * count - 31, 8))
    ]
    complete, subset, small_subset = (
        [
            patch.numpy().tobytes()
            for patch in extract_patches(pixels, select_patches(slot_counts, rngs, *limits))
        ]
        for limits in ((385, 3), (7, None), (7, 3))
    )
    assert len(set(small_subset) & set(expected)) == len(small_subset) == 5 + 3 + 3
    assert sorted(complete) == sorted(expected)
    assert len(set(subset) & set(expected)) == len(subset) == 5 + 7 + 7


def test_augmentations_cover_the_authors_ranges():
    rng, image = np.random.default_rng(0), SlotImage(Image.new("L", (70, 32)), 7)
    crops = [image.crop_randomly(rng) for _ in range(100)]
    assert {(c.slot_count, c.image.width) for c in crops} == {(n, 10 * n) for n in range(4, 8)}
    assert {image.stretch_randomly(rng, 0.4).slot_count for _ in range(200)} == set(range(5, 11))
    assert image._replace(slot_count=3).crop_randomly(rng).image is image.image


@pytest.mark.parametrize(("width", "slot_count"), [(1, 1), (100, 3), (120, 4), (9000, 64)])
def test_reference_keeps_its_aspect_ratio_up_to_the_limit(width, slot_count):
    reference = SlotImage.from_reference(Image.new("L", (width, 64)), higan_config.PAPER)
    assert (reference.slot_count, reference.image.width) == (slot_count, min(width, 64 * 32))


def test_learning_rate_falls_linearly_and_is_never_negative():
    scales = [AdversarialPhase.decay.get_scale(epoch / 69) for epoch in (0, 25, 48, 69)]
    assert scales == pytest.approx([1, 1, 0.5, 2 / 46])
    assert LinearDecay(73, 40, 31).get_scale(1) == 0


@pytest.mark.parametrize(
    ("config", "changes"),
    [
        (higan_config.PAPER, {"height": 64}),
        (higan_config.PAPER, {"generator_widths": ()}),
        (higan_config.PAPER, {"readers_go_on": False}),
        (higan_config.PAPER, {"new_share": 0}),
        (higan_plus_config.PAPER, {"writer_share": 0.99}),
        (higan_plus_config.PAPER, {"contextual_layers": 4}),
    ],
)
def test_invalid_config_error_names_the_setting(config, changes):
    with pytest.raises(ValueError, match=f"{next(iter(changes))}="):
        replace(config, **changes)
