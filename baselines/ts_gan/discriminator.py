"""TS-GAN's discriminator."""

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from baselines.gan.layers import GroupNorm, LayoutAwareConv2d, to_ink_patches
from baselines.ts_gan.config import TsGanConfig

_NEGATIVE_SLOPE = 0.1


class Discriminator(nn.Module):
    """A patch discriminator with outputs at two scales."""

    def __init__(self, config: TsGanConfig) -> None:
        super().__init__()
        self.patch = config.patch
        narrow, middle, wide = (factor * config.critic_channels for factor in (1, 2, 4))
        # Without vertical padding, 64 input rows shrink to exactly one at the outputs.
        input_rows = config.height // config.patch
        pads_rows = input_rows < 64

        def build_pool(min_rows: int) -> nn.Module:
            """Pool only inputs of `min_rows` or more, so the receptive field scales with them."""
            return nn.AvgPool2d(2) if input_rows >= min_rows else nn.Identity()

        def build_conv(
            in_channels: int, width: int, rows: int, columns: int = 3, *, spectral: bool = True
        ) -> nn.Module:
            padding = (rows // 2 * pads_rows, columns // 2)
            conv = LayoutAwareConv2d(in_channels, width, (rows, columns), padding=padding)
            return spectral_norm(conv) if spectral and config.spectral else conv

        def build_block(*sizes: int, dropout: float = 0, norm: bool = False) -> nn.Module:
            norm = norm and config.critic_norm
            regularizer = GroupNorm(sizes[1]) if norm else nn.Dropout2d(dropout)
            conv = build_conv(*sizes, spectral=not norm)
            return nn.Sequential(conv, regularizer, nn.LeakyReLU(_NEGATIVE_SLOPE))

        stem_kernel = 7 // config.patch
        self.trunk = nn.Sequential(
            build_block(config.patch**2, narrow, stem_kernel, stem_kernel, norm=True),
            build_block(narrow, narrow, 3),
            nn.AvgPool2d(2),
            build_block(narrow, middle, 3, dropout=0.05),
            build_block(middle, middle, 3),
            build_pool(64),
            build_block(middle, middle, 3, norm=True),
            build_pool(32),
            build_block(middle, wide, 3, dropout=0.05),
        )
        self.fine = build_conv(wide, 1, 3)
        self.coarse = nn.Sequential(
            build_block(wide, middle, 3, dropout=0.025),
            nn.AvgPool2d((1, 2), ceil_mode=True),
            build_block(middle, wide, 1, dropout=0.025),
            build_block(wide, wide, 1, dropout=0.025),
            nn.AvgPool2d((1, 2), ceil_mode=True),
            build_block(wide, wide, 1, dropout=0.025),
            build_conv(wide, 1, 1, 1),
        )

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return the logits (N, 1, rows, columns) of each scale."""
        features = self.trunk(to_ink_patches(pixels, self.patch))
        return [self.fine(features).float(), self.coarse(features).float()]
