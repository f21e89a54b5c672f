"""The style module, the content encoder and the blender (sections 3.1 and 3.2).

Attribute names match the released checkpoint.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor, nn

from diffbrush.core import encoders
from diffbrush.core.batching import concat_padded
from diffbrush.core.encoders import ConditionerConfig
from diffbrush.core.tokens import GlyphBatch, GlyphEncoder, attend_to_style, to_grid_tokens
from diffbrush.latent.denoiser import Condition
from diffbrush.proxy_anchor import ProxyAnchorLoss, pool_masked


class Style(NamedTuple):
    vertical: Tensor
    """S_ver, (N, rows, columns, C)."""
    horizontal: Tensor
    """S_hor, (N, rows, columns, C)."""
    valid_mask: Tensor
    """(N, rows, columns), false on padding."""


def concat_styles(styles: Sequence[Style]) -> Style:
    """Batch styles that were encoded one at a time, by padding their columns."""
    fields = ([grid.transpose(1, 2) for grid in grids] for grids in zip(*styles, strict=True))
    return Style(*(concat_padded(grids).transpose(1, 2) for grids in fields))


class Conditioner(nn.Module):
    def __init__(
        self, config: ConditionerConfig, writer_count: int, has_heads: bool = True
    ) -> None:
        super().__init__()
        self.has_heads, channels = has_heads, config.channels
        self.dropout = nn.Dropout(config.dropout)

        self.Feat_Encoder = encoders.build_resnet(config, config.stage_widths)
        self.style_dilation_layer = encoders.build_dilated_stage(config)
        self.base_encoder = encoders.build_transformer_encoder(config, final_norm=False)
        if has_heads:
            self.vertical_head = encoders.build_transformer_encoder(config, layer_count=1)
            self.horizontal_head = encoders.build_transformer_encoder(config, layer_count=1)
            self.vertical_pro_mlp = _build_projection_head(channels)
            self.horizontal_pro_mlp = _build_projection_head(channels)
            self.vertical_proxy = ProxyAnchorLoss(writer_count, channels)
            self.horizontal_proxy = ProxyAnchorLoss(writer_count, channels)

        self.content_encoder = GlyphEncoder(config)
        self.horizontal_decoder = encoders.build_transformer_decoder(config)
        self.vertical_decoder = encoders.build_transformer_decoder(config)

    def load_pretrained_backbone(self, resnet18: Mapping[str, Tensor]) -> None:
        for cnn in (self.Feat_Encoder, self.content_encoder):
            encoders.load_resnet_weights(resnet18, cnn)

    def encode_style(self, references: Tensor, valid_widths: Tensor) -> Style:
        """Encode `references` (N, 1, H, W), which are padding beyond `valid_widths` (N,)."""
        features = self.style_dilation_layer(self.Feat_Encoder(references))
        tokens, valid_mask = to_grid_tokens(features, references.shape[2], valid_widths)
        grid_shape, padding = valid_mask.shape[1:], ~valid_mask.flatten(1)
        tokens = self.base_encoder(self.dropout(tokens).flatten(1, 2), src_key_padding_mask=padding)
        if not self.has_heads:
            # Each head ends in a layer norm. Without one, the tokens' scale would be unbounded.
            grid = nn.functional.layer_norm(tokens, tokens.shape[2:]).unflatten(1, grid_shape)
            return Style(grid, grid, valid_mask)
        vertical, horizontal = (
            head(tokens, src_key_padding_mask=padding).unflatten(1, grid_shape)
            for head in (self.vertical_head, self.horizontal_head)
        )
        return Style(vertical, horizontal, valid_mask)

    def forward(self, content: GlyphBatch, style: Style) -> Condition:
        """Run the blender, and return the condition c."""
        return self.blend_tokens(
            self.content_encoder.encode_glyphs(content), content.valid_mask, style
        )

    def blend_tokens(self, glyph_tokens: Tensor, mask: Tensor, style: Style) -> Condition:
        tokens, style_mask = self.dropout(glyph_tokens), style.valid_mask.flatten(1)
        for decoder, grid in (
            (self.horizontal_decoder, style.horizontal),
            (self.vertical_decoder, style.vertical),
        ):
            tokens = attend_to_style(decoder, tokens, mask, grid.flatten(1, 2), style_mask)
        return Condition(tokens, mask)

    def pool_styles(
        self, style: Style, column_mask: Tensor, row_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the embeddings (N, C) of the vertical and the horizontal style loss."""
        return (
            pool_masked(self.vertical_pro_mlp(style.vertical), column_mask),
            pool_masked(self.horizontal_pro_mlp(style.horizontal), row_mask),
        )


def _build_projection_head(channels: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(channels, channels), nn.ReLU(), nn.Linear(channels, channels))
