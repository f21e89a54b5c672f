"""CSA-GAN's settings and presets. The defaults are GANwriting's, with its changes for lines."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

from baselines.gan.config import SMALL_SLOT_GAN, DiscriminatorConfig, SlotGanConfig
from diffbrush.core.config import MEDIUM_TRAINING, SMOKE_TRAINING
from diffbrush.core.encoders import SMALL_CONDITIONER, ConditionerConfig

_DISCRIMINATOR = DiscriminatorConfig(
    (32, 64, 128, 256, 512, 1024), blocks=2, stem=16, leak=0.2, spectral=False
)


@dataclass(frozen=True)
class CsaGanConfig(SlotGanConfig):
    steps: int | None = 300_000
    batch_size: int = 8
    reader_learning_rate: float = 1e-5
    momentum: float = 0.9
    slot_columns: int = 3
    critic: DiscriminatorConfig = _DISCRIMINATOR
    hinge: bool = False
    balance: float | None = None
    take_turns: bool = False
    critic_rounds: int = 1

    style_widths: tuple[int, ...] = (64, 128, 256, 512)
    style_blocks: tuple[int, ...] = (3, 4, 6, 3)
    """The defaults give a ResNet-34."""
    embedding: int = 64
    reader: ConditionerConfig = field(
        default_factory=lambda: ConditionerConfig(encoder_layers=4, decoder_layers=4)
    )
    """The recogniser's transformer."""
    ctc_share: float = 0.0
    """The weight, in [0, 1], of a CTC loss on the recogniser's encoder, to speed up alignment."""
    label_smoothing: float = 0.4
    curriculum: tuple[int, ...] = (24, 48)
    """The maximum text lengths of the first adversarial phases."""

    def get_constraints(self) -> dict[str, bool]:
        widths, blocks = self.style_widths, self.style_blocks
        return super().get_constraints() | {
            "{style_widths} and {style_blocks} must list equally many sizes: 3 or more, above 0": (
                len(widths) == len(blocks) >= 3 and min(*widths, *blocks) > 0
            ),
            "{embedding} must be at least 1": self.embedding > 0,
            "{ctc_share} must be at most 1": self.ctc_share <= 1,
            "{label_smoothing} must be at most 1": self.label_smoothing <= 1,
            "{curriculum} must list positive, increasing lengths": all(
                shorter < longer for shorter, longer in pairwise((0, *self.curriculum))
            ),
        }


PAPER = CsaGanConfig()
SMALL = CsaGanConfig(
    **SMALL_SLOT_GAN,
    style_widths=(16, 32, 32),
    style_blocks=(1, 1, 1),
    embedding=32,
    reader=SMALL_CONDITIONER,
    ctc_share=0.8,
    label_smoothing=0.0,
    curriculum=(),
)
SMOKE = replace(SMALL, **SMOKE_TRAINING)
MEDIUM = replace(SMALL, **MEDIUM_TRAINING)
PRESETS = {"smoke": SMOKE, "small": SMALL, "medium": MEDIUM, "paper": PAPER}
