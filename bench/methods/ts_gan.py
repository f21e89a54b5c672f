"""The TS-GAN adapter."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from baselines.ts_gan.config import PRESETS
from baselines.ts_gan.model import TsGan
from bench.methods.base import IAM_LINES_SUMMARY, Method, Model
from bench.methods.state_dict import rename_keys
from bench.support.assets import Assets
from diffbrush.core.contracts import DataSummary

_STAGE_KEY_RULES = {
    rf"generator\.conv\.{stage // 2}\.{pattern.format(1 + stage % 2)}": (
        f"painter.stages.{stage}.{name}"
    )
    for stage in range(10)
    for pattern, name in {
        r"noise{}\.weight_orig": "noise",
        r"adain{}\.": "",
        r"conv{}\.(?=\D)": "layers.0.",
        r"conv{}\.": "layers.",
    }.items()
}
_KEY_RULES = {
    r"state_dict\.": "",
    r"(?!hwr\.|style_extractor\.|spacer\.|generator\.)|generator\.gen\.": None,
    r"generator\.conv\.([12]\.conv1\.2|[34]\.conv1\.1)\.": None,  # the blur's fixed kernels
    r"hwr\.": "recogniser.",
    r"style_extractor\.down\.(\d)\.conv\.": r"extractor.trunk.\1.0.",
    r"style_extractor\.down\.(\d)\.norm\.": r"extractor.trunk.\1.1.",
    r"style_extractor\.prep\.": "extractor.line.",
    r"style_extractor\.final_g_spacing_style\.": "extractor.joint.",
    **_STAGE_KEY_RULES,
    **{rf"generator\.style_emb\.{2 * n + 1}\.": f"painter.mapping.{2 * n}." for n in range(6)},
    r"generator\.out\.0\.conv\.(weight|bias)(_orig)?": r"painter.out.\1",
}
_HEAD_KEY = re.compile(r"style_extractor\.char_extractor\.(\d+)\.(.+)\.(weight|bias)")
_HEAD_LAYERS = {
    "conv1.1": "narrow",
    "conv1.2": "narrow_norm",
    "conv1.4": "widen",
    "conv2.1": "mix",
    "conv2.2": "mix_norm",
    "fc.0": "hidden",
    "fc.2": "out",
}


class TsGanMethod(Method):
    title = "TS-GAN"
    presets = PRESETS
    draws_glyphs = False
    is_alphabet_bound = True

    def build(
        self, config: Any, data: DataSummary, assets: Assets, device: torch.device, *, fresh: bool
    ) -> Model:
        return TsGan(config, data).to(device)

    def convert_released_weights(
        self, state_dict: Mapping[str, torch.Tensor]
    ) -> tuple[DataSummary, dict[str, Any]]:
        weights = rename_keys(state_dict, _KEY_RULES)
        if "spacer.mean" not in weights:
            raise ValueError("contains another model's weights: it lacks TS-GAN's spacing network")
        if len(weights.get("recogniser.cnn1d.12.bias", ())) != 1 + len(IAM_LINES_SUMMARY.alphabet):
            raise ValueError("does not have the IAM alphabet, the only supported one")
        return IAM_LINES_SUMMARY, _stack_character_heads(weights)


def _stack_character_heads(weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Stack the released file's per-character heads into one tensor per layer."""
    converted, heads_by_key = {}, defaultdict[str, dict[int, torch.Tensor]](dict)
    for key, weight in weights.items():
        if (match := _HEAD_KEY.fullmatch(key)) and match[2] in _HEAD_LAYERS:
            new_key = f"extractor.characters.{_HEAD_LAYERS[match[2]]}.{match[3]}"
            heads_by_key[new_key][int(match[1])] = weight[..., None] if weight.ndim == 2 else weight
        else:
            converted[key] = weight
    for key, heads in heads_by_key.items():
        converted[key] = torch.stack([heads[index] for index in sorted(heads)])
    return converted
