"""The recogniser that locates characters for the style extractor, and gives the CTC loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.gan.layers import build_crnn_backbone
from baselines.tokenizer import TokenBatch
from baselines.ts_gan.config import TsGanConfig

FRAME_WIDTH = 4
"""Pixels per frame."""
BORDER_FRAMES = 3
"""The frames that unpadded convolutions remove at each end of a line."""


def to_signed_patches(pixels: Tensor, patch: int) -> Tensor:
    """Apply the authors' normalisation, 1 - grey / 128 (ink is positive), and pixel unshuffle."""
    patches = F.pixel_unshuffle(1 - pixels * (255 / 128), patch)
    return patches.contiguous(memory_format=torch.channels_last)


class Recogniser(nn.Module):
    """Attribute names and the indices in `cnn1d` match the released checkpoint."""

    def __init__(self, config: TsGanConfig, class_count: int) -> None:
        super().__init__()
        self.patch, channels = config.patch, 8 * config.reader_channels
        self.cnn = build_crnn_backbone(channels // 8, config.height, config.patch, unpadded=True)
        self.cnn1d = nn.Sequential()
        for dilation, padding in ((2, 2), (4, 4), (1, 0), (8, 8)):
            conv = nn.Conv1d(channels, channels, 3, padding=padding, dilation=dilation)
            self.cnn1d.extend([conv, nn.BatchNorm1d(channels), nn.ReLU()])
        self.cnn1d.append(nn.Conv1d(channels, class_count, 3))

    def forward(self, pixels: Tensor) -> Tensor:
        """Return log-probabilities (N, frames, classes), without the border frames."""
        frames = self.cnn(to_signed_patches(pixels, self.patch))[:, :, 0]
        return self.cnn1d(frames).mT.float().log_softmax(dim=2)

    def predict_all_frames(self, pixels: Tensor) -> Tensor:
        return self(F.pad(pixels, (BORDER_FRAMES * FRAME_WIDTH,) * 2, value=1))

    def compute_losses(self, pixels: Tensor, text: TokenBatch) -> dict[str, Tensor]:
        return {"real_reading": text.compute_ctc_loss(self.predict_all_frames(pixels))}
