"""Predicted character positions, which bias the U-Net's cross-attention. Not in the papers.

Without the bias, the U-Net spends most of a short training run learning the text-to-image
alignment. With it, a CPU learns legible letters in minutes.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from diffbrush.core.attention import AttentionContext

_INITIAL_ADVANCE = 0.35  # A character's advance width divided by the line height.
_BIAS_SCALE = 2.0
_TEMPLATE_COLUMNS, _TEMPLATE_SPACING = 8, 0.2  # The spacing is in mean advances.


@dataclass(frozen=True)
class Layout:
    aspect_ratios: Tensor
    """(N,): each line's width / height."""
    centers: Tensor
    """(N, L): each character's centre, as a fraction of its line's width."""


class CharacterTemplates(nn.Module):
    """Projects each token to a small feature map, and adds that at the character's position.

    Cross-attention gives all rows the same values, so it learns the shapes of letters slowly.
    """

    def __init__(self, token_channels: int, channels: int, rows: int) -> None:
        super().__init__()
        self.rows = rows
        self.projection = nn.Linear(token_channels, _TEMPLATE_COLUMNS * rows * channels)

    def forward(self, tokens: Tensor, valid_mask: Tensor, distances: Tensor) -> Tensor:
        """Return (N, C, rows, columns). `distances` (N, columns, L) are to each token's centre."""
        indices = torch.arange(_TEMPLATE_COLUMNS, device=tokens.device)
        offsets = distances[..., None] / _TEMPLATE_SPACING + (_TEMPLATE_COLUMNS - 1) / 2 - indices
        weights = (1 - offsets.abs()).relu() * valid_mask[:, None, :, None]  # linear interpolation
        templates = self.projection(F.layer_norm(tokens, tokens.shape[2:]))
        templates = templates.unflatten(2, (_TEMPLATE_COLUMNS, -1)).flatten(1, 2)
        return (weights.flatten(2) @ templates).unflatten(2, (self.rows, -1)).permute(0, 3, 2, 1)


class LayoutPredictor(nn.Module):
    def __init__(
        self, channels: int, heads: int, rows: int, columns: int, template_channels: int = 0
    ) -> None:
        """With `template_channels`, the context also has a feature map of that many channels."""
        super().__init__()
        self.templates = (
            CharacterTemplates(channels, template_channels, rows) if template_channels else None
        )
        self.heads, self.rows, self.columns = heads, rows, columns
        self.advance = nn.Linear(channels, 1)
        nn.init.zeros_(self.advance.weight)
        nn.init.zeros_(self.advance.bias)

    def forward(self, tokens: Tensor, valid_mask: Tensor) -> Layout:
        """Predict an advance width for each of `tokens` (N, L, C), and accumulate the widths."""
        with torch.autocast(tokens.device.type, enabled=False):
            log_scales = self.advance(tokens.float())[..., 0] / tokens.shape[2] ** 0.5
        advances = _INITIAL_ADVANCE * log_scales.exp() * valid_mask
        line_widths = advances.sum(dim=1)
        return Layout(line_widths, (advances.cumsum(dim=1) - advances / 2) / line_widths[:, None])

    def build_context(
        self, tokens: Tensor, valid_mask: Tensor, layout: Layout, columns: int | None = None
    ) -> AttentionContext:
        """Return L + 1 tokens, with a bias from each latent column to the characters near it.

        `columns` is the latent width, by default that of training.
        """
        device, columns = tokens.device, columns or self.columns
        # The unit of distance is the mean advance, so a line ends at its character count.
        lengths = valid_mask.sum(dim=1, keepdim=True)
        centers = layout.centers * lengths
        valid_columns = (layout.aspect_ratios * self.rows).clamp(max=columns)[:, None]
        positions = (torch.arange(columns, device=device) + 0.5) * lengths / valid_columns

        feature_map = None
        if self.templates is not None:
            feature_map = self.templates(
                tokens, valid_mask, positions[..., None] - centers[:, None]
            )

        # A different offset for each head lets a column infer its position within its letter.
        head_offsets = torch.linspace(-0.5, 0.5, self.heads, device=device)
        positions = (positions[:, None] + head_offsets[:, None])[..., None]
        character_bias = -((positions - centers[:, None, None]) ** 2)
        character_bias = character_bias.masked_fill(~valid_mask[:, None, None], -torch.inf)
        # An appended zero token represents the background after the last character.
        background_bias = -((lengths[:, None, None] + 0.5 - positions).relu() ** 2)
        bias = _BIAS_SCALE * torch.cat([character_bias, background_bias], dim=3)
        return AttentionContext(F.pad(tokens, (0, 0, 0, 1)), bias, feature_map=feature_map)


def compute_width_loss(predicted: Layout, aspect_ratios: Tensor) -> Tensor:
    """The L1 error of the log line width."""
    return (predicted.aspect_ratios / aspect_ratios).log().abs().mean()


def compute_gap_loss(predicted: Layout, centers: Tensor, valid_mask: Tensor) -> Tensor:
    """The L1 error of the distances between consecutive character centres, summed per line."""
    errors = F.pad(predicted.centers - centers, (1, 0)).diff(dim=1)
    return (errors.abs() * valid_mask).sum(dim=1).mean()
