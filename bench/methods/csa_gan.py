"""The adapter for the CSA-GAN reconstruction."""

from typing import Any

import torch

from baselines.csa_gan.config import PRESETS
from baselines.csa_gan.model import CsaGan
from bench.methods.base import Model
from bench.methods.gan import GanMethod
from bench.support.assets import Assets
from diffbrush.core.contracts import DataSummary


class CsaGanMethod(GanMethod):
    title = "CSA-GAN reconstruction"
    presets = PRESETS
    draws_glyphs = False
    is_alphabet_bound = True
    samples_noise = False

    def build(
        self, config: Any, data: DataSummary, assets: Assets, device: torch.device, *, fresh: bool
    ) -> Model:
        return CsaGan(config, data).to(device)
