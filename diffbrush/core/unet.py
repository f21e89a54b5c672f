"""The two-level denoising U-Net.

Attribute names and `Sequential` indices match the released checkpoints.
"""

from collections import OrderedDict
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from diffbrush.core.attention import Attention, AttentionContext
from diffbrush.core.config import ValidatedConfig
from diffbrush.core.convolution import AutoConv2d
from diffbrush.core.embeddings import embed_timesteps

_conv3x3 = partial(AutoConv2d, kernel_size=3)


@dataclass(frozen=True)
class UNetConfig(ValidatedConfig):
    channels: int = 512
    heads: int = 4
    groups: int = 32
    """The group count of GroupNorm."""
    feed_forward: int = 2048
    dropout: float = 0.1
    fine_self_attention: bool = True
    """Use self-attention at full resolution too, not only in the middle block."""

    def get_constraints(self) -> dict[str, bool]:
        return self.require_at_least(1, "channels", "heads", "groups", "feed_forward") | {
            "{channels} must be even, and a multiple of {heads} and of {groups}": all(
                divisor and self.channels % divisor == 0 for divisor in (2, self.heads, self.groups)
            ),
            "{dropout} must be below 1": self.dropout < 1,
        }


def _zero_parameters(layer: nn.Conv2d) -> nn.Conv2d:
    """Zero-initialise `layer`, so that its residual block starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class GatedGelu(nn.Module):
    def __init__(self, channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.proj = nn.Linear(channels, 2 * hidden_channels)

    def forward(self, tokens: Tensor) -> Tensor:
        value, gate = self.proj(tokens).chunk(2, dim=-1)
        return value * F.gelu(gate.contiguous())


class TransformerBlock(nn.Module):
    def __init__(self, config: UNetConfig, context_channels: int, self_attention: bool) -> None:
        super().__init__()
        channels, hidden, dropout = config.channels, config.feed_forward, config.dropout
        self.has_self_attention = self_attention
        if self_attention:
            self.norm1 = nn.LayerNorm(channels)
            self.attn1 = Attention(channels, channels, config.heads, dropout)
        self.norm2 = nn.LayerNorm(channels)
        self.attn2 = Attention(channels, context_channels, config.heads, dropout)
        self.norm3 = nn.LayerNorm(channels)
        feed_forward = GatedGelu(channels, hidden), nn.Dropout(dropout), nn.Linear(hidden, channels)
        self.ff = nn.ModuleDict({"net": nn.Sequential(*feed_forward)})

    def forward(self, tokens: Tensor, context: AttentionContext, rows: int, columns: int) -> Tensor:
        """Map (N, rows * columns, C) to the same shape."""
        if self.has_self_attention:
            normalized = self.norm1(tokens)
            keys, values = self.attn1.project_keys_and_values(normalized)
            tokens = tokens + self.attn1(normalized, keys, values)
        keys, values, bias = context.get_attention_inputs(self.attn2, rows, columns)
        tokens = tokens + self.attn2(self.norm2(tokens), keys, values, bias)
        return tokens + self.ff["net"](self.norm3(tokens))


class SpatialTransformer(nn.Module):
    """Runs a transformer block on a feature map (N, C, H, W), with one token per position."""

    def __init__(self, config: UNetConfig, context_channels: int, self_attention: bool) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(config.groups, config.channels, eps=1e-6)
        self.proj_in = AutoConv2d(config.channels, config.channels, 1)
        block = TransformerBlock(config, context_channels, self_attention)
        self.transformer_blocks = nn.ModuleList([block])
        self.proj_out = _zero_parameters(AutoConv2d(config.channels, config.channels, 1))

    def forward(self, features: Tensor, context: AttentionContext) -> Tensor:
        rows, columns = features.shape[2:]
        tokens = self.proj_in(self.norm(features)).permute(0, 2, 3, 1).flatten(1, 2)
        for block_context in filter(None, (context.preceding, context)):
            tokens = self.transformer_blocks[0](tokens, block_context, rows, columns)
        return features + self.proj_out(tokens.unflatten(1, (rows, columns)).permute(0, 3, 1, 2))


class ResidualBlock(nn.Module):
    def __init__(self, config: UNetConfig, *, takes_skip: bool = False) -> None:
        super().__init__()
        channels = config.channels
        in_channels = 2 * channels if takes_skip else channels
        self.in_layers = nn.Sequential(
            nn.GroupNorm(config.groups, in_channels), nn.SiLU(), _conv3x3(in_channels, channels)
        )
        self.emb_layers = nn.Sequential(nn.SiLU(), nn.Linear(4 * channels, channels))
        self.out_layers = nn.Sequential(
            nn.GroupNorm(config.groups, channels),
            nn.SiLU(),
            nn.Dropout(config.dropout),
            _zero_parameters(_conv3x3(channels, channels)),
        )
        self.skip_connection = AutoConv2d(in_channels, channels, 1) if takes_skip else nn.Identity()

    def forward(self, features: Tensor, time_embedding: Tensor) -> Tensor:
        hidden = self.in_layers(features) + self.emb_layers(time_embedding)[:, :, None, None]
        return self.skip_connection(features) + self.out_layers(hidden)


def _build_downsample(channels: int) -> nn.Module:
    return nn.Sequential(OrderedDict(op=_conv3x3(channels, channels, stride=2)))


def _build_upsample(channels: int) -> nn.Module:
    conv = _conv3x3(channels, channels)
    return nn.Sequential(OrderedDict(upsample=nn.Upsample(scale_factor=2), conv=conv))


class Stage(nn.ModuleList):
    """Runs layers in sequence, passing the time embedding or the context to those that take one."""

    def forward(
        self, features: Tensor, time_embedding: Tensor, context: AttentionContext
    ) -> Tensor:
        for layer in self:
            if isinstance(layer, ResidualBlock):
                features = layer(features, time_embedding)
            elif isinstance(layer, SpatialTransformer):
                features = layer(features, context)
            else:
                features = layer(features)
        return features


class UNet(nn.Module):
    def __init__(self, config: UNetConfig, latent_channels: int, context_channels: int) -> None:
        super().__init__()
        self.channels = channels = config.channels
        residual = partial(ResidualBlock, config)
        transformer = partial(SpatialTransformer, config, context_channels)

        self.time_embed = nn.Sequential(
            nn.Linear(channels, 4 * channels), nn.SiLU(), nn.Linear(4 * channels, 4 * channels)
        )
        self.input_blocks = nn.ModuleList(
            [
                Stage([_conv3x3(latent_channels, channels)]),
                Stage([residual(), transformer(config.fine_self_attention)]),
                Stage([_build_downsample(channels)]),
                Stage([residual()]),
            ]
        )
        self.middle_block = Stage([residual(), transformer(self_attention=True), residual()])
        self.output_blocks = nn.ModuleList(
            [
                Stage([residual(takes_skip=True)]),
                Stage([residual(takes_skip=True), _build_upsample(channels)]),
                Stage([residual(takes_skip=True), transformer(config.fine_self_attention)]),
                Stage([residual(takes_skip=True), transformer(config.fine_self_attention)]),
            ]
        )
        self.out = nn.Sequential(
            nn.GroupNorm(config.groups, channels),
            nn.SiLU(),
            _zero_parameters(_conv3x3(channels, latent_channels)),
        )

    def forward(self, noisy: Tensor, t: Tensor, context: AttentionContext) -> Tensor:
        """Return the prediction for `noisy` (N, C, H, W) at timesteps `t` (N,), of equal shape."""
        time_embedding, skips = self.run_encoder(noisy, t, context)
        features = self.middle_block(skips[-1], time_embedding, context)
        for stage in self.output_blocks:
            skip = skips.pop()
            # For an odd width, upsampling gives one column too many.
            features = torch.cat([features[..., : skip.shape[3]], skip], dim=1)
            features = stage(features, time_embedding, context)
        return self.out(features)

    def run_encoder(
        self, noisy: Tensor, t: Tensor, context: AttentionContext
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the time embedding, and the feature map of each of `input_blocks`."""
        time_embedding = self.time_embed(embed_timesteps(t, self.channels))
        if context.time_vector is not None:
            time_embedding = time_embedding + context.time_vector
        features = noisy.contiguous(memory_format=torch.channels_last)
        skips: list[Tensor] = []
        for stage in self.input_blocks:
            features = stage(features, time_embedding, context)
            if not skips and context.feature_map is not None:
                features = features + context.feature_map
            skips.append(features)
        return time_embedding, skips
