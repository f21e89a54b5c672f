"""TS-GAN's generator. Its synthesis network follows StyleGAN (Karras et al., 2019)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.gan.layers import apply_instance_norm
from baselines.ts_gan.config import TsGanConfig
from baselines.ts_gan.recogniser import Recogniser
from baselines.ts_gan.spacing import Spacer, concat_labels_and_style
from baselines.ts_gan.style_extractor import StyleExtractor
from diffbrush.core.convolution import fuse_average_pooling

NoiseSampler = Callable[[Tensor], Tensor]
"""Returns standard normal noise in the shape of its argument."""

_NEGATIVE_SLOPE = 0.2
_INITIAL_ROWS = 4


def _sample_noise(like: Tensor) -> Tensor:
    # On a CPU, sampling into contiguous float32 memory is far faster than `randn_like` here.
    batch_size, channels, rows, columns = like.shape
    noise = torch.randn(batch_size, rows, columns, channels, device=like.device)
    return noise.permute(0, 3, 1, 2).to(like.dtype)


class EqualizedWeights(nn.Module):
    """A weight and a bias. If `equalized`, the weight has unit variance and is scaled by `gain`."""

    def __init__(self, shape: tuple[int, ...], fan_in: int, width: int, equalized: bool) -> None:
        super().__init__()
        std = math.sqrt(2 / fan_in)
        self.gain = std if equalized else 1.0
        self.weight = nn.Parameter(torch.randn(shape) * std / self.gain)
        self.bias = nn.Parameter(torch.zeros(width))


class FusedUpsample(EqualizedWeights):
    def __init__(self, in_channels: int, width: int, equalized: bool) -> None:
        super().__init__((in_channels, width, 3, 3), 9 * in_channels, width, equalized)

    def forward(self, features: Tensor) -> Tensor:
        kernel = fuse_average_pooling(self.weight * self.gain)
        return F.conv_transpose2d(features, kernel, self.bias, stride=2, padding=1)


class Blur(nn.Module):
    kernel: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        taps = torch.tensor([1, 2, 1]) / 4
        self.register_buffer("kernel", taps.outer(taps).repeat(channels, 1, 1, 1), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return F.conv2d(features, self.kernel, padding=1, groups=len(self.kernel))


class StyledBlock(nn.Module):
    """Applies `layers`, noise injection, the activation and AdaIN."""

    def __init__(self, layers: list[nn.Module], channels: int, config: TsGanConfig) -> None:
        super().__init__()
        self.noise_channels = 1 if config.shared_noise else channels
        self.layers = nn.Sequential(*layers)
        self.noise = nn.Parameter(torch.full((1, channels, 1, 1), 0.01))
        self.style = nn.Linear(config.style_channels, 2 * channels)
        with torch.no_grad():  # AdaIN starts with scale 1 and shift 0.
            self.style.bias.copy_(torch.arange(2 * channels) < channels)

    def forward(self, features: Tensor, styles: Tensor, sample_noise: NoiseSampler) -> Tensor:
        features = self.layers(features)
        noise_scale = (self.noise * math.sqrt(2 / features.shape[1])).to(features)
        noise = sample_noise(features[:, : self.noise_channels])
        features = F.leaky_relu(torch.addcmul(features, noise_scale, noise), _NEGATIVE_SLOPE)
        scale, shift = self.style(styles)[..., None, None].chunk(2, dim=1)
        return torch.addcmul(shift, scale, apply_instance_norm(features))


class SynthesisNetwork(nn.Module):
    def __init__(self, config: TsGanConfig, class_count: int) -> None:
        super().__init__()
        self.class_count, self.patch, style_size = class_count, config.patch, config.style_channels
        self.mapping = nn.Sequential()
        for _ in range(config.mapping_layers):
            self.mapping.extend([nn.Linear(style_size, style_size), nn.LeakyReLU(_NEGATIVE_SLOPE)])

        # Blocks 1 to `vertical_block_count` double the height, and later ones the width too.
        width, vertical_block_count = config.generator_channels, config.height // 32
        self.stages = nn.ModuleList()
        for block in range(1 + vertical_block_count + 3 - config.patch):
            in_channels, width = width, config.generator_channels >> block
            first: list[nn.Module]
            blur = [Blur(width)] * config.blur
            if block == 0:
                in_channels = class_count + style_size
                first = [nn.ConvTranspose2d(in_channels, width, (_INITIAL_ROWS, 3), padding=(0, 1))]
            elif block <= vertical_block_count:
                conv = nn.Conv2d(in_channels, width, 3, padding=1)
                first = [nn.Upsample(scale_factor=(2, 1)), conv, *blur]
            else:
                first = [FusedUpsample(in_channels, width, config.equalised), *blur]
            second: list[nn.Module] = [nn.Conv2d(width, width, 3, padding=1)]
            self.stages.extend(StyledBlock(layers, width, config) for layers in (first, second))
        shape = (config.patch**2, width, 1, 1)
        self.out = EqualizedWeights(shape, width, config.patch**2, config.equalised)

    def forward(
        self, frames: Tensor, styles: Tensor, sample_noise: NoiseSampler = _sample_noise
    ) -> Tensor:
        """Map labels `frames` (N, T) and `styles` (N, C) to pixels (N, 1, H, 4T)."""
        styles = self.mapping(F.rms_norm(styles.float(), styles.shape[1:], eps=1e-8))
        features = concat_labels_and_style(frames, self.class_count, styles)[:, :, None]
        for stage in self.stages:
            features = stage(features, styles, sample_noise)
        ink = F.conv2d(features, self.out.weight * self.out.gain, self.out.bias).float().tanh()
        return (1 - F.pixel_shuffle(ink, self.patch)) * (128 / 255)


class Generator(nn.Module):
    """The networks that inference needs. Attribute names are keys of the checkpoint."""

    def __init__(self, config: TsGanConfig, class_count: int) -> None:
        super().__init__()
        self.recogniser = Recogniser(config, class_count)
        self.extractor = StyleExtractor(config, class_count)
        self.spacer = Spacer(class_count, config.style_channels)
        self.painter = SynthesisNetwork(config, class_count)
