"""One-DM's spatial and high-frequency style branches, and their fusion with the text.

Attribute names match the released checkpoint.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from diffbrush.core import encoders
from diffbrush.core.encoders import ConditionerConfig
from diffbrush.core.tokens import GlyphBatch, GlyphEncoder, attend_to_style, to_grid_tokens
from diffbrush.latent.denoiser import Condition

_TEMPERATURE = 0.07


class Style(NamedTuple):
    spatial: Tensor
    """(N, S, C), after the gate."""
    frequency: Tensor
    """(N, S, C)"""
    valid_mask: Tensor
    """(N, S), false on padding."""


def _build_branch(
    config: ConditionerConfig,
) -> tuple[nn.Sequential, nn.Module, nn.Module, nn.Module]:
    channels, hidden = config.channels, 8 * config.channels
    return (
        encoders.build_resnet(config, config.stage_widths),
        encoders.build_dilated_stage(config),
        encoders.build_transformer_encoder(config),
        nn.Sequential(nn.Linear(channels, hidden), nn.GELU(), nn.Linear(hidden, channels // 2)),
    )


class Conditioner(nn.Module):
    def __init__(self, config: ConditionerConfig) -> None:
        super().__init__()
        self.dropout = nn.Dropout(config.dropout)
        spatial, frequency = _build_branch(config), _build_branch(config)
        self.Feat_Encoder, self.style_dilation_layer, self.style_encoder, self.low_pro_mlp = spatial
        self.freq_encoder, self.freq_dilation_layer, self.fre_encoder, self.high_pro_mlp = frequency
        self.low_feature_filter = nn.Sequential(nn.Linear(config.channels, 1), nn.Sigmoid())
        self.content_encoder = GlyphEncoder(config)
        self.decoder = encoders.build_transformer_decoder(config)
        self.fre_decoder = encoders.build_transformer_decoder(config)

    def load_pretrained_backbone(self, resnet18: Mapping[str, Tensor]) -> None:
        for cnn in (self.Feat_Encoder, self.freq_encoder, self.content_encoder):
            encoders.load_resnet_weights(resnet18, cnn)

    def encode_style(self, references: Tensor, valid_widths: Tensor, edges: Tensor) -> Style:
        """Encode `references` and `edges` (N, 1, H, W), which are padding beyond `valid_widths`."""

        def encode_tokens(features: Tensor, encoder: nn.Module) -> tuple[Tensor, Tensor]:
            grid, valid_mask = to_grid_tokens(features, references.shape[2], valid_widths)
            tokens, valid_mask = self.dropout(grid).flatten(1, 2), valid_mask.flatten(1)
            return encoder(tokens, src_key_padding_mask=~valid_mask), valid_mask

        features = self.style_dilation_layer(self.Feat_Encoder(references))
        spatial, valid_mask = encode_tokens(features, self.style_encoder)
        features = self.freq_dilation_layer(self.freq_encoder(edges))
        frequency, _ = encode_tokens(features, self.fre_encoder)
        return Style(spatial * self.low_feature_filter(spatial), frequency, valid_mask)

    def forward(self, content: GlyphBatch, style: Style) -> Condition:
        return self.blend_tokens(
            self.content_encoder.encode_glyphs(content), content.valid_mask, style
        )

    def blend_tokens(self, glyph_tokens: Tensor, mask: Tensor, style: Style) -> Condition:
        tokens = self.dropout(glyph_tokens)
        for decoder, memory in ((self.decoder, style.spatial), (self.fre_decoder, style.frequency)):
            tokens = attend_to_style(decoder, tokens, mask, memory, style.valid_mask)
        return Condition(tokens, mask)

    def compute_style_losses(self, style: Style, writers: Tensor) -> dict[str, Tensor]:
        weights = (style.valid_mask / style.valid_mask.sum(dim=1, keepdim=True))[..., None]
        projected = {
            "spatial": self.low_pro_mlp(style.spatial),
            "frequency": self.high_pro_mlp(style.frequency),
        }
        return {
            name: compute_supervised_contrastive_loss((tokens * weights).sum(dim=1), writers)
            for name, tokens in projected.items()
        }


def compute_supervised_contrastive_loss(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Khosla et al. (2020), Eq. 2, on `embeddings` (N, C). Each label must occur at least twice."""
    # The temperature would magnify half-precision rounding errors.
    with torch.autocast(embeddings.device.type, enabled=False):
        normalized = F.normalize(embeddings.float())
        logits = normalized @ normalized.T / _TEMPERATURE
    diagonal = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    log_probs = logits.masked_fill(diagonal, -torch.inf).log_softmax(dim=1)
    positives = (labels[:, None] == labels) & ~diagonal
    return -(log_probs.masked_fill(~positives, 0).sum(dim=1) / positives.sum(dim=1)).mean()
