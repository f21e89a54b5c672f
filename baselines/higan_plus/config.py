"""HiGAN+'s settings and presets. The defaults are the released model."""

from dataclasses import dataclass, field, replace

from baselines.gan.config import DiscriminatorConfig
from baselines.higan.config import SMALL_HIGAN, HiganBaseConfig
from diffbrush.core.config import MEDIUM_TRAINING, SMOKE_TRAINING, added_field

_PAPER_CRITIC = DiscriminatorConfig(widths=(64, 128, 256, 256))
_PAPER_EPOCHS = 92


@dataclass(frozen=True)
class HiganPlusConfig(HiganBaseConfig):
    epochs: int = _PAPER_EPOCHS
    """Counted at `batch_size`. The shares give each pretraining phase 73 epochs of its own."""
    batch_size: int = 8
    reader_share: float = 73 / 16 / _PAPER_EPOCHS
    """The fraction of steps that pretrains the recogniser."""
    writer_share: float = 73 / 4 / _PAPER_EPOCHS
    """The fraction of steps that pretrains the style backbone and the writer classifier."""
    reader_batch: int = 16
    writer_batch: int = 4
    """The batch size multipliers of those two phases."""
    dropout: float = 0.1
    """In pretraining, for the backbones' first two stages. The last two use twice this."""
    stretch: float = 0.4
    """The maximum relative change of width in augmentation."""

    generator_widths: tuple[int, ...] = (512, 256, 128, 64, 64)
    predict_width: bool = True
    embedding_channels: int = 120
    embedding_norm: float = 1.0
    """A longer character embedding is scaled to this length."""
    lstm_layers: int = 2
    """In the recogniser."""
    critic: DiscriminatorConfig = field(default_factory=lambda: _PAPER_CRITIC)
    patch_critic: DiscriminatorConfig = field(default_factory=lambda: _PAPER_CRITIC)
    max_patches: int = 385
    """An image with more patches contributes a random subset. 385 covers 20 characters."""
    patch_subset_size: int | None = added_field(None)
    """The size of that subset, or None for `max_patches`."""

    augment_real: bool = True
    """Also show the discriminators a cropped and stretched copy of each real image."""
    self_reference: bool = True
    """Reconstruct an image from its own style code, not from that of another by its writer."""
    contextual_layers: int = 3
    """The contextual loss compares this many of the backbone's last stages."""
    reconstruction_ratio: float = 1.0
    contextual_ratio: float = 1.0
    """These multiply `balance` for the pixel loss and the contextual loss."""

    def get_constraints(self) -> dict[str, bool]:
        sizes = ("reader_batch", "writer_batch", "embedding_channels", "max_patches")
        return super().get_constraints() | {
            **self.require_at_least(1, *sizes),
            "{reader_share} and {writer_share} must be above 0, and their sum below 1": (
                min(self.reader_share, self.writer_share) > 0
                and self.reader_share + self.writer_share < 1
            ),
            "{patch_subset_size} must be at least 1": self.patch_subset_size != 0,
            "{dropout} must be below 0.5": self.dropout < 0.5,
            "{stretch} must be below 1": self.stretch < 1,
            "{embedding_norm} must be above 0": self.embedding_norm > 0,
            "{contextual_layers} must be 1 to 3": 1 <= self.contextual_layers <= 3,
        }


PAPER = HiganPlusConfig(patch_subset_size=65)  # as many as a word of four characters has
SMALL = HiganPlusConfig(
    **SMALL_HIGAN,
    learning_rate=4.5e-3,
    critic_learning_rate=3e-3,
    style_channels=16,
    balance=0.6,
    early_boost=3.0,
    naming_ratio=0.5,
    recovery_ratio=0.15,
    reconstruction_ratio=2.0,
    contextual_ratio=2.0,
    reader_share=0.16,
    writer_share=0.15,
    reader_batch=1,
    writer_batch=1,
    dropout=0.0,
    stretch=0.0,
    embedding_channels=64,
    embedding_norm=8.0,
    lstm_layers=0,
    patch_critic=DiscriminatorConfig(widths=(16, 32), leak=0.2, spectral=False),
    max_patches=4,
    augment_real=False,
    self_reference=False,
    contextual_layers=2,
)
SMOKE = replace(SMALL, **SMOKE_TRAINING)
MEDIUM = replace(SMALL, **MEDIUM_TRAINING)
RELEASED = HiganPlusConfig(paint_spaces=True)
PRESETS = {"smoke": SMOKE, "small": SMALL, "medium": MEDIUM, "paper": PAPER, "released": RELEASED}
