"""CSA-GAN's generator, which decodes concatenated style and text feature maps with AdaIN."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.csa_gan.config import CsaGanConfig
from baselines.gan.decoder import RESIDUAL_LAYERS, Decoder
from baselines.tokenizer import BLANK
from diffbrush.core.compilation import mark_dynamic
from diffbrush.core.encoders import build_stage
from diffbrush.latent.regions import CompileFunction


def _build_style_encoder(config: CsaGanConfig) -> nn.Sequential:
    """Return a ResNet of stride 8, with one input channel per reference."""
    channels = config.style_widths[0]
    stem = nn.Conv2d(config.shots, channels, 7, stride=2, padding=3, bias=False)
    layers = nn.Sequential(stem, nn.BatchNorm2d(channels), nn.ReLU())
    stages = zip(config.style_widths, config.style_blocks, strict=True)
    for stage, (width, block_count) in enumerate(stages):
        layers.extend(build_stage(channels, width, 2 if stage in (1, 2) else 1, block_count))
        channels = width
    return layers


class Generator(nn.Module):
    def __init__(self, config: CsaGanConfig, alphabet_size: int, max_length: int) -> None:
        super().__init__()
        self.max_length, self.slot_columns = max_length, config.slot_columns
        channels = config.decoder_channels
        self.style = _build_style_encoder(config)
        self.embedding = nn.Embedding(1 + alphabet_size, config.embedding)
        # `each` projects single characters. `whole` maps the entire text to AdaIN parameters.
        self.each = nn.Linear(config.embedding, channels)
        # GANwriting has batch norm here, which fails on a micro-batch of one line.
        self.whole = nn.Sequential(
            nn.Linear(max_length * config.embedding, 2 * channels),
            nn.LayerNorm(2 * channels),
            nn.ReLU(),
            nn.Linear(2 * channels, 4 * channels),
            nn.LayerNorm(4 * channels),
            nn.ReLU(),
            nn.Linear(4 * channels, RESIDUAL_LAYERS * 2 * channels),
        )
        self.mix = nn.Conv2d(config.style_widths[-1] + channels, channels, 1)
        self.decoder = Decoder(config)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def encode_style(self, references: Tensor) -> Tensor:
        return self.style((2 * (1 - references)).contiguous(memory_format=torch.channels_last))

    def forward(
        self, labels: Tensor, references: Tensor, compile_region: CompileFunction
    ) -> Tensor:
        """Map `labels` (N, L) and `references` (N, shots, H, W) to pixels (N, 1, H, W)."""
        style = compile_region(self.encode_style)(mark_dynamic(references))
        columns = self.each(self.embedding(labels)).repeat_interleave(self.slot_columns, dim=1)
        text = columns.mT[:, :, None].expand(-1, -1, style.shape[2], -1)
        # A text longer than `max_length` is truncated here, but not in the feature map.
        padded_labels = F.pad(labels, (0, self.max_length - labels.shape[1]), value=BLANK)
        adain = self.whole(self.embedding(padded_labels).flatten(1))
        features = mark_dynamic(self.mix(torch.cat([style, text.to(style)], dim=1)))
        return compile_region(self.decoder)(features, adain.unflatten(1, (RESIDUAL_LAYERS, 2, -1)))
