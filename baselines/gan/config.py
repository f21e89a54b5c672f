"""The settings that the GANs share."""

from dataclasses import dataclass, field
from typing import Any

from diffbrush.core.config import SMALL_TRAINING, BaseModelConfig, ValidatedConfig, span_field


@dataclass(frozen=True)
class GanConfig(BaseModelConfig):
    patch: int = 1
    """With 2, each network works on 2x2 pixel patches and omits its full-resolution stage."""
    critic_learning_rate: float = 1e-4
    """The discriminator's learning rate."""
    momentum: float = 0.5
    """Adam's beta1, for the generator and the discriminator."""
    reader_share: float = 0.0
    """The fraction of steps that pretrains the recogniser and any writer classifier."""
    span_blank_bias: float = span_field(0.0)
    """On spans, added to the initial logit of the CTC blank, which most frames should predict."""
    span_ctc_weight: float = span_field(1.0)
    """On spans, multiplies the recogniser's gradient in the generator's update."""

    def get_constraints(self) -> dict[str, bool]:
        return super().get_constraints() | {
            "{height} must be 32 or 64": self.height in (32, 64),
            "{patch} must be 1 or 2": self.patch in (1, 2),
            "{momentum} must be below 1": self.momentum < 1,
            "{reader_share} must be below 1": self.reader_share < 1,
        }


@dataclass(frozen=True)
class DiscriminatorConfig(ValidatedConfig):
    """The architecture of the discriminator, and of the writer classifier."""

    widths: tuple[int, ...] = (64, 512, 1024, 1024)
    """Channels per stage. Each stage but the last downsamples by 2."""
    blocks: int = 1
    stem: int = 0
    """The channels of an initial 7x7 convolution; 0 for none."""
    leak: float = 0.0
    """LeakyReLU's negative slope."""
    spectral: bool = True
    """Use spectral normalisation."""
    local: bool = False
    """Compute the loss per column, not on the mean logit. It helps short training runs."""

    def get_constraints(self) -> dict[str, bool]:
        return self.require_at_least(1, "blocks") | {
            "{widths} must list one or more sizes, each at least 1": min(self.widths, default=0) > 0
        }


@dataclass(frozen=True)
class SlotGanConfig(GanConfig):
    shots: int = 15
    slot_columns: int = 2
    """The width per character, in units of 8 pixels."""
    decoder_channels: int = 512
    decoder_kernel: int = 5
    reflect: bool = True
    """Use reflection padding in the decoder, not zero padding."""
    critic: DiscriminatorConfig = field(default_factory=DiscriminatorConfig)
    hinge: bool = True
    """Use the hinge loss, not the log loss, as the adversarial loss."""
    balance: float | None = 0.7
    """Each auxiliary gradient's std relative to the adversarial gradient's. None: no balancing."""
    early_boost: float = 1.0
    """A multiplier of `balance` that speeds up early legibility. It decays to 1 at mid-run."""
    take_turns: bool = True
    """Use the recogniser and the writer classifier on alternate steps."""
    critic_rounds: int = 2
    """Discriminator updates per generator update."""
    readers_go_on: bool = True
    """Keep training the recogniser and the writer classifier during adversarial training."""

    def get_constraints(self) -> dict[str, bool]:
        return super().get_constraints() | {
            "{shots} must be 1 to 15": 1 <= self.shots <= 15,
            "{slot_columns} must be at least 2": self.slot_columns >= 2,
            "{decoder_channels} must be at least 8": self.decoder_channels >= 8,
            "{decoder_kernel} must be 3 or 5": self.decoder_kernel in (3, 5),
            "{critic_rounds} must be at least 1": self.critic_rounds > 0,
            "{readers_go_on} needs a reader_share above 0": (
                self.readers_go_on or self.reader_share > 0
            ),
        }


SMALL_GAN: dict[str, Any] = {**SMALL_TRAINING, "patch": 2, "span_blank_bias": 6.0}
"""Shared by every GAN's `small` preset."""

SMALL_SPAN_LENGTH = 24
"""At 16 pixels per character, this fills the 384 pixels that other methods' spans have."""

SMALL_SLOT_GAN: dict[str, Any] = {
    **SMALL_GAN,
    "span_length": SMALL_SPAN_LENGTH,
    "span_ctc_weight": 3.0,
    "shots": 4,
    "slot_columns": 2,
    "decoder_channels": 128,
    "decoder_kernel": 3,
    "reflect": False,
    "critic": DiscriminatorConfig(widths=(24, 48, 96), leak=0.2, spectral=False, local=True),
    "hinge": True,
    "balance": 0.3,
    "early_boost": 4.0,
    "take_turns": False,
    "critic_rounds": 1,
    "reader_share": 0.2,
    "readers_go_on": False,
    "learning_rate": 2e-3,
    "critic_learning_rate": 2e-3,
    "momentum": 0.5,
}
