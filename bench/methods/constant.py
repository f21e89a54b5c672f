"""The CONSTANT adapter."""

import string
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch

from baselines.constant.config import PRESETS
from baselines.constant.lpips import Lpips
from baselines.constant.model import Constant
from bench.methods.base import IAM_LINES_SUMMARY, Model
from bench.methods.constant_ablations import ABLATION_STUDIES
from bench.methods.latent import LatentMethod
from bench.methods.state_dict import rename_keys
from bench.support.assets import Assets
from bench.support.errors import InputError
from bench.support.weights import read_weights
from diffbrush.core.contracts import DataSummary
from diffbrush.latent.denoiser import drop_unused_weights

# The authors' vocabulary ends with a stray newline, which has its own embedding row.
_ALPHABET = f"{string.ascii_uppercase}{string.ascii_lowercase}\n"
_KEY_RULES = {
    r"model\.(?=diffusion|style_extractor|text_encoder)": "",
    r"(?!diffusion\.model\.|style_extractor\.|text_encoder\.)": None,
    r"diffusion\.model\.": "",
    r"text_encoder\.": "mix_net.text.",
    r"style_extractor\.codebook\.embedding\.weight": "mix_net.style.codebook",
    r"style_extractor\.atten_pool\.pos_embed": "mix_net.style.positions",
    r"style_extractor\.atten_pool\.": "mix_net.style.",
    r"style_extractor\.": "mix_net.style.backbone.",
}


class ConstantMethod(LatentMethod):
    title = "CONSTANT"
    presets = PRESETS
    model_class = Constant
    ablation_studies = ABLATION_STUDIES
    imagenet_asset = "imagenet-inception"
    is_alphabet_bound = True

    def build(
        self, config: Any, data: DataSummary, assets: Assets, device: torch.device, *, fresh: bool
    ) -> Model:
        model = cast(Constant, super().build(config, data, assets, device, fresh=fresh))
        model.load_lpips = partial(_load_lpips, assets)
        return model

    def convert_released_weights(
        self, state_dict: Mapping[str, torch.Tensor]
    ) -> tuple[DataSummary, dict[str, Any]]:
        weights = drop_unused_weights(rename_keys(state_dict, _KEY_RULES))
        if "mix_net.style.codebook" not in weights:
            raise ValueError("contains another model's weights: it lacks CONSTANT's codebook")
        if len(weights.get("mix_net.text.embedding.weight", ())) != len(_ALPHABET) + 1:
            raise ValueError("does not have the IAM alphabet, the only supported one")
        return replace(IAM_LINES_SUMMARY, alphabet=_ALPHABET, characters=10), weights


def _load_lpips(assets: Assets) -> Lpips:
    alexnet_path, linear_path = map(assets.get_path, ("imagenet-alexnet", "lpips-alexnet"))
    try:
        return Lpips(read_weights(alexnet_path), read_weights(linear_path))
    except (KeyError, RuntimeError):
        raise InputError(
            f"auxiliary_loss=lpips cannot use {alexnet_path} and {linear_path}; expected "
            "torchvision's AlexNet as imagenet-alexnet, and LPIPS's alex.pth as lpips-alexnet."
        ) from None
