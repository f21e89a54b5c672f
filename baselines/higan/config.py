"""The settings of both HiGANs, and HiGAN's presets. The defaults are the released model."""

from dataclasses import dataclass, field, replace
from typing import Any

from baselines.gan.config import SMALL_GAN, SMALL_SPAN_LENGTH, DiscriminatorConfig, GanConfig
from diffbrush.core.config import MEDIUM_TRAINING, SMOKE_TRAINING, added_field

GRID_SIZE = 4
"""The rows and columns of one character at the generator's input."""


@dataclass(frozen=True)
class HiganBaseConfig(GanConfig):
    trim_lines: bool = True
    learning_rate: float = 2e-4
    critic_learning_rate: float = 2e-4
    linear_decay: bool = True
    """Use the authors' schedules, which are constant and then fall linearly."""

    generator_widths: tuple[int, ...] = (256, 128, 64, 64)
    """The channels of the generator's input, and of each block's output."""
    spectral: bool = True
    """Use spectral normalisation in the generator, with weights initialised from N(0, 0.02)."""
    style_channels: int = 32
    """The size of the style vector of one generator block."""
    context_channels: int = 0
    """The size of an embedding of the whole text, which also conditions each block; 0 for none."""
    predict_width: bool = False
    """Rescale each generated image to a width that is predicted from its style and text."""
    paint_spaces: bool = False
    """Fill each space's slot with background, for weights that were trained without spaces."""
    backbone_channels: int = 16
    """The width of the first layer of the recogniser and of the style backbone."""
    backbone_units: int = 2
    """Residual units per stage of those two networks."""
    freeze_backbone: bool = added_field(False)
    """Train the writer classifier on a fixed style backbone. Fine-tuning sets this."""
    reference_slots: int = 64
    """A wider reference is cropped to this many slots."""
    code_scale: float = 1.0
    """Multiplies the style encoder's means, which start far below a random style's values."""
    initial_std: float | None = None
    """The style code's standard deviation before training. None: default initialisation."""
    critic: DiscriminatorConfig = field(
        default_factory=lambda: DiscriminatorConfig(widths=(64, 256, 512, 512))
    )

    critic_rounds: int = 4
    """Discriminator updates per generator update."""
    new_share: float = 1.0
    """The fraction of a batch's texts that are also generated in a random style."""
    balance: float | None = None
    """The CTC gradient's std at the image, relative to the adversarial gradient's.

    None selects the authors' loss weights, and then `early_boost` and the ratios have no effect.
    Only with None does the style recovery loss also train the style encoder.
    """
    early_boost: float = 1.0
    """A multiplier of `balance` that speeds up early legibility. It decays to 1 at mid-run."""
    naming_ratio: float = 1.0
    recovery_ratio: float = 1.0
    """These multiply `balance` for the writer classification and the style recovery losses."""

    @property
    def slot_width(self) -> int:
        return self.height // 2

    @property
    def block_count(self) -> int:
        return len(self.generator_widths) - 1

    def get_constraints(self) -> dict[str, bool]:
        sizes = ("style_channels", "backbone_channels", "reference_slots", "critic_rounds")
        return super().get_constraints() | {
            **self.require_at_least(1, *sizes),
            "{generator_widths} must list log2(height / patch) - 1 sizes for {height} and {patch}, "
            "each at least 1": (
                min(self.generator_widths, default=0) > 0
                and GRID_SIZE * self.patch * 2**self.block_count == self.height
            ),
            "{backbone_units} must be 1 or 2": self.backbone_units in (1, 2),
            "{initial_std} must be above 0": self.initial_std != 0,
            "{new_share} must be above 0 and at most 1": 0 < self.new_share <= 1,
        }


@dataclass(frozen=True)
class HiganConfig(HiganBaseConfig):
    height: int = 32
    epochs: int = 69
    batch_size: int = 16
    reader_learning_rate: float = 2e-4
    initial_std: float | None = 0.006738  # a log variance of -10

    noise_channels: int = 32
    noise_mean: float = 0.0
    """The mean of the noise that multiplies each character's filter. Above 0, it trains faster."""
    shared_head: bool = False
    """Use HiGAN+'s style backbone, so the style encoder also shares the classifier's head."""
    readers_go_on: bool = True
    """Keep training the recogniser and the writer classifier during adversarial training."""

    def get_constraints(self) -> dict[str, bool]:
        return super().get_constraints() | {
            **self.require_at_least(1, "noise_channels"),
            "{readers_go_on} needs a reader_share above 0": (
                self.readers_go_on or self.reader_share > 0
            ),
        }


SMALL_HIGAN: dict[str, Any] = {
    **SMALL_GAN,
    "span_length": SMALL_SPAN_LENGTH,
    "linear_decay": False,
    "generator_widths": (64, 64, 32),
    "spectral": False,
    "context_channels": 8,
    "predict_width": True,
    "code_scale": 4.0,
    "backbone_channels": 8,
    "backbone_units": 1,
    "reference_slots": 12,
    "initial_std": 0.05,
    "critic": DiscriminatorConfig(widths=(24, 48, 96), leak=0.2, spectral=False, local=True),
    "critic_rounds": 1,
    "new_share": 0.25,
}

PAPER = HiganConfig()
SMALL = HiganConfig(
    **SMALL_HIGAN,
    learning_rate=3e-3,
    critic_learning_rate=3e-3,
    reader_share=0.25,
    style_channels=8,
    balance=0.9,
    early_boost=2.0,
    naming_ratio=0.4,
    recovery_ratio=0.1,
    noise_channels=4,
    noise_mean=4.0,
    shared_head=True,
    readers_go_on=False,
)
SMOKE = replace(SMALL, **SMOKE_TRAINING)
MEDIUM = replace(SMALL, **MEDIUM_TRAINING)
RELEASED = replace(PAPER, paint_spaces=True)
PRESETS = {"smoke": SMOKE, "small": SMALL, "medium": MEDIUM, "paper": PAPER, "released": RELEASED}
