"""AttentionHTR (Kass and Vats, 2022): a rectifier, a ResNet, two BiLSTMs and an attention LSTM."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from metrics.networks.htrnet import ResidualBlock

HEIGHT, WIDTH = 32, 100
START, END = 0, 1
FIRST_SYMBOL = 2
_ANCHORS_PER_EDGE = 10


def compute_spline_weights(anchors: Tensor, points: Tensor) -> Tensor:
    """Return the (points, anchors) matrix that maps displaced anchors to displaced points."""

    def compute_basis(xy: Tensor) -> Tensor:
        distances = torch.cdist(xy, anchors, compute_mode="donot_use_mm_for_euclid_dist")
        return torch.cat([torch.xlogy(distances**2, distances), F.pad(xy, (0, 1), value=1)], 1)

    anchor_basis = compute_basis(anchors)
    system = torch.cat([anchor_basis, F.pad(anchor_basis[:, -3:].T, (0, 3))])
    return (compute_basis(points) @ torch.linalg.inv(system))[:, : len(anchors)]


class Rectifier(nn.Module):
    """A thin-plate spline that rectifies a word before recognition (Shi et al., 2016)."""

    weights: Tensor

    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.locator, in_channels = nn.Sequential(), 1
        for divisor in (8, 4, 2, 1):
            out_channels = channels // divisor
            conv = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
            pool = nn.MaxPool2d(2) if divisor > 1 else nn.AdaptiveAvgPool2d(1)
            self.locator.extend([conv, nn.BatchNorm2d(out_channels), nn.ReLU(), pool])
            in_channels = out_channels
        self.locator.extend([nn.Flatten(), nn.Linear(channels, channels // 2), nn.ReLU()])

        edges = torch.tensor([-1.0, 1.0]), torch.linspace(-1, 1, _ANCHORS_PER_EDGE)
        anchors = torch.cartesian_prod(*edges).flip(1)
        self.anchors = nn.Linear(channels // 2, anchors.numel())
        with torch.no_grad():  # Initialize to the identity transform.
            self.anchors.weight.zero_()
            self.anchors.bias.copy_(anchors.flatten())
        pixels = torch.cartesian_prod(*(torch.linspace(-1, 1, n) for n in (height, width))).flip(1)
        weights = compute_spline_weights(anchors.double(), pixels.double()).float()
        self.register_buffer("weights", weights, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        features = self.locator(images)
        # Half precision cannot address single pixels.
        with torch.autocast(images.device.type, enabled=False):
            coordinates = self.weights @ self.anchors(features.float()).unflatten(1, (-1, 2))
            grid = coordinates.unflatten(1, images.shape[2:])
            return F.grid_sample(images, grid, padding_mode="border", align_corners=True)


def _build_conv(
    in_channels: int, out_channels: int, kernel_size: int = 3, padding: Any = 1, stride: Any = 1
) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU())


def _build_resnet(channels: int, blocks: Sequence[int]) -> nn.Sequential:
    """Return a network that maps (N, 1, 32, 100) to (N, channels, 1, 26)."""
    in_channels = channels // 8
    layers = nn.Sequential(_build_conv(1, channels // 16), _build_conv(channels // 16, in_channels))
    pools = nn.MaxPool2d(2), nn.MaxPool2d(2), nn.MaxPool2d(2, (2, 1), (0, 1)), nn.Identity()
    widths = channels // 4, channels // 2, channels, channels
    for stage, (pool, width, block_count) in enumerate(zip(pools, widths, blocks, strict=True)):
        layers.extend([pool, ResidualBlock(in_channels, width)])
        layers.extend([ResidualBlock(width, width) for _ in range(block_count - 1)])
        if stage < 3:
            layers.append(_build_conv(width, width))
        in_channels = width
    layers.append(_build_conv(channels, channels, 2, stride=(2, 1), padding=(0, 1)))
    return layers.append(_build_conv(channels, channels, 2, padding=0))


class AttentionHTR(nn.Module):
    def __init__(
        self, channels: int, blocks: Sequence[int], hidden_size: int, symbol_count: int
    ) -> None:
        super().__init__()
        self.symbol_count = symbol_count
        self.rectifier = Rectifier(channels, HEIGHT, WIDTH)
        self.resnet = _build_resnet(channels, blocks)
        self.lstms = nn.ModuleList(
            nn.LSTM(input_size, hidden_size, batch_first=True, bidirectional=True)
            for input_size in (channels, hidden_size)
        )
        self.projections = nn.ModuleList(nn.Linear(2 * hidden_size, hidden_size) for _ in range(2))
        self.keys = nn.Linear(hidden_size, hidden_size, bias=False)
        self.query = nn.Linear(hidden_size, hidden_size)
        self.score = nn.Linear(hidden_size, 1, bias=False)
        self.decoder = nn.LSTMCell(hidden_size + symbol_count, hidden_size)
        self.classifier = nn.Linear(hidden_size, symbol_count)

    def forward(self, images: Tensor, length: int, targets: Tensor | None = None) -> Tensor:
        """Return (N, length, symbols) logits: teacher-forced given `targets`, else greedy."""
        frames = self.contextualize_frames(self.extract_frames(images))
        return self.decode_frames(frames, length, targets)

    def extract_frames(self, images: Tensor) -> Tensor:
        return self.resnet(self.rectifier(images))[:, :, 0].mT.float()

    def contextualize_frames(self, frames: Tensor) -> Tensor:
        """Run the BiLSTMs, which `torch.compile` does not support."""
        # Here and in the decoder, the matrix products are too small to repay half precision.
        with torch.autocast(frames.device.type, enabled=False):
            for lstm, projection in zip(self.lstms, self.projections, strict=True):
                frames = projection(lstm(frames)[0])
        return frames

    def decode_frames(self, frames: Tensor, length: int, targets: Tensor | None) -> Tensor:
        symbols = torch.arange(self.symbol_count, device=frames.device)
        with torch.autocast(frames.device.type, enabled=False):
            keys, logits = self.keys(frames), []
            hidden = cell = torch.zeros_like(frames[:, 0])
            previous = torch.full((len(frames),), START, device=frames.device)
            for step in range(length):
                attention = self.score((keys + self.query(hidden)[:, None]).tanh()).softmax(dim=1)
                inputs = [(attention * frames).sum(dim=1), previous[:, None] == symbols]
                hidden, cell = self.decoder(torch.cat(inputs, dim=1), (hidden, cell))
                logits.append(self.classifier(hidden))
                previous = logits[-1].argmax(dim=1) if targets is None else targets[:, step]
        return torch.stack(logits, dim=1)
