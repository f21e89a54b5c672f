"""DiffBrush's settings and presets. Defaults: the released architecture, the paper's training."""

from dataclasses import dataclass, field, replace

from diffbrush.core.config import SMOKE_TRAINING, ValidatedConfig, added_field
from diffbrush.core.diffusion import TIMESTEPS
from diffbrush.latent.config import MEDIUM_LATENT, SMALL_LATENT, LatentConfig


@dataclass(frozen=True)
class ContentLossConfig(ValidatedConfig):
    """The content discriminators D_line and D_word, and the CTC loss that they are compared to."""

    line: bool = True
    word: bool = True
    ctc: bool = False
    """Add a frozen recogniser's CTC loss on the generated line, as other methods do."""
    weight: float = 0.05
    """Lambda in Eq. 1."""
    unroll_steps: int = 5
    """The number of DDIM steps that generate the discriminators' input."""
    slices: int = 32
    """The number of segments into which D_line splits a line."""
    channels: int = 64
    learning_rate: float = 1e-4
    wrong_text_share: float = added_field(0.0)
    """Not in the paper: the weight of real lines under a wrong text, among the negative pairs."""

    def get_constraints(self) -> dict[str, bool]:
        return self.require_at_least(1, "unroll_steps", "slices", "channels") | {
            f"{{unroll_steps}} must be at most {TIMESTEPS}": self.unroll_steps <= TIMESTEPS,
            "{wrong_text_share} must be 0 to 1": 0 <= self.wrong_text_share <= 1,
        }


@dataclass(frozen=True)
class DiffBrushConfig(LatentConfig):
    style_heads: bool = True
    """Use the vertical and horizontal heads and their losses. The "Base" ablation has neither."""
    sampling_ratio: float = 0.25
    """Rho: the fraction of columns, and of rows, that the style losses use."""
    vertical_weight: float = 1.0
    horizontal_weight: float = 1.0

    critics: ContentLossConfig = field(default_factory=ContentLossConfig)
    """The content discriminators."""
    reader_share: float = 50 / 850
    """The fraction of steps that pretrains a recogniser."""
    adversarial_share: float = 50 / 850
    """The fraction of steps, at the end, with the content losses."""

    def get_constraints(self) -> dict[str, bool]:
        return super().get_constraints() | {
            "{sampling_ratio} must be above 0 and at most 1": 0 < self.sampling_ratio <= 1,
            "{aligner_share}, {reader_share} and {adversarial_share} must sum to less than 1": (
                self.aligner_share + self.reader_share + self.adversarial_share < 1
            ),
        }


PAPER = DiffBrushConfig()
# The released weights were trained without condition dropout, so guidance cannot be used.
RELEASED = replace(PAPER, guidance=0.0)
SMALL = DiffBrushConfig(
    **SMALL_LATENT,
    # The MSE on pixels is far smaller than that on unit noise, so the other losses are scaled down.
    vertical_weight=0.003,
    horizontal_weight=0.003,
    critics=ContentLossConfig(
        weight=0.005, unroll_steps=2, slices=16, channels=16, learning_rate=3e-3
    ),
    reader_share=0.15,
    adversarial_share=0.08,
)
SMOKE = replace(SMALL, **SMOKE_TRAINING, sampling_steps=2)
MEDIUM = replace(
    SMALL,
    **MEDIUM_LATENT,
    conditioner=replace(SMALL.conditioner, channels=96, feed_forward=192),
    reader_share=0.04,
    adversarial_share=0.03,
)
PRESETS = {"smoke": SMOKE, "small": SMALL, "medium": MEDIUM, "paper": PAPER, "released": RELEASED}
