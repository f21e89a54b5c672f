"""Batched augmentations of (N, 1, H, W) images in [0, 1], with ink at 1 and background at 0."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def distort_lines(images: Tensor, strength: float) -> Tensor:
    """Randomly warp `images`, and vary their stroke width, contrast, brightness and gamma.

    Each augmentation has probability 0.5. A `strength` of 1 follows Retsinas et al. (2022).
    """
    batch_size, _, height, width = images.shape

    def sample_magnitudes(limit: float) -> Tensor:
        magnitudes = torch.empty(batch_size, 1, 1, 1, device=images.device).uniform_(-limit, limit)
        return magnitudes * strength * (torch.rand_like(magnitudes) < 0.5)

    # Offsets are in half heights, so the vertical shear moves a line's ends equally at any width.
    x = torch.linspace(1 / width - 1, 1 - 1 / width, width, device=images.device)
    y = torch.linspace(1 / height - 1, 1 - 1 / height, height, device=images.device)[:, None]
    control_points = torch.randn(batch_size, 2, 3, 2 * width // height + 1, device=images.device)
    elastic = F.interpolate(control_points, (height, width), mode="bilinear")
    elastic = elastic * sample_magnitudes(0.1)
    x_offsets = elastic[:, :1] + sample_magnitudes(math.tan(math.radians(30))) * y
    y_offsets = elastic[:, 1:] + sample_magnitudes(0.25) * x
    grid = torch.stack([x + x_offsets * height / width, y + y_offsets], dim=-1)[:, 0]
    images = F.grid_sample(images, grid, padding_mode="border", align_corners=False)

    dilation = sample_magnitudes(1.0)  # Negative values erode.
    sign = dilation.sign()
    images = images.lerp(sign * F.max_pool2d(sign * images, 3, stride=1, padding=1), dilation.abs())
    images = (images * (1 + sample_magnitudes(0.2)) + sample_magnitudes(0.2)).clamp(0, 1)
    return images ** (1 + sample_magnitudes(0.2))


def augment_scan_quality(images: Tensor) -> Tensor:
    """Apply a random Gaussian blur and contrast, neither of which changes the writing style."""
    batch_size, _, height, _ = images.shape
    blur, contrast = torch.rand(2, batch_size, 1, 1, 1, device=images.device)
    radius = math.ceil(height / 16)
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    kernels = (-((offsets / (blur * height / 32 + 1e-3)) ** 2) / 2).softmax(dim=3)
    images = F.pad(images, (radius,) * 4, mode="replicate").transpose(0, 1)
    images = F.conv2d(F.conv2d(images, kernels, groups=batch_size), kernels.mT, groups=batch_size)
    return (images.transpose(0, 1) * (0.75 + 0.5 * contrast)).clamp(max=1)
