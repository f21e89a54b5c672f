"""DiffusionPen's settings and presets. The defaults are the released model, on lines or words."""

from dataclasses import dataclass, field, replace

from baselines.word_diffusion.config import (
    RELEASED_CANVAS,
    SMALL_WORD_DIFFUSION,
    SMOKE_WORD_DIFFUSION,
    Canvas,
    WordDiffusionConfig,
)
from diffbrush.core.config import ValidatedConfig
from diffbrush.core.diffusion import DiffusionConfig
from diffbrush.latent.config import MEDIUM_LATENT, Solver

HASH_FUNCTION_COUNT = 8
MOBILENET_STAGES = (
    *("ds_r1_k3_s1_c16", "ir_r2_k3_s2_e6_c24", "ir_r3_k3_s2_e6_c32", "ir_r4_k3_s2_e6_c64"),
    *("ir_r3_k3_s1_e6_c96", "ir_r3_k3_s2_e6_c160", "ir_r1_k3_s1_e6_c320"),
)
"""Sandler et al., 2018, Table 2, in timm's notation."""


@dataclass(frozen=True)
class CanineConfig(ValidatedConfig):
    """The text encoder's size. The defaults are CANINE-C's."""

    channels: int = 768
    heads: int = 12
    feed_forward: int = 3072
    layers: int = 12
    hash_buckets: int = 16_384
    """Also the size of the position table, so it limits the text length."""
    dropout: float = 0.1
    character_std: float = 0.02
    """The initial std of the character embeddings. Muon's first steps would overwrite 0.02."""

    def get_constraints(self) -> dict[str, bool]:
        return self.require_at_least(1, "channels", "heads", "feed_forward", "layers") | {
            f"{{channels}} must be a multiple of {HASH_FUNCTION_COUNT} and of {{heads}}": (
                self.channels % HASH_FUNCTION_COUNT == self.channels % max(1, self.heads) == 0
            ),
            **self.require_at_least(1024, "hash_buckets"),
            "{dropout} must be below 1": self.dropout < 1,
        }


@dataclass(frozen=True)
class MobileNetConfig(ValidatedConfig):
    """The style encoder's size. The defaults are MobileNetV2's."""

    stages: int = len(MOBILENET_STAGES)
    depth: float = 1.0
    """Multiplies each stage's block count, which is rounded up."""
    features: int = 1280
    output_norm: bool = False
    """Standardise the features. Max pooling gives them a large mean, which slows training."""

    def get_constraints(self) -> dict[str, bool]:
        stage_count = len(MOBILENET_STAGES)
        return self.require_at_least(1, "features") | {
            f"{{stages}} must be 1 to {stage_count}": 1 <= self.stages <= stage_count,
            "{depth} must be above 0": self.depth > 0,
        }


@dataclass(frozen=True)
class DiffusionPenConfig(WordDiffusionConfig):
    diffusion: DiffusionConfig = field(default_factory=lambda: DiffusionConfig("scaled-linear"))
    epochs: int = 1020
    batch_size: int = 320
    solver: Solver = "ddim-leading"
    canvas: Canvas = "center-shrink"
    text_length: int = 40

    canine: CanineConfig = field(default_factory=CanineConfig)
    canine_start: bool = True
    """Initialise the text encoder with the weights of CANINE-C."""
    mobilenet: MobileNetConfig = field(default_factory=MobileNetConfig)
    style_share: float = 20 / 1020
    """The fraction of steps that trains the style encoder, which is then frozen."""
    style_jitter: bool = True
    """Rescale the positives and negatives of the triplet loss at random."""

    def get_constraints(self) -> dict[str, bool]:
        pretrained = CanineConfig(dropout=self.canine.dropout)
        return super().get_constraints() | {
            "{canine_start} needs the default canine settings": (
                not self.canine_start or self.canine == pretrained
            ),
            "{aligner_share} and {style_share} must sum to less than 1": (
                self.aligner_share + self.style_share < 1
            ),
        }

    def get_imagenet_constraints(self) -> dict[str, bool]:
        pretrained = MobileNetConfig(output_norm=self.mobilenet.output_norm)
        is_valid = not self.imagenet_start or self.mobilenet == pretrained
        return {"{imagenet_start} needs the default mobilenet sizes": is_valid}


PAPER = DiffusionPenConfig()
RELEASED = replace(PAPER, **RELEASED_CANVAS)
SMALL = replace(
    DiffusionPenConfig(**SMALL_WORD_DIFFUSION),
    guidance=1.5,
    reference_width=128,
    canine=CanineConfig(
        channels=64,
        heads=4,
        feed_forward=128,
        layers=1,
        hash_buckets=2048,
        dropout=0.0,
        character_std=1.0,
    ),
    canine_start=False,
    mobilenet=MobileNetConfig(stages=3, depth=0.3, features=128, output_norm=True),
    style_share=0.15,
    style_jitter=False,
    span_text_window=24,
)
SMOKE = replace(SMALL, **SMOKE_WORD_DIFFUSION)
MEDIUM = replace(SMALL, **MEDIUM_LATENT)
PRESETS = {"smoke": SMOKE, "small": SMALL, "medium": MEDIUM, "paper": PAPER, "released": RELEASED}
