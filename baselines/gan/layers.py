"""The input transform, normalisation layers and CRNN backbone that the GANs share."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from diffbrush.core import convolution
from diffbrush.core.winograd import WinogradConvolution

_CRNN_WIDTH_FACTORS = (1, 2, 4, 4, 8, 8, 8)
_MIN_CHANNELS_FIRST_WIDTH = 64


def to_ink_patches(pixels: Tensor, patch: int) -> Tensor:
    """Return (N, patch^2, H / patch, W / patch), with the background at 0, like padding."""
    patches = F.pixel_unshuffle(2 * (1 - pixels), patch)
    return patches.contiguous(memory_format=torch.channels_last)


@contextmanager
def freeze_parameters(network: nn.Module) -> Iterator[None]:
    """A compiled backward pass computes every gradient that its forward pass could require."""
    network.requires_grad_(False)
    try:
        yield
    finally:
        network.requires_grad_(True)


class LayoutAwareConv2d(nn.Conv2d):
    """On an AVX2 CPU, trains by Winograd's algorithm, or else channels-first if it is wide.

    There, oneDNN's channels-last weight gradient takes up to four times as long.
    """

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if convolution.is_winograd_faster(self, input):
            return WinogradConvolution.apply(input, weight, bias)
        is_wide = self.in_channels >= _MIN_CHANNELS_FIRST_WIDTH
        if convolution.IS_AVX2 and is_wide and input.is_cpu and torch.is_grad_enabled():
            input, weight = input.contiguous(), weight.contiguous()
        return super()._conv_forward(input, weight, bias)


def _apply_group_norm(features: Tensor, groups: int, *affine: Any) -> Tensor:
    # On a CPU, the channels-last kernel is up to 20 times slower with so few channels per group.
    normalized = F.group_norm(features.contiguous(), groups, *affine)
    is_image = features.ndim == 4
    return normalized.contiguous(memory_format=torch.channels_last) if is_image else normalized


def apply_instance_norm(features: Tensor) -> Tensor:
    return _apply_group_norm(features, features.shape[1])


class GroupNorm(nn.GroupNorm):
    def __init__(self, channels: int) -> None:
        super().__init__(math.gcd(8, channels), channels)

    def forward(self, features: Tensor) -> Tensor:
        return _apply_group_norm(features, self.num_groups, self.weight, self.bias)


def build_crnn_backbone(channels: int, height: int, patch: int, *, unpadded: bool) -> nn.Sequential:
    """Return the CNN of the CRNN (Shi et al., 2017), whose output is (N, 8 * channels, 1, frames).

    An image of width W gives W / 4 + 1 frames, or W / 4 - 2 if the last two layers are `unpadded`.
    """
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    in_channels, rows = patch**2, height // 16
    for index, factor in enumerate(_CRNN_WIDTH_FACTORS):
        width = factor * channels
        if index == 5 and unpadded:
            conv, rows = nn.Conv2d(in_channels, width, 3), rows - 1
        elif index == 6:
            conv = nn.Conv2d(in_channels, width, (rows, 3 if unpadded else 2))
        else:
            conv = nn.Conv2d(in_channels, width, 3, padding=1)
        layers[f"conv{index}"], in_channels = conv, width
        if index in (2, 4, 6):
            layers[f"batchnorm{index}"] = nn.BatchNorm2d(width)
        layers[f"relu{index}"] = nn.ReLU()
        if index == 1 or (index == 0 and patch == 1):
            layers[f"pool{index}"] = nn.MaxPool2d(2)
        elif index in (3, 5):
            layers[f"pool{index}"] = nn.MaxPool2d(2, (2, 1), (0, 1))
    return nn.Sequential(layers)
