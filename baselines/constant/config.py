"""CONSTANT's settings and presets. The defaults are the released model, on lines or on words."""

from dataclasses import dataclass, field, replace
from typing import Literal

from diffbrush.core.config import SMOKE_TRAINING, added_field
from diffbrush.core.encoders import ConditionerConfig
from diffbrush.core.unet import UNetConfig
from diffbrush.latent.config import MEDIUM_LATENT, SMALL_LATENT, LatentConfig


@dataclass(frozen=True)
class ConstantConfig(LatentConfig):
    fit_width: bool = True
    repeat_short_lines: bool = False
    conditioner: ConditionerConfig = field(
        default_factory=lambda: ConditionerConfig(heads=4, encoder_layers=3)
    )
    unet: UNetConfig = field(default_factory=lambda: UNetConfig(dropout=0.0))
    condition_drop: float = 0.2
    guidance: float = 5.0
    """The authors' scale of 6, which is relative to the unconditional prediction, minus 1."""
    guidance_rescale: float = 0.7
    steps: int | None = 800_000
    batch_size: int = 64

    backbone: Literal["inception", "resnet"] = "inception"
    reference_width: int = 1024
    """A wider reference is shrunk to this. It sets the size of the position embedding table."""
    codebook: int | None = 1024
    """The number of codebook entries. None removes SAQ, as in the paper's base model."""
    quantisation_weight: float = 0.1
    style_contrast: float = 0.1
    """The std of L_SCE's gradient, relative to that of the diffusion loss."""
    auxiliary_loss: Literal["patch_contrast", "cosine", "lpips", "patch_l2"] = added_field(
        "patch_contrast"
    )
    """L_LatentPCE, or one of the losses that replace it in the paper's Table 4."""
    patch_contrast: float = 0.1
    """The std of `auxiliary_loss`'s gradient, relative to that of the diffusion loss."""
    patches: int = 256
    """The maximum number of patches sampled at each scale."""
    patch_channels: int = 256

    @property
    def backbone_channels(self) -> int:
        return 768 if self.backbone == "inception" else self.conditioner.stage_widths[-1]

    def get_constraints(self) -> dict[str, bool]:
        is_inception = self.backbone == "inception"
        heads, width = self.conditioner.heads, self.backbone_channels
        return super().get_constraints() | {
            "{height} must be at least 64 with {backbone}": not is_inception or self.height >= 64,
            "{imagenet_start} needs backbone=inception": is_inception or not self.imagenet_start,
            f"conditioner.heads={heads} must divide backbone width {width}": not width % heads,
            "{reference_width} must be at least 64": self.reference_width >= 64,
            "{codebook} must be at least 1": self.codebook != 0,
            **self.require_at_least(1, "patches", "patch_channels"),
        }


PAPER = ConstantConfig()
RELEASED = replace(PAPER, fit_width=False, reference_width=352, character_width=32)
SMALL = ConstantConfig(
    **SMALL_LATENT,
    backbone="resnet",
    reference_width=512,
    quantisation_weight=0.003,
    patches=32,
    patch_channels=64,
    span_text_window=24,
)
# The U-Net attends to every style token, so stem pooling is kept to reduce their number.
SMALL = replace(SMALL, conditioner=replace(SMALL.conditioner, stem_pool=True))
SMOKE = replace(SMALL, **SMOKE_TRAINING, sampling_steps=2)
MEDIUM = replace(SMALL, **MEDIUM_LATENT)
PRESETS = {"smoke": SMOKE, "small": SMALL, "medium": MEDIUM, "paper": PAPER, "released": RELEASED}
