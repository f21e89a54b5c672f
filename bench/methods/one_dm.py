"""The One-DM adapter."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from baselines.one_dm.config import PRESETS
from baselines.one_dm.model import OneDM
from bench.methods.base import IAM_LINES_SUMMARY
from bench.methods.latent import LatentMethod
from diffbrush.core.contracts import DataSummary
from diffbrush.latent.denoiser import drop_unused_weights

_WORDS_SUMMARY = replace(
    IAM_LINES_SUMMARY, alphabet=IAM_LINES_SUMMARY.alphabet.strip(), characters=9
)


class OneDMMethod(LatentMethod):
    title = "One-DM"
    presets = PRESETS
    model_class = OneDM

    def convert_released_weights(
        self, state_dict: Mapping[str, torch.Tensor]
    ) -> tuple[DataSummary, dict[str, Any]]:
        if not any(key.startswith("mix_net.freq_encoder.") for key in state_dict):
            raise ValueError("contains another model's weights: it lacks One-DM's edge branch")
        return _WORDS_SUMMARY, drop_unused_weights(state_dict)
