"""The style extractor, with one head per character class and one for the whole line."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.gan.layers import GroupNorm, LayoutAwareConv2d
from baselines.tokenizer import BLANK
from baselines.ts_gan.config import TsGanConfig
from baselines.ts_gan.recogniser import to_signed_patches

_WINDOW_FRAMES = 5


class PerCharacterConv1d(nn.Module):
    """One 1-D convolution per character class, computed as one batched matrix product."""

    def __init__(self, class_count: int, in_channels: int, width: int, kernel: int = 1) -> None:
        super().__init__()
        bound = (in_channels * kernel) ** -0.5
        self.weight = nn.Parameter(torch.empty(class_count, width, in_channels, kernel))
        self.bias = nn.Parameter(torch.zeros(class_count, width))
        nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, windows: Tensor, classes: Tensor) -> Tensor:
        """Convolve `windows` (K, occurrences, frames, C) with the weights of `classes` (K,)."""
        kernel = self.weight.shape[3]
        spans = F.pad(windows, (0, 0, kernel // 2, kernel // 2)).unfold(2, kernel, 1)
        weight = self.weight.index_select(0, classes).flatten(2).mT
        outputs = torch.baddbmm(self.bias[classes, None], spans.flatten(3).flatten(1, 2), weight)
        return outputs.unflatten(1, windows.shape[1:3])


class PerCharacterGroupNorm(nn.Module):
    def __init__(self, class_count: int, channels: int) -> None:
        super().__init__()
        self.groups = GroupNorm(channels).num_groups
        self.weight = nn.Parameter(torch.ones(class_count, channels))
        self.bias = nn.Parameter(torch.zeros(class_count, channels))

    def forward(self, windows: Tensor, classes: Tensor) -> Tensor:
        normalized = F.group_norm(windows.flatten(0, 1).mT, self.groups).mT.reshape(windows.shape)
        return normalized * self.weight[classes, None, None] + self.bias[classes, None, None]


class CharacterHeads(nn.Module):
    def __init__(self, class_count: int, channels: int, style_channels: int) -> None:
        super().__init__()
        self.narrow = PerCharacterConv1d(class_count, channels, channels // 2, 3)
        self.narrow_norm = PerCharacterGroupNorm(class_count, channels // 2)
        self.widen = PerCharacterConv1d(class_count, channels // 2, channels, 3)
        self.mix = PerCharacterConv1d(class_count, channels, channels)
        self.mix_norm = PerCharacterGroupNorm(class_count, channels)
        self.hidden = PerCharacterConv1d(class_count, channels, channels)
        self.out = PerCharacterConv1d(class_count, channels, style_channels)

    def forward(self, features: Tensor, log_probs: Tensor) -> Tensor:
        """Return the confidence-weighted mean style (N, style_channels) of the detected characters.

        `features` are (N, C, frames), and `log_probs` are (N, frames, classes).
        """
        batch_size, frame_count, _ = log_probs.shape
        log_confidence, predictions = log_probs.flatten(0, 1).max(dim=1)
        classes, indices, valid_mask = _group_frames_by_class(predictions)
        windows = F.pad(features, (_WINDOW_FRAMES // 2,) * 2).unfold(2, _WINDOW_FRAMES, 1)
        windows = windows.permute(0, 2, 3, 1).flatten(0, 1)[indices]
        styles = self._encode_windows(windows, classes).flatten(0, 1)
        confidence = (log_confidence[indices].exp() * valid_mask)[..., None]
        weights = (F.one_hot(indices // frame_count, batch_size) * confidence).flatten(0, 1).T
        return weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-9) @ styles.float()

    def _encode_windows(self, windows: Tensor, classes: Tensor) -> Tensor:
        bottleneck = self.narrow_norm(self.narrow(windows.relu(), classes), classes).relu()
        mixed = self.mix((windows + self.widen(bottleneck, classes)).relu(), classes)
        pooled = self.mix_norm(mixed, classes).relu().mean(dim=2, keepdim=True)
        return self.out(self.hidden(pooled, classes).relu(), classes)[:, :, 0]


def _group_frames_by_class(predictions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the K predicted classes, their frame indices (K, occurrences), and a valid mask.

    BLANK is always included, with an empty row, so that K is at least 1.
    """
    classes = F.pad(predictions, (1, 0), value=BLANK).unique()
    matches = (predictions == classes[:, None]) & (predictions != BLANK)
    valid_mask, indices = matches.sort(dim=1, descending=True, stable=True)
    max_count = max(1, int(matches.sum(dim=1).max()))
    return classes, indices[:, :max_count], valid_mask[:, :max_count]


class StyleExtractor(nn.Module):
    def __init__(self, config: TsGanConfig, class_count: int) -> None:
        super().__init__()
        self.patch = config.patch
        narrow, middle, wide = (factor * config.extractor_channels for factor in (1, 2, 4))
        conv = partial(LayoutAwareConv2d, padding_mode="replicate")
        convs = [
            conv(config.patch**2, narrow, 5, 1, 2),
            conv(narrow, middle, 4, 2, 1) if config.patch == 1 else conv(narrow, middle, 3, 1, 1),
            conv(middle, middle, 3, 1, (0, 1)),
            conv(middle, wide, 4, 2, 1),
            conv(wide, wide, 3, 1, (0, 1)),
            conv(wide, wide, 4, (2, 1), (0, 1)),
        ]
        self.trunk = nn.Sequential(
            *(nn.Sequential(layer, GroupNorm(layer.out_channels), nn.ReLU()) for layer in convs),
            nn.Sequential(conv(wide, wide, (4 if config.height == 64 else 1, 4), (2, 1), (0, 1))),
        )
        self.characters = CharacterHeads(class_count, wide, config.style_channels)
        self.line = nn.Sequential(
            nn.Conv1d(wide + class_count, wide, 5, padding=2),
            nn.ReLU(),
            nn.MaxPool1d(2),
            nn.Conv1d(wide, wide, 3, padding=1),
            GroupNorm(wide),
            nn.ReLU(),
            nn.Conv1d(wide, wide, 3, padding=1),
            nn.ReLU(),
        )
        self.joint = nn.Sequential(
            nn.Linear(wide + config.style_channels, wide),
            nn.ReLU(),
            nn.Linear(wide, config.style_channels),
        )

    def forward(self, pixels: Tensor, log_probs: Tensor) -> Tensor:
        """Return styles (N, style_channels). `log_probs` is the recogniser's output on `pixels`."""
        features = self.trunk(to_signed_patches(pixels, self.patch))[:, :, 0]
        padding = features.shape[2] - log_probs.shape[1]
        log_probs = F.pad(log_probs.mT, (padding // 2, padding - padding // 2), mode="replicate")
        line_style = self.line(torch.cat([features.relu(), log_probs], dim=1)).mean(dim=2)
        return self.joint(torch.cat([line_style, self.characters(features, log_probs.mT)], dim=1))
