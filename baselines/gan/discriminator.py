"""The adversarial losses, and the ResNet that is both a discriminator and a writer classifier."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from baselines.gan.config import DiscriminatorConfig
from baselines.gan.layers import LayoutAwareConv2d, to_ink_patches
from diffbrush.core.batching import make_length_mask
from diffbrush.core.convolution import fuse_average_pooling


def compute_discriminator_loss(logits: Tensor, *, real: bool, hinge: bool) -> Tensor:
    """Return the elementwise hinge loss (Lim and Ye, 2017) or log loss (Goodfellow, 2014)."""
    errors = -logits if real else logits
    return (1 + errors).relu() if hinge else F.softplus(errors)


def compute_generator_loss(logits: Tensor, *, hinge: bool) -> Tensor:
    return -logits if hinge else F.softplus(-logits)


class DownsamplingConv(LayoutAwareConv2d):
    """A 3x3 convolution and 2x2 average pooling, fused into a 4x4 kernel: under half the FLOPs."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, padding: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride=2, padding=padding)

    def forward(self, features: Tensor) -> Tensor:
        return self._conv_forward(features, fuse_average_pooling(self.weight), self.bias)


class ResidualBlock(nn.Module):
    """BigGAN's discriminator block (Brock et al., 2019)."""

    def __init__(
        self, in_channels: int, width: int, slope: float, *, is_first: bool, downsample: bool
    ) -> None:
        super().__init__()
        self.downsample = downsample
        self.residual = nn.Sequential(
            nn.Identity() if is_first else nn.LeakyReLU(slope),
            LayoutAwareConv2d(in_channels, width, 3, padding=1),
            nn.LeakyReLU(slope),
            (DownsamplingConv if downsample else LayoutAwareConv2d)(width, width, 3, padding=1),
        )
        self.shortcut = nn.Identity() if in_channels == width else nn.Conv2d(in_channels, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        if not self.downsample:
            return self.residual(features) + self.shortcut(features)
        padding = [(size + 1) // 2 * 2 - size for size in features.shape[2:]]  # to even sizes
        # Branching on a dynamic width would compile a graph for each parity at each stage.
        if torch.compiler.is_compiling() or any(padding):
            features = F.pad(features, (0, padding[1], 0, padding[0]))
        return self.residual(features) + self.shortcut(F.avg_pool2d(features, 2))


class ResNetDiscriminator(nn.Module):
    def __init__(self, config: DiscriminatorConfig, patch: int, class_count: int) -> None:
        super().__init__()
        self.config, self.patch = config, patch
        self.trunk, channels = nn.Sequential(), patch**2
        if config.stem:
            self.trunk.append(nn.Conv2d(channels, config.stem, 7, padding=3))
            channels = config.stem
        for stage, width in enumerate(config.widths, start=1):
            for index in range(1, config.blocks + 1):
                downsample = index == config.blocks and stage < len(config.widths)
                flags = {"is_first": not self.trunk, "downsample": downsample}
                self.trunk.append(ResidualBlock(channels, width, config.leak, **flags))
                channels = width
        self.head = nn.Linear(channels, class_count)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        for layer in list(self.modules()):
            if config.spectral and isinstance(layer, nn.Conv2d | nn.Linear):
                spectral_norm(layer)

    def forward(self, pixels: Tensor, valid_widths: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits (N, columns, classes), and loss weights (N, columns) that sum to 1."""
        features = F.leaky_relu(self.trunk(to_ink_patches(pixels, self.patch)), self.config.leak)
        logits = self.head(features.sum(dim=2).mT).float()
        columns = logits.shape[1]
        valid_mask = make_length_mask(valid_widths * columns / pixels.shape[3], columns)
        weights = valid_mask / valid_mask.sum(dim=1, keepdim=True)
        if not self.config.local:
            logits = (logits * weights[..., None]).sum(dim=1, keepdim=True)
            weights = torch.ones_like(weights[:, :1])
        return logits, weights / len(pixels)
