"""VATr's settings and presets. The defaults are the released model, on lines or on words."""

from dataclasses import dataclass, field, replace

from baselines.gan.config import SMALL_SLOT_GAN, SlotGanConfig
from diffbrush.core.config import MEDIUM_TRAINING, SMOKE_TRAINING
from diffbrush.core.encoders import SMALL_CONDITIONER, ConditionerConfig


@dataclass(frozen=True)
class VatrConfig(SlotGanConfig):
    height: int = 32
    steps: int | None = 600_000
    batch_size: int = 8
    learning_rate: float = 5e-5
    critic_learning_rate: float = 5e-5
    reader_learning_rate: float = 5e-5
    momentum: float = 0.0

    conditioner: ConditionerConfig = field(
        default_factory=lambda: ConditionerConfig(feed_forward=512, encoder_layers=3)
    )
    imagenet_start: bool = True
    """Initialise the style CNN with ImageNet weights."""
    reference_width: int = 192
    """A wider reference is cropped to this."""
    scramble: bool = True
    """Reshape the style features without transposing them, as the released weights require."""
    glyphs_as_input: bool = False
    """Use the queries as the transformer decoder's input, in place of zeros."""
    reader_channels: int = 64
    """The width of the recogniser's first layer."""

    def get_constraints(self) -> dict[str, bool]:
        return super().get_constraints() | {
            "{reference_width} must be at least 64": self.reference_width >= 64,
            "{reader_channels} must be at least 1": self.reader_channels > 0,
            "{imagenet_start} needs a conditioner with ResNet-18's widths and depth": (
                not self.imagenet_start or self.conditioner.is_resnet18
            ),
        }


PAPER = VatrConfig()
SMALL = VatrConfig(
    **SMALL_SLOT_GAN,
    conditioner=replace(SMALL_CONDITIONER, stem_pool=True),
    imagenet_start=False,
    reference_width=96,
    scramble=False,
    glyphs_as_input=True,
    reader_channels=8,
)
SMOKE = replace(SMALL, **SMOKE_TRAINING)
MEDIUM = replace(SMALL, **MEDIUM_TRAINING)
PRESETS = {"smoke": SMOKE, "small": SMALL, "medium": MEDIUM, "paper": PAPER, "released": PAPER}
