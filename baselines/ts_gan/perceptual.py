"""The autoencoder whose features define TS-GAN's perceptual loss."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.gan.layers import GroupNorm, to_ink_patches
from baselines.tokenizer import TokenBatch
from baselines.ts_gan.config import TsGanConfig


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.entry = nn.Conv2d(in_channels, width, 1)
        self.branch = nn.Sequential()
        for _ in range(2):
            self.branch.extend([GroupNorm(width), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1)])

    def forward(self, features: Tensor) -> Tensor:
        features = self.entry(features)
        return features + self.branch(features)


class PerceptualAutoencoder(nn.Module):
    """Trained on reconstruction and on CTC, so that its features encode style and content."""

    def __init__(self, config: TsGanConfig, class_count: int) -> None:
        super().__init__()
        self.patch, narrow, rows = config.patch, config.perceptual_channels, config.height // 8
        self.pooled_weight = config.pooled_weight
        self.early = nn.Sequential(
            nn.Conv2d(config.patch**2, narrow, 5, padding=2),
            GroupNorm(narrow),
            nn.ReLU(),
            nn.AvgPool2d(2 // config.patch),
            ResidualBlock(narrow, narrow),
            nn.AvgPool2d(2),
            ResidualBlock(narrow, 2 * narrow),
        )
        self.late = nn.Sequential(
            GroupNorm(2 * narrow),
            nn.ReLU(),
            nn.AvgPool2d(2),
            nn.Conv2d(2 * narrow, 4 * narrow, 3, padding=(0, 1)),
            GroupNorm(4 * narrow),
            nn.ReLU(),
            nn.Conv2d(4 * narrow, narrow, (rows - 2, 3), padding=(0, 1)),
        )
        widths = [4 * narrow, 2 * narrow, narrow, narrow][: 5 - config.patch]
        self.decoder = nn.Sequential(nn.ConvTranspose2d(narrow, widths[0], (rows, 3), 1, (0, 1)))
        for in_channels, width in pairwise(widths):
            upsample = nn.ConvTranspose2d(in_channels, width, 4, stride=2, padding=1)
            self.decoder.extend([GroupNorm(in_channels), nn.ReLU(), upsample])
        self.decoder.extend([nn.ReLU(), nn.Conv2d(widths[-1], config.patch**2, 3, padding=1)])
        self.speller = nn.Sequential(  # The CTC head.
            nn.ConvTranspose1d(narrow, 4 * narrow, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv1d(4 * narrow, class_count, 3, padding=1),
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the feature maps (N, 2C, H / 4, W / 4) and (N, C, 1, W / 8)."""
        early = self.early(to_ink_patches(pixels, self.patch))
        return early, self.late(early)

    def compute_losses(self, pixels: Tensor, text: TokenBatch) -> dict[str, Tensor]:
        """Return the losses by logged name: "redrawing" (L1 reconstruction), "spelling" (CTC)."""
        _, latents = self(pixels)
        return {
            "redrawing": F.l1_loss(self.decoder(latents), to_ink_patches(pixels, self.patch)),
            "spelling": text.compute_ctc_loss(self.speller(latents[:, :, 0]).mT),
        }

    def compute_perceptual_loss(self, generated: Tensor, real: Tensor) -> Tensor:
        with torch.no_grad():
            targets = self(real)
        errors = [(x - target).float() for x, target in zip(self(generated), targets, strict=True)]
        local_loss = torch.stack([error.abs().mean() for error in errors]).sum()
        pooled_loss = torch.stack([error.mean(dim=(2, 3)).abs().mean() for error in errors]).sum()
        return local_loss + self.pooled_weight * pooled_loss
