"""One-DM's settings and presets. The defaults are the released model, on lines or on words."""

from dataclasses import dataclass, field, replace

from diffbrush.core.config import SMOKE_TRAINING
from diffbrush.core.diffusion import TIMESTEPS
from diffbrush.core.encoders import ConditionerConfig
from diffbrush.latent.config import MEDIUM_LATENT, SMALL_LATENT, LatentConfig


@dataclass(frozen=True)
class OneDMConfig(LatentConfig):
    fit_width: bool = True
    repeat_short_lines: bool = False
    conditioner: ConditionerConfig = field(
        default_factory=lambda: ConditionerConfig(encoder_layers=3)
    )
    condition_drop: float = 0.0
    guidance: float = 0.0
    epochs: int = 1060
    batch_size: int = 384
    clip: float | None = 5.0

    reference_width: int = 1024
    """A wider reference is cropped to this."""
    contrast_weight: float = 1.0
    reader_share: float = 50 / 1060
    """The fraction of steps that pretrains the recogniser."""
    reader_layers: int = 3
    """The recogniser's LSTM layers."""
    ctc_share: float = 10 / 1060
    """The fraction of steps, at the end, with the CTC loss."""
    ctc_weight: float = 0.1
    ctc_pace: float = 0.1
    """The learning-rate multiplier during those steps."""
    unroll_steps: int = 5
    """The number of DDIM steps that generate the recogniser's input."""

    def get_constraints(self) -> dict[str, bool]:
        return super().get_constraints() | {
            "{reference_width} must be at least 32": self.reference_width >= 32,
            "{reader_layers} must be at least 1": self.reader_layers > 0,
            "{reader_channels} must be at least 4": self.reader_channels >= 4,
            "{aligner_share}, {reader_share} and {ctc_share} must sum to less than 1": (
                self.aligner_share + self.reader_share + self.ctc_share < 1
            ),
            f"{{unroll_steps}} must be 1 to {TIMESTEPS}": 1 <= self.unroll_steps <= TIMESTEPS,
        }


PAPER = OneDMConfig()
RELEASED = replace(PAPER, fit_width=False, reference_width=352, character_width=32)
SMALL = OneDMConfig(
    **SMALL_LATENT,
    reference_width=128,
    contrast_weight=0.003,
    reader_share=0.15,
    reader_layers=1,
    ctc_share=0.08,
    ctc_weight=0.001,
    ctc_pace=1.0,
    unroll_steps=2,
)
SMOKE = replace(SMALL, **SMOKE_TRAINING, sampling_steps=2)
MEDIUM = replace(SMALL, **MEDIUM_LATENT)
PRESETS = {"smoke": SMOKE, "small": SMALL, "medium": MEDIUM, "paper": PAPER, "released": RELEASED}
