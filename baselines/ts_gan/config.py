"""TS-GAN's settings and presets. The defaults are the released model."""

from dataclasses import dataclass, replace

from baselines.gan.config import SMALL_GAN, GanConfig
from diffbrush.core.config import MEDIUM_TRAINING, SMOKE_TRAINING


@dataclass(frozen=True)
class TsGanConfig(GanConfig):
    steps: int | None = 210_000
    """Includes 50,000 adversarial steps, which equal the authors' 175,000 GAN iterations."""
    batch_size: int = 4
    learning_rate: float = 2e-4
    critic_learning_rate: float = 2e-4
    reader_share: float = 100 / 210
    autoencoder_share: float = 60 / 210
    """The fraction of steps that pretrains the autoencoder."""
    teacher_batch: int = 4
    """The batch size multiplier for pretraining the recogniser and the autoencoder."""

    width: int = 1300
    """A wider line is shrunk to this."""
    slant: float = 45.0
    """The maximum shear augmentation, in degrees."""
    stretch: float = 0.4
    """The maximum relative change of width in augmentation."""
    other_lines: int = 1
    """The number of references that are concatenated with a training line to extract its style."""
    new_share: float = 1.0
    """The fraction of a batch's texts that are also generated in interpolated styles."""

    reader_channels: int = 64
    """The width of the recogniser's first layer."""
    extractor_channels: int = 64
    style_channels: int = 128
    mapping_layers: int = 6
    generator_channels: int = 256
    equalised: bool = True
    """Use the equalised learning rate (Karras et al., 2018), which slows some weights' learning."""
    blur: bool = True
    """Blur after each upsampling."""
    shared_noise: bool = False
    """Use one noise channel for all of a layer's channels, as in StyleGAN."""
    spare_frames: int = 0
    """Extra frames to generate and then crop, which removes AdaIN's artifact at the edge."""
    critic_channels: int = 64
    """The width of the discriminator's first layer."""
    critic_norm: bool = True
    """Use group norm in the discriminator, so each patch's logit depends on the whole line."""
    spectral: bool = True
    perceptual_channels: int = 32
    pooled_weight: float = 0.0
    """The weight of the perceptual loss on a line's mean features, which ignores misalignment."""

    balance_each_weight: bool = True
    """Balance gradients per parameter (five backward passes), and not at the image (one)."""
    adversarial_weight: float = 1.0
    reading_weight: float = 1.0
    """These multiply the authors' gradient ratios of the adversarial and the recognition losses."""

    def get_constraints(self) -> dict[str, bool]:
        channel_constraints = {
            f"{{{name}}} must be a positive multiple of 8": size > 0 and size % 8 == 0
            for name, size in vars(self).items()
            if name.endswith("_channels")
        }
        return super().get_constraints() | {
            **channel_constraints,
            **self.require_at_least(64, "style_channels", "width"),
            "{generator_channels} must be at least 16": self.generator_channels >= 16,
            "{reader_share} must be above 0, and its sum with {autoencoder_share} below 1": (
                0 < self.reader_share <= self.reader_share + self.autoencoder_share < 1
            ),
            "{new_share} must be above 0 and at most 1": 0 < self.new_share <= 1,
            "{teacher_batch} must be at least 1": self.teacher_batch > 0,
            "{slant} must be at most 60": self.slant <= 60,
            "{stretch} must be below 1": self.stretch < 1,
        }


PAPER = TsGanConfig()
SMALL = TsGanConfig(
    **SMALL_GAN,
    learning_rate=2.5e-3,
    critic_learning_rate=2e-3,
    reader_share=0.15,
    autoencoder_share=0.1,
    teacher_batch=1,
    width=512,
    slant=0.0,
    stretch=0.0,
    other_lines=0,
    new_share=0.25,
    reader_channels=16,
    extractor_channels=16,
    style_channels=64,
    mapping_layers=1,
    generator_channels=96,
    equalised=False,
    blur=False,
    shared_noise=True,
    spare_frames=16,
    critic_channels=16,
    critic_norm=False,
    spectral=False,
    perceptual_channels=16,
    pooled_weight=10.0,
    balance_each_weight=False,
    adversarial_weight=2.5,
    reading_weight=0.6,
)
SMOKE = replace(SMALL, **SMOKE_TRAINING)
MEDIUM = replace(SMALL, **MEDIUM_TRAINING)
PRESETS = {"smoke": SMOKE, "small": SMALL, "medium": MEDIUM, "paper": PAPER, "released": PAPER}
