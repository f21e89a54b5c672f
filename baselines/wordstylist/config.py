"""WordStylist's settings and presets. The defaults are the released model, on lines or on words."""

from dataclasses import dataclass, replace

from baselines.word_diffusion.config import (
    RELEASED_CANVAS,
    SMALL_WORD_DIFFUSION,
    SMOKE_WORD_DIFFUSION,
    WordDiffusionConfig,
)
from diffbrush.latent.config import MEDIUM_LATENT, Solver


@dataclass(frozen=True)
class WordStylistConfig(WordDiffusionConfig):
    imagenet_start: bool = False
    epochs: int = 1000
    batch_size: int = 224
    solver: Solver = "ddpm"
    sampling_steps: int = 999

    writer_std: float = 1.0
    """The standard deviation of the initial writer embeddings."""
    index_samples: int = 4
    """The number of images that are generated per training writer, to match references with."""
    index_steps: int = 5
    """The number of DDIM steps for each of those images."""

    def get_constraints(self) -> dict[str, bool]:
        return super().get_constraints() | {
            **self.require_at_least(2, "index_samples"),
            **self.require_at_least(1, "index_steps"),
        }

    def get_imagenet_constraints(self) -> dict[str, bool]:
        return {"{imagenet_start} must be false: there is no CNN": not self.imagenet_start}


PAPER = WordStylistConfig()
RELEASED = replace(PAPER, **RELEASED_CANVAS)
SMALL = WordStylistConfig(
    **SMALL_WORD_DIFFUSION,
    writer_std=0.3,
    index_samples=12,
    index_steps=4,
)
SMOKE = replace(SMALL, **SMOKE_WORD_DIFFUSION, index_samples=2, index_steps=1)
MEDIUM = replace(SMALL, **MEDIUM_LATENT)
PRESETS = {"smoke": SMOKE, "small": SMALL, "medium": MEDIUM, "paper": PAPER, "released": RELEASED}
