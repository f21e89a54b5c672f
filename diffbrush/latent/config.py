"""The settings of a latent diffusion model. The defaults are those of DiffBrush's paper."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from diffbrush.core.config import (
    MEDIUM_TRAINING,
    SMALL_TRAINING,
    BaseModelConfig,
    added_field,
    span_field,
)
from diffbrush.core.contracts import DataSummary
from diffbrush.core.diffusion import TIMESTEPS, DiffusionConfig
from diffbrush.core.encoders import SMALL_CONDITIONER, ConditionerConfig
from diffbrush.core.unet import UNetConfig

Solver = Literal["ddim", "dpm++", "ddim-leading", "ddpm"]
"""`ddim-leading` has Stable Diffusion's timesteps. `ddpm` is the ancestral sampler."""

LAYOUT_WEIGHT = 0.1


@dataclass(frozen=True)
class LatentConfig(BaseModelConfig):
    width: int = 1024
    """The padded image width. With `fit_width`, it is reduced to fit the training lines."""
    fit_width: bool = False
    squeeze: float = 1.0
    """Multiplies the fitted width. With `layout`, generated lines are stretched back."""
    repeat_short_lines: bool = True
    vae: str | None = "stabilityai/sd-vae-ft-mse"
    """A Hugging Face name or a directory. If None, diffusion runs on patches of pixels."""

    conditioner: ConditionerConfig = field(default_factory=ConditionerConfig)
    unet: UNetConfig = field(default_factory=UNetConfig)
    diffusion: DiffusionConfig = field(default_factory=DiffusionConfig)
    layout: bool = False
    """Predict each character's position, and bias the U-Net's cross-attention towards it."""
    aligner_share: float = 0.0
    """The fraction of steps that trains the aligner, which then supervises the layout."""
    character_templates: bool = span_field(False)
    """On spans, also add a learned feature map at each character's position."""
    span_layout_weight: float = span_field(LAYOUT_WEIGHT)
    """On spans, the weight of the layout's two losses."""
    reader_channels: int = 256
    """The width of the aligner and of the recognisers."""
    imagenet_start: bool = True
    """Initialise the conditioner's CNNs with ImageNet weights."""
    condition_drop: float = 0.1
    """The probability of the null condition in training, for classifier-free guidance."""
    muon_weight_decay: float = added_field(0.0)
    """With `muon`, the decoupled weight decay of the generator's matrices."""
    ema_decay: float | None = added_field(None)
    """Store an exponential moving average of the generator's parameters in checkpoints."""
    ema_start: int = added_field(2000)
    """The generator step at which averaging starts. Until then, the average is a copy."""

    solver: Solver = "ddim"
    sampling_steps: int = 50
    guidance: float = 0.2
    guidance_rescale: float = 0.0
    span_temperature: float = span_field(1.0)
    """For a model of spans, the std of the initial noise. Below 1, letters are more regular."""
    span_text_window: int | None = span_field(None)
    """For a model of spans, encode a text in windows of this many characters."""
    match_intensity: bool = added_field(False)
    """With `even_tone`, scale the ink by its measured intensity, which guidance raises above it."""
    character_width: int | None = None
    """Generate this many pixels per character instead of `width`, as released word models do."""

    def get_constraints(self) -> dict[str, bool]:
        char_width = self.character_width
        return super().get_constraints() | {
            "{width} must be a positive multiple of 32": self.width > 0 and self.width % 32 == 0,
            "{squeeze} must be above 0": self.squeeze > 0,
            "{span_text_window} must be at least 1": self.span_text_window != 0,
            "{aligner_share} must be below 1": self.aligner_share < 1,
            "{reader_channels} must be at least 1": self.reader_channels > 0,
            **self.get_imagenet_constraints(),
            "{ema_decay} must be below 1": self.ema_decay is None or self.ema_decay < 1,
            "{condition_drop} must be below 1": self.condition_drop < 1,
            f"{{sampling_steps}} must be 1 to {TIMESTEPS}": 1 <= self.sampling_steps <= TIMESTEPS,
            # With more, its stride is 1 and it starts before the last timestep.
            f"{{sampling_steps}} must be at most {TIMESTEPS // 2} with {{solver}}": (
                self.solver != "ddim-leading" or self.sampling_steps <= TIMESTEPS // 2
            ),
            "{guidance_rescale} must be at most 1": self.guidance_rescale <= 1,
            "{character_width} must be a positive multiple of 8, and needs layout=false": (
                char_width is None or (char_width > 0 and char_width % 8 == 0 and not self.layout)
            ),
        }

    def get_span_width(self, data: DataSummary) -> int | None:
        """Only a model with a layout can generate a line that is wider than its training images."""
        return super().get_span_width(data) if self.layout and not self.repeat_short_lines else None

    def get_imagenet_constraints(self) -> dict[str, bool]:
        return {
            "{imagenet_start} needs a conditioner with ResNet-18's widths and depth": (
                not self.imagenet_start or self.conditioner.is_resnet18
            )
        }


SMALL_LATENT: dict[str, Any] = {
    **SMALL_TRAINING,
    "width": 512,
    "fit_width": True,
    "squeeze": 0.66,
    "repeat_short_lines": False,
    "vae": None,
    "conditioner": SMALL_CONDITIONER,
    "unet": UNetConfig(
        channels=64, heads=4, groups=2, feed_forward=64, dropout=0.0, fine_self_attention=False
    ),
    "diffusion": DiffusionConfig(schedule="cosine", prediction="clean", noise_shift=3.0),
    "layout": True,
    "aligner_share": 0.2,
    "character_templates": True,
    # At `LAYOUT_WEIGHT`, these losses outweigh the diffusion loss in the conditioner's gradient.
    "span_layout_weight": 0.002,
    "span_temperature": 0.7,
    "reader_channels": 48,
    "imagenet_start": False,
    "condition_drop": 0.1,
    "learning_rate": 4e-3,
    "clip": 1.0,
    "sampling_steps": 4,
    "guidance": 2.0,
    "match_intensity": True,
}
"""Shared by every diffusion method's `small` preset, which trains on a CPU in minutes."""

MEDIUM_LATENT: dict[str, Any] = {
    **MEDIUM_TRAINING,
    "unet": replace(SMALL_LATENT["unet"], channels=80, feed_forward=80),
    "learning_rate": 3e-3,
    "muon_weight_decay": 0.1,
}
"""What every diffusion method's `medium` preset changes in its `small` preset."""
