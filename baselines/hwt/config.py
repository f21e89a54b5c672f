"""HWT's settings and presets. Its architecture and its training have VATr's defaults."""

from dataclasses import dataclass, replace

from baselines.vatr import config as vatr
from diffbrush.core.config import MEDIUM_TRAINING, SMOKE_TRAINING


@dataclass(frozen=True)
class HwtConfig(vatr.VatrConfig):
    paint_spaces: bool = False
    """Fill each space's slot with background, for weights that were trained on single words."""


PAPER = HwtConfig()
RELEASED = replace(PAPER, paint_spaces=True)
SMALL = replace(HwtConfig(**vars(vatr.SMALL)), reader_channels=16, balance=0.5, span_ctc_weight=2.0)
SMOKE = replace(SMALL, **SMOKE_TRAINING)
MEDIUM = replace(SMALL, **MEDIUM_TRAINING)
PRESETS = {"smoke": SMOKE, "small": SMALL, "medium": MEDIUM, "paper": PAPER, "released": RELEASED}
